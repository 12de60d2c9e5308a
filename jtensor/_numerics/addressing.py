"""XLA's gather and scatter, for the two ways that indices address an axis.

*Along*: indices have the array's rank and name single elements, as in ``gather``.
*Across*: indices have any rank and name whole slices, as in ``index_select``.
Reads clamp an index that is out of range, and writes drop it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import replace_size
from jtensor._arguments.types import Shape
from jtensor._cpu.choosing import is_large_and_unsharded, is_unsharded, on_cpu

Scatter = Callable[..., jax.Array]


def _other_axes(x: jax.Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != axis)


def _slice_axes(x: jax.Array, indices: jax.Array, axis: int) -> tuple[int, ...]:
    """Where the slices' own axes are in the result of a read across."""
    return (*range(axis), *range(axis + indices.ndim, x.ndim + indices.ndim - 1))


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

    def general(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        numbers = lax.ScatterDimensionNumbers(_slice_axes(x, indices, axis), (axis,), (axis,))
        return scatter(x, jnp.expand_dims(indices, -1), values, numbers, mode="drop")

    def canonical(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        """XLA's CPU backend would copy the values to bring them into this form."""
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim + 1)), (), (0,))
        windows = values.reshape(indices.size, 1, *x.shape[1:])
        return scatter(x, indices.reshape(-1, 1), windows, numbers, mode="drop")

    worthwhile = axis == 0 and indices.ndim > 1 and is_large_and_unsharded(values)
    return on_cpu(worthwhile and is_unsharded(x, indices), canonical, general, x, indices, values)


@dataclass(frozen=True)
class Indexer:
    """An axis and whether indices run along or across it, for code that serves both."""

    axis: int
    is_along: bool

    def read(self, x: jax.Array, indices: jax.Array) -> jax.Array:
        return (read_along if self.is_along else read_across)(x, indices, self.axis)

    def write(
        self,
        x: jax.Array,
        indices: jax.Array,
        values: jax.Array,
        scatter: Scatter = lax.scatter_add,
    ) -> jax.Array:
        write = write_along if self.is_along else write_across
        return write(x, indices, values, self.axis, scatter)

    def as_rows(self, indices: jax.Array) -> jax.Array:
        """Bring the indices that can name the same element together on the last axis."""
        return jnp.moveaxis(indices, self.axis, -1) if self.is_along else indices.ravel()

    def from_rows(self, rows: jax.Array, shape: Shape) -> jax.Array:
        """Undo `as_rows`. Indices across get ``shape``."""
        return jnp.moveaxis(rows, -1, self.axis) if self.is_along else rows.reshape(shape)

    def broadcast(self, per_index: jax.Array, shape: Shape) -> jax.Array:
        """Broadcast one value for each index over the result of a read."""
        first = 0 if self.is_along else self.axis
        return lax.broadcast_in_dim(per_index, shape, range(first, first + per_index.ndim))


def along(axis: int) -> Indexer:
    return Indexer(axis, is_along=True)


def across(axis: int) -> Indexer:
    return Indexer(axis, is_along=False)
