"""The arithmetic of attention on one tile: a block of queries against a block of keys.

Axes: ``q`` and ``k`` are queries and keys, ``h`` and ``g`` their heads, and ``d`` and ``e`` the
widths of keys and values. Leading axes hold further tiles.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._attention.visibility import POSITION, Sight
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import varying_like
from jtensor._numerics.mixed_precision import Multiplier


class Problem(NamedTuple):
    """What a schedule is given. All arrays have the same leading axes."""

    query: jax.Array
    """``... q h d``"""
    key: jax.Array
    """``... k g d``"""
    value: jax.Array
    """``... k g e``"""
    scale: jax.Array
    """``...``"""
    sight: Sight
    """``... q``"""
    key_ids: jax.Array
    """``... k``"""


class Softmax(NamedTuple):
    """Each query's weighted values, its largest score, and the sum of its weights.

    The axes are ``... q h e`` between passes and ``... h q e`` in a tile, with ``e`` of size 1
    in the last two.
    """

    mixed: jax.Array
    peak: jax.Array
    total: jax.Array


class Tile(NamedTuple):
    query: jax.Array
    """``... h q d``"""
    key: jax.Array
    """``... g k d``"""
    value: jax.Array
    """``... g k e``"""
    scale: jax.Array
    visible: jax.Array
    """``... q k``"""


class Upstream(NamedTuple):
    """What the backward pass needs for each query, with the axes of a `Softmax`."""

    cotangent: jax.Array
    """Divided by the query's total weight."""
    peak: jax.Array
    baseline: jax.Array
    """The product of that cotangent with the result."""


def heads_first(block: jax.Array, ids: jax.Array) -> jax.Array:
    """Move the length from before the heads to after them, and blank the padding."""
    real = lax.broadcast_in_dim(ids != 0, block.shape, range(ids.ndim))
    return masked(block, real).swapaxes(-2, -3)


def length_first(block: jax.Array) -> jax.Array:
    return block.swapaxes(-2, -3)


def nothing_seen(query: jax.Array, width: int, multiply: Multiplier) -> Softmax:
    shape, dtype = query.shape[:-1], multiply.sum_dtype
    # A finite peak keeps inf - inf out of a tile in which a query sees nothing.
    peak = jnp.full((*shape, 1), jnp.finfo(dtype).min, dtype)
    blank = Softmax(jnp.zeros((*shape, width), dtype), peak, jnp.zeros_like(peak))
    return varying_like(blank, query)


def _by_key_head(block: jax.Array, key_heads: int) -> jax.Array:
    """Heads that share their keys count as further queries of one head."""
    *leading, heads, queries, last = block.shape
    return block.reshape(*leading, key_heads, heads // key_heads * queries, last)


def _for_queries(multiply: Multiplier, axes: str, block: jax.Array, keys: jax.Array) -> jax.Array:
    product = multiply(axes, _by_key_head(block, keys.shape[-3]), keys)
    return product.reshape(*block.shape[:-1], product.shape[-1])


def _for_keys(multiply: Multiplier, by_width: jax.Array, block: jax.Array) -> jax.Array:
    return multiply("...dq,...qk->...dk", by_width, _by_key_head(block, by_width.shape[-3]))


def _scores(tile: Tile, multiply: Multiplier) -> jax.Array:
    scores = _for_queries(multiply, "...qd,...kd->...qk", tile.query, tile.key)
    scores *= lax.broadcast_in_dim(tile.scale, scores.shape, range(tile.scale.ndim))
    return masked(scores, jnp.expand_dims(tile.visible, -3), -jnp.inf)


@jax.custom_jvp
def _softmax(scores: jax.Array) -> jax.Array:
    weights = jnp.exp(scores - scores.max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min))
    total = weights.sum(-1, keepdims=True)
    return weights * (1 / masked(total, total != 0, 1))


def _softmax_change(change: jax.Array, weights: jax.Array, _scores: jax.Array) -> jax.Array:
    # In reverse mode the select stands between a product and its sum; see `upstream_of`.
    return weights * masked(change - (weights * change).sum(-1, keepdims=True), weights != 0)


_softmax.defjvps(_softmax_change)


def attend_at_once(problem: Problem, multiply: Multiplier) -> jax.Array:
    """The whole problem as one tile, for JAX to differentiate: short rows need no recomputing."""
    ids, key_ids = problem.sight.ids, problem.key_ids
    key, value = (heads_first(each, key_ids) for each in (problem.key, problem.value))
    visible = problem.sight.of(key_ids, lax.iota(POSITION, key_ids.shape[-1]))
    tile = Tile(heads_first(problem.query, ids), key, value, problem.scale, visible)
    weights = _softmax(_scores(tile, multiply))
    mixed = length_first(_for_queries(multiply, "...qk,...ke->...qe", weights, value))
    return masked(mixed, jnp.expand_dims(ids != 0, (-2, -1)))


def attend(seen: Softmax, tile: Tile, multiply: Multiplier) -> Softmax:
    """Take one more block of keys into a running softmax."""
    scores = _scores(tile, multiply)
    peak = jnp.maximum(seen.peak, scores.max(-1, keepdims=True))
    weights, fading = jnp.exp(scores - peak), jnp.exp(seen.peak - peak)
    mixed = _for_queries(multiply, "...qk,...ke->...qe", weights, tile.value)
    total = weights.sum(-1, keepdims=True)
    return Softmax(seen.mixed * fading + mixed, peak, seen.total * fading + total)


def finished(seen: Softmax) -> Softmax:
    """End a running softmax, and put the length first. A query that saw nothing gets zeros."""
    mixed = seen.mixed / masked(seen.total, seen.total != 0, 1)
    return jax.tree.map(length_first, seen._replace(mixed=mixed))


def upstream_of(result: Softmax, cotangent: jax.Array) -> Upstream:
    saw = result.total != 0
    cotangent = masked(cotangent / masked(result.total, saw, 1), saw)
    # The select also keeps XLA's CPU backend from fusing product and sum, which it runs slowly.
    baseline = masked(cotangent * result.mixed, saw).sum(-1, keepdims=True)
    return Upstream(cotangent, result.peak, baseline)


def backward_step(
    query: jax.Array, upstream: Upstream, key_heads: int, multiply: Multiplier
) -> Callable[[Tile], tuple[jax.Array, jax.Array, jax.Array]]:
    """For a block of queries, the function that recomputes a tile and gives its gradients.

    Those of query and key still lack the factor ``scale``. The query's has the query's axes, and
    those of key and value are ``... g d k`` and ``... g e k``.
    """
    cotangent, peak, baseline = (each.swapaxes(-2, -3) for each in upstream)
    # With the tile-sized operand on the right of each product, no tile has to be transposed.
    query_by_width, cotangent_by_width = (
        _by_key_head(each, key_heads).swapaxes(-1, -2) for each in (query, cotangent)
    )

    def step(tile: Tile) -> tuple[jax.Array, jax.Array, jax.Array]:
        weights = jnp.exp(_scores(tile, multiply) - peak)
        by_weight = _for_queries(multiply, "...qe,...ke->...qk", cotangent, tile.value)
        by_score = weights * (by_weight - baseline)
        return (
            _for_queries(multiply, "...qk,...kd->...qd", by_score, tile.key),
            _for_keys(multiply, query_by_width, by_score),
            _for_keys(multiply, cotangent_by_width, weights),
        )

    return step
