"""The loops that visit the live tiles: over the blocks of queries, and then over their keys."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._attention.lanes import Lanes
from jtensor._attention.problem import Problem
from jtensor._attention.schedule import Places, Schedule, Tiling, block_count
from jtensor._attention.sparsity import live_tiles
from jtensor._attention.tile import Tile
from jtensor._attention.windows import BY_QUERY, Window
from jtensor._numerics.mixed_precision import Multiplier
from jtensor._tracing.mapping import over_rows, varying_like

Parts = list[jax.Array | None]
"""What to add to each total, or None to leave it alone."""


class Pass(NamedTuple):
    """The work for one block of queries."""

    start: Callable[..., tuple[Any, Any]]
    """From the block's problem, which has no keys, to what all its tiles read, and a state."""
    visit: Callable[[Any, Any, Tile], tuple[Any, Parts]]
    """From these and a tile to the next state, and parts to add at once."""
    finish: Callable[[Any, jax.Array], Parts]
    """From the last state and a mask of the block's own queries to the remaining parts."""


class Loop:
    """A problem split into lanes, with the means to visit its live tiles."""

    def __init__(self, problem: Problem, multiply: Multiplier, tiling: Tiling) -> None:
        self.multiply, self.tiling, self.lanes = multiply, tiling, Lanes(tiling.lanes)
        self.problem = problem = jax.tree.map(self.lanes.split, problem)
        self._lengths = problem.query.shape[-3], problem.key.shape[-3]
        self._schedule = self.lanes.map(lambda x: Schedule.of_ranges(x, tiling))(problem.visibility)
        if problem.live_cells is not None:
            live = live_tiles(problem.live_cells, tiling, *self._lengths)
            live = lax.collapse(live, self.lanes.ndim, -1)
            restrict = functools.partial(Schedule.restricted_to, tiling=tiling)
            self._schedule = self.lanes.map(restrict)(self._schedule, live)

    def live_pairs(self) -> jax.Array:
        """Only for a loop without lanes."""
        tiles = self._schedule.tiles(self.tiling)[1].sum(dtype="float32")
        return tiles * (self.tiling.queries * self.tiling.keys)

    def run(
        self, work: Pass, totals: list[jax.Array], axes: list[str], *by_query: jax.Array
    ) -> list[jax.Array]:
        """Add the parts of all live tiles to ``totals``, whose axes have these names.

        ``work.start`` is also given its block of each array ``[..., length, heads]`` in
        ``by_query``.
        """
        tiling, lanes = self.tiling, self.lanes
        rows = self.problem.rows[lanes.ndim :]
        blocks = tuple(map(block_count, self._lengths, (tiling.queries, tiling.keys)))

        def start(window: Window, problem: Problem, *by_query: jax.Array) -> tuple[Any, Any]:
            block = window.cut(problem)
            prepared, state = work.start(block, *(window.read(each, BY_QUERY) for each in by_query))
            return prepared, varying_like(state, block.query)

        def visit(window: Window, problem: Problem, prepared: Any, state: Any) -> tuple[Any, Parts]:
            corner = window.first_head(problem.query.shape[-2]), window.key_start
            return work.visit(prepared, state, Tile(window.cut(problem), *corner, self.multiply))

        def finish(window: Window, state: Any) -> Parts:
            return work.finish(state, window.is_own("q"))

        def add(window: Window, totals: list[jax.Array], parts: Parts) -> list[jax.Array]:
            return [
                total if part is None else window.add(total, part, names)
                for total, part, names in zip(totals, parts, axes, strict=True)
            ]

        def visit_group(totals: list[jax.Array], group: Any) -> tuple[list[jax.Array], None]:
            def take_step(rank: jax.Array, carried: Any) -> Any:
                places = Places.unpacked(packed)  # Outside, each field would cost a kernel.
                windows = Window.at(places, tiling, *self._lengths)
                key_blocks = lanes.map(lambda schedule, places: schedule.key_block(places, rank))
                tiles = windows.with_keys(key_blocks(self._schedule, places), rank < places.tiles)
                state, parts = self._in_tiles(visit, tiles, [self.problem], prepared, carried[0])
                return state, lanes.map(add)(tiles, carried[1], parts)

            # Without the barrier, so many kernels are ready at once that XLA wakes another core.
            packed = lax.optimization_barrier(group[0])
            places = Places.unpacked(packed)
            steps = group[1] if places.tiles.ndim else places.tiles
            windows = Window.at(places, tiling, *self._lengths)
            prepared, state = self._in_tiles(start, windows, [self.problem, *by_query])
            first = jnp.zeros_like(steps)
            if (math.prod(rows), *blocks) == (1, 1, 1):
                # As in decoding on an accelerator, where a loop would wait for the host.
                state, totals = take_step(first, (state, totals))
            else:
                state, totals = lax.fori_loop(first, steps, take_step, (state, totals))
            return lanes.map(add)(windows, totals, self._in_tiles(finish, windows, [], state)), None

        groups = lanes.map(lambda each: each.in_groups(tiling, (*rows, blocks[0])))(self._schedule)
        groups = jax.tree.map(lambda each: jnp.moveaxis(each, lanes.ndim, 0), groups)
        steps = groups.tiles.max(range(1, groups.tiles.ndim))
        return lax.scan(visit_group, totals, (groups.packed(), steps))[0]

    def _in_tiles(
        self, function: Callable[..., Any], windows: Window, of_lane: list[Any], *of_tile: Any
    ) -> Any:
        """Call ``function(window, *of_lane, *of_tile)`` for each tile of each lane's group."""

        def in_lane(windows: Window, of_lane: list[Any], of_tile: Any) -> Any:
            def in_tile(window: Window, of_tile: Any) -> Any:
                return function(window, *of_lane, *of_tile)

            return over_rows(in_tile, windows.head_part.ndim)(windows, of_tile)

        return self.lanes.map(in_lane)(windows, of_lane, of_tile)
