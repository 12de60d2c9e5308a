"""The back end in plain XLA: one loop over the live tiles, forward, and another backward."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.dtypes import working_dtype
from jtensor._attention.loop import Loop, with_best_loop
from jtensor._attention.problem import Backend, Cotangents, Problem, Softmax
from jtensor._attention.recomputing import Passes
from jtensor._attention.sparsity import live_cells
from jtensor._attention.tile import Tile, start_softmax, swap_heads, tile_gradients, update_softmax
from jtensor._attention.windows import COTANGENT_AXES, Window, axes_of, join_blocks
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import varying_like
from jtensor._numerics.mixed_precision import Multiplier


def _forward(problem: Problem, multiply: Multiplier) -> Softmax:
    return with_best_loop(_forward_loop, problem, multiply)


def _forward_loop(loop: Loop) -> Softmax:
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
    return with_best_loop(lambda loop: _backward_loop(loop, cotangents, wanted), problem, multiply)


def _backward_loop(loop: Loop, cotangents: Cotangents, wanted: tuple[bool, ...]) -> list[Any]:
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


def _attend(problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
    if problem.mask is not None:
        problem = problem._replace(live_cells=live_cells(problem, problem.mask))
    return Passes(_forward, _backward).attend(problem, multiply)


TILED = Backend(_attend)
