"""XLA's gather and scatter, for the two ways that indices address an axis.

*Along*: indices have the array's rank and name single elements, as in ``gather``.
*Across*: indices have any rank and name whole slices, as in ``index_select``.
Reads clamp an index that is out of range, and writes drop it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import replace_size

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
    batch = _other_axes(x, axis)
    numbers = lax.ScatterDimensionNumbers((), (axis,), (axis,), batch, batch)
    return scatter(x, jnp.expand_dims(indices, -1), values, numbers, mode="drop")


def write_across(
    x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, scatter: Scatter
) -> jax.Array:
    if 0 in x.shape:
        return x
    numbers = lax.ScatterDimensionNumbers(_slice_axes(x, indices, axis), (axis,), (axis,))
    return scatter(x, jnp.expand_dims(indices, -1), values, numbers, mode="drop")
