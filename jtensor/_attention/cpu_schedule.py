"""Attention's schedule for one CPU: each block of queries visits only the keys that it sees.

A tile's keys are cut straight from the operands, so that no others are read. All rows share one
loop, which would gather rows that are sharded.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Size
from jtensor._attention import tiles
from jtensor._attention.blocks import even_block, join, split, split_sight
from jtensor._attention.tiles import Problem, Softmax, Tile, Upstream
from jtensor._attention.visibility import POSITION, Sight
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import varying_like
from jtensor._numerics.mixed_precision import Multiplier

State = TypeVar("State")
Sizes = tuple[Size, Size]
"""How many queries and keys a tile has."""
_LONG_ROW = 1024
# From this many keys a query, large tiles gain more in speed than they waste.
_FAR_SIGHT = 320


def tile_sizes(queries: Size, keys: Size, unbroken: bool) -> tuple[Sizes, ...]:
    """The sizes worth compiling, smallest first.

    Large tiles use several cores, and small ones waste less at the edges of short sequences.
    """
    small = even_block(queries, 64), even_block(keys, 64)
    if is_symbolic(queries) or is_symbolic(keys):
        return (small,)
    large = even_block(queries, 512 if queries >= _LONG_ROW else 256), even_block(keys, 256)
    # A decoding step's few queries take many keys at a time.
    if unbroken or queries <= 16:
        return (large,)
    return (small, large) if min(queries, keys) > _LONG_ROW else (small,)


def with_best_tiles(run: Callable[[Sizes], State], sizes: tuple[Sizes, ...], sight: Sight) -> State:
    """Take the large tiles for a batch whose queries, on average, see far."""
    if len(sizes) == 1:
        return run(*sizes)
    excess = masked(sight.last - sight.first - _FAR_SIGHT, sight.ids != 0)
    small, large = (functools.partial(run, each) for each in sizes)
    return lax.cond(excess.astype("float32").sum() > 0, large, small)


class _Window(NamedTuple):
    """Consecutive keys of one row."""

    row: jax.Array
    start: jax.Array
    size: Size

    def _corner(self, array: jax.Array, axis: int) -> tuple[jax.Array, ...]:
        zeros = (jnp.zeros_like(self.row),) * (array.ndim - 1)
        return replace_size((self.row, *zeros), axis, self.start)

    def read(self, array: jax.Array, axis: int = 1) -> jax.Array:
        corner, sizes = self._corner(array, axis), replace_size(array.shape, axis, self.size)
        return lax.dynamic_slice(array, corner, (1, *sizes[1:]), allow_negative_indices=False)[0]

    def add_on_last_axis(self, array: jax.Array, block: jax.Array) -> jax.Array:
        total, corner = (self.read(array, 3) + block)[None], self._corner(array, 3)
        return lax.dynamic_update_slice(array, total, corner, allow_negative_indices=False)


class _Queries(NamedTuple):
    """A block of queries, or all blocks of all rows along a first axis."""

    query: jax.Array
    sight: Sight
    row: jax.Array
    first_key: jax.Array
    last_key: jax.Array


class _Rows:
    """A problem whose leading axes have become one."""

    def __init__(self, problem: Problem, sizes: Sizes, multiply: Multiplier) -> None:
        self.leading, self.length = problem.scale.shape, problem.sight.ids.shape[-1]
        (self.query_size, self.key_size), self.dtype = sizes, multiply.dtype
        self.problem = jax.tree.map(lambda each: _merged(each, len(self.leading)), problem)

    def in_blocks(self, tree: Any) -> Any:
        axis = len(self.leading)
        return jax.tree.map(lambda x: _merged(x, axis + 1), split(tree, axis, self.query_size))

    def from_blocks(self, tree: Any) -> Any:
        blocks = -(-self.length // self.query_size)
        by_row = jax.tree.map(lambda x: x.reshape(*self.leading, blocks, *x.shape[1:]), tree)
        return join(by_row, len(self.leading), self.length)

    def queries(self) -> _Queries:
        sight = split_sight(self.problem.sight, self.query_size)
        row = lax.broadcasted_iota(POSITION, sight.ids.shape[:2], 0)
        query = split(self.problem.query, 1, self.query_size)
        blocks = _Queries(query, sight, row, sight.first.min(-1), sight.last.max(-1))
        return jax.tree.map(lambda each: _merged(each, 2), blocks)

    def operand(self, block: jax.Array, ids: jax.Array) -> jax.Array:
        return tiles.heads_first(block.astype(self.dtype), ids)

    def visit_keys(
        self,
        queries: _Queries,
        query: jax.Array,
        visit: Callable[[State, Tile, _Window], State],
        state: State,
    ) -> State:
        problem, size = self.problem, self.key_size
        scale = problem.scale[queries.row]

        def step(loop: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
            start, state = loop
            # At the row's end the window moves back, over keys that must not count twice.
            inside = jnp.minimum(start, jnp.asarray(problem.key.shape[1] - size, POSITION))
            keys, positions = _Window(queries.row, inside, size), inside + lax.iota(POSITION, size)
            ids = masked(keys.read(problem.key_ids), positions >= start)
            key, value = (self.operand(keys.read(x), ids) for x in (problem.key, problem.value))
            tile = Tile(query, key, value, scale, queries.sight.of(ids, positions))
            return start + jnp.asarray(size, POSITION), visit(state, tile, keys)

        first, last = queries.first_key, queries.last_key
        return lax.while_loop(lambda loop: loop[0] <= last, step, (first, state))[1]


def _merged(array: jax.Array, axes: int) -> jax.Array:
    return array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:])


def forward(multiply: Multiplier, problem: Problem, sizes: Sizes) -> Softmax:
    rows = _Rows(problem, sizes, multiply)

    def attend(queries: _Queries) -> Softmax:
        query = rows.operand(queries.query, queries.sight.ids)
        blank = tiles.nothing_seen(query, problem.value.shape[-1], multiply)
        seen = rows.visit_keys(
            queries, query, lambda seen, tile, _: tiles.attend(seen, tile, multiply), blank
        )
        return tiles.finished(seen)

    return rows.from_blocks(lax.map(attend, rows.queries()))


def backward(
    multiply: Multiplier, problem: Problem, upstream: Upstream, sizes: Sizes
) -> tuple[jax.Array, ...]:
    rows = _Rows(problem, sizes, multiply)

    def pull_back(of_keys: Any, block: tuple[_Queries, Upstream]) -> tuple[Any, jax.Array]:
        queries, upstream = block
        query = rows.operand(queries.query, queries.sight.ids)
        gradients_of = tiles.backward_step(query, upstream, problem.key.shape[-2], multiply)

        def visit(sums: Any, tile: Tile, keys: _Window) -> Any:
            own, *others = gradients_of(tile)
            return sums[0] + own, list(map(keys.add_on_last_axis, sums[1], others))

        own, of_keys = rows.visit_keys(queries, query, visit, (jnp.zeros_like(query), of_keys))
        return of_keys, tiles.length_first(own)

    operands = (jnp.moveaxis(each, 1, 3) for each in (rows.problem.key, rows.problem.value))
    blank = varying_like([jnp.zeros(each.shape, multiply.dtype) for each in operands], problem)
    (key, value), query = lax.scan(pull_back, blank, (rows.queries(), rows.in_blocks(upstream)))
    return (
        rows.from_blocks(query),
        jnp.moveaxis(key, 3, 1).reshape(problem.key.shape),
        jnp.moveaxis(value, 3, 1).reshape(problem.value.shape),
    )
