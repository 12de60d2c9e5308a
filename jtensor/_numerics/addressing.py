"""XLA's gather and scatter, for the two ways that indices address an axis.

*Along*: indices have the array's rank and name single elements, as in ``gather``.
*Across*: indices have any rank and name whole slices, as in ``index_select``.
Reads clamp an index that is out of range, and writes drop it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import replace_size
from jtensor._arguments.types import Shape, Size
from jtensor._cpu.choosing import is_large_and_unsharded, is_unsharded

Scatter = Callable[..., jax.Array]


@dataclass(frozen=True)
class Indexer:
    """An axis, and whether indices run along or across it."""

    axis: int
    is_along: bool

    def read(self, x: jax.Array, indices: jax.Array) -> jax.Array:
        if 0 in x.shape:
            shape_across = replace_size(x.shape, self.axis, *indices.shape)
            return jnp.zeros(indices.shape if self.is_along else shape_across, x.dtype)
        numbers = lax.GatherDimensionNumbers(*self._dimension_numbers(x, indices))
        sizes = (1,) * x.ndim if self.is_along else replace_size(x.shape, self.axis, 1)
        return lax.gather(x, jnp.expand_dims(indices, -1), numbers, sizes, mode="clip")

    def write(
        self,
        x: jax.Array,
        indices: jax.Array,
        values: jax.Array,
        scatter: Scatter = lax.scatter_add,
    ) -> jax.Array:
        if 0 in x.shape:
            return x
        if self.is_along and is_large_and_unsharded(x, indices, values):
            # One flat index for each value takes less memory than XLA's index for each axis.
            coordinates = list(jnp.indices(indices.shape, indices.dtype))
            coordinates[self.axis] = indices
            flat = jnp.ravel_multi_index(coordinates, x.shape, mode="clip")
            flat = jnp.where(is_inside(indices, x.shape[self.axis]), flat, -1)
            return across(0).write(x.ravel(), flat, values, scatter).reshape(x.shape)
        if self == across(0) and is_unsharded(x, indices, values):
            # This is XLA's canonical form. It would copy the values to reach it by itself.
            numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim + 1)), (), (0,))
            indices, values = indices.ravel(), values.reshape(indices.size, 1, *x.shape[1:])
        else:
            numbers = lax.ScatterDimensionNumbers(*self._dimension_numbers(x, indices))
        return scatter(x, jnp.expand_dims(indices, -1), values, numbers, mode="drop")

    def _dimension_numbers(self, x: jax.Array, indices: jax.Array) -> tuple[Any, ...]:
        """Gathers and scatters take the same ones, under different names."""
        axis = self.axis
        if self.is_along:
            # Batching dimensions tell the partitioner that the other axes can stay sharded.
            batch = (*range(axis), *range(axis + 1, x.ndim))
            return (), (axis,), (axis,), batch, batch
        slice_axes = (*range(axis), *range(axis + indices.ndim, x.ndim + indices.ndim - 1))
        return slice_axes, (axis,), (axis,)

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


def is_inside(indices: jax.Array, size: Size) -> jax.Array:
    return (indices >= 0) & (indices < size)


def read_along(x: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    return along(axis).read(x, indices)


def read_across(x: jax.Array, indices: jax.Array, axis: int) -> jax.Array:
    return across(axis).read(x, indices)
