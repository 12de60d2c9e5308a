"""The 83 methods of Burn's ``FloatTensorOps``, under Burn's names, argument order and conventions.

Each is a thin front for a jtensor function, and has that function's checks, errors and gradient.
"""

import builtins
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import Sharding

from jtensor._arguments.arrays import as_array, as_template
from jtensor._arguments.dtypes import FLOAT, KIND, inexact_dtype, working_dtype
from jtensor._arguments.errors import wrong_type
from jtensor._arguments.host import host_dtype
from jtensor._arguments.lists import as_data
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import as_size
from jtensor._arguments.types import (
    ArrayLike,
    DeviceLike,
    DTypeLike,
    Integers,
    KeyLike,
    Nested,
    Operand,
)
from jtensor._ops import (
    arithmetic,
    clamping,
    comparison,
    conversion,
    creation,
    extremes,
    indexing,
    masks,
    matmul,
    random,
    reductions,
    shaping,
    slicing,
    unary,
)
from jtensor._ops.ranges import arange


@dataclass(frozen=True)
class Default:
    r"""The uniform distribution on the unit interval.

    .. math:: y \sim \mathcal{U}[0, 1)

    Example:
        >>> bool(float_ops.float_random((), float_ops.Default(), key=jax.random.key(0)) < 1)
        True
    """


@dataclass(frozen=True)
class Bernoulli:
    r"""Ones with probability ``p``, and zeros otherwise.

    .. math:: P(y = 1) = p

    Example:
        >>> float_ops.float_random((), float_ops.Bernoulli(0.0), key=jax.random.key(0)).item()
        0.0
    """

    p: Operand


@dataclass(frozen=True)
class Uniform:
    r"""The uniform distribution on an interval.

    .. math:: y \sim \mathcal{U}[\mathit{low}, \mathit{high})

    Example:
        >>> int(float_ops.float_random((), float_ops.Uniform(5, 6), key=jax.random.key(0)))
        5
    """

    low: Operand
    high: Operand


@dataclass(frozen=True)
class Normal:
    r"""The normal distribution.

    .. math:: y \sim \mathcal{N}(\mathit{mean}, \mathit{std}^2)

    Example:
        >>> float_ops.float_random((), float_ops.Normal(3, 0), key=jax.random.key(0)).item()
        3.0
    """

    mean: Operand
    std: Operand


Distribution = Default | Bernoulli | Uniform | Normal


def float_from_data(data: Nested, device: DeviceLike | None = None) -> jax.Array:
    """Make a float tensor from data. Integers become JAX's default float.

    See :func:`jtensor.from_data`.

    >>> float_ops.float_from_data([1, 4]).tolist()
    [1.0, 4.0]
    """
    source = as_data(data, "data")
    return creation.from_data(data, None if KIND[host_dtype(source)] >= FLOAT else float, device)


def float_random(
    shape: Sequence[int],
    distribution: Distribution,
    device: DeviceLike | None = None,
    *,
    key: KeyLike,
) -> jax.Array:
    """Draw a float tensor from a distribution.

    Unlike in Burn, it takes a JAX random ``key``. See :func:`jtensor.rand`, :func:`jtensor.randn`
    and :func:`jtensor.bernoulli`.

    >>> float_ops.float_random((2,), float_ops.Bernoulli(1.0), key=jax.random.key(0)).tolist()
    [1.0, 1.0]
    """
    match distribution:
        case Default():
            return random.rand(key, shape, device=device)
        case Uniform(low, high):
            return random.rand(key, shape, low=low, high=high, device=device)
        case Normal(mean, std):
            return random.randn(key, shape, mean=mean, std=std, device=device)
        case Bernoulli(p):
            return random.bernoulli(key, shape, p=p, dtype=float, device=device)
    raise wrong_type("distribution", "Default, Bernoulli, Uniform or Normal", distribution)


def float_shape(tensor: ArrayLike) -> tuple[int, ...]:
    """Read a tensor's shape.

    It reads no values, as :func:`jtensor.zeros_like` reads none.

    >>> float_ops.float_shape(jnp.ones((2, 3)))
    (2, 3)
    """
    return as_template(tensor, "tensor").shape


def float_into_data(tensor: ArrayLike) -> np.ndarray:
    """Copy a tensor to the host as a writable NumPy array.

    See :func:`jtensor.into_data`.

    >>> float_ops.float_into_data(jnp.array([1.0, 4.0])).tolist()
    [1.0, 4.0]
    """
    return conversion.into_data(tensor)


