"""The back end that holds all the scores. JAX differentiates it, so it has every derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jtensor._attention.problem import Backend, Problem
from jtensor._attention.recomputing import RESIDUALS
from jtensor._attention.tile import Tile, finite, nan_unless_finite, swap_heads
from jtensor._cpu.choosing import on_cpu
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier
from jtensor._tracing.mapping import over_rows


def _attend(problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
    tuned, general = (
        over_rows(functools.partial(_attend_row, each), len(problem.rows))
        for each in (multiply.for_cpu().widened(), multiply.widened())
    )
    return on_cpu(problem.query.shape[-3] == 1, tuned, general, problem)


def _attend_row(multiply: Multiplier, problem: Problem) -> tuple[jax.Array, jax.Array]:
    zero = jnp.zeros_like(problem.offset)
    tile = Tile(problem, zero, zero, multiply)
    is_real, is_real_key = problem.visibility.ids != 0, problem.visibility.key_ids != 0
    products = tile.by_pair(finite(problem.query, is_real), finite(problem.key, is_real_key))
    of_query, of_key, of_value = (nan_unless_finite(x).sum(-1).T for x in problem[:3])
    of_key = jnp.repeat(of_key + of_value, products.shape[0] // of_key.shape[0], 0)
    scores, visible = tile.scores(products)
    scores += (of_query[..., None] + of_key[:, None]).astype(scores.dtype)
    scores = masked(scores, visible, -jnp.inf)
    sinks = None if problem.sinks is None else problem.sinks[:, None, None]
    weights, logsumexp = _softmax(scores, sinks)
    output = swap_heads(
        tile.over_keys(tile.after_dropout(weights), finite(problem.value, is_real_key))
    )
    # The selects keep these queries' cotangents, which may be NaN, from the keys they do not see.
    by_query = lax.stop_gradient(swap_heads(logsumexp))
    output = jnp.where(jnp.isnan(by_query), by_query, output)
    return masked(output, is_real[:, None, None]), logsumexp[..., 0].T


def _weights(scores: jax.Array, sinks: jax.Array | None) -> tuple[jax.Array, ...]:
    """The weights of the keys and of the sink, and the log-sum-exp."""
    sinks = jnp.full((1, 1, 1), -jnp.inf, scores.dtype) if sinks is None else sinks
    least = jnp.finfo(scores.dtype).min
    row_max = lax.stop_gradient(
        jnp.maximum(jnp.maximum(scores.max(-1, keepdims=True), sinks), least)
    )
    # A hidden pair gets 0 even in a row of NaN, whose gradient would reach the key otherwise.
    shift = masked(row_max, jnp.isfinite(row_max), least)
    of_keys, of_sink = jnp.exp(scores - shift), jnp.exp(sinks - shift)
    row_sum = of_keys.sum(-1, keepdims=True) + of_sink + nan_unless_finite(row_max)
    is_empty = row_sum == 0
    row_sum = masked(row_sum, ~is_empty, 1)
    logsumexp = masked(row_max + jnp.log(row_sum), ~is_empty, -jnp.inf)
    return masked(of_keys * (1 / row_sum), of_keys != 0), of_sink / row_sum, logsumexp


@jax.custom_jvp
def _softmax(scores: jax.Array, sinks: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    weights, _, logsumexp = _weights(scores, sinks)
    return weights, logsumexp


@_softmax.defjvp
def _softmax_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Needs only the weights, where JAX's own derivative would keep the exponentials too."""
    (d_scores, d_sinks), (weights, of_sink, logsumexp) = tangents, _weights(*primals)
    weights, of_sink = checkpoint_name(weights, RESIDUALS), checkpoint_name(of_sink, RESIDUALS)
    d_logsumexp = (weights * d_scores).sum(-1, keepdims=True)
    if d_sinks is not None:
        d_logsumexp += of_sink * d_sinks
    # In reverse mode the select stands between a product and a sum, which CPUs are slow to fuse.
    return (weights, logsumexp), (
        weights * masked(d_scores - d_logsumexp, weights != 0),
        d_logsumexp,
    )


DENSE = Backend(_attend)
