"""The forward and the backward pass of a `Problem`, on the flash kernels."""

import jax
import jax.numpy as jnp

from jtensor._attention.hopper.backward import key_gradients, query_gradients
from jtensor._attention.hopper.forward import forward
from jtensor._attention.hopper.layout import Operands, Results
from jtensor._attention.hopper.running import run
from jtensor._attention.problem import Cotangents, Problem, Softmax
from jtensor._attention.recomputing import Passes
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier


def _operands(problem: Problem) -> Operands:
    return Operands(*problem[:3], problem.scale, problem.soft_cap, *problem.visibility)


def _finite(array: jax.Array) -> jax.Array:
    """For an operand that is multiplied by weights, since a weight of 0 would not stop a NaN."""
    return masked(array, jnp.isfinite(array))


def _forward(problem: Problem, _: Multiplier) -> Softmax:
    sinks, dtype = problem.sinks, problem.scale.dtype
    if sinks is None:
        sinks = jnp.full((*problem.rows, problem.query.shape[-2]), -jnp.inf, dtype)
    is_finite = jnp.isfinite(problem.key).all(-1) & jnp.isfinite(problem.value).all(-1)
    key_nans = jnp.where(is_finite, 0, jnp.nan).astype(dtype)
    operands = _operands(problem)._replace(
        value=_finite(problem.value), sinks=sinks, key_nans=key_nans
    )
    results = run(forward, Results(output=True, row_max=True, row_sum=True), operands)
    return Softmax(results.output, results.row_max, results.row_sum)


def _backward(
    problem: Problem, _: Multiplier, cotangents: Cotangents, wanted: tuple[bool, ...]
) -> list[jax.Array]:
    flags = jax.tree.unflatten(jax.tree.structure(problem), wanted)
    operands = _operands(problem)._replace(
        query=_finite(problem.query),
        key=_finite(problem.key),
        **cotangents._replace(d_output=_finite(cotangents.d_output))._asdict(),
    )
    # The compiler drops a kernel none of whose results is used.
    of_queries = Results(
        d_query=True, d_scale=flags.scale or None, d_soft_cap=flags.soft_cap or None
    )
    of_queries = run(query_gradients, of_queries, operands)
    of_keys = run(key_gradients, Results(d_key=True, d_value=True), operands)
    d_scale, d_soft_cap = jax.tree.map(
        lambda each: each.sum((-2, -1)), (of_queries.d_scale, of_queries.d_soft_cap)
    )
    gradients = of_queries.d_query, of_keys.d_key, of_keys.d_value, d_scale, d_soft_cap
    is_wanted = flags.query, flags.key, flags.value, flags.scale, flags.soft_cap
    return [gradient for gradient, flag in zip(gradients, is_wanted, strict=True) if flag]


PASSES = Passes(_forward, _backward)
