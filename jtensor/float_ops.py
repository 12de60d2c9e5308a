"""The 83 methods of Burn's ``FloatTensorOps``, under Burn's names, argument order and conventions.

Each is a thin front for a jtensor function, and keeps all of that function's checks.
"""

import builtins
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jtensor._arguments.arrays import as_array, as_template
from jtensor._arguments.dtypes import FLOAT, KIND, inexact_dtype, working_dtype
from jtensor._arguments.errors import wrong_type
from jtensor._arguments.host import host_dtype
from jtensor._arguments.lists import as_data
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import as_size
from jtensor._arguments.types import ArrayLike, DeviceLike, DTypeLike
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
from jtensor._ops.distributions import Bernoulli, Default, Distribution, Normal, Uniform
from jtensor._ops.ranges import arange

__all__ = [
    "Bernoulli",
    "Default",
    "Normal",
    "Uniform",
    "float_abs",
    "float_add",
    "float_add_scalar",
    "float_arange",
    "float_arange_step",
    "float_argmax",
    "float_argmin",
    "float_cat",
    "float_chunk",
    "float_clamp",
    "float_clamp_max",
    "float_clamp_min",
    "float_cos",
    "float_detach",
    "float_device",
    "float_div",
    "float_div_scalar",
    "float_empty",
    "float_equal",
    "float_equal_elem",
    "float_erf",
    "float_exp",
    "float_from_data",
    "float_from_full_precision",
    "float_full",
    "float_gather",
    "float_greater",
    "float_greater_elem",
    "float_greater_equal",
    "float_greater_equal_elem",
    "float_into_data",
    "float_into_int",
    "float_is_require_grad",
    "float_log",
    "float_log1p",
    "float_lower",
    "float_lower_elem",
    "float_lower_equal",
    "float_lower_equal_elem",
    "float_mask_fill",
    "float_mask_where",
    "float_matmul",
    "float_max",
    "float_max_dim",
    "float_max_dim_with_indices",
    "float_mean",
    "float_mean_dim",
    "float_min",
    "float_min_dim",
    "float_min_dim_with_indices",
    "float_mul",
    "float_mul_scalar",
    "float_narrow",
    "float_neg",
    "float_ones",
    "float_powf",
    "float_powf_scalar",
    "float_powi",
    "float_powi_scalar",
    "float_random",
    "float_recip",
    "float_repeat",
    "float_reshape",
    "float_scatter",
    "float_select",
    "float_select_assign",
    "float_set_require_grad",
    "float_shape",
    "float_sin",
    "float_slice",
    "float_slice_assign",
    "float_sqrt",
    "float_sub",
    "float_sub_scalar",
    "float_sum",
    "float_sum_dim",
    "float_swap_dims",
    "float_tanh",
    "float_to_data",
    "float_to_device",
    "float_to_full_precision",
    "float_transpose",
    "float_zeros",
]


def float_from_data(data: Any, device: DeviceLike | None = None) -> jax.Array:
    r"""Make a float tensor from data. Integers become JAX's default float.

    .. math:: y_i = \mathit{data}_i

    Errors and gradient are those of :func:`jtensor.from_data`.

    Args:
        data: An array, a number or nested lists.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_from_data([1, 4]).tolist()
        [1.0, 4.0]
    """
    source = as_data(data, "data")
    return creation.from_data(data, None if KIND[host_dtype(source)] >= FLOAT else float, device)


