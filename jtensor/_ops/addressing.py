"""XLA's gather and scatter, for the two ways that indices address an axis.

*Along*: indices have the array's rank and name single elements, as in ``gather``.
*Across*: indices have any rank and name whole slices, as in ``index_select``.
Reads clamp an index that is out of range, and writes drop it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import NARROW_FLOATS
from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._cpu.choosing import is_large_and_whole, on_cpu
from jtensor._cpu.scatters import flat_positions_along

Scatter = Callable[..., jax.Array]


def _other_axes(x: jax.Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != axis)


def _slice_axes(x: jax.Array, indices: jax.Array, axis: int) -> tuple[int, ...]:
    """Where the slices' own axes are in the result of a read across."""
    return (*range(axis), *range(axis + indices.ndim, x.ndim + indices.ndim - 1))


def adder(x: jax.Array) -> Scatter:
    """The scatter that adds. For bool that means "or", as in ``add``."""
    return lax.scatter_max if x.dtype == bool else lax.scatter_add


def read_along(x: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    if 0 in x.shape:
        return jnp.zeros(indices.shape, x.dtype)
    # Batching dimensions tell the partitioner that the other axes can stay sharded.
    batch = _other_axes(x, axis)
    numbers = lax.GatherDimensionNumbers((), (axis,), (axis,), batch, batch)
    return lax.gather(x, jnp.expand_dims(indices, -1), numbers, (1,) * x.ndim, mode="clip")


def read_across(x: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    if 0 in x.shape:
        return jnp.zeros(replace_size(x.shape, axis, *indices.shape), x.dtype)
    numbers = lax.GatherDimensionNumbers(_slice_axes(x, indices, axis), (axis,), (axis,))
    sizes = replace_size(x.shape, axis, 1)
    return lax.gather(x, jnp.expand_dims(indices, -1), numbers, sizes, mode="clip")


def write_along(
    x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, scatter: Scatter
) -> jax.Array:
    if 0 in x.shape:
        return x

    def batched(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        batch = _other_axes(x, axis)
        numbers = lax.ScatterDimensionNumbers((), (axis,), (axis,), batch, batch)
        return scatter(x, jnp.expand_dims(indices, -1), values, numbers, mode="drop")

    def flat(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        positions = flat_positions_along(x.shape, indices, axis).reshape(-1, 1)
        # Windows of one element are XLA's own form, which spares a copy of the values.
        numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
        updated = scatter(x.ravel(), positions, values.reshape(-1, 1), numbers, mode="drop")
        return updated.reshape(x.shape)

    return on_cpu(is_large_and_whole(x, indices, values), flat, batched, x, indices, values)


def write_across(
    x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, scatter: Scatter
) -> jax.Array:
    if 0 in x.shape:
        return x
    numbers = lax.ScatterDimensionNumbers(_slice_axes(x, indices, axis), (axis,), (axis,))
    return scatter(x, jnp.expand_dims(indices, -1), values, numbers, mode="drop")


def add_along(x: jax.Array, indices: jax.Array, values: jax.Array, axis: int) -> jax.Array:
    """Add values of ``x``'s working dtype, and round each sum once."""
    if _are_few(x, indices, indices.shape[axis], axis):
        return _add_few(read_along, write_along, x, indices, values, axis, axis)
    return convert(write_along(convert(x, values.dtype), indices, values, axis, adder(x)), x.dtype)


def add_across(x: jax.Array, indices: jax.Array, values: jax.Array, axis: int) -> jax.Array:
    """As `add_along`, for whole slices."""
    if _are_few(x, indices, indices.size, axis):
        values = values.reshape(replace_size(x.shape, axis, indices.size))
        return _add_few(read_across, write_across, x, indices.ravel(), values, axis, 0)
    return convert(write_across(convert(x, values.dtype), indices, values, axis, adder(x)), x.dtype)


def _are_few(x: jax.Array, indices: jax.Array, rivals: int, axis: int) -> bool:
    """Whether comparing each index with its ``rivals`` costs less than widening all of ``x``."""
    if x.dtype not in NARROW_FLOATS or is_symbolic(x.size) or is_symbolic(indices.size):
        return False
    return 0 < 4 * rivals <= x.shape[axis] and 0 < indices.size * rivals <= x.size


def _add_few(
    read: Any,
    write: Any,
    x: jax.Array,
    indices: jax.Array,
    values: jax.Array,
    axis: int,
    index_axis: int,
) -> jax.Array:
    """Widen only the elements that change. Duplicates add up in the first of them."""
    same = jnp.expand_dims(indices, index_axis) == jnp.expand_dims(indices, index_axis + 1)
    first = jnp.argmax(same, index_axis + 1).astype(indices.dtype)
    sums = write(
        convert(read(x, indices, axis), values.dtype), first, values, axis, lax.scatter_add
    )
    is_first = first == lax.broadcasted_iota(first.dtype, first.shape, index_axis)
    replace = functools.partial(lax.scatter, unique_indices=True)
    return write(x, jnp.where(is_first, indices, -1), convert(sums, x.dtype), axis, replace)
