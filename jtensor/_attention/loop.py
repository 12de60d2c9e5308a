"""The loop that visits the live tiles of a problem."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import replace_size
from jtensor._attention.problem import Problem, map_rows
from jtensor._attention.schedule import (
    Schedule,
    Tiling,
    block_count,
    cpu_tilings,
    parallel_tiling,
)
from jtensor._attention.sparsity import live_tiles
from jtensor._attention.tile import Tile
from jtensor._attention.visibility import POSITION
from jtensor._attention.windows import Window
from jtensor._numerics.mapping import devices_sharing
from jtensor._numerics.mixed_precision import Multiplier

State = TypeVar("State")
# On CPU, what a pair costs in a large tile, as a share of its cost in a small one.
_LARGE_TILE_COST = 0.55


class Loop:
    """A problem split into lanes, with the means to visit its live tiles."""

    def __init__(self, problem: Problem, multiply: Multiplier, tiling: Tiling) -> None:
        self.multiply, self.tiling = multiply, tiling
        length, keys = problem.query.shape[-3], problem.key.shape[-3]
        self._split_axes = [axis for axis, lanes in enumerate(self.tiling.lanes) if lanes != 1]
        self.lanes = tuple(self.tiling.lanes[axis] for axis in self._split_axes)
        self.problem = jax.tree.map(self.split, problem)
        self.rows_in_lane = self.problem.rows[len(self.lanes) :]
        self.blocks = block_count(length, self.tiling.queries), block_count(keys, self.tiling.keys)
        self.schedule = self.in_lanes(lambda each: Schedule.of_ranges(each, self.tiling))(
            self.problem.visibility
        )
        if self.problem.live_cells is not None:
            live = live_tiles(self.problem.live_cells, tiling, length, keys)
            live = lax.collapse(live, len(self.lanes), -1)
            self.schedule = self.in_lanes(Schedule.restricted_to)(self.schedule, live)

    def split(self, array: jax.Array) -> jax.Array:
        """Give an array leading axes for the lanes, and after them for the rows of a lane."""
        for axis in self._split_axes[::-1]:
            size, lanes = array.shape[axis], self.tiling.lanes[axis]
            parts = (1, 1) if size == 1 else (lanes, size // lanes)
            array = array.reshape(replace_size(array.shape, axis, *parts))
        places = [axis + before for before, axis in enumerate(self._split_axes)]
        return jnp.moveaxis(array, places, range(len(places)))

    def merge(self, array: jax.Array) -> jax.Array:
        places = [axis + before for before, axis in enumerate(self._split_axes)]
        array = jnp.moveaxis(array, range(len(places)), places)
        for axis in self._split_axes:
            array = lax.collapse(array, axis, axis + 2)
        return array

    def in_lanes(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return map_rows(function, len(self.lanes))

    def live_pairs(self) -> jax.Array:
        tiles = self.schedule.counts.sum().astype("float32")
        return tiles * (self.tiling.queries * self.tiling.keys)

    def run(
        self,
        compute: Callable[..., Any],
        store: Callable[[State, Window, Any], State],
        state: State,
        *operands: Any,
    ) -> State:
        """Visit the live tiles.

        In each lane, a step calls ``compute(state, window, tile, *operands)`` for each tile of its
        group, and then ``store(state, windows, results)`` for them all.
        """
        tiling = self.tiling
        steps = self.schedule.steps(tiling.group)

        def windows_at(step: jax.Array) -> jax.Array:
            def in_lane(schedule: Schedule, problem: Problem) -> jax.Array:
                locate = map_rows(lambda at: Window.at(*schedule.tile(at), problem, tiling), 1)
                return locate(step + steps * lax.iota(POSITION, tiling.group)).packed()

            return self.in_lanes(in_lane)(self.schedule, self.problem)

        def visit(state: State, packed: jax.Array, problem: Problem, *operands: Any) -> State:
            def one_tile(window: Window) -> Any:
                tile = Tile(window.cut(problem, tiling), window.key_start, self.multiply)
                return compute(state, window, tile, *operands)

            windows = Window.unpacked(packed)
            return store(state, windows, map_rows(one_tile, 1)(windows))

        def take_step(step: jax.Array, carried: tuple[State, jax.Array]) -> Any:
            # Found a step ahead, or XLA would repeat the search in every kernel that reads a tile.
            return self.in_lanes(visit)(*carried, self.problem, *operands), windows_at(step + 1)

        first = jnp.zeros_like(steps)
        if (math.prod(self.rows_in_lane), *self.blocks) == (1, 1, 1):
            # As in decoding on an accelerator, where a loop would wait for the host.
            return take_step(first, (state, windows_at(first)))[0]
        return lax.fori_loop(first, steps, take_step, (state, windows_at(first)))[0]


def with_best_loop(run: Callable[[Loop], State], problem: Problem, multiply: Multiplier) -> State:
    """Call ``run`` with the loop whose tiles suit the backend and the batch."""
    (length, heads), keys = problem.query.shape[-3:-1], problem.key.shape[-3]
    devices = devices_sharing(*jax.tree.leaves(problem))

    def in_parallel(multiply: Multiplier, devices: int) -> State:
        tiling = parallel_tiling(problem.rows, length, keys, heads, devices)
        return run(Loop(problem, multiply, tiling))

    def on_accelerator() -> State:
        # Rows that only jit's in_shardings spreads show no mesh, and must stay where they are too.
        shows_mesh = devices > 1 or jax.sharding.get_abstract_mesh().manual_axes
        return in_parallel(multiply, devices if shows_mesh else jax.device_count())

    def on_cpu() -> State:
        # Tiles are too small to gain from products in bfloat16.
        widened = multiply.for_cpu().widened()
        if devices > 1:
            return in_parallel(widened, devices)
        tilings = cpu_tilings(problem.rows, length, keys, problem.hints.is_sparse)
        loops = [Loop(problem, widened, each) for each in tilings]
        if len(loops) == 1:
            return run(*loops)
        small, large = loops
        is_cheaper = _LARGE_TILE_COST * large.live_pairs() < small.live_pairs()
        return lax.cond(is_cheaper, lambda: run(large), lambda: run(small))

    # Inlined late, a loop is optimised once for all of a model's layers. JAX 0.10 cannot ask for
    # that, and XLA aborts on it in a program that it partitions.
    inline: Any = False
    if hasattr(jax, "Inline") and devices == jax.device_count() == 1:
        inline = jax.Inline.XLA_LATE
    return lax.platform_dependent(cpu=jax.jit(on_cpu, inline=inline), default=on_accelerator)