def float_random(
    shape: Sequence[int], distribution: Distribution, device: DeviceLike | None = None, *, key: Any
) -> jax.Array:
    r"""Draw a float tensor from a distribution.

    .. math:: y_i \sim \mathit{distribution}

    Errors and gradient are those of :func:`jtensor.rand`, :func:`jtensor.randn` and
    :func:`jtensor.bernoulli`.

    Args:
        shape: The result's shape.
        distribution: :class:`Default`, :class:`Bernoulli`, :class:`Uniform` or :class:`Normal`.
        device: A device, a sharding or a name; by default JAX's.
        key: A JAX random key.

    Example:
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
    r"""Read a tensor's shape.

    .. math:: (n_1, \ldots, n_D)

    Raises ``TypeError`` for anything but an array. The result has no gradient.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_shape(jnp.ones((2, 3)))
        (2, 3)
    """
    return as_template(tensor, "tensor").shape


def float_into_data(tensor: ArrayLike) -> np.ndarray:
    r"""Copy a tensor to the host as a writable NumPy array.

    .. math:: y_i = x_i

    Errors and gradient are those of :func:`jtensor.into_data`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_into_data(jnp.array([1.0, 4.0])).tolist()
        [1.0, 4.0]
    """
    return conversion.into_data(tensor)


def float_to_data(tensor: ArrayLike) -> np.ndarray:
    r"""Copy a tensor to the host as a writable NumPy array.

    .. math:: y_i = x_i

    Errors and gradient are those of :func:`jtensor.into_data`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_to_data(jnp.array([1.0, 4.0])).tolist()
        [1.0, 4.0]
    """
    return conversion.into_data(tensor)


def float_device(tensor: ArrayLike) -> Any:
    r"""Say where a tensor is.

    .. math:: \operatorname{device}(x)

    Errors and gradient are those of :func:`jtensor.device_of`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_device(jt.ones(2, device="cpu")).platform
        'cpu'
    """
    return conversion.device_of(tensor)


def float_to_device(tensor: ArrayLike, device: DeviceLike) -> jax.Array:
    r"""Copy a tensor to a device.

    .. math:: y_i = x_i

    Errors and gradient are those of :func:`jtensor.to_device`.

    Args:
        tensor: An array.
        device: A device, a sharding or a name.

    Example:
        >>> float_ops.float_to_device(jnp.array([1.0, 4.0]), "cpu").tolist()
        [1.0, 4.0]
    """
    return conversion.to_device(tensor, device)


def float_into_int(tensor: ArrayLike) -> jax.Array:
    r"""Truncate to JAX's default integer.

    .. math:: y_i = \operatorname{trunc}(x_i)

    Errors and gradient are those of :func:`jtensor.astype`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_into_int(jnp.array([2.7, -2.7])).tolist()
        [2, -2]
    """
    return conversion.astype(tensor, int)


def float_empty(shape: Sequence[int], device: DeviceLike | None = None) -> jax.Array:
    r"""Make a float tensor to be filled later. It holds zeros.

    .. math:: y_i = 0

    Errors and gradient are those of :func:`jtensor.empty`.

    Args:
        shape: The result's shape.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_empty((2,)).tolist()
        [0.0, 0.0]
    """
    return creation.empty(shape, device=device)


def float_zeros(shape: Sequence[int], device: DeviceLike | None = None) -> jax.Array:
    r"""Make a float tensor of zeros.

    .. math:: y_i = 0

    Errors and gradient are those of :func:`jtensor.zeros`.

    Args:
        shape: The result's shape.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_zeros((2,)).tolist()
        [0.0, 0.0]
    """
    return creation.zeros(shape, device=device)


def float_ones(shape: Sequence[int], device: DeviceLike | None = None) -> jax.Array:
    r"""Make a float tensor of ones.

    .. math:: y_i = 1

    Errors and gradient are those of :func:`jtensor.ones`.

    Args:
        shape: The result's shape.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_ones((2,)).tolist()
        [1.0, 1.0]
    """
    return creation.ones(shape, device=device)


def float_full(
    shape: Sequence[int], fill_value: Any, device: DeviceLike | None = None
) -> jax.Array:
    r"""Make a float tensor that holds one value.

    .. math:: y_i = c

    Errors and gradient are those of :func:`jtensor.full`.

    Args:
        shape: The result's shape.
        fill_value: A scalar.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_full((2,), 7).tolist()
        [7.0, 7.0]
    """
    return creation.full(shape, fill_value, float, device)


def float_arange(range: range, device: DeviceLike | None = None) -> jax.Array:
    r"""Make an integer tensor from a range.

    .. math:: y_i = \mathit{start} + i

    Errors and gradient are those of :func:`jtensor.arange`.

    Args:
        range: A Python ``range``.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_arange(range(2, 5)).tolist()
        [2, 3, 4]
    """
    return float_arange_step(range, 1, device)


def float_arange_step(range: range, step: int, device: DeviceLike | None = None) -> jax.Array:
    r"""Make an integer tensor from every ``step``-th value of a range.

    .. math:: y_i = \mathit{start} + i \cdot \mathit{step}

    Errors and gradient are those of :func:`jtensor.arange`.

    Args:
        range: A Python ``range``.
        step: A positive integer.
        device: A device, a sharding or a name; by default JAX's.

    Example:
        >>> float_ops.float_arange_step(range(0, 5), 2).tolist()
        [0, 2, 4]
    """
    if not isinstance(range, builtins.range):
        raise wrong_type("range", "a Python range", range)
    return arange(range.start, range.stop, range.step * as_size(step, "step", 1), device=device)


def float_add(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Add two tensors elementwise.

    .. math:: z_i = x_i + y_i

    Errors and gradient are those of :func:`jtensor.add`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_add(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
        [2.0, 8.0]
    """
    return arithmetic.add(lhs, rhs)


