"""The back end that holds all the scores. JAX differentiates it, so it has every derivative."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jtensor._attention.problem import Backend, Problem, map_rows
from jtensor._attention.recomputing import RESIDUALS
from jtensor._attention.tile import Tile, finite, nan_unless_finite, swap_heads
from jtensor._cpu.choosing import on_cpu
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier


def _attend(problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
    tuned, general = (
        map_rows(functools.partial(_attend_row, each), len(problem.rows))
        for each in (multiply.for_cpu().widened(), multiply.widened())
    )
    return on_cpu(problem.query.shape[-3] == 1, tuned, general, problem)


def _attend_row(multiply: Multiplier, problem: Problem) -> tuple[jax.Array, jax.Array]:
    tile = Tile(problem, jnp.zeros_like(problem.offset), multiply)
    ids, key_ids = problem.visibility.ids, problem.visibility.key_ids
    scores = tile.scores(tile.by_pair(finite(problem.query, ids), finite(problem.key, key_ids)))
    visible = scores != -jnp.inf
    of_query, of_key, of_value = (nan_unless_finite(x).sum(-1).T for x in problem[:3])
    of_key = jnp.repeat(of_key + of_value, scores.shape[0] // of_key.shape[0], 0)
    scores = masked(
        scores + (of_query[..., None] + of_key[:, None]).astype(scores.dtype), visible, -jnp.inf
    )
    row_max = lax.stop_gradient(scores).max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min)
    if problem.sinks is not None:
        row_max = jnp.maximum(row_max, lax.stop_gradient(problem.sinks)[:, None, None])
    weights = jnp.exp(scores - row_max)
    row_sum = weights.sum(-1, keepdims=True)
    if problem.sinks is not None:
        row_sum += jnp.exp(problem.sinks[:, None, None] - row_max)
    is_empty = row_sum == 0
    row_sum = masked(row_sum, ~is_empty, 1)
    weights = checkpoint_name(masked(weights * (1 / row_sum), visible), RESIDUALS)
    output = swap_heads(tile.over_keys(tile.after_dropout(weights), finite(problem.value, key_ids)))
    logsumexp = masked(row_max + jnp.log(row_sum), ~is_empty, -jnp.inf)
    return masked(output, (ids != 0)[:, None, None]), logsumexp[..., 0].T


DENSE = Backend(_attend)
