"""Attention's schedule for one CPU: each block of queries visits only the keys that it sees.

Tiles are small enough to stay in cache, and are cut straight from the operands, so that nothing
else is read. All rows share one loop, which would gather rows that are sharded.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Size
from jtensor._fused import tiles
from jtensor._fused.products import Multiplier
from jtensor._fused.rows import varying_like
from jtensor._fused.tiles import Problem, Softmax, Tile
from jtensor._fused.visibility import POSITION, even_block
from jtensor._ops.numerics import masked

State = TypeVar("State")
Sizes = tuple[Size, Size]
"""How many queries and keys a tile has."""


class _Window(NamedTuple):
    """Consecutive positions of one row."""

    row: jax.Array
    start: jax.Array
    size: Size
    fresh: jax.Array
    """False where a window, moved back from the row's end, overlaps the one before it."""

    def _corner(self, array: jax.Array, axis: int) -> list[Any]:
        zero = jnp.zeros_like(self.row)
        return [self.row, *(self.start if i == axis else zero for i in range(1, array.ndim))]

    def read(self, array: jax.Array, axis: int = 1) -> jax.Array:
        sizes = [1, *(self.size if i == axis else array.shape[i] for i in range(1, array.ndim))]
        corner = self._corner(array, axis)
        return lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False)[0]

    def add(self, array: jax.Array, block: jax.Array, axis: int = 1) -> jax.Array:
        total, corner = (self.read(array, axis) + block)[None], self._corner(array, axis)
        return lax.dynamic_update_slice(array, total, corner, allow_negative_indices=False)


def _window(row: jax.Array, start: jax.Array, size: Size, length: Size) -> _Window:
    inside = jnp.minimum(start, jnp.asarray(length - size, POSITION))
    return _Window(row, inside, size, inside + lax.iota(POSITION, size) >= start)


def block_sizes(queries: Size, keys: Size, heads: Size, unbroken: bool) -> Sizes:
    """Large tiles multiply faster, and small ones waste less at the edges of short sequences."""
    if any(map(is_symbolic, (queries, keys, heads))):
        return even_block(queries, 64), even_block(keys, 64)
    most = (64 if queries < 1024 and heads > 1 else 128) * (2 if unbroken else 1)
    # A decoding step's few queries take many keys at a time.
    most_keys = 256 if queries <= 16 else most if unbroken else 64
    return even_block(queries, most), even_block(keys, most_keys)


class _QueryBlock:
    def __init__(
        self, problem: Problem, window: _Window, key_size: Size, multiply: Multiplier
    ) -> None:
        self.problem, self.window, self.dtype = problem, window, multiply.dtype
        self.key_size = key_size
        self.sight = jax.tree.map(window.read, problem.sight).only(window.fresh)
        self.query = self.read(problem.query)

    def read(self, array: jax.Array) -> jax.Array:
        return tiles.heads_first(self.window.read(array).astype(self.dtype), self.sight.ids)

    def add(self, array: jax.Array, block: jax.Array) -> jax.Array:
        return self.window.add(array, tiles.length_first(block))

    def visit_keys(self, visit: Callable[[State, Tile, _Window], State], state: State) -> State:
        problem, row, size = self.problem, self.window.row, self.key_size
        first, last, scale = self.sight.first.min(), self.sight.last.max(), problem.scale[row]

        def step(loop: tuple[jax.Array, State]) -> tuple[jax.Array, State]:
            start, state = loop
            keys = _window(row, start, size, problem.key.shape[1])
            ids = masked(keys.read(problem.key_ids), keys.fresh)
            key, value = (
                tiles.heads_first(keys.read(each).astype(self.dtype), ids)
                for each in (problem.key, problem.value)
            )
            visible = self.sight.of(ids, keys.start + lax.iota(POSITION, size))
            tile = Tile(self.query, key, value, scale, visible)
            return start + jnp.asarray(size, POSITION), visit(state, tile, keys)

        return lax.while_loop(lambda loop: loop[0] <= last, step, (first, state))[1]


def _visit_queries(
    problem: Problem,
    multiply: Multiplier,
    sizes: Sizes,
    visit: Callable[[State, _QueryBlock], State],
    state: State,
) -> State:
    (rows, length), (size, key_size) = problem.sight.ids.shape, sizes
    blocks = -(-length // size)

    def step(index: jax.Array, state: State) -> State:
        row, block = jnp.divmod(index.astype(POSITION), jnp.asarray(blocks, POSITION))
        window = _window(row, block * jnp.asarray(size, POSITION), size, length)
        return visit(state, _QueryBlock(problem, window, key_size, multiply))

    return lax.fori_loop(0, rows * blocks, step, varying_like(state, problem))


def _on_flat_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a function one leading axis, however many its arguments have."""

    def flattened(multiply: Multiplier, sizes: Sizes, problem: Problem, *rest: Any) -> Any:
        leading = problem.scale.shape
        arguments = jax.tree.map(
            lambda x: x.reshape(math.prod(leading), *x.shape[len(leading) :]), (problem, *rest)
        )
        results = function(multiply, sizes, *arguments)
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), results)

    return flattened


@_on_flat_rows
def forward(multiply: Multiplier, sizes: Sizes, problem: Problem) -> Softmax:
    width = problem.value.shape[-1]

    def visit(results: Softmax, block: _QueryBlock) -> Softmax:
        seen = block.visit_keys(
            lambda seen, tile, _: tiles.attend(seen, tile, multiply),
            tiles.nothing_seen(block.query, width, multiply),
        )
        return jax.tree.map(block.add, results, tiles.normalised(seen))

    blank = jax.tree.map(jnp.zeros_like, tiles.nothing_seen(problem.query, width, multiply))
    return _visit_queries(problem, multiply, sizes, visit, blank)


@_on_flat_rows
def backward(
    multiply: Multiplier, sizes: Sizes, problem: Problem, result: Softmax, cotangent: jax.Array
) -> tuple[jax.Array, ...]:
    def visit(gradients: tuple[jax.Array, ...], block: _QueryBlock) -> tuple[jax.Array, ...]:
        own_result = jax.tree.map(block.read, result)
        upstream = tiles.upstream_of(
            block.query, own_result, block.read(cotangent), problem.key.shape[-2]
        )

        def visit_tile(sums: Any, tile: Tile, keys: _Window) -> Any:
            query, key, value = tiles.pull_back(upstream, tile, multiply)
            return sums[0] + query, keys.add(sums[1], key, 3), keys.add(sums[2], value, 3)

        own, *of_keys = block.visit_keys(visit_tile, (jnp.zeros_like(block.query), *gradients[1:]))
        return block.add(gradients[0], own), *of_keys

    operands = problem.query, jnp.moveaxis(problem.key, 1, 3), jnp.moveaxis(problem.value, 1, 3)
    blank = tuple(jnp.zeros(each.shape, multiply.sum_dtype) for each in operands)
    query, key, value = _visit_queries(problem, multiply, sizes, visit, blank)
    return query, jnp.moveaxis(key, 3, 1), jnp.moveaxis(value, 3, 1)