def float_add_scalar(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Add a scalar.

    .. math:: z_i = x_i + c

    Errors and gradient are those of :func:`jtensor.add`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_add_scalar(jnp.array([1.0, 4.0]), 2).tolist()
        [3.0, 6.0]
    """
    return arithmetic.add(lhs, rhs)


def float_sub(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Subtract two tensors elementwise.

    .. math:: z_i = x_i - y_i

    Errors and gradient are those of :func:`jtensor.sub`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_sub(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
        [0.0, 0.0]
    """
    return arithmetic.sub(lhs, rhs)


def float_sub_scalar(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Subtract a scalar.

    .. math:: z_i = x_i - c

    Errors and gradient are those of :func:`jtensor.sub`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_sub_scalar(jnp.array([1.0, 4.0]), 2).tolist()
        [-1.0, 2.0]
    """
    return arithmetic.sub(lhs, rhs)


def float_mul(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Multiply two tensors elementwise.

    .. math:: z_i = x_i \cdot y_i

    Errors and gradient are those of :func:`jtensor.mul`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_mul(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
        [1.0, 16.0]
    """
    return arithmetic.mul(lhs, rhs)


def float_mul_scalar(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Multiply by a scalar.

    .. math:: z_i = x_i \cdot c

    Errors and gradient are those of :func:`jtensor.mul`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_mul_scalar(jnp.array([1.0, 4.0]), 2).tolist()
        [2.0, 8.0]
    """
    return arithmetic.mul(lhs, rhs)


def float_div(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Divide two tensors elementwise.

    .. math:: z_i = x_i / y_i

    Errors and gradient are those of :func:`jtensor.div`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_div(jnp.array([1.0, 4.0]), jnp.array([1.0, 4.0])).tolist()
        [1.0, 1.0]
    """
    return arithmetic.div(lhs, rhs)


def float_div_scalar(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Divide by a scalar.

    .. math:: z_i = x_i / c

    Errors and gradient are those of :func:`jtensor.div`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_div_scalar(jnp.array([1.0, 4.0]), 2).tolist()
        [0.5, 2.0]
    """
    return arithmetic.div(lhs, rhs)


def float_matmul(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Multiply matrices, or stacks of them.

    .. math:: z_{i, j} = \sum_k x_{i, k} \, y_{k, j}

    Errors and gradient are those of :func:`jtensor.matmul`.

    Args:
        lhs: The left operand.
        rhs: The right operand.

    Example:
        >>> float_ops.float_matmul(jnp.array([[1.0, 4.0], [3.0, 2.0]]), jnp.ones((2, 1))).tolist()
        [[5.0], [5.0]]
    """
    return matmul.matmul(lhs, rhs)


def float_powf(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Raise to float powers elementwise.

    .. math:: z_i = x_i^{\,y_i}

    Errors and gradient are those of :func:`jtensor.pow`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_powf(jnp.array([1.0, 4.0]), jnp.array([3.0, 0.5])).tolist()
        [1.0, 2.0]
    """
    return arithmetic.pow(lhs, rhs)


def float_powf_scalar(tensor: ArrayLike, value: Any) -> jax.Array:
    r"""Raise to a float power.

    .. math:: y_i = x_i^{\,c}

    Errors and gradient are those of :func:`jtensor.pow`.

    Args:
        tensor: An array.
        value: A scalar.

    Example:
        >>> float_ops.float_powf_scalar(jnp.array([1.0, 4.0]), 0.5).tolist()
        [1.0, 2.0]
    """
    return arithmetic.pow(tensor, value)


def float_powi(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Raise to integer powers elementwise.

    .. math:: z_i = x_i^{\,k_i}

    Errors and gradient are those of :func:`jtensor.pow`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_powi(jnp.array([1.0, 4.0]), jnp.array([3, -1])).tolist()
        [1.0, 0.25]
    """
    return arithmetic.pow(lhs, rhs)


def float_powi_scalar(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Raise to an integer power.

    .. math:: y_i = x_i^{\,k}

    Errors and gradient are those of :func:`jtensor.pow`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_powi_scalar(jnp.array([1.0, 4.0]), 2).tolist()
        [1.0, 16.0]
    """
    return arithmetic.pow(lhs, rhs)


def float_clamp(tensor: ArrayLike, min: Any, max: Any) -> jax.Array:
    r"""Limit elements to an interval.

    .. math:: y_i = \min(\max(x_i, a), b)

    Errors and gradient are those of :func:`jtensor.clamp`.

    Args:
        tensor: An array.
        min: The lower bound.
        max: The upper bound.

    Example:
        >>> float_ops.float_clamp(jnp.array([1.0, 4.0]), 2, 3).tolist()
        [2.0, 3.0]
    """
    return clamping.clamp(tensor, min, max)


def float_clamp_min(tensor: ArrayLike, min: Any) -> jax.Array:
    r"""Limit elements from below.

    .. math:: y_i = \max(x_i, a)

    Errors and gradient are those of :func:`jtensor.clamp`.

    Args:
        tensor: An array.
        min: The lower bound.

    Example:
        >>> float_ops.float_clamp_min(jnp.array([1.0, 4.0]), 2).tolist()
        [2.0, 4.0]
    """
    return clamping.clamp(tensor, min=min)


def float_clamp_max(tensor: ArrayLike, max: Any) -> jax.Array:
    r"""Limit elements from above.

    .. math:: y_i = \min(x_i, b)

    Errors and gradient are those of :func:`jtensor.clamp`.

    Args:
        tensor: An array.
        max: The upper bound.

    Example:
        >>> float_ops.float_clamp_max(jnp.array([1.0, 4.0]), 3).tolist()
        [1.0, 3.0]
    """
    return clamping.clamp(tensor, max=max)


def float_neg(tensor: ArrayLike) -> jax.Array:
    r"""Negate elementwise.

    .. math:: y_i = -x_i

    Errors and gradient are those of :func:`jtensor.neg`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_neg(jnp.array([2.0])).tolist()
        [-2.0]
    """
    return unary.neg(tensor)


def float_recip(tensor: ArrayLike) -> jax.Array:
    r"""Take reciprocals.

    .. math:: y_i = 1 / x_i

    Errors and gradient are those of :func:`jtensor.recip`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_recip(jnp.array([4.0])).tolist()
        [0.25]
    """
    return unary.recip(tensor)


def float_abs(tensor: ArrayLike) -> jax.Array:
    r"""Take absolute values.

    .. math:: y_i = |x_i|

    Errors and gradient are those of :func:`jtensor.abs`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_abs(jnp.array([-2.0])).tolist()
        [2.0]
    """
    return unary.abs(tensor)


def float_exp(tensor: ArrayLike) -> jax.Array:
    r"""Take exponentials.

    .. math:: y_i = e^{x_i}

    Errors and gradient are those of :func:`jtensor.exp`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_exp(jnp.array([0.0])).tolist()
        [1.0]
    """
    return unary.exp(tensor)


def float_log(tensor: ArrayLike) -> jax.Array:
    r"""Take natural logarithms.

    .. math:: y_i = \ln x_i

    Errors and gradient are those of :func:`jtensor.log`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_log(jnp.array([1.0])).tolist()
        [0.0]
    """
    return unary.log(tensor)


def float_log1p(tensor: ArrayLike) -> jax.Array:
    r"""Take the logarithm of one plus each element.

    .. math:: y_i = \ln(1 + x_i)

    Errors and gradient are those of :func:`jtensor.log1p`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_log1p(jnp.array([0.0])).tolist()
        [0.0]
    """
    return unary.log1p(tensor)


def float_sqrt(tensor: ArrayLike) -> jax.Array:
    r"""Take square roots.

    .. math:: y_i = \sqrt{x_i}

    Errors and gradient are those of :func:`jtensor.sqrt`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_sqrt(jnp.array([9.0])).tolist()
        [3.0]
    """
    return unary.sqrt(tensor)


def float_sin(tensor: ArrayLike) -> jax.Array:
    r"""Take sines.

    .. math:: y_i = \sin x_i

    Errors and gradient are those of :func:`jtensor.sin`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_sin(jnp.array([0.0])).tolist()
        [0.0]
    """
    return unary.sin(tensor)


def float_cos(tensor: ArrayLike) -> jax.Array:
    r"""Take cosines.

    .. math:: y_i = \cos x_i

    Errors and gradient are those of :func:`jtensor.cos`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_cos(jnp.array([0.0])).tolist()
        [1.0]
    """
    return unary.cos(tensor)


def float_tanh(tensor: ArrayLike) -> jax.Array:
    r"""Take hyperbolic tangents.

    .. math:: y_i = \tanh x_i

    Errors and gradient are those of :func:`jtensor.tanh`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_tanh(jnp.array([20.0])).tolist()
        [1.0]
    """
    return unary.tanh(tensor)


def float_erf(tensor: ArrayLike) -> jax.Array:
    r"""Apply the Gauss error function.

    .. math:: y_i = \operatorname{erf}(x_i)

    Errors and gradient are those of :func:`jtensor.erf`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_erf(jnp.array([10.0])).tolist()
        [1.0]
    """
    return unary.erf(tensor)


def float_equal(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Test ``lhs == rhs`` elementwise.

    .. math:: z_i = [x_i = y_i]

    Errors and gradient are those of :func:`jtensor.equal`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_equal(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
        [True, False]
    """
    return comparison.equal(lhs, rhs)


def float_equal_elem(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Test ``lhs == rhs`` against a scalar.

    .. math:: z_i = [x_i = c]

    Errors and gradient are those of :func:`jtensor.equal`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_equal_elem(jnp.array([1.0, 4.0]), 1).tolist()
        [True, False]
    """
    return comparison.equal(lhs, rhs)


def float_greater(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Test ``lhs > rhs`` elementwise.

    .. math:: z_i = [x_i > y_i]

    Errors and gradient are those of :func:`jtensor.greater`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_greater(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
        [False, True]
    """
    return comparison.greater(lhs, rhs)


def float_greater_elem(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Test ``lhs > rhs`` against a scalar.

    .. math:: z_i = [x_i > c]

    Errors and gradient are those of :func:`jtensor.greater`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_greater_elem(jnp.array([1.0, 4.0]), 1).tolist()
        [False, True]
    """
    return comparison.greater(lhs, rhs)


def float_greater_equal(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Test ``lhs >= rhs`` elementwise.

    .. math:: z_i = [x_i \ge y_i]

    Errors and gradient are those of :func:`jtensor.greater_equal`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_greater_equal(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
        [True, True]
    """
    return comparison.greater_equal(lhs, rhs)


def float_greater_equal_elem(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Test ``lhs >= rhs`` against a scalar.

    .. math:: z_i = [x_i \ge c]

    Errors and gradient are those of :func:`jtensor.greater_equal`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_greater_equal_elem(jnp.array([1.0, 4.0]), 1).tolist()
        [True, True]
    """
    return comparison.greater_equal(lhs, rhs)


def float_lower(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Test ``lhs < rhs`` elementwise.

    .. math:: z_i = [x_i < y_i]

    Errors and gradient are those of :func:`jtensor.less`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_lower(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
        [False, False]
    """
    return comparison.less(lhs, rhs)


def float_lower_elem(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Test ``lhs < rhs`` against a scalar.

    .. math:: z_i = [x_i < c]

    Errors and gradient are those of :func:`jtensor.less`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_lower_elem(jnp.array([1.0, 4.0]), 1).tolist()
        [False, False]
    """
    return comparison.less(lhs, rhs)


def float_lower_equal(lhs: ArrayLike, rhs: ArrayLike) -> jax.Array:
    r"""Test ``lhs <= rhs`` elementwise.

    .. math:: z_i = [x_i \le y_i]

    Errors and gradient are those of :func:`jtensor.less_equal`.

    Args:
        lhs: The left operand.
        rhs: The right operand, which broadcasts with ``lhs``.

    Example:
        >>> float_ops.float_lower_equal(jnp.array([1.0, 4.0]), jnp.ones(2)).tolist()
        [True, False]
    """
    return comparison.less_equal(lhs, rhs)


def float_lower_equal_elem(lhs: ArrayLike, rhs: Any) -> jax.Array:
    r"""Test ``lhs <= rhs`` against a scalar.

    .. math:: z_i = [x_i \le c]

    Errors and gradient are those of :func:`jtensor.less_equal`.

    Args:
        lhs: The left operand.
        rhs: A scalar.

    Example:
        >>> float_ops.float_lower_equal_elem(jnp.array([1.0, 4.0]), 1).tolist()
        [True, False]
    """
    return comparison.less_equal(lhs, rhs)


def float_mask_where(tensor: ArrayLike, mask: ArrayLike, value: ArrayLike) -> jax.Array:
    r"""Take elements of ``value`` where the mask is true.

    .. math:: y_i = m_i \ ?\ v_i : x_i

    Errors and gradient are those of :func:`jtensor.mask_fill`.

    Args:
        tensor: An array.
        mask: A bool array that broadcasts to ``tensor``.
        value: An array that broadcasts to ``tensor``.

    Example:
        >>> mask = jnp.array([True, False])
        >>> float_ops.float_mask_where(jnp.array([1.0, 4.0]), mask, jnp.zeros(2)).tolist()
        [0.0, 4.0]
    """
    return masks.mask_fill(tensor, mask, value)


def float_mask_fill(tensor: ArrayLike, mask: ArrayLike, value: Any) -> jax.Array:
    r"""Put a scalar where the mask is true.

    .. math:: y_i = m_i \ ?\ c : x_i

    Errors and gradient are those of :func:`jtensor.mask_fill`.

    Args:
        tensor: An array.
        mask: A bool array that broadcasts to ``tensor``.
        value: A scalar.

    Example:
        >>> float_ops.float_mask_fill(jnp.array([1.0, 4.0]), jnp.array([True, False]), 9).tolist()
        [9.0, 4.0]
    """
    return masks.mask_fill(tensor, mask, value)


def float_sum(tensor: ArrayLike) -> jax.Array:
    r"""Add up all elements, into shape ``(1,)``.

    .. math:: y_0 = \sum_i x_i

    Errors and gradient are those of :func:`jtensor.sum`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_sum(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
        [10.0]
    """
    return shaping.reshape(reductions.sum(tensor), (1,))


def float_sum_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    r"""Add up along an axis, which stays.

    .. math:: y_{i, 0} = \sum_j x_{i, j}

    Errors and gradient are those of :func:`jtensor.sum`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_sum_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
        [[5.0], [5.0]]
    """
    return reductions.sum(tensor, dim, keepdims=True)


def float_mean(tensor: ArrayLike) -> jax.Array:
    r"""Average all elements, into shape ``(1,)``.

    .. math:: y_0 = \frac{1}{n} \sum_i x_i

    Errors and gradient are those of :func:`jtensor.mean`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_mean(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
        [2.5]
    """
    return shaping.reshape(reductions.mean(tensor), (1,))


def float_mean_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    r"""Average along an axis, which stays.

    .. math:: y_{i, 0} = \frac{1}{n} \sum_j x_{i, j}

    Errors and gradient are those of :func:`jtensor.mean`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_mean_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 0).tolist()
        [[2.0, 3.0]]
    """
    return reductions.mean(tensor, dim, keepdims=True)


def float_max(tensor: ArrayLike) -> jax.Array:
    r"""Find the largest element, in shape ``(1,)``.

    .. math:: y_0 = \max_i x_i

    Errors and gradient are those of :func:`jtensor.max_with_indices`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_max(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
        [4.0]
    """
    return float_max_dim(shaping.reshape(tensor, (-1,)), 0)


def float_max_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    r"""Find the largest elements along an axis, which stays.

    .. math:: y_{i, 0} = \max_j x_{i, j}

    Errors and gradient are those of :func:`jtensor.max_with_indices`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_max_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
        [[4.0], [3.0]]
    """
    return float_max_dim_with_indices(tensor, dim)[0]


def float_max_dim_with_indices(tensor: ArrayLike, dim: int) -> tuple[jax.Array, jax.Array]:
    r"""Find the largest elements along an axis, which stays, and their positions.

    .. math:: k_{i, 0} = \operatorname{argmax}_j x_{i, j} \qquad y_{i, 0} = x_{i, k_{i, 0}}

    Errors and gradient are those of :func:`jtensor.max_with_indices`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_max_dim_with_indices(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1)[1].tolist()
        [[1], [0]]
    """
    return extremes.max_with_indices(tensor, dim, keepdims=True)


def float_argmax(tensor: ArrayLike, dim: int) -> jax.Array:
    r"""Find the positions of the largest elements along an axis, which stays.

    .. math:: y_{i, 0} = \operatorname{argmax}_j x_{i, j}

    Errors and gradient are those of :func:`jtensor.argmax`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_argmax(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
        [[1], [0]]
    """
    return extremes.argmax(tensor, dim, keepdims=True)


def float_min(tensor: ArrayLike) -> jax.Array:
    r"""Find the smallest element, in shape ``(1,)``.

    .. math:: y_0 = \min_i x_i

    Errors and gradient are those of :func:`jtensor.min_with_indices`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_min(jnp.array([[1.0, 4.0], [3.0, 2.0]])).tolist()
        [1.0]
    """
    return float_min_dim(shaping.reshape(tensor, (-1,)), 0)


def float_min_dim(tensor: ArrayLike, dim: int) -> jax.Array:
    r"""Find the smallest elements along an axis, which stays.

    .. math:: y_{i, 0} = \min_j x_{i, j}

    Errors and gradient are those of :func:`jtensor.min_with_indices`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_min_dim(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
        [[1.0], [2.0]]
    """
    return float_min_dim_with_indices(tensor, dim)[0]


def float_min_dim_with_indices(tensor: ArrayLike, dim: int) -> tuple[jax.Array, jax.Array]:
    r"""Find the smallest elements along an axis, which stays, and their positions.

    .. math:: k_{i, 0} = \operatorname{argmin}_j x_{i, j} \qquad y_{i, 0} = x_{i, k_{i, 0}}

    Errors and gradient are those of :func:`jtensor.min_with_indices`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_min_dim_with_indices(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1)[1].tolist()
        [[0], [1]]
    """
    return extremes.min_with_indices(tensor, dim, keepdims=True)


def float_argmin(tensor: ArrayLike, dim: int) -> jax.Array:
    r"""Find the positions of the smallest elements along an axis, which stays.

    .. math:: y_{i, 0} = \operatorname{argmin}_j x_{i, j}

    Errors and gradient are those of :func:`jtensor.argmin`.

    Args:
        tensor: An array.
        dim: The axis.

    Example:
        >>> float_ops.float_argmin(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 1).tolist()
        [[0], [1]]
    """
    return extremes.argmin(tensor, dim, keepdims=True)


def float_gather(dim: int, tensor: ArrayLike, indices: ArrayLike) -> jax.Array:
    r"""Pick one element for each index along an axis.

    .. math:: y_{i, j} = x_{i,\ k_{i, j}}

    Errors and gradient are those of :func:`jtensor.gather`.

    Args:
        dim: The axis.
        tensor: An array.
        indices: Integers of ``tensor``'s rank.

    Example:
        >>> float_ops.float_gather(1, jnp.array([[1.0, 4.0], [3.0, 2.0]]), [[1], [0]]).tolist()
        [[4.0], [3.0]]
    """
    return indexing.gather(tensor, indices, dim)


def float_scatter(dim: int, tensor: ArrayLike, indices: ArrayLike, value: ArrayLike) -> jax.Array:
    r"""Add one value at each index along an axis.

    .. math:: y_{i, k} = x_{i, k} + \sum_{j \,:\, k_{i, j} = k} v_{i, j}

    Errors and gradient are those of :func:`jtensor.scatter_add`.

    Args:
        dim: The axis.
        tensor: An array.
        indices: Integers of ``tensor``'s rank.
        value: One addend for each index.

    Example:
        >>> float_ops.float_scatter(0, jnp.array([1.0, 4.0]), [0, 0], jnp.ones(2)).tolist()
        [3.0, 4.0]
    """
    return indexing.scatter_add(tensor, indices, value, dim)


def float_select(tensor: ArrayLike, dim: int, indices: ArrayLike) -> jax.Array:
    r"""Pick a whole slice for each index.

    .. math:: y_{i, j} = x_{k_i,\ j}

    Errors and gradient are those of :func:`jtensor.index_select`.

    Args:
        tensor: An array.
        dim: The axis.
        indices: A 1-D integer array.

    Example:
        >>> float_ops.float_select(jnp.array([[1.0, 4.0], [3.0, 2.0]]), 0, [1]).tolist()
        [[3.0, 2.0]]
    """
    return indexing.index_select(tensor, indices, dim)


def float_select_assign(
    tensor: ArrayLike, dim: int, indices: ArrayLike, value: ArrayLike
) -> jax.Array:
    r"""Add a whole slice at each index. Despite the name it adds, as in Burn.

    .. math:: y_{k, j} = x_{k, j} + \sum_{i \,:\, k_i = k} v_{i, j}

    Errors and gradient are those of :func:`jtensor.index_add`.

    Args:
        tensor: An array.
        dim: The axis.
        indices: A 1-D integer array.
        value: One slice for each index.

    Example:
        >>> float_ops.float_select_assign(jnp.array([1.0, 4.0]), 0, [1], jnp.ones(1)).tolist()
        [1.0, 5.0]
    """
    return indexing.index_add(tensor, indices, value, dim)


def float_slice(tensor: ArrayLike, ranges: Sequence[range]) -> jax.Array:
    r"""Copy a rectangular part.

    .. math:: y_i = x_{s + i}

    Errors and gradient are those of :func:`jtensor.slice`.

    Args:
        tensor: An array.
        ranges: A ``range`` for each leading axis.

    Example:
        >>> float_ops.float_slice(jnp.array([[1.0, 4.0], [3.0, 2.0]]), [range(1, 2)]).tolist()
        [[3.0, 2.0]]
    """
    return slicing.slice(tensor, ranges)


def float_slice_assign(tensor: ArrayLike, ranges: Sequence[range], value: ArrayLike) -> jax.Array:
    r"""Replace a rectangular part.

    .. math:: y_{s + i} = v_i

    Errors and gradient are those of :func:`jtensor.slice_assign`.

    Args:
        tensor: An array.
        ranges: A ``range`` for each leading axis.
        value: The new part.

    Example:
        >>> x = jnp.array([1.0, 4.0])
        >>> float_ops.float_slice_assign(x, [range(0, 1)], jnp.zeros(1)).tolist()
        [0.0, 4.0]
    """
    return slicing.slice_assign(tensor, ranges, value)


def float_narrow(tensor: ArrayLike, dim: int, start: int, length: int) -> jax.Array:
    r"""Copy consecutive slices along an axis.

    .. math:: y_i = x_{\mathit{start} + i} \qquad 0 \le i < \mathit{length}

    Errors and gradient are those of :func:`jtensor.narrow`.

    Args:
        tensor: An array.
        dim: The axis.
        start: The first position.
        length: The number of slices.

    Example:
        >>> float_ops.float_narrow(jnp.array([1.0, 4.0]), 0, 1, 1).tolist()
        [4.0]
    """
    return slicing.narrow(tensor, start, length, dim)


def float_chunk(tensor: ArrayLike, chunks: int, dim: int) -> list[jax.Array]:
    r"""Split into at most ``chunks`` pieces.

    .. math:: y^{(k)}_i = x_{k \lceil n / \mathit{chunks} \rceil + i}

    Errors and gradient are those of :func:`jtensor.chunk`.

    Args:
        tensor: An array.
        chunks: The largest number of pieces.
        dim: The axis.

    Example:
        >>> float_ops.float_chunk(jnp.array([1.0, 4.0]), 2, 0)[1].tolist()
        [4.0]
    """
    return slicing.chunk(tensor, chunks, dim)


def float_reshape(tensor: ArrayLike, shape: Sequence[int]) -> jax.Array:
    r"""Give the same elements another shape.

    .. math:: \operatorname{flat}(y)_i = \operatorname{flat}(x)_i

    Errors and gradient are those of :func:`jtensor.reshape`.

    Args:
        tensor: An array.
        shape: The result's shape.

    Example:
        >>> float_ops.float_reshape(jnp.array([1.0, 4.0]), (2, 1)).tolist()
        [[1.0], [4.0]]
    """
    return shaping.reshape(tensor, shape)


def float_swap_dims(tensor: ArrayLike, dim1: int, dim2: int) -> jax.Array:
    r"""Exchange two axes.

    .. math:: y_{\ldots, j, \ldots, i, \ldots} = x_{\ldots, i, \ldots, j, \ldots}

    Errors and gradient are those of :func:`jtensor.swap_axes`.

    Args:
        tensor: An array.
        dim1: One axis.
        dim2: The other.

    Example:
        >>> float_ops.float_swap_dims(jnp.zeros((2, 3, 4)), 0, 2).shape
        (4, 3, 2)
    """
    return shaping.swap_axes(tensor, dim1, dim2)


def float_transpose(tensor: ArrayLike) -> jax.Array:
    r"""Exchange the last two axes.

    .. math:: y_{\ldots, j, i} = x_{\ldots, i, j}

    Errors and gradient are those of :func:`jtensor.swap_axes`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_transpose(jnp.zeros((2, 3, 4))).shape
        (2, 4, 3)
    """
    return shaping.swap_axes(tensor, -2, -1)


def float_cat(tensors: Sequence[ArrayLike], dim: int) -> jax.Array:
    r"""Join tensors along an axis.

    .. math:: y_{n_1 + \cdots + n_{k-1} + i} = x^{(k)}_i

    Errors and gradient are those of :func:`jtensor.cat`.

    Args:
        tensors: A list of arrays.
        dim: The axis.

    Example:
        >>> float_ops.float_cat([jnp.array([1.0, 4.0]), jnp.zeros(1)], 0).tolist()
        [1.0, 4.0, 0.0]
    """
    return shaping.cat(tensors, dim)


def float_repeat(tensor: ArrayLike, dim: int, times: int) -> jax.Array:
    r"""Repeat the whole tensor along an axis.

    .. math:: y_i = x_{i \bmod n}

    Errors and gradient are those of :func:`jtensor.tile`.

    Args:
        tensor: An array.
        dim: The axis.
        times: The number of copies.

    Example:
        >>> float_ops.float_repeat(jnp.array([1.0, 4.0]), 0, 2).tolist()
        [1.0, 4.0, 1.0, 4.0]
    """
    return shaping.tile(tensor, times, dim)


def float_to_full_precision(tensor: ArrayLike) -> jax.Array:
    r"""Convert to float32, unless the tensor is already wider.

    .. math:: y_i = x_i

    Errors and gradient are those of :func:`jtensor.astype`.

    Args:
        tensor: An array.

    Example:
        >>> float_ops.float_to_full_precision(jnp.ones(2, "float16")).dtype
        dtype('float32')
    """
    return conversion.astype(
        tensor, working_dtype(inexact_dtype(as_template(tensor, "tensor").dtype))
    )


def float_from_full_precision(tensor: ArrayLike, dtype: DTypeLike | None = None) -> jax.Array:
    r"""Convert back from full precision.

    .. math:: y_i = \operatorname{round}(x_i)

    Errors and gradient are those of :func:`jtensor.astype`.

    Args:
        tensor: An array.
        dtype: The result's dtype; by default JAX's default float.

    Example:
        >>> float_ops.float_from_full_precision(jnp.ones(2), "float16").dtype
        dtype('float16')
    """
    return conversion.astype(tensor, float if dtype is None else dtype)


def float_detach(tensor: ArrayLike) -> jax.Array:
    r"""Copy a tensor without its gradient.

    .. math:: y_i = x_i \qquad \partial y_i / \partial x_j = 0

    Errors and gradient are those of :func:`jtensor.detach`.

    Args:
        tensor: An array.

    Example:
        >>> jax.grad(lambda x: x * float_ops.float_detach(x))(3.0).tolist()
        3.0
    """
    return conversion.detach(tensor)


def float_set_require_grad(tensor: ArrayLike, require_grad: bool) -> jax.Array:
    r"""Let the gradient through, or stop it.

    .. math:: y_i = x_i \qquad \partial y_i / \partial x_i = [\mathit{require\_grad}]

    Errors and gradient are those of :func:`jtensor.from_data`.

    Args:
        tensor: An array.
        require_grad: True for the identity, False for ``stop_gradient``.

    Example:
        >>> jax.grad(lambda x: float_ops.float_set_require_grad(x, False))(3.0).tolist()
        0.0
    """
    return creation.from_data(
        as_array(tensor, "tensor"), requires_grad=as_flag(require_grad, "require_grad")
    )


def float_is_require_grad(tensor: ArrayLike) -> jax.Array:
    r"""Say, as a bool scalar array, whether a derivative is being taken through a tensor.

    .. math:: y = [\dot{x} \text{ exists}]

    Raises ``TypeError`` for anything but an array. The result has no gradient.

    Args:
        tensor: An array.

    Example:
        >>> jax.grad(lambda x: x * float_ops.float_is_require_grad(x))(3.0).tolist()
        1.0
    """
    return conversion.is_differentiated(as_array(tensor, "tensor"))
