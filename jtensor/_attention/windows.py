"""Cutting one tile out of a problem's arrays, and adding its gradients back.

The last block of a length is moved back until it fits, and hides what the block before it covers.
So no operand is padded, and no index is made up.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.types import Shape, Size
from jtensor._attention.problem import Cotangents, Problem
from jtensor._attention.schedule import Tiling, block_count
from jtensor._attention.visibility import POSITION, Visibility
from jtensor._numerics.elementwise import masked

COTANGENT_AXES = Cotangents(*["q"] * 4)  # type: ignore[arg-type]


def axes_of(problem: Problem) -> Any:
    """For each array, which of the axes after the leading ones run over queries and keys."""
    axes = jax.tree.map(lambda _: "", problem)
    mask, bias = ("hqk" if isinstance(each, str) else each for each in (axes.mask, axes.bias))
    visibility = jax.tree.unflatten(jax.tree.structure(axes.visibility), "qqqk")
    return axes._replace(query="q", key="k", value="k", visibility=visibility, mask=mask, bias=bias)


class Window(NamedTuple):
    """Where a tile lies in one lane. In a group of tiles, each array has one more axis."""

    block: jax.Array
    """The block of queries, as the schedule numbers them."""
    row: tuple[jax.Array, ...]
    query_start: jax.Array
    key_start: jax.Array
    own_queries: jax.Array
    """The first query that the block before does not cover; past the end for an idle tile."""
    own_keys: jax.Array

    @classmethod
    def at(
        cls, block: jax.Array, key_block: jax.Array, problem: Problem, tiling: Tiling
    ) -> "Window":
        length, keys = problem.query.shape[-3], problem.key.shape[-3]
        indices, rest = [], block
        for size in (block_count(length, tiling.queries), *problem.rows[::-1]):
            indices.append(lax.rem(rest, _position(size)))
            rest = lax.div(rest, _position(size))
        own_queries = indices[0] * _position(tiling.queries)
        own_keys = key_block * _position(tiling.keys)
        return cls(
            block,
            tuple(indices[:0:-1]),
            jnp.minimum(own_queries, _position(length - tiling.queries)),
            jnp.clip(own_keys, 0, _position(keys - tiling.keys)),
            jnp.where(rest == 0, own_queries, _position(length)),
            own_keys,
        )

    def packed(self) -> jax.Array:
        """As one vector, which takes one kernel to compute and not one for each field."""
        return jnp.stack([self.block, *self.row, *self[2:]], -1)

    @classmethod
    def unpacked(cls, vector: jax.Array) -> "Window":
        block, *row, query_start, key_start, own_queries, own_keys = jnp.unstack(vector, axis=-1)
        return cls(block, tuple(row), query_start, key_start, own_queries, own_keys)

    def _slices(self, shape: Shape, axes: str, tiling: Tiling) -> tuple[dict[int, Any], list[Size]]:
        """The starts along the axes that are cut, and the sizes along all."""
        cuts = {"q": (self.query_start, tiling.queries), "k": (self.key_start, tiling.keys)}
        by_axis = [*((each, 1) for each in self.row), *map(cuts.get, axes)]
        starts, sizes = {}, list(shape)
        for axis, cut in enumerate(by_axis):
            if cut is not None and shape[axis] not in (1, cut[1]):
                starts[axis], sizes[axis] = cut
        return starts, sizes

    def read(self, array: jax.Array, axes: str, tiling: Tiling) -> jax.Array:
        starts, sizes = self._slices(array.shape, axes, tiling)
        if starts:
            corner = _corner(starts, array.ndim)
            array = lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False)
        return array.reshape(sizes[len(self.row) :])

    def add(self, total: jax.Array, parts: jax.Array, axes: str, tiling: Tiling) -> jax.Array:
        """Add each part of a group at its place. The parts may overlap."""
        starts, sizes = self._slices(total.shape, axes, tiling)
        parts = parts.astype(total.dtype).reshape(tiling.group, *sizes)
        if not starts:
            return total + parts.sum(0)
        if tiling.group == 1:  # XLA's CPU backend does this faster than a scatter.
            corner = _corner({axis: start[0] for axis, start in starts.items()}, total.ndim)
            summed = (
                lax.dynamic_slice(total, corner, sizes, allow_negative_indices=False) + parts[0]
            )
            return lax.dynamic_update_slice(total, summed, corner, allow_negative_indices=False)
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, parts.ndim)), (), tuple(starts))
        corners = jnp.stack(list(starts.values()), -1)
        return lax.scatter_add(total, corners, parts, numbers, mode="promise_in_bounds")

    def cut(self, problem: Problem, tiling: Tiling) -> Problem:
        tile = jax.tree.map(lambda x, axes: self.read(x, axes, tiling), problem, axes_of(problem))
        queries = self.query_start + lax.iota(POSITION, tiling.queries)
        keys = self.key_start + lax.iota(POSITION, tiling.keys)
        ids, first, last, key_ids = tile.visibility
        visibility = Visibility(ids, first, last, masked(key_ids, keys >= self.own_keys))
        return tile._replace(
            visibility=visibility.of_queries(queries >= self.own_queries),
            offset=tile.offset + self.query_start,
        )


def join_blocks(array: jax.Array, axis: int, length: Size) -> jax.Array:
    """Merge an axis of blocks with the next, without the places that the last block repeats."""
    blocks, size, *rest = array.shape[axis:]
    joined = array.reshape(*array.shape[:axis], blocks * size, *rest)
    if blocks * size == length:
        return joined
    places = lax.iota(POSITION, length)
    is_in_last = places >= _position((blocks - 1) * size)
    places = jnp.where(is_in_last, places + _position(blocks * size - length), places)
    return jnp.take(joined, places, axis, mode="clip")


def _corner(starts: dict[int, jax.Array], rank: int) -> list[jax.Array]:
    zero = jnp.zeros_like(next(iter(starts.values())))
    return [starts.get(axis, zero) for axis in range(rank)]


def _position(size: Size) -> jax.Array:
    return jnp.asarray(size, POSITION)