def float_to_data(tensor: ArrayLike) -> np.ndarray:
    """Copy a tensor to the host as a writable NumPy array.

    See :func:`jtensor.into_data`.

    >>> float_ops.float_to_data(jnp.array([1.0, 4.0])).tolist()
    [1.0, 4.0]
    """
    return conversion.into_data(tensor)


def float_device(tensor: ArrayLike) -> jax.Device | Sharding:
    """Say where a tensor is.

    See :func:`jtensor.device_of`.

    >>> float_ops.float_device(jt.ones(2, device="cpu")).platform
    'cpu'
    """
    return conversion.device_of(tensor)


def float_to_device(tensor: ArrayLike, device: DeviceLike) -> jax.Array:
    """Copy a tensor to a device.

    See :func:`jtensor.to_device`.

    >>> float_ops.float_to_device(jnp.array([1.0, 4.0]), "cpu").tolist()
    [1.0, 4.0]
    """
    return conversion.to_device(tensor, device)


def float_into_int(tensor: ArrayLike) -> jax.Array:
    """Truncate to JAX's default integer.

    See :func:`jtensor.astype`.

    >>> float_ops.float_into_int(jnp.array([2.7, -2.7])).tolist()
    [2, -2]
    """
    return conversion.astype(tensor, int)


def float_empty(shape: Sequence[int], device: DeviceLike | None = None) -> jax.Array:
    """Make a float tensor to be filled later. It holds zeros.

    See :func:`jtensor.empty`.

    >>> float_ops.float_empty((2,)).tolist()
    [0.0, 0.0]
    """
    return creation.empty(shape, device=device)


def float_zeros(shape: Sequence[int], device: DeviceLike | None = None) -> jax.Array:
    """Make a float tensor of zeros.

    See :func:`jtensor.zeros`.

    >>> float_ops.float_zeros((2,)).tolist()
    [0.0, 0.0]
    """
    return creation.zeros(shape, device=device)


def float_ones(shape: Sequence[int], device: DeviceLike | None = None) -> jax.Array:
    """Make a float tensor of ones.

    See :func:`jtensor.ones`.

    >>> float_ops.float_ones((2,)).tolist()
    [1.0, 1.0]
    """
    return creation.ones(shape, device=device)


def float_full(
    shape: Sequence[int], fill_value: Operand, device: DeviceLike | None = None
) -> jax.Array:
    """Make a float tensor that holds one value.

    See :func:`jtensor.full`.

    >>> float_ops.float_full((2,), 7).tolist()
    [7.0, 7.0]
    """
    return creation.full(shape, fill_value, float, device)


def float_arange(range: range, device: DeviceLike | None = None) -> jax.Array:
    """Make an integer tensor from a range.

    The range is a Python ``range``. See :func:`jtensor.arange`.

    >>> float_ops.float_arange(range(2, 5)).tolist()
    [2, 3, 4]
    """
    return float_arange_step(range, 1, device)


def float_arange_step(range: range, step: int, device: DeviceLike | None = None) -> jax.Array:
    """Make an integer tensor from every ``step``-th value of a range.

    The range is a Python ``range``, and ``step`` is positive. See :func:`jtensor.arange`.

    >>> float_ops.float_arange_step(range(0, 5), 2).tolist()
    [0, 2, 4]
    """
    if not isinstance(range, builtins.range):
        raise wrong_type("range", "a Python range", range)
    return arange(range.start, range.stop, range.step * as_size(step, "step", 1), device=device)


