"""The back end in plain XLA: one pass over the live tiles forward, and another backward."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import working_dtype
from jtensor._attention.loop import Loop, Parts, Pass
from jtensor._attention.problem import Backend, Cotangents, Problem, Softmax
from jtensor._attention.recomputing import Passes
from jtensor._attention.schedule import cpu_tilings, parallel_tiling
from jtensor._attention.sparsity import live_cells
from jtensor._attention.tile import (
    Queries,
    Tile,
    forward_query,
    start_softmax,
    swap_heads,
    tile_gradients,
    update_softmax,
)
from jtensor._attention.windows import axes_of
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import devices_sharing
from jtensor._numerics.mixed_precision import Multiplier

Result = TypeVar("Result")
# On CPU, what a pair costs in a large tile, as a share of its cost in a small one.
_LARGE_TILE_COST = 0.55


def _with_best_loop(
    run: Callable[[Loop], Result], problem: Problem, multiply: Multiplier
) -> Result:
    """Call ``run`` with the loop whose tiles suit the backend and the batch."""
    (length, heads), keys = problem.query.shape[-3:-1], problem.key.shape[-3]
    devices = devices_sharing(*jax.tree.leaves(problem))

    def in_parallel(multiply: Multiplier, devices: int) -> Result:
        tiling = parallel_tiling(problem.rows, length, keys, heads, devices)
        return run(Loop(problem, multiply, tiling))

    def on_accelerator() -> Result:
        # Rows that only jit's in_shardings spreads show no mesh, and must stay where they are too.
        shows_mesh = devices > 1 or jax.sharding.get_abstract_mesh().manual_axes
        return in_parallel(multiply, devices if shows_mesh else jax.device_count())

    def on_cpu() -> Result:
        tuned = multiply.for_cpu()
        if devices > 1:
            return in_parallel(tuned, devices)
        tilings = cpu_tilings(
            problem.rows, length, keys, problem.key.shape[-2], problem.hints.is_sparse
        )
        loops = [Loop(problem, tuned, each) for each in tilings]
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


def _forward(problem: Problem, multiply: Multiplier) -> Softmax:
    return _with_best_loop(_forward_loop, problem, multiply)


def _forward_loop(loop: Loop) -> Softmax:
    problem, multiply = loop.problem, loop.multiply
    width, dtype = problem.value.shape[-1], multiply.sum_dtype

    def start(block: Problem) -> tuple[jax.Array, Softmax]:
        queries, heads = block.query.shape[:2]
        sinks = np.full(heads, -np.inf, dtype) if block.sinks is None else block.sinks
        sinks = lax.broadcast_in_dim(sinks, (heads, queries, 1), (0,))
        return forward_query(block, multiply), start_softmax(sinks, width)

    def visit(query: jax.Array, state: Softmax, tile: Tile) -> tuple[Softmax, Parts]:
        return update_softmax(state, query, tile), [None] * len(state)

    def finish(state: Softmax, is_own: jax.Array) -> Parts:
        output = state.output * (1 / masked(state.row_sum, state.row_sum != 0, 1))
        return [swap_heads(output), *(masked(x[..., 0].T, is_own[:, None]) for x in state[1:])]

    shape = problem.query.shape[:-1]
    totals = [
        jnp.zeros_like(problem.query, dtype, each) for each in ((*shape, width), shape, shape)
    ]
    return Softmax(*map(loop.lanes.merge, loop.run(Pass(start, visit, finish), totals, ["qh"] * 3)))


def _backward(
    problem: Problem, multiply: Multiplier, cotangents: Cotangents, wanted: tuple[bool, ...]
) -> list[jax.Array]:
    return _with_best_loop(lambda loop: _backward_loop(loop, cotangents, wanted), problem, multiply)


def _backward_loop(loop: Loop, cotangents: Cotangents, wanted: tuple[bool, ...]) -> list[Any]:
    lane_axes = loop.lanes.ndim
    leaves, axes = (
        list(itertools.compress(jax.tree.leaves(tree), wanted))
        for tree in (loop.problem, axes_of(loop.problem))
    )

    # The state is the block's gradients for the arrays that do not run over keys.
    def start(block: Problem, *given: jax.Array) -> tuple[Queries, list[Any]]:
        cut = itertools.compress(jax.tree.structure(loop.problem).flatten_up_to(block), wanted)
        sums = jax.tree.map(lambda x: jnp.zeros_like(x, working_dtype(x.dtype)), list(cut))
        return Queries.of(block, Cotangents(*given), loop.multiply), sums

    def visit(queries: Queries, sums: list[Any], tile: Tile) -> tuple[list[Any], list[Any]]:
        pairs = list(zip(sums, tile_gradients(tile, queries, wanted), strict=True))
        return (
            [None if total is None else total + part.astype(total.dtype) for total, part in pairs],
            [part if total is None else None for total, part in pairs],
        )

    def zeros_for(leaf: jax.Array) -> jax.Array:
        shape = (*loop.lanes.shape, *leaf.shape[lane_axes:])
        return jnp.zeros_like(leaf, working_dtype(leaf.dtype), shape)

    def gradient(leaf: jax.Array, total: jax.Array) -> jax.Array:
        # Lanes that share a bias are added up only now, so that the loop needs no communication.
        shared = [axis for axis in range(lane_axes) if leaf.shape[axis] != total.shape[axis]]
        return loop.lanes.merge(total.sum(shared, keepdims=True))

    work = Pass(start, visit, lambda sums, _is_own: sums)
    totals = loop.run(work, list(map(zeros_for, leaves)), axes, *map(loop.lanes.split, cotangents))
    return list(map(gradient, leaves, totals))


def _attend(problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
    if problem.mask is not None:
        problem = problem._replace(live_cells=live_cells(problem, problem.mask))
    return Passes(_forward, _backward).attend(problem, multiply)


TILED = Backend(_attend)
