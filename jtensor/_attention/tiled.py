"""The back end in plain XLA: one loop over the live tiles, forward, and another backward."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.dtypes import working_dtype
from jtensor._attention.problem import Backend, Cotangents, Problem, Softmax, map_rows
from jtensor._attention.recomputing import Passes
from jtensor._attention.schedule import (
    Schedule,
    block_count,
    cpu_tiling,
    in_blocks,
    parallel_tiling,
)
from jtensor._attention.tile import Tile, start_softmax, swap_heads, tile_gradients, update_softmax
from jtensor._attention.visibility import POSITION
from jtensor._attention.windows import COTANGENT_AXES, Window, axes_of, join_blocks
from jtensor._numerics.closures import Closure
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import devices_sharing, varying_like
from jtensor._numerics.mixed_precision import Multiplier, per_backend

State = TypeVar("State")


class _Loop:
    """A problem split into lanes, with the means to visit its live tiles."""

    def __init__(self, problem: Problem, multiply: Multiplier, on_cpu: bool) -> None:
        self.multiply, self.rows = multiply, problem.rows
        (length, heads), keys = problem.query.shape[-3:-1], problem.key.shape[-3]
        devices = devices_sharing(*jax.tree.leaves(problem))
        if on_cpu and devices == 1:
            self.tiling = cpu_tiling(self.rows, length, keys, False)
        else:
            self.tiling = parallel_tiling(self.rows, length, keys, heads, devices)
        self._split_axes = [axis for axis, lanes in enumerate(self.tiling.lanes) if lanes != 1]
        self.lanes = tuple(self.tiling.lanes[axis] for axis in self._split_axes)
        self.problem = jax.tree.map(self.split, problem)
        self.rows_in_lane = self.problem.rows[len(self.lanes) :]
        self.blocks = block_count(length, self.tiling.queries), block_count(keys, self.tiling.keys)
        self.schedule = self.in_lanes(lambda each: Schedule.of_ranges(each, self.tiling))(
            self.problem.visibility
        )
        if problem.mask is not None:
            self.schedule = self.in_lanes(Schedule.restricted_to)(self.schedule, self._unmasked())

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

        def windows_at(step: jax.Array) -> Window:
            def in_lane(schedule: Schedule, problem: Problem) -> Window:
                locate = map_rows(lambda at: Window.at(*schedule.tile(at), problem, tiling), 1)
                return locate(step + steps * lax.iota(POSITION, tiling.group))

            return self.in_lanes(in_lane)(self.schedule, self.problem)

        def visit(state: State, windows: Window, problem: Problem, *operands: Any) -> State:
            def one_tile(window: Window) -> Any:
                tile = Tile(window.cut(problem, tiling), window.key_start, self.multiply)
                return compute(state, window, tile, *operands)

            return store(state, windows, map_rows(one_tile, 1)(windows))

        def take_step(step: jax.Array, carried: tuple[State, Window]) -> tuple[State, Window]:
            # Found a step ahead, or XLA would repeat the search in every kernel that reads a tile.
            return self.in_lanes(visit)(*carried, self.problem, *operands), windows_at(step + 1)

        first = jnp.zeros_like(steps)
        return lax.fori_loop(first, steps, take_step, (state, windows_at(first)))[0]

    def _unmasked(self) -> jax.Array:
        """For each lane, which tiles ``[blocks of queries, blocks of keys]`` the mask leaves."""
        mask, tiling = self.problem.mask, self.tiling
        shape = (*self.lanes, math.prod(self.rows_in_lane) * self.blocks[0], self.blocks[1])
        if not isinstance(mask, Closure):
            for axis, size in [(-2, tiling.queries), (-1, tiling.keys)]:
                if mask.shape[axis] != 1:
                    mask = in_blocks(mask, axis, size, False).any(axis)
            return jnp.broadcast_to(mask.any(-3), (*self.problem.rows, *self.blocks)).reshape(shape)

        def store(live: jax.Array, windows: Window, found: jax.Array) -> Any:
            key_blocks = windows.own_keys // tiling.keys
            return live.at[windows.block, key_blocks].set(found, mode="drop")

        def compute(_live: jax.Array, _window: Window, tile: Tile) -> jax.Array:
            return tile.visible().any()

        return self.run(compute, store, varying_like(jnp.zeros(shape, bool), self.problem.row))


def _forward(problem: Problem, multiply: Multiplier) -> Softmax:
    return per_backend(lambda on_cpu, each: _forward_loop(_Loop(problem, each, on_cpu)), multiply)


def _forward_loop(loop: _Loop) -> Softmax:
    problem, tiling, dtype = loop.problem, loop.tiling, loop.multiply.sum_dtype
    (length, heads), axes = problem.query.shape[-3:-1], len(problem.rows)
    sinks = jnp.full_like(problem.scale, -jnp.inf, dtype, (*problem.rows, heads))
    sinks = sinks if problem.sinks is None else problem.sinks
    shape = (*problem.rows, loop.blocks[0], heads, tiling.queries, 1)
    sinks = lax.broadcast_in_dim(sinks, shape, (*range(axes), axes + 1))
    blocks = math.prod(loop.rows_in_lane) * loop.blocks[0]
    sinks = sinks.reshape(*loop.lanes, blocks, *shape[-3:])

    def compute(state: Softmax, window: Window, tile: Tile) -> Softmax:
        read = functools.partial(lax.dynamic_index_in_dim, allow_negative_indices=False)
        return update_softmax(jax.tree.map(lambda x: read(x, window.block, 0, False), state), tile)

    def store(state: Softmax, windows: Window, updates: Softmax) -> Softmax:
        def write(array: jax.Array, update: jax.Array) -> jax.Array:
            if tiling.group == 1:  # An idle tile writes back what it read.
                return lax.dynamic_update_slice_in_dim(
                    array, update, windows.block[0], 0, allow_negative_indices=False
                )
            return array.at[windows.block].set(update, mode="drop")

        return jax.tree.map(write, state, updates)

    def by_query(array: jax.Array) -> jax.Array:
        array = swap_heads(array.reshape(*shape[:-1], array.shape[-1]))
        return loop.merge(join_blocks(array, axes, length))

    start = varying_like(start_softmax(sinks, problem.value.shape[-1]), problem)
    output, row_max, row_sum = loop.run(compute, store, start)
    output *= 1 / masked(row_sum, row_sum != 0, 1)
    return Softmax(by_query(output), by_query(row_max)[..., 0], by_query(row_sum)[..., 0])


def _backward(
    problem: Problem, multiply: Multiplier, cotangents: Cotangents, wanted: tuple[bool, ...]
) -> list[jax.Array]:
    def form(on_cpu: bool, multiply: Multiplier) -> list[jax.Array]:
        return _backward_loop(_Loop(problem, multiply, on_cpu), cotangents, wanted)

    return per_backend(form, multiply)


def _backward_loop(loop: _Loop, cotangents: Cotangents, wanted: tuple[bool, ...]) -> list[Any]:
    tiling, lane_axes = loop.tiling, len(loop.lanes)
    leaves, axes = (
        [leaf for leaf, flag in zip(jax.tree.leaves(tree), wanted, strict=True) if flag]
        for tree in (loop.problem, axes_of(loop.problem))
    )

    def compute(_sums: Any, window: Window, tile: Tile, given: Cotangents) -> Any:
        given = jax.tree.map(lambda x, axes: window.read(x, axes, tiling), given, COTANGENT_AXES)
        return tile_gradients(tile, given, wanted)

    def store(sums: list[Any], windows: Window, parts: list[Any]) -> list[Any]:
        return [windows.add(*each, tiling) for each in zip(sums, parts, axes, strict=True)]

    def zeros_for(leaf: jax.Array) -> jax.Array:
        shape = (*loop.lanes, *leaf.shape[lane_axes:])
        return jnp.zeros_like(leaf, working_dtype(leaf.dtype), shape)

    def gradient(leaf: jax.Array, total: jax.Array) -> jax.Array:
        # Lanes that share a bias are added up only now, so that the loop needs no communication.
        shared = [axis for axis in range(lane_axes) if leaf.shape[axis] != total.shape[axis]]
        return loop.merge(total.sum(shared, keepdims=True))

    given = jax.tree.map(loop.split, cotangents)
    return list(
        map(gradient, leaves, loop.run(compute, store, list(map(zeros_for, leaves)), given))
    )


TILED = Backend(Passes(_forward, _backward).attend)
