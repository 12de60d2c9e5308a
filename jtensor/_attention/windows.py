"""Cutting a tile's part out of an array, and adding a result back in its place.

An array's axes after the rows are named by letters: ``q`` for queries, ``k`` for keys and ``h`` for
heads. The last block of a length is moved back until it fits, and hides what the block before it
covers. So no operand is padded, and no index is made up.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.types import Shape, Size
from jtensor._attention.problem import Problem
from jtensor._attention.schedule import Places, Tiling
from jtensor._attention.visibility import FAR, POSITION, as_position
from jtensor._numerics.elementwise import masked

BY_QUERY = "qh"


def axes_of(problem: Problem) -> Any:
    """The names of each array's axes."""

    def named(tree: Any, *names: str) -> Any:
        return tree and jax.tree.unflatten(jax.tree.structure(tree), names)

    axes = jax.tree.map(lambda _: "", problem)
    mask, bias = ("hqk" if isinstance(each, str) else each for each in (axes.mask, axes.bias))
    return axes._replace(
        query=BY_QUERY,
        key="kh",
        value="kh",
        visibility=named(axes.visibility, "q", "q", "q", "k"),
        sinks=None if problem.sinks is None else "h",
        mask=mask,
        bias=bias,
        dropout=named(axes.dropout, "h", ""),
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """Where a tile lies in one lane. For a group of tiles, each array has one axis."""

    tiling: Tiling = field(metadata={"static": True})
    lengths: tuple[Size, Size] = field(metadata={"static": True})
    row: tuple[jax.Array, ...]
    head_part: jax.Array
    query_start: jax.Array
    own_queries: jax.Array
    """The first query that the block before does not cover; past the end if the block is idle."""
    key_start: Any = None
    """None for a block of queries as a whole."""
    own_keys: Any = None

    @classmethod
    def at(cls, places: Places, tiling: Tiling, length: Size, keys: Size) -> "Window":
        start = jnp.minimum(places.own_queries, as_position(length - tiling.queries))
        return cls(tiling, (length, keys), places.row, places.head_part, start, places.own_queries)

    def with_keys(self, key_block: jax.Array, is_live: jax.Array) -> "Window":
        own_keys = masked(key_block * as_position(self.tiling.keys), is_live, FAR)
        start = jnp.minimum(own_keys, as_position(self.lengths[1] - self.tiling.keys))
        return replace(self, key_start=start, own_keys=own_keys)

    def first_head(self, heads: Size) -> jax.Array:
        return self.head_part * as_position(heads // self.tiling.head_parts)

    def is_own(self, axis: str) -> jax.Array:
        """Which of the tile's queries or keys no other tile covers."""
        start, size = self._span(axis, 0)
        return (
            lax.iota(POSITION, size) >= (self.own_keys if axis == "k" else self.own_queries) - start
        )

    def _span(self, axis: str, size: Size) -> tuple[jax.Array, Size]:
        if axis == "h":
            return self.first_head(size), size // self.tiling.head_parts
        if axis == "q":
            return self.query_start, self.tiling.queries
        return self.key_start, self.tiling.keys

    def _slices(self, shape: Shape, axes: str) -> tuple[dict[int, jax.Array], list[Size]]:
        """The starts along the axes that are cut, and the sizes along all."""
        cuts = [(each, 1) for each in self.row] + list(
            map(self._span, axes, shape[len(self.row) :])
        )
        starts, sizes = {}, list(shape)
        for axis, (start, size) in enumerate(cuts):
            if shape[axis] not in (1, size):
                starts[axis], sizes[axis] = start, size
        return starts, sizes

    def read(self, array: jax.Array, axes: str) -> jax.Array:
        starts, sizes = self._slices(array.shape, axes)
        if starts:
            corner = _corner(starts, array.ndim)
            array = lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False)
        return lax.reshape(array, sizes[len(self.row) :])

    def add(self, total: jax.Array, part: jax.Array, axes: str) -> jax.Array:
        """Add a tile's part at its place, or each part of a group. These may overlap."""
        starts, sizes = self._slices(total.shape, axes)
        group = self.head_part.shape
        part = lax.reshape(part.astype(total.dtype), (*group, *sizes))
        if not starts:
            return total + part.sum(range(len(group)))
        if not group:  # XLA's CPU backend does this faster than a scatter.
            corner = _corner(starts, total.ndim)
            part += lax.dynamic_slice(total, corner, sizes, allow_negative_indices=False)
            return lax.dynamic_update_slice(total, part, corner, allow_negative_indices=False)
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, part.ndim)), (), tuple(starts))
        corners = jnp.stack(list(starts.values()), -1)
        return lax.scatter_add(total, corners, part, numbers, mode="promise_in_bounds")

    def cut(self, problem: Problem) -> Problem:
        """The tile's own problem. Without keys, the arrays that run over them are None."""
        has_keys = self.key_start is not None
        part = jax.tree.map(
            lambda array, axes: self.read(array, axes) if has_keys or "k" not in axes else None,
            problem,
            axes_of(problem),
        )
        visibility = part.visibility._replace(
            last=masked(part.visibility.last, self.is_own("q"), -1)
        )
        if has_keys:  # Without the barrier, XLA would work this out again for every query.
            key_ids = lax.optimization_barrier(masked(visibility.key_ids, self.is_own("k")))
            visibility = visibility._replace(key_ids=key_ids)
        return part._replace(visibility=visibility, offset=part.offset + self.query_start)


def _corner(starts: dict[int, jax.Array], rank: int) -> list[Any]:
    return [starts.get(axis, POSITION.type(0)) for axis in range(rank)]
