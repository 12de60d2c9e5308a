"""Evaluating a mask or bias function, which was traced for one pair, on a tile's pairs."""

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._attention.visibility import POSITION
from jtensor._tracing.closures import Closure
from jtensor._tracing.mapping import varying_like


# Inlined into a kernel, its equations would lose their source lines on JAX 0.10.
@jax.jit
def values_at(
    function: Closure, row: jax.Array, heads: jax.Array, i: jax.Array, j: jax.Array
) -> jax.Array:
    """``[heads, queries, keys]``, for these heads, queries ``i`` and keys ``j`` of one row."""
    by_key = jax.vmap(function, (None, None, None, 0))
    by_query = jax.vmap(by_key, (None, None, 0, None))
    by_head = jax.vmap(by_query, (None, 0, None, None))
    return by_head(row, *varying_like((heads, i, j), row))


def values_in_tile(
    function: Closure, row: jax.Array, heads: jax.Array, i: jax.Array, j: jax.Array
) -> jax.Array:
    """The same for consecutive positions.

    A relative position bias is evaluated once for each diagonal, since reading its table for every
    pair, and adding to its gradient, would take longer than the tile's products.
    """
    if not _looks_up_distance(function):
        return values_at(function, row, heads, i, j)
    (queries,), (keys,) = i.shape, j.shape
    distances = j[0] - i[-1] + lax.iota(POSITION, queries + keys - 1)
    by_diagonal = values_at(function, row, heads, jnp.zeros_like(i[:1]), distances)[:, 0]

    def for_query(start: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(by_diagonal, start, keys, 1, allow_negative_indices=False)

    return jax.vmap(for_query, out_axes=1)(i[-1] - i)


def _looks_up_distance(function: Closure) -> bool:
    """Whether it uses ``i`` and ``j`` only through their difference, to index an array."""
    i, j = function.jaxpr.invars[-2:]
    from_distance: list[object] = []
    looks_up = False
    for equation in function.jaxpr.eqns:
        if any(each is i or each is j for each in equation.invars):
            if equation.primitive is not lax.sub_p or {*map(id, equation.invars)} != {id(i), id(j)}:
                return False
        elif not any(each is other for each in equation.invars for other in from_distance):
            continue
        from_distance += equation.outvars
        looks_up |= any(each.aval.shape for each in equation.invars)
    return looks_up
