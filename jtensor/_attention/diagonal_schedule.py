"""Attention's schedule for accelerators and meshes: few, large steps, and rows stay sharded.

Step ``s`` pairs every block of queries ``b``, in every row, with the block of keys ``b + s``. Only
the diagonals on which some query sees some key are visited.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Size
from jtensor._attention import tiles
from jtensor._attention.blocks import even_block, join, split, split_sight
from jtensor._attention.tiles import Problem, Softmax, Tile, Upstream
from jtensor._attention.visibility import FAR, POSITION
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import varying_like
from jtensor._numerics.mixed_precision import Multiplier

State = TypeVar("State")
_BLOCK = 256


def _block_sizes(queries: Size, keys: Size) -> tuple[Size, Size]:
    if is_symbolic(queries) or is_symbolic(keys):
        return _BLOCK, _BLOCK
    if min(queries, keys) <= _BLOCK:
        # One tile, which is still linear in the longer side.
        return queries, keys
    size = even_block(queries, _BLOCK)
    return size, size


class _Blocks:
    """A problem with its lengths split in two axes, of which the first counts blocks."""

    def __init__(self, problem: Problem, multiply: Multiplier) -> None:
        self.axis, self.scale = problem.scale.ndim, problem.scale
        self.queries, self.keys = problem.sight.ids.shape[-1], problem.key_ids.shape[-1]
        self.query_size, self.key_size = _block_sizes(self.queries, self.keys)
        self.sight = split_sight(problem.sight, self.query_size)
        query = split(problem.query, self.axis, self.query_size)
        self.query = tiles.heads_first(query, self.sight.ids).astype(multiply.dtype)
        of_keys = problem.key, problem.value, problem.key_ids
        key, value, self.key_ids = split(of_keys, self.axis, self.key_size)
        self.key, self.value = (tiles.heads_first(each, self.key_ids) for each in (key, value))

    def _tile(self, chosen: jax.Array | None) -> Tile:
        key, value, ids = (
            each if chosen is None else jnp.take(each, chosen, self.axis, mode="clip")
            for each in (self.key, self.value, self.key_ids)
        )
        positions = lax.iota(POSITION, self.key_size)
        if chosen is not None:
            positions = chosen[:, None] * self.key_size + positions[None]
        return Tile(self.query, key, value, self.scale, self.sight.of(ids, positions))

    def add(self, array: jax.Array, blocks: jax.Array, chosen: jax.Array | None) -> jax.Array:
        if chosen is None:
            return array + blocks
        return array.at[(*[slice(None)] * self.axis, chosen)].add(blocks)

    def visit(self, visit: Callable[[State, Tile, jax.Array | None], State], state: State) -> State:
        """Call ``visit(state, tile, the blocks of keys in it)`` for each live diagonal."""
        if (self.query_size, self.key_size) == (self.queries, self.keys):
            return visit(state, self._tile(None), None)
        live = self.sight.ids != 0
        own = lax.broadcasted_iota(POSITION, live.shape, self.axis)
        lowest = masked(self.sight.first // self.key_size - own, live, FAR).min()
        highest = masked(self.sight.last // self.key_size - own, live, -FAR).max()
        count = jnp.asarray(self.key_ids.shape[self.axis], POSITION)

        def step(shift: jax.Array, state: State) -> State:
            # Diagonals wrap around, so that no more are needed than there are blocks of keys.
            chosen = (lax.iota(POSITION, live.shape[self.axis]) + shift) % count
            return visit(state, self._tile(chosen), chosen)

        stop = jnp.minimum(highest + 1, lowest + count)
        return lax.fori_loop(lowest, stop, step, varying_like(state, self.query))


def forward(multiply: Multiplier, problem: Problem) -> Softmax:
    blocks = _Blocks(problem, multiply)
    seen = blocks.visit(
        lambda seen, tile, _: tiles.attend(seen, tile, multiply),
        tiles.nothing_seen(blocks.query, problem.value.shape[-1], multiply),
    )
    return join(tiles.finished(seen), blocks.axis, blocks.queries)


def backward(multiply: Multiplier, problem: Problem, upstream: Upstream) -> tuple[jax.Array, ...]:
    blocks = _Blocks(problem, multiply)
    upstream = split(upstream, blocks.axis, blocks.query_size)
    gradients_of = tiles.backward_step(blocks.query, upstream, problem.key.shape[-2], multiply)

    def visit(sums: Any, tile: Tile, chosen: jax.Array | None) -> Any:
        query, key, value = gradients_of(tile)
        return sums[0] + query, blocks.add(sums[1], key, chosen), blocks.add(sums[2], value, chosen)

    operands = blocks.query, blocks.key.swapaxes(-1, -2), blocks.value.swapaxes(-1, -2)
    blank = tuple(jnp.zeros(each.shape, multiply.sum_dtype) for each in operands)
    query, *of_keys = blocks.visit(visit, blank)
    return (
        join(tiles.length_first(query), blocks.axis, blocks.queries),
        *(join(jnp.moveaxis(each, -1, -3), blocks.axis, blocks.keys) for each in of_keys),
    )
