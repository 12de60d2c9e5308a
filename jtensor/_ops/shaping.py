"""Rearranging and joining arrays."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import Cast, convert
from jtensor._arguments.dtypes import promote
from jtensor._arguments.errors import error, wrong_type
from jtensor._arguments.shapes import (
    as_axes,
    as_axis,
    as_ints,
    as_size,
    at_least,
    is_symbolic,
    replace_size,
    require_allocatable,
)
from jtensor._arguments.types import ArrayLike, IntLike, IntsLike, Shape, Size
from jtensor._checking.poison_write import poisoned_write
from jtensor._checking.storing import storable
from jtensor._cpu.choosing import is_unsharded, on_cpu
from jtensor._cpu.copies import copy_bits
from jtensor._kernels import Kernel, Spec, kernel, like_operands, spec_of
from jtensor._numerics.elementwise import with_float32_gradient


def reshape(x: ArrayLike, shape: IntsLike) -> jax.Array:
    r"""Give the same elements, in row-major order, another shape.

    .. math:: \operatorname{flat}(y)_i = \operatorname{flat}(x)_i

    The result has ``x``'s dtype. One size in ``shape`` may be -1, which stands for the rest.

    Raises:
        ValueError: The shape holds another number of elements.

    Example:
        >>> jt.reshape(jnp.arange(4), (2, -1))
        Array([[0, 1],
               [2, 3]], dtype=int32)
    """
    return _reshape(as_array(x, "x"), as_ints(shape, "shape"))


def swap_axes(x: ArrayLike, axis1: IntLike, axis2: IntLike) -> jax.Array:
    r"""Exchange two axes.

    .. math:: y_{\ldots, j, \ldots, i, \ldots} = x_{\ldots, i, \ldots, j, \ldots}

    The result has ``x``'s dtype, and its shape with the two sizes exchanged.

    Example:
        >>> jt.swap_axes(jnp.zeros((2, 3, 4)), 0, -1).shape
        (4, 3, 2)
    """
    x = as_array(x, "x")
    order = list(range(rank := x.ndim))
    first, second = as_axis(axis1, rank, "axis1"), as_axis(axis2, rank, "axis2")
    order[first], order[second] = second, first
    return _permute(x, tuple(order))


def permute(x: ArrayLike, axes: IntsLike) -> jax.Array:
    r"""Reorder all axes.

    .. math:: y_{i_{a_1}, \ldots, i_{a_n}} = x_{i_1, \ldots, i_n}

    The result has ``x``'s dtype, and its axis :math:`k` is axis :math:`a_k` of ``x``, for ``axes``
    :math:`= (a_1, \ldots, a_n)`.

    Raises:
        ValueError: ``axes`` does not name every axis once.

    Example:
        >>> jt.permute(jnp.zeros((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """
    x = as_array(x, "x")
    order = as_axes(axes, x.ndim, "axes")
    if len(order) != x.ndim:
        raise error(ValueError, f"axes must name all {x.ndim} axes of x, got {order}")
    return _permute(x, order)


def cat(arrays: Sequence[ArrayLike], axis: IntLike = 0) -> jax.Array:
    r"""Join arrays along an existing axis.

    .. math:: y_{n_1 + \cdots + n_{k-1} + i} = x^{(k)}_i

    The arrays' shapes agree on every other axis. The result has their common dtype, and the sum of
    their sizes along ``axis``.

    Raises:
        ValueError: The list is empty, the shapes disagree, or the common dtype cannot hold one of
            the integers exactly.

    Example:
        >>> jt.cat([jnp.array([1, 2]), jnp.array([3])])
        Array([1, 2, 3], dtype=int32)
    """
    return _join(_cat, arrays, axis, 0)


def stack(arrays: Sequence[ArrayLike], axis: IntLike = 0) -> jax.Array:
    r"""Join arrays of one shape along a new axis.

    .. math:: y_{k, i} = x^{(k)}_i \qquad (\mathit{axis} = 0)

    The result has the arrays' common dtype, and their shape with ``len(arrays)`` inserted at
    ``axis``. For arrays of different lengths use :func:`pad_stack`.

    Raises:
        ValueError: The list is empty, the shapes differ, or the common dtype cannot hold one of
            the integers exactly.

    Example:
        >>> jt.stack([jnp.array([1, 2]), jnp.array([3, 4])], axis=1)
        Array([[1, 3],
               [2, 4]], dtype=int32)
    """
    return _join(_stack, arrays, axis, 1)


def tile(x: ArrayLike, times: IntLike, axis: IntLike) -> jax.Array:
    r"""Repeat the whole array along an axis.

    .. math:: y_i = x_{i \bmod n} \qquad 0 \le i < \mathit{times} \cdot n

    The result has ``x``'s dtype, and is ``times`` times as long along ``axis``; ``times`` may be 0.

    Gradient:
        Each element gets the sum over its copies.

    Example:
        >>> jt.tile(jnp.array([1, 2]), 2, 0)
        Array([1, 2, 1, 2], dtype=int32)
    """
    x = as_array(x, "x")
    return _tile(x, as_size(times, "times"), as_axis(axis, x.ndim))


def _join(join: Kernel, arrays: Sequence[ArrayLike], axis: IntLike, new_axes: int) -> jax.Array:
    if not isinstance(arrays, (list, tuple)):
        raise wrong_type("arrays", "a list or tuple of arrays", arrays)
    if not arrays:
        raise error(ValueError, "arrays must hold at least one array, got none")
    parts = [as_array(array, "each of arrays") for array in arrays]
    axis = as_axis(axis, parts[0].ndim + new_axes)
    if len(dtypes := {part.dtype for part in parts}) == 1:
        return join(parts, axis, dtypes.pop())
    dtype = promote(dtypes, "arrays")
    moved = [storable(part, dtype, f"arrays[{i}]", Cast.MOVE) for i, part in enumerate(parts)]
    return poisoned_write(join([part for part, _ in moved], axis, dtype), *(ok for _, ok in moved))


def _infer_size(x: jax.Array, shape: Shape) -> Shape:
    """Replace a -1 by the size that it stands for."""
    known = [size for size in shape if size != -1]
    if len(known) + 1 < len(shape) or not all(at_least(size, 0) for size in known):
        raise error(ValueError, f"shape must have no negative size but one -1, got {shape}")
    product = math.prod(known)
    resolved = tuple(x.size // product if size == -1 and product != 0 else size for size in shape)
    if -1 in resolved or math.prod(resolved) != x.size:
        message = f"shape must hold the {x.size} elements of x {x.shape} in one way, got {shape}"
        raise error(ValueError, message)
    return resolved


def _reshape_layout(x: jax.Array, shape: Shape) -> list[Spec]:
    """An axis stays sharded as the first new axis that has as many elements before it."""
    shape = _infer_size(x, shape)
    sharded = [(math.prod(x.shape[:axis]), on) for axis, on in enumerate(spec_of(x)) if on]
    return [
        tuple(on if math.prod(shape[:axis]) == before else None for axis in range(len(shape)))
        for before, on in sharded
    ]


@kernel("shape", layout=_reshape_layout)
def _reshape(x: jax.Array, shape: Shape) -> jax.Array:
    return lax.reshape(x, _infer_size(x, shape))


@kernel("order", layout=lambda x, order: [tuple(spec_of(x)[axis] for axis in order)])
def _permute(x: jax.Array, order: tuple[int, ...]) -> jax.Array:
    return lax.transpose(x, order)


@kernel("axis", "dtype")
def _cat(parts: list[jax.Array], axis: int, dtype: np.dtype) -> jax.Array:
    first = parts[0].shape
    for i, part in enumerate(parts):
        if part.ndim != len(first) or replace_size(part.shape, axis) != replace_size(first, axis):
            message = (
                f"arrays[{i}] must have the shape of arrays[0], {first}, except on axis {axis}"
            )
            raise error(ValueError, f"{message}, got {part.shape}")
    return jnp.concatenate([convert(part, dtype) for part in parts], axis)


def _stack_layout(parts: list[jax.Array], axis: int, _dtype: np.dtype) -> list[Spec]:
    return [(*spec[:axis], None, *spec[axis:]) for spec in like_operands(parts)]


@kernel("axis", "dtype", layout=_stack_layout)
def _stack(parts: list[jax.Array], axis: int, dtype: np.dtype) -> jax.Array:
    for i, part in enumerate(parts):
        if part.shape != parts[0].shape:
            message = f"arrays[{i}] must have the shape of arrays[0], {parts[0].shape}"
            raise error(
                ValueError, f"{message}, got {part.shape}; batch ragged data with pad_stack"
            )
    return _cat([jnp.expand_dims(part, axis) for part in parts], axis, dtype)


@kernel("times", "axis")
def _tile(x: jax.Array, times: Size, axis: int) -> jax.Array:
    size = x.shape[axis]
    shape = replace_size(x.shape, axis, times * size)
    require_allocatable(shape, x.dtype)

    def by_broadcasting(x: jax.Array) -> jax.Array:
        apart = replace_size(x.shape, axis, times, size)
        return jnp.broadcast_to(jnp.expand_dims(x, axis), apart).reshape(shape)

    def by_joining(x: jax.Array) -> jax.Array:
        """A broadcast along an inner axis divides to find each element. A join copies runs."""
        return copy_bits(lambda each: lax.concatenate([each] * times, axis), x)

    # Each copy is an operand, and many would take long to compile.
    is_few = not is_symbolic(times) and 1 < times <= 64
    worthwhile = axis > 0 and is_few and is_unsharded(x) and x.size * times >= 2**16
    return with_float32_gradient(
        functools.partial(on_cpu, worthwhile, by_joining, by_broadcasting), x
    )
