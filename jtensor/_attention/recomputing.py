"""Derivatives and ``vmap`` for the back ends that recompute their scores in the backward pass."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jtensor._attention.problem import Cotangents, Problem, Softmax, wanted_leaves
from jtensor._attention.tile import nan_unless_finite
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier
from jtensor._tracing.leaves import Wanted, scattered

RESIDUALS = "attention"
"""The name by which a remat policy knows what the backward pass keeps."""


class Passes(NamedTuple):
    forward: Callable[[Problem, Multiplier], Softmax]
    backward: Callable[[Problem, Multiplier, Cotangents, tuple[bool, ...]], list[jax.Array]]
    """Given a flag for each leaf of the problem, returns a gradient for each that is set.

    They may have any float dtype. That of ``sinks`` is never asked for.
    """

    def attend(self, problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
        return _attend(self, multiply, problem)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _attend(passes: Passes, multiply: Multiplier, problem: Problem) -> tuple[jax.Array, jax.Array]:
    return _results(_forward(passes, multiply, problem))


def _results(softmax: Softmax) -> tuple[jax.Array, jax.Array]:
    return softmax.output, softmax.row_max + jnp.log(softmax.row_sum)


def _attend_and_keep(passes: Passes, multiply: Multiplier, marked: Any) -> tuple[Any, Any]:
    problem = custom_vjp_primal_tree_values(marked)
    softmax = _forward(passes, multiply, problem)
    softmax = jax.tree.map(lambda each: checkpoint_name(each, RESIDUALS), softmax)
    return _results(softmax), (problem, softmax, Wanted.of(marked))


def _pull_back(passes: Passes, multiply: Multiplier, kept: Any, cotangents: Any) -> tuple[Problem]:
    problem, (output, row_max, row_sum), perturbed = kept
    d_output, d_logsumexp = cotangents
    if isinstance(d_output, SymbolicZero):
        d_output = jnp.zeros_like(output)
    is_real = (problem.visibility.ids != 0)[..., None, None]
    # The select also keeps XLA's CPU backend from fusing product and sum, which it runs slowly.
    delta = masked(d_output.astype(row_sum.dtype) * output.astype(row_sum.dtype), is_real).sum(-1)
    if not isinstance(d_logsumexp, SymbolicZero):
        delta -= d_logsumexp
    inverse_sum = 1 / masked(row_sum, row_sum != 0, 1)
    given = Cotangents(d_output, row_max, inverse_sum + nan_unless_finite(delta), delta)

    tree = jax.tree.structure(problem)
    flags = jax.tree.unflatten(tree, perturbed.flags)
    wanted = tuple(jax.tree.leaves(flags._replace(sinks=None if flags.sinks is None else False)))
    found = _backward(passes, multiply, wanted, problem, given)
    found = [
        each.astype(x.dtype) for each, x in zip(found, wanted_leaves(problem, wanted), strict=True)
    ]
    gradients = jax.tree.unflatten(tree, scattered(found, wanted))
    if flags.sinks:
        weights = jnp.exp(jnp.expand_dims(problem.sinks, -2) - row_max) * inverse_sum
        gradients = gradients._replace(sinks=-masked(weights * delta, row_sum != 0).sum(-2))
    return (gradients,)


_attend.defvjp(_attend_and_keep, _pull_back, symbolic_zeros=True)


# Each pass is a jitted function of its own, so that a model's layers trace and lower it once.
@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(passes: Passes, multiply: Multiplier, problem: Problem) -> Softmax:
    wanted = (False,) * len(jax.tree.leaves(problem))
    return _vmap_adds_rows(lambda each: passes.forward(each, multiply), wanted)(problem)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _backward(
    passes: Passes,
    multiply: Multiplier,
    wanted: tuple[bool, ...],
    problem: Problem,
    cotangents: Cotangents,
) -> list[jax.Array]:
    def run(problem: Problem, cotangents: Cotangents) -> list[jax.Array]:
        return passes.backward(problem, multiply, cotangents, wanted)

    return _vmap_adds_rows(run, wanted)(problem, cotangents)


def _vmap_adds_rows(function: Callable[..., Any], wanted: tuple[bool, ...]) -> Callable[..., Any]:
    """Have ``vmap`` call a function of a problem with one more leading axis.

    JAX's own rule turns a loop with traced bounds into selects over the loop's whole state.
    """
    mappable = custom_vmap(function)

    @mappable.def_vmap
    def rule(size: int, mapped: Any, problem: Problem, *others: Any) -> tuple[Any, Any]:
        # A mask or bias that the examples share is not copied, unless each needs its gradient.
        sizes = jax.tree.map(lambda _: size, (problem, *others))
        flags = jax.tree.unflatten(jax.tree.structure(problem), wanted)
        mask, bias = jax.tree.map(lambda on: size if on else 1, (flags.mask, flags.bias))
        arguments = jax.tree.map(
            lambda array, is_mapped, size: array if is_mapped else lax.broadcast(array, (size,)),
            (problem, *others),
            tuple(mapped),
            (sizes[0]._replace(mask=mask, bias=bias), *sizes[1:]),
        )
        results = mappable(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return mappable
