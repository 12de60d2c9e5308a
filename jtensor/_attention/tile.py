"""The arithmetic of attention on one tile: some of a row's queries against some of its keys.

A tile is a `Problem` without leading axes. Within it the heads come first: scores have the axes
``[heads, queries, keys]``, and what each query has one of, ``[heads, queries, 1]``.

In a product, a weight of 0 would not stop a NaN. So what is not finite enters products as 0, and
reaches the queries that see it through their scores instead.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert
from jtensor._attention.pair_functions import values_in_tile
from jtensor._attention.problem import Cotangents, Pairwise, Problem, Softmax
from jtensor._attention.visibility import POSITION
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier
from jtensor._tracing.closures import Closure
from jtensor._tracing.leaves import only_of, scattered


class Tile(NamedTuple):
    problem: Problem
    first_head: jax.Array
    key_start: jax.Array
    """The position of the first key."""
    multiply: Multiplier

    def positions(self) -> tuple[jax.Array, jax.Array]:
        queries, keys = self.problem.query.shape[0], self.problem.key.shape[0]
        return (
            self.problem.offset + lax.iota(POSITION, queries),
            self.key_start + lax.iota(POSITION, keys),
        )

    def _values_of(self, pairwise: Pairwise) -> jax.Array:
        if not isinstance(pairwise, Closure):
            return pairwise
        heads = self.first_head + lax.iota(POSITION, self.problem.query.shape[1])
        return values_in_tile(pairwise, self.problem.row, heads, *self.positions())

    def scores(self, products: jax.Array) -> tuple[jax.Array, jax.Array]:
        """From the products of queries and keys, all the scores and which of them are visible."""
        problem = self.problem
        scores, visible = products * problem.scale, problem.visibility.pairs(self.key_start)[None]
        if problem.soft_cap is not None:
            scores = problem.soft_cap * jnp.tanh(scores * (1 / problem.soft_cap))
        if problem.mask is not None:
            visible &= self._values_of(problem.mask)
        if problem.bias is not None:
            bias = convert(self._values_of(problem.bias), scores.dtype)
            scores, visible = scores + bias, visible & (bias != -jnp.inf)
        return scores, visible

    def after_dropout(self, weights: jax.Array) -> jax.Array:
        dropout = self.problem.dropout
        return weights if dropout is None else masked(weights, dropout.keeps(*self.positions()))

    def by_pair(self, of_queries: jax.Array, of_keys: jax.Array) -> jax.Array:
        """``[heads, queries, width]`` times ``[key_heads, keys, width]``."""
        product = self._product("gqd,gkd->gqk", self._grouped(of_queries), of_keys)
        return product.reshape(*of_queries.shape[:2], of_keys.shape[1])

    def over_keys(self, weights: jax.Array, of_keys: jax.Array) -> jax.Array:
        """A weighted sum for each query."""
        product = self._product("gqk,gkd->gqd", self._grouped(weights), of_keys)
        return product.reshape(*weights.shape[:2], of_keys.shape[2])

    def over_queries(self, weights: jax.Array, of_queries: jax.Array) -> jax.Array:
        """A weighted sum for each key."""
        return self._product("gqk,gqd->gkd", self._grouped(weights), self._grouped(of_queries))

    def _product(self, axes: str, x: jax.Array, y: jax.Array) -> jax.Array:
        if x.shape[0] == 1:  # With a batch axis of size 1, XLA's CPU backend would widen bfloat16.
            return self.multiply(axes.replace("g", ""), x[0], y[0])[None]
        return self.multiply(axes, x, y)

    def _grouped(self, array: jax.Array) -> jax.Array:
        """Heads that share their keys count as further queries of one head."""
        (heads, queries, last), key_heads = array.shape, self.problem.key.shape[1]
        return array.reshape(key_heads, heads // key_heads * queries, last)


def swap_heads(array: jax.Array) -> jax.Array:
    """Between ``[length, heads, width]`` and ``[heads, length, width]``."""
    return array.swapaxes(-3, -2)


def finite(array: jax.Array, is_real: jax.Array) -> jax.Array:
    """An operand with the heads first, and with zeros for padding and what is not finite."""
    return swap_heads(masked(_zero_unless_finite(array), is_real[:, None, None]))


@jax.custom_jvp
def _zero_unless_finite(array: jax.Array) -> jax.Array:
    return masked(array, jnp.isfinite(array))


# The elements that are replaced still get their gradient, which is NaN if any query sees them.
_zero_unless_finite.defjvps(lambda tangent, _result, _array: tangent)


def nan_unless_finite(array: jax.Array) -> jax.Array:
    """0 for each finite element, and NaN for the others."""
    return lax.stop_gradient(array - array)


def start_softmax(block: Problem, width: int, dtype: np.dtype) -> Softmax:
    """A running softmax that has seen only the sinks."""
    (queries, heads), sinks = block.query.shape[:2], block.sinks
    # A finite maximum keeps inf - inf out of a tile in which a query sees nothing.
    row_max = lax.full((heads, queries, 1), jnp.finfo(dtype).min, dtype)
    row_sum = lax.full_like(row_max, 0)
    if sinks is not None:
        row_max = jnp.maximum(row_max, sinks[:, None, None])
        row_sum = jnp.exp(sinks[:, None, None] - row_max)
    return Softmax(lax.full((heads, queries, width), 0, dtype), row_max, row_sum)


def forward_query(block: Problem, multiply: Multiplier) -> jax.Array:
    """The queries as `update_softmax` takes them."""
    query = block.query.astype(multiply.dtype)
    return swap_heads(masked(query, jnp.isfinite(query), jnp.nan))


def update_softmax(state: Softmax, query: jax.Array, tile: Tile) -> Softmax:
    """Take one more tile into a running softmax, whose output is not yet divided by its sum."""
    key, value = tile.problem.key, tile.problem.value
    is_finite = jnp.isfinite(value)
    if value.shape != key.shape:
        is_finite = is_finite.all(-1, keepdims=True)
    key = masked(key, jnp.isfinite(key) & is_finite, jnp.nan)
    scores = masked(*tile.scores(tile.by_pair(query, swap_heads(key))), -jnp.inf)
    # XLA would otherwise work the scores out twice, for their maximum and their exponentials.
    scores = lax.optimization_barrier(scores)
    row_max = jnp.maximum(state.row_max, scores.max(-1, keepdims=True))
    weights, rescale = jnp.exp(scores - row_max), jnp.exp(state.row_max - row_max)
    value = finite(value, tile.problem.visibility.key_ids != 0)
    return Softmax(
        state.output * rescale + tile.over_keys(tile.after_dropout(weights), value),
        row_max,
        state.row_sum * rescale + weights.sum(-1, keepdims=True),
    )


def backward_operands(
    block: Problem, given: Cotangents, multiply: Multiplier
) -> tuple[jax.Array, Cotangents]:
    """The queries and their cotangents as `tile_gradients` takes them."""
    query, d_output = (
        finite(each, block.visibility.last >= 0).astype(multiply.dtype)
        for each in (block.query, given.d_output)
    )
    return query, Cotangents(d_output, *(each.T[..., None] for each in given[1:]))


def tile_gradients(
    tile: Tile, operands: tuple[jax.Array, Cotangents], wanted: tuple[bool, ...]
) -> Problem:
    """Recompute a tile. The result holds the gradient in place of each leaf that is wanted."""
    problem, (query, (d_output, row_max, inverse_sum, delta)) = tile.problem, operands
    key, value = (
        finite(each, problem.visibility.key_ids != 0) for each in (problem.key, problem.value)
    )
    leaves, tree = jax.tree.flatten(problem)

    def scores_of(products: jax.Array, *leaves: jax.Array) -> Any:
        return tile._replace(problem=jax.tree.unflatten(tree, leaves)).scores(products)

    partial, chosen = only_of(scores_of, [tile.by_pair(query, key), *leaves], (True, *wanted))
    scores, pull_back, visible = jax.vjp(partial, *chosen, has_aux=True)
    exponentials = jnp.exp(masked(scores, visible, -jnp.inf) - row_max)
    has_weight = exponentials != 0  # Cheaper to work out again than what is visible.
    weights = masked(exponentials * inverse_sum, has_weight)
    d_weights = tile.after_dropout(tile.by_pair(d_output, value))
    d_products, *d_leaves = pull_back(weights * masked(d_weights - delta, has_weight))
    # The scores depend on query, key and value only through the products.
    return jax.tree.unflatten(tree, scattered(d_leaves, wanted, leaves))._replace(
        query=swap_heads(tile.over_keys(d_products, key)),
        key=swap_heads(tile.over_queries(d_products, query)),
        value=swap_heads(tile.over_queries(tile.after_dropout(weights), d_output)),
    )
