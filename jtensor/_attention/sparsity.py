"""Where a mask leaves anything visible, in square cells, so that the other tiles can be skipped."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Size
from jtensor._attention.pair_functions import values_at
from jtensor._attention.problem import Pairwise, Problem
from jtensor._attention.schedule import Tiling, block_count, in_blocks, ranges_of_blocks
from jtensor._attention.visibility import FAR, POSITION, as_position
from jtensor._tracing.closures import Closure
from jtensor._tracing.mapping import most_steps, over_rows, varying_like

_CELL = 64
# A function is evaluated on about this many pairs at a time, and on squares of at most 8 cells.
_STEP_PAIRS, _STEP_CELLS = 2**25, 8


def live_cells(problem: Problem, mask: Pairwise) -> jax.Array:
    """Bools ``[..., cells of queries, cells of keys]``."""
    cells = [block_count(each.shape[-3], _CELL) for each in (problem.query, problem.key)]
    if isinstance(mask, Closure):
        return _of_function(problem, mask)[..., : cells[0], : cells[1]]
    return jnp.broadcast_to(_of_array(mask), (*problem.rows, *cells))


def live_tiles(cells: jax.Array, tiling: Tiling, length: Size, keys: Size) -> jax.Array:
    """Which tiles touch a live cell."""
    by_query = _overlaps(length, tiling.queries, cells.shape[-2])
    by_key = _overlaps(keys, tiling.keys, cells.shape[-1])
    return jnp.einsum("qa,...ab,kb->...qk", by_query, cells.astype("float32"), by_key) > 0


def _overlaps(length: Size, size: Size, cells: Size) -> jax.Array:
    shape, step = (block_count(length, size), cells), as_position(size)
    block, cell = (lax.broadcasted_iota(POSITION, shape, axis) for axis in range(2))
    overlap = (block * step < (cell + 1) * _CELL) & (cell * _CELL < (block + 1) * step)
    return overlap.astype("float32")


def _of_array(mask: jax.Array) -> jax.Array:
    for axis in (-2, -1):
        if mask.shape[axis] != 1:
            mask = in_blocks(mask, axis, _CELL, False).any(axis)
    return mask.any(-3)


def _of_function(problem: Problem, mask: Closure) -> jax.Array:
    """Evaluate it a square at a time, within the range of keys that the queries may see."""
    (length, heads), keys = problem.query.shape[-3:-1], problem.key.shape[-3]
    in_cell = math.prod(problem.rows) * heads * _CELL**2
    cells = 1 if is_symbolic(in_cell) else math.isqrt(_STEP_PAIRS // in_cell)
    cells = min(max(cells, 1), _STEP_CELLS)
    side = cells * _CELL
    first, last = ranges_of_blocks(problem.visibility, side)

    def positions(block: jax.Array, size: Size) -> jax.Array:
        """The overhang repeats the last position."""
        return jnp.minimum(block * side + lax.iota(POSITION, side), as_position(size - 1))

    def visit_keys(block: jax.Array, live: jax.Array) -> jax.Array:
        def visit(key_block: jax.Array, live: jax.Array) -> jax.Array:
            def in_row(mask: Closure, row: jax.Array, offset: jax.Array) -> jax.Array:
                i, j = offset + positions(block, length), positions(key_block, keys)
                return _of_array(values_at(mask, row, lax.iota(POSITION, heads), i, j))

            found = over_rows(in_row, len(problem.rows))(mask, problem.row, problem.offset)
            corner = [jnp.zeros_like(block)] * len(problem.rows) + [block, key_block]
            return lax.dynamic_update_slice(live, found, [each * cells for each in corner])

        start = FAR - most_steps(FAR - first[..., block])
        return lax.fori_loop(
            start // side, -(-most_steps(last[..., block] + 1) // side), visit, live
        )

    shape = (*problem.rows, first.shape[-1] * cells, block_count(keys, side) * cells)
    blocks = jnp.asarray(first.shape[-1], POSITION)
    live = varying_like(jnp.zeros(shape, bool), problem.row)
    return lax.fori_loop(jnp.zeros_like(blocks), blocks, visit_keys, live)
