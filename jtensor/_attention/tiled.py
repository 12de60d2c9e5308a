"""The back end in plain XLA: one pass over the live tiles forward, and another backward."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.dtypes import working_dtype
from jtensor._attention.loop import Loop, Parts, Pass
from jtensor._attention.problem import Backend, Cotangents, Problem, Softmax, wanted_leaves
from jtensor._attention.recomputing import Passes
from jtensor._attention.schedule import cpu_multiplier, cpu_tilings, parallel_tiling
from jtensor._attention.sparsity import live_cells
from jtensor._attention.tile import (
    Tile,
    backward_operands,
    forward_query,
    start_softmax,
    swap_heads,
    tile_gradients,
    update_softmax,
)
from jtensor._attention.windows import BY_QUERY, axes_of
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier
from jtensor._tracing.mapping import devices_sharing
from jtensor._tracing.primitives import tuned_for_platform

Result = TypeVar("Result")
# On CPU, what a pair costs in a large tile, as a share of its cost in a small one.
_LARGE_TILE_COST = 0.55


def _with_best_loop(
    run: Callable[..., Result], problem: Problem, multiply: Multiplier, *operands: Any
) -> Result:
    """Call ``run(loop, *operands)`` with the loop whose tiles suit the backend and the batch."""
    rows, (length, heads) = problem.rows, problem.query.shape[-3:-1]
    keys, key_heads = problem.key.shape[-3:-1]
    devices = devices_sharing(*jax.tree.leaves(problem))
    is_manual = bool(jax.sharding.get_abstract_mesh().manual_axes)
    for_cpu = cpu_multiplier(multiply, length)

    def on_one_cpu(problem: Problem, *operands: Any) -> Result:
        tilings = cpu_tilings(rows, length, keys, key_heads, problem.hints.is_sparse)
        loops = [Loop(problem, for_cpu, each) for each in tilings]
        if len(loops) == 1:
            return run(*loops, *operands)
        small, large = loops
        is_cheaper = _LARGE_TILE_COST * large.live_pairs() < small.live_pairs()
        return lax.cond(is_cheaper, lambda: run(large, *operands), lambda: run(small, *operands))

    def on_platform(on_cpu: bool, problem: Problem, *operands: Any) -> Result:
        if on_cpu and devices == 1:
            # Inlined late, a loop is optimised once for all of a model's layers. JAX 0.10 cannot
            # ask for that, and XLA aborts on it in a program that it partitions.
            inline: Any = False
            if hasattr(jax, "Inline") and jax.device_count() == 1:
                inline = jax.Inline.XLA_LATE
            return jax.jit(on_one_cpu, inline=inline)(problem, *operands)
        # Rows that only jit's in_shardings spreads show no mesh, and must stay where they are too.
        spread = devices if devices > 1 or is_manual else jax.device_count()
        tiling = parallel_tiling(rows, length, keys, heads, spread)
        return run(Loop(problem, for_cpu if on_cpu else multiply, tiling), *operands)

    return tuned_for_platform(on_platform, problem, *operands)


def _forward(problem: Problem, multiply: Multiplier) -> Softmax:
    return _with_best_loop(_forward_loop, problem, multiply)


def _forward_loop(loop: Loop) -> Softmax:
    problem, multiply = loop.problem, loop.multiply
    width, dtype = problem.value.shape[-1], multiply.sum_dtype

    def start(block: Problem) -> tuple[jax.Array, Softmax]:
        return forward_query(block, multiply), start_softmax(block, width, dtype)

    def visit(query: jax.Array, state: Softmax, tile: Tile) -> tuple[Softmax, Parts]:
        return update_softmax(state, query, tile), [None] * len(state)

    def finish(state: Softmax, is_own: jax.Array) -> Parts:
        output = state.output / masked(state.row_sum, state.row_sum != 0, 1)
        return [swap_heads(output), *(masked(x[..., 0].T, is_own[:, None]) for x in state[1:])]

    shape = problem.query.shape[:-1]
    totals = [
        jnp.zeros_like(problem.query, dtype, each) for each in ((*shape, width), shape, shape)
    ]
    return Softmax(
        *map(loop.lanes.merge, loop.run(Pass(start, visit, finish), totals, [BY_QUERY] * 3))
    )


def _backward(
    problem: Problem, multiply: Multiplier, cotangents: Cotangents, wanted: tuple[bool, ...]
) -> list[jax.Array]:
    # A query with NaN gets the least maximum. Then exactly the pairs that it sees have an
    # exponential other than 0, and pass the NaN on.
    least = jnp.finfo(multiply.sum_dtype).min
    given = cotangents._replace(
        row_max=masked(cotangents.row_max, ~jnp.isnan(cotangents.inverse_sum), least)
    )
    return _with_best_loop(functools.partial(_backward_loop, wanted), problem, multiply, given)


def _backward_loop(wanted: tuple[bool, ...], loop: Loop, cotangents: Cotangents) -> list[Any]:
    lane_axes, problem = loop.lanes.ndim, loop.problem
    leaves, axes = wanted_leaves(problem, wanted), wanted_leaves(axes_of(problem), wanted)

    # The state is the queries' gradient. The other parts go to their totals at once.
    def start(block: Problem, *given: jax.Array) -> tuple[Any, jax.Array]:
        operands = backward_operands(block, Cotangents(*given), loop.multiply)
        return operands, jnp.zeros_like(operands[0], loop.multiply.sum_dtype)

    def visit(operands: Any, d_query: jax.Array, tile: Tile) -> tuple[jax.Array, Parts]:
        gradients = tile_gradients(tile, operands, wanted)
        parts = zip(wanted_leaves(gradients, wanted), axes, strict=True)
        d_query += swap_heads(gradients.query)
        return d_query, [None if names == BY_QUERY else part for part, names in parts]

    def finish(d_query: jax.Array, _is_own: jax.Array) -> Parts:
        return [swap_heads(d_query) if names == BY_QUERY else None for names in axes]

    def zeros_for(leaf: jax.Array) -> jax.Array:
        shape = (*loop.lanes.shape, *leaf.shape[lane_axes:])
        return jnp.zeros_like(leaf, working_dtype(leaf.dtype), shape)

    def gradient(leaf: jax.Array, total: jax.Array) -> jax.Array:
        # Lanes that share a bias are added up only now, so that the loop needs no communication.
        shared = [axis for axis in range(lane_axes) if leaf.shape[axis] != total.shape[axis]]
        return loop.lanes.merge(total.sum(shared, keepdims=True))

    work = Pass(start, visit, finish)
    totals = loop.run(work, list(map(zeros_for, leaves)), axes, *map(loop.lanes.split, cotangents))
    return list(map(gradient, leaves, totals))


def _attend(problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
    if problem.mask is not None:
        problem = problem._replace(live_cells=live_cells(problem, problem.mask))
    return Passes(_forward, _backward).attend(problem, multiply)


TILED = Backend(_attend)