def float_add(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Add two tensors elementwise.

    See :func:`jtensor.add`.

    >>> float_ops.float_add(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
    [2.0, 8.0]
    """
    return arithmetic.add(lhs, rhs)


def float_add_scalar(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Add a scalar.

    See :func:`jtensor.add`.

    >>> float_ops.float_add_scalar(jnp.array([1.0, 4.0]), 2).tolist()
    [3.0, 6.0]
    """
    return arithmetic.add(lhs, rhs)


def float_sub(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Subtract two tensors elementwise.

    See :func:`jtensor.sub`.

    >>> float_ops.float_sub(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
    [0.0, 0.0]
    """
    return arithmetic.sub(lhs, rhs)


def float_sub_scalar(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Subtract a scalar.

    See :func:`jtensor.sub`.

    >>> float_ops.float_sub_scalar(jnp.array([1.0, 4.0]), 2).tolist()
    [-1.0, 2.0]
    """
    return arithmetic.sub(lhs, rhs)


def float_mul(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Multiply two tensors elementwise.

    See :func:`jtensor.mul`.

    >>> float_ops.float_mul(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
    [1.0, 16.0]
    """
    return arithmetic.mul(lhs, rhs)


def float_mul_scalar(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Multiply by a scalar.

    See :func:`jtensor.mul`.

    >>> float_ops.float_mul_scalar(jnp.array([1.0, 4.0]), 2).tolist()
    [2.0, 8.0]
    """
    return arithmetic.mul(lhs, rhs)


def float_div(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Divide two tensors elementwise.

    See :func:`jtensor.div`.

    >>> float_ops.float_div(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
    [1.0, 1.0]
    """
    return arithmetic.div(lhs, rhs)


def float_div_scalar(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Divide by a scalar.

    See :func:`jtensor.div`.

    >>> float_ops.float_div_scalar(jnp.array([1.0, 4.0]), 2).tolist()
    [0.5, 2.0]
    """
    return arithmetic.div(lhs, rhs)


def float_matmul(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Multiply matrices, or stacks of them.

    See :func:`jtensor.matmul`.

    >>> float_ops.float_matmul(jnp.array([[1.0, 4.0], [3.0, 2.0]]), jnp.ones((2, 1))).tolist()
    [[5.0], [5.0]]
    """
    return matmul.matmul(lhs, rhs)


def float_powf(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Raise to float powers elementwise.

    See :func:`jtensor.pow`.

    >>> float_ops.float_powf(jnp.array([1.0, 4.0]), jnp.array([3.0, 0.5])).tolist()
    [1.0, 2.0]
    """
    return arithmetic.pow(lhs, rhs)


def float_powf_scalar(tensor: ArrayLike, value: Operand) -> jax.Array:
    """Raise to a float power.

    See :func:`jtensor.pow`.

    >>> float_ops.float_powf_scalar(jnp.array([1.0, 4.0]), 0.5).tolist()
    [1.0, 2.0]
    """
    return arithmetic.pow(tensor, value)


def float_powi(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Raise to integer powers elementwise.

    See :func:`jtensor.pow`.

    >>> float_ops.float_powi(jnp.array([1.0, 4.0]), jnp.array([3, -1])).tolist()
    [1.0, 0.25]
    """
    return arithmetic.pow(lhs, rhs)


def float_powi_scalar(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Raise to an integer power.

    See :func:`jtensor.pow`.

    >>> float_ops.float_powi_scalar(jnp.array([1.0, 4.0]), 2).tolist()
    [1.0, 16.0]
    """
    return arithmetic.pow(lhs, rhs)


def float_clamp(tensor: ArrayLike, min: Operand, max: Operand) -> jax.Array:
    """Limit elements to an interval.

    See :func:`jtensor.clamp`.

    >>> float_ops.float_clamp(jnp.array([1.0, 4.0]), 2, 3).tolist()
    [2.0, 3.0]
    """
    return clamping.clamp(tensor, min, max)


def float_clamp_min(tensor: ArrayLike, min: Operand) -> jax.Array:
    """Limit elements from below.

    See :func:`jtensor.clamp`.

    >>> float_ops.float_clamp_min(jnp.array([1.0, 4.0]), 2).tolist()
    [2.0, 4.0]
    """
    return clamping.clamp(tensor, min=min)


def float_clamp_max(tensor: ArrayLike, max: Operand) -> jax.Array:
    """Limit elements from above.

    See :func:`jtensor.clamp`.

    >>> float_ops.float_clamp_max(jnp.array([1.0, 4.0]), 3).tolist()
    [1.0, 3.0]
    """
    return clamping.clamp(tensor, max=max)


def float_neg(tensor: ArrayLike) -> jax.Array:
    """Negate elementwise.

    See :func:`jtensor.neg`.

    >>> float_ops.float_neg(jnp.array([2.0])).tolist()
    [-2.0]
    """
    return unary.neg(tensor)


def float_recip(tensor: ArrayLike) -> jax.Array:
    """Take reciprocals.

    See :func:`jtensor.recip`.

    >>> float_ops.float_recip(jnp.array([4.0])).tolist()
    [0.25]
    """
    return unary.recip(tensor)


def float_abs(tensor: ArrayLike) -> jax.Array:
    """Take absolute values.

    See :func:`jtensor.abs`.

    >>> float_ops.float_abs(jnp.array([-2.0])).tolist()
    [2.0]
    """
    return unary.abs(tensor)


def float_exp(tensor: ArrayLike) -> jax.Array:
    """Take exponentials.

    See :func:`jtensor.exp`.

    >>> float_ops.float_exp(jnp.array([0.0])).tolist()
    [1.0]
    """
    return unary.exp(tensor)


def float_log(tensor: ArrayLike) -> jax.Array:
    """Take natural logarithms.

    See :func:`jtensor.log`.

    >>> float_ops.float_log(jnp.array([1.0])).tolist()
    [0.0]
    """
    return unary.log(tensor)


def float_log1p(tensor: ArrayLike) -> jax.Array:
    """Take the logarithm of one plus each element.

    See :func:`jtensor.log1p`.

    >>> float_ops.float_log1p(jnp.array([0.0])).tolist()
    [0.0]
    """
    return unary.log1p(tensor)


def float_sqrt(tensor: ArrayLike) -> jax.Array:
    """Take square roots.

    See :func:`jtensor.sqrt`.

    >>> float_ops.float_sqrt(jnp.array([9.0])).tolist()
    [3.0]
    """
    return unary.sqrt(tensor)


def float_sin(tensor: ArrayLike) -> jax.Array:
    """Take sines.

    See :func:`jtensor.sin`.

    >>> float_ops.float_sin(jnp.array([0.0])).tolist()
    [0.0]
    """
    return unary.sin(tensor)


def float_cos(tensor: ArrayLike) -> jax.Array:
    """Take cosines.

    See :func:`jtensor.cos`.

    >>> float_ops.float_cos(jnp.array([0.0])).tolist()
    [1.0]
    """
    return unary.cos(tensor)


def float_tanh(tensor: ArrayLike) -> jax.Array:
    """Take hyperbolic tangents.

    See :func:`jtensor.tanh`.

    >>> float_ops.float_tanh(jnp.array([20.0])).tolist()
    [1.0]
    """
    return unary.tanh(tensor)


def float_erf(tensor: ArrayLike) -> jax.Array:
    """Apply the Gauss error function.

    See :func:`jtensor.erf`.

    >>> float_ops.float_erf(jnp.array([10.0])).tolist()
    [1.0]
    """
    return unary.erf(tensor)


def float_equal(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Test ``lhs == rhs`` elementwise.

    See :func:`jtensor.equal`.

    >>> float_ops.float_equal(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
    [True, False]
    """
    return comparison.equal(lhs, rhs)


def float_equal_elem(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Test ``lhs == rhs`` against a scalar.

    See :func:`jtensor.equal`.

    >>> float_ops.float_equal_elem(jnp.array([1.0, 4.0]), 1).tolist()
    [True, False]
    """
    return comparison.equal(lhs, rhs)


def float_greater(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Test ``lhs > rhs`` elementwise.

    See :func:`jtensor.greater`.

    >>> float_ops.float_greater(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
    [False, True]
    """
    return comparison.greater(lhs, rhs)


def float_greater_elem(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Test ``lhs > rhs`` against a scalar.

    See :func:`jtensor.greater`.

    >>> float_ops.float_greater_elem(jnp.array([1.0, 4.0]), 1).tolist()
    [False, True]
    """
    return comparison.greater(lhs, rhs)


def float_greater_equal(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Test ``lhs >= rhs`` elementwise.

    See :func:`jtensor.greater_equal`.

    >>> float_ops.float_greater_equal(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
    [True, True]
    """
    return comparison.greater_equal(lhs, rhs)


def float_greater_equal_elem(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Test ``lhs >= rhs`` against a scalar.

    See :func:`jtensor.greater_equal`.

    >>> float_ops.float_greater_equal_elem(jnp.array([1.0, 4.0]), 1).tolist()
    [True, True]
    """
    return comparison.greater_equal(lhs, rhs)


def float_lower(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Test ``lhs < rhs`` elementwise.

    See :func:`jtensor.less`.

    >>> float_ops.float_lower(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
    [False, False]
    """
    return comparison.less(lhs, rhs)


def float_lower_elem(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Test ``lhs < rhs`` against a scalar.

    See :func:`jtensor.less`.

    >>> float_ops.float_lower_elem(jnp.array([1.0, 4.0]), 1).tolist()
    [False, False]
    """
    return comparison.less(lhs, rhs)


def float_lower_equal(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    """Test ``lhs <= rhs`` elementwise.

    See :func:`jtensor.less_equal`.

    >>> float_ops.float_lower_equal(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
    [True, False]
    """
    return comparison.less_equal(lhs, rhs)


def float_lower_equal_elem(lhs: ArrayLike, rhs: Operand) -> jax.Array:
    """Test ``lhs <= rhs`` against a scalar.

    See :func:`jtensor.less_equal`.

    >>> float_ops.float_lower_equal_elem(jnp.array([1.0, 4.0]), 1).tolist()
    [True, False]
    """
    return comparison.less_equal(lhs, rhs)


def float_mask_where(tensor: ArrayLike, mask: ArrayLike, value: ArrayLike) -> jax.Array:
    """Take elements of ``value`` where the mask is true.

    All three broadcast together. See :func:`jtensor.mask_fill`.

    >>> mask = jnp.array([True, False])
    >>> float_ops.float_mask_where(jnp.array([1.0, 4.0]), mask, jnp.zeros(2)).tolist()
    [0.0, 4.0]
    """
    return masks.mask_fill(tensor, mask, value)


def float_mask_fill(tensor: ArrayLike, mask: ArrayLike, value: Operand) -> jax.Array:
    """Put a scalar where the mask is true.

    The tensor and the mask broadcast together. See :func:`jtensor.mask_fill`.

    >>> float_ops.float_mask_fill(jnp.array([1.0, 4.0]), jnp.array([True, False]), 9).tolist()
    [9.0, 4.0]
    """
    return masks.mask_fill(tensor, mask, value)


def float_sum(tensor: ArrayLike) -> jax.Array:
    """Add up all elements, into shape ``(1,)``.

    See :func:`jtensor.sum`.

    >>> float_ops.float_sum(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
    [10.0]
    """
    return shaping.reshape(reductions.sum(tensor), (1,))


def float_sum_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    """Add up along an axis, which stays.

    See :func:`jtensor.sum`.

    >>> float_ops.float_sum_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
    [[5.0], [5.0]]
    """
    return reductions.sum(tensor, dim, keepdims=True)


def float_mean(tensor: ArrayLike) -> jax.Array:
    """Average all elements, into shape ``(1,)``.

    See :func:`jtensor.mean`.

    >>> float_ops.float_mean(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
    [2.5]
    """
    return shaping.reshape(reductions.mean(tensor), (1,))


def float_mean_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    """Average along an axis, which stays.

    See :func:`jtensor.mean`.

    >>> float_ops.float_mean_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 0).tolist()
    [[2.0, 3.0]]
    """
    return reductions.mean(tensor, dim, keepdims=True)


def float_max(tensor: ArrayLike) -> jax.Array:
    """Find the largest element, in shape ``(1,)``.

    The gradient goes to the first extreme. See :func:`jtensor.max_with_indices`.

    >>> float_ops.float_max(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
    [4.0]
    """
    return float_max_dim(shaping.reshape(tensor, (-1,)), 0)


def float_max_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    """Find the largest elements along an axis, which stays.

    The gradient goes to the first extreme. See :func:`jtensor.max_with_indices`.

    >>> float_ops.float_max_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
    [[4.0], [3.0]]
    """
    return float_max_dim_with_indices(tensor, dim)[0]


def float_max_dim_with_indices(tensor: ArrayLike, dim: int) -> tuple[jax.Array, jax.Array]:
    """Find the largest elements along an axis, which stays, and their positions.

    The gradient goes to the first extreme. See :func:`jtensor.max_with_indices`.

    >>> float_ops.float_max_dim_with_indices(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1)[1].tolist()
    [[1], [0]]
    """
    return extremes.max_with_indices(tensor, dim, keepdims=True)


def float_argmax(tensor: ArrayLike, dim: int) -> jax.Array:
    """Find the positions of the largest elements along an axis, which stays.

    See :func:`jtensor.argmax`.

    >>> float_ops.float_argmax(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
    [[1], [0]]
    """
    return extremes.argmax(tensor, dim, keepdims=True)


def float_min(tensor: ArrayLike) -> jax.Array:
    """Find the smallest element, in shape ``(1,)``.

    The gradient goes to the first extreme. See :func:`jtensor.min_with_indices`.

    >>> float_ops.float_min(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
    [1.0]
    """
    return float_min_dim(shaping.reshape(tensor, (-1,)), 0)


def float_min_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    """Find the smallest elements along an axis, which stays.

    The gradient goes to the first extreme. See :func:`jtensor.min_with_indices`.

    >>> float_ops.float_min_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
    [[1.0], [2.0]]
    """
    return float_min_dim_with_indices(tensor, dim)[0]


def float_min_dim_with_indices(tensor: ArrayLike, dim: int) -> tuple[jax.Array, jax.Array]:
    """Find the smallest elements along an axis, which stays, and their positions.

    The gradient goes to the first extreme. See :func:`jtensor.min_with_indices`.

    >>> float_ops.float_min_dim_with_indices(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1)[1].tolist()
    [[0], [1]]
    """
    return extremes.min_with_indices(tensor, dim, keepdims=True)


def float_argmin(tensor: ArrayLike, dim: int) -> jax.Array:
    """Find the positions of the smallest elements along an axis, which stays.

    See :func:`jtensor.argmin`.

    >>> float_ops.float_argmin(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
    [[0], [1]]
    """
    return extremes.argmin(tensor, dim, keepdims=True)


def float_gather(dim: int, tensor: ArrayLike, indices: Integers) -> jax.Array:
    """Pick one element for each index along an axis.

    The axis comes first. See :func:`jtensor.gather`.

    >>> float_ops.float_gather(1, jnp.array([[1.0, 4.0], [3.0, 2.0]]), [[1], [0]]).tolist()
    [[4.0], [3.0]]
    """
    return indexing.gather(tensor, indices, dim)


def float_scatter(dim: int, tensor: ArrayLike, indices: Integers, value: ArrayLike) -> jax.Array:
    """Add one value at each index along an axis.

    The axis comes first. See :func:`jtensor.scatter_add`.

    >>> float_ops.float_scatter(0, jnp.array([1.0, 4.0]), [0, 0], jnp.ones(2)).tolist()
    [3.0, 4.0]
    """
    return indexing.scatter_add(tensor, indices, value, dim)


def float_select(tensor: ArrayLike, dim: int, indices: Integers) -> jax.Array:
    """Pick a whole slice for each index.

    See :func:`jtensor.index_select`.

    >>> float_ops.float_select(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 0, [1]).tolist()
    [[3.0, 2.0]]
    """
    return indexing.index_select(tensor, indices, dim)


def float_select_assign(
    tensor: ArrayLike, dim: int, indices: Integers, value: ArrayLike
) -> jax.Array:
    """Add a whole slice at each index. Despite the name it adds, as in Burn.

    See :func:`jtensor.index_add`.

    >>> float_ops.float_select_assign(jnp.array([1.0, 4.0]), 0, [1], jnp.ones(1)).tolist()
    [1.0, 5.0]
    """
    return indexing.index_add(tensor, indices, value, dim)


def float_slice(tensor: ArrayLike, ranges: Sequence[range]) -> jax.Array:
    """Copy a rectangular part.

    ``ranges`` has a Python ``range`` for each leading axis. See :func:`jtensor.slice`.

    >>> float_ops.float_slice(jnp.array([[1.0, 4.0], [3.0, 2.0]]), [range(1, 2)]).tolist()
    [[3.0, 2.0]]
    """
    return slicing.slice(tensor, ranges)


def float_slice_assign(tensor: ArrayLike, ranges: Sequence[range], value: ArrayLike) -> jax.Array:
    """Replace a rectangular part.

    ``ranges`` has a Python ``range`` for each leading axis. See :func:`jtensor.slice_assign`.

    >>> x = jnp.array([1.0, 4.0])
    >>> float_ops.float_slice_assign(x, [range(0, 1)], jnp.zeros(1)).tolist()
    [0.0, 4.0]
    """
    return slicing.slice_assign(tensor, ranges, value)


def float_narrow(tensor: ArrayLike, dim: int, start: ArrayLike | int, length: int) -> jax.Array:
    """Copy consecutive slices along an axis.

    See :func:`jtensor.narrow`.

    >>> float_ops.float_narrow(jnp.array([1.0, 4.0]), 0, 1, 1).tolist()
    [4.0]
    """
    return slicing.narrow(tensor, start, length, dim)


def float_chunk(tensor: ArrayLike, chunks: int, dim: int) -> list[jax.Array]:
    """Split into at most ``chunks`` pieces.

    See :func:`jtensor.chunk`.

    >>> float_ops.float_chunk(jnp.array([1.0, 4.0]), 2, 0)[1].tolist()
    [4.0]
    """
    return slicing.chunk(tensor, chunks, dim)


def float_reshape(tensor: ArrayLike, shape: Sequence[int]) -> jax.Array:
    """Give the same elements another shape.

    See :func:`jtensor.reshape`.

    >>> float_ops.float_reshape(jnp.array([1.0, 4.0]), (2, 1)).tolist()
    [[1.0], [4.0]]
    """
    return shaping.reshape(tensor, shape)


def float_swap_dims(tensor: ArrayLike, dim1: int, dim2: int) -> jax.Array:
    """Exchange two axes.

    See :func:`jtensor.swap_axes`.

    >>> float_ops.float_swap_dims(jnp.zeros((2, 3, 4)), 0, 2).shape
    (4, 3, 2)
    """
    return shaping.swap_axes(tensor, dim1, dim2)


def float_transpose(tensor: ArrayLike) -> jax.Array:
    """Exchange the last two axes.

    See :func:`jtensor.swap_axes`.

    >>> float_ops.float_transpose(jnp.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    return shaping.swap_axes(tensor, -2, -1)


def float_cat(tensors: Sequence[ArrayLike], dim: int) -> jax.Array:
    """Join tensors along an axis.

    See :func:`jtensor.cat`.

    >>> float_ops.float_cat([jnp.array([1.0, 4.0]), jnp.zeros(1)], 0).tolist()
    [1.0, 4.0, 0.0]
    """
    return shaping.cat(tensors, dim)


def float_repeat(tensor: ArrayLike, dim: int, times: int) -> jax.Array:
    """Repeat the whole tensor along an axis.

    See :func:`jtensor.tile`.

    >>> float_ops.float_repeat(jnp.array([1.0, 4.0]), 0, 2).tolist()
    [1.0, 4.0, 1.0, 4.0]
    """
    return shaping.tile(tensor, times, dim)


def float_to_full_precision(tensor: ArrayLike) -> jax.Array:
    """Convert to float32, unless the tensor is already wider.

    See :func:`jtensor.astype`.

    >>> float_ops.float_to_full_precision(jnp.ones(2, "float16")).dtype
    dtype('float32')
    """
    return conversion.astype(
        tensor, working_dtype(inexact_dtype(as_template(tensor, "tensor").dtype))
    )


def float_from_full_precision(tensor: ArrayLike, dtype: DTypeLike | None = None) -> jax.Array:
    """Convert back from full precision.

    ``dtype`` is by default JAX's default float. See :func:`jtensor.astype`.

    >>> float_ops.float_from_full_precision(jnp.ones(2), "float16").dtype
    dtype('float16')
    """
    return conversion.astype(tensor, float if dtype is None else dtype)


def float_detach(tensor: ArrayLike) -> jax.Array:
    """Copy a tensor without its gradient.

    See :func:`jtensor.detach`.

    >>> jax.grad(lambda x: x * float_ops.float_detach(x))(3.0).tolist()
    3.0
    """
    return conversion.detach(tensor)


def float_set_require_grad(tensor: ArrayLike, require_grad: bool) -> jax.Array:
    """Let the gradient through, or stop it.

    See :func:`jtensor.from_data`.

    >>> jax.grad(lambda x: float_ops.float_set_require_grad(x, False))(3.0).tolist()
    0.0
    """
    return creation.from_data(
        as_array(tensor, "tensor"), requires_grad=as_flag(require_grad, "require_grad")
    )


def float_is_require_grad(tensor: ArrayLike) -> jax.Array:
    """Say, as a bool scalar array, whether a derivative is being taken through a tensor.

    It is False after :func:`float_detach`.

    >>> jax.grad(lambda x: x * float_ops.float_is_require_grad(x))(3.0).tolist()
    1.0
    """
    return conversion.is_differentiated(as_array(tensor, "tensor"))


__all__ = ["Bernoulli", "Default", "Normal", "Uniform"]
__all__ += sorted(name for name in dir() if name.startswith("float_"))
