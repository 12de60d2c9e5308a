"""How the loop over chunks behaves under ``grad`` and ``vmap``.

The gradients of a summed scalar are known but for one factor, so the forward pass forms them too.
A linear layer then takes three products, where running the function again would take four.

Under ``vmap``, a ``custom_vjp`` would form a shared weight's gradient for each example, and JAX
cannot transpose a ``custom_vmap``. So this is a primitive, whose examples become more positions.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jtensor._arguments.shapes import is_symbolic
from jtensor._cpu.reducing import any_true
from jtensor._losses.chunks import Operands, Plan
from jtensor._losses.loop_primitive import run_loop
from jtensor._losses.per_position import PerPosition, constants_as_arrays
from jtensor._numerics.elementwise import masked
from jtensor._tracing.leaves import Wanted, has_gradient
from jtensor._tracing.mapping import varying_like
from jtensor._tracing.primitives import call_primitive, evaluate_jaxpr, jvp_of


def map_chunks(plan: Plan, operands: Operands, where: jax.Array, factor: jax.Array) -> list[Any]:
    """Each result at every position, or its sum in float32 or wider.

    ``factor`` is what the caller will multiply the sums by, as in a mean. It changes no result.
    Under ``vmap`` it lets the forward pass weigh the examples as the backward pass is likely to.
    """
    arguments = varying_like((operands, where, lax.stop_gradient(factor)), where)
    leaves, tree = jax.tree.flatten(arguments)
    jaxpr = jax.make_jaxpr(functools.partial(_results, plan))(*arguments)
    return _map.bind(*leaves, jaxpr=jaxpr, plan=plan, tree=tree)


def _results(plan: Plan, operands: Operands, where: jax.Array, _factor: jax.Array) -> list[Any]:
    nothing = (False,) * len(jax.tree.leaves(operands))
    return run_loop(plan, nothing, operands, where, [None] * len(plan.summed)).results


def _along_leading(values: jax.Array, like: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(values, like.shape, range(values.ndim))


def _magnitude(arrays: Any) -> jax.Array:
    """The largest finite magnitude, cut to a power of two so that dividing is exact; 1 for 0."""
    sizes = [masked(abs(x), jnp.isfinite(x)).max(initial=0) for x in jax.tree.leaves(arrays)]
    largest = functools.reduce(jnp.maximum, [x.astype("float32") for x in sizes])
    power = (lax.stop_gradient(largest).view("uint32") >> 23 << 23).view("float32")
    return masked(power, (power > 0) & jnp.isfinite(power), 1)


@jax.custom_jvp
def _first_order(cotangent: jax.Array) -> jax.Array:
    """A shortcut that holds for one value of the cotangent does not hold for its derivative."""
    return cotangent


@_first_order.defjvp
def _refuse_second_order(*_: Any) -> Any:
    raise TypeError("map_tokens: only first-order reverse mode is supported; use jax.vmap")


def _shared_count(operands: Operands) -> int:
    return len(jax.tree.leaves(operands.function))


def _assumed_cotangent(
    plan: Plan, wanted: tuple[bool, ...], operands: Operands, where: jax.Array, factor: jax.Array
) -> jax.Array | None:
    """The objective's cotangent up to a factor, if the forward pass can form the gradients."""
    if not plan.rescalable or plan.objective is None:
        return None
    summed = plan.summed[plan.objective]
    if not any(wanted[: _shared_count(operands)]):  # Each position can be scaled by itself.
        return jnp.ones_like(factor, shape=factor.shape if summed else where.shape)
    if not summed:
        return None
    return (
        factor / _magnitude(factor).astype(factor.dtype) if factor.ndim else jnp.ones_like(factor)
    )


def _forward(plan: Plan, *marked: Any) -> tuple[list[Any], Any]:
    operands, where, factor = custom_vjp_primal_tree_values(marked)
    flags = enumerate(Wanted.of(marked[0]).flags)
    wanted = Wanted(tuple(flag and leaf not in plan.read_only for leaf, flag in flags))
    assumed = _assumed_cotangent(plan, wanted.flags, operands, where, factor)
    if assumed is None:
        return _results(plan, operands, where, factor), (operands, where, wanted, None, None)
    cotangents = [assumed if i == plan.objective else None for i in range(len(plan.summed))]
    results, gradients = run_loop(plan, wanted.flags, operands, where, cotangents)
    return results, (operands, where, wanted, assumed, gradients)


def _backward(plan: Plan, residuals: Any, cotangents: list[Any]) -> tuple[Operands, None, None]:
    operands, where, chosen, assumed, formed = residuals
    wanted, shared = chosen.flags, _shared_count(operands)
    given: list[Any] = [
        None if isinstance(c, SymbolicZero) or not has_gradient(c) else c for c in cotangents
    ]

    def recomputed() -> list[Any]:
        if not plan.rescalable:
            return run_loop(plan, wanted, operands, where, given).gradients
        # Cotangents near 1 do not underflow in half precision.
        scale = _magnitude(
            [
                c if c is None or summed else masked(c, _along_leading(where, c))
                for c, summed in zip(given, plan.summed, strict=True)
            ]
        )
        scaled = jax.tree.map(lambda c: c / scale.astype(c.dtype), given)
        gradients = run_loop(plan, wanted, operands, where, scaled).gradients
        return jax.tree.map(lambda each: each * scale.astype(each.dtype), gradients)

    def rescaled(scale: jax.Array) -> list[Any]:
        def times_scale(leaf: int, gradient: jax.Array) -> jax.Array:
            counted = any_true(where) if leaf < shared else where
            factors = masked(_along_leading(scale, counted), counted).astype(gradient.dtype)
            return gradient * _along_leading(factors, gradient)

        return [None if each is None else times_scale(i, each) for i, each in enumerate(formed)]

    used = [i for i, each in enumerate(given) if each is not None]
    if not used:
        gradients = [None] * len(wanted)
    elif assumed is None or used != [plan.objective]:
        gradients = recomputed()  # XLA then removes what the forward pass formed.
    elif assumed.ndim == 0 or not any(wanted[:shared]):
        gradients = rescaled(given[used[0]])
    else:
        actual = _first_order(given[used[0]])
        expected = assumed.astype(actual.dtype)
        is_largest = abs(expected) == abs(expected).max(initial=0)
        ratios = actual / masked(expected, expected != 0, 1)
        scale = ratios.max(where=is_largest, initial=-jnp.inf)
        rounding = 4 * float(jnp.finfo(assumed.dtype).eps) * abs(actual)
        as_assumed = (abs(actual - scale * expected) <= rounding).all()
        gradients = lax.cond(as_assumed, lambda: rescaled(scale), recomputed)
    leaves, tree = jax.tree.flatten(operands)
    pairs = zip(gradients, leaves, strict=True)
    narrowed = [None if gradient is None else gradient.astype(x.dtype) for gradient, x in pairs]
    return jax.tree.unflatten(tree, narrowed), None, None


_differentiable = jax.custom_vjp(_results, nondiff_argnums=(0,))
_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)


def _jvp(primals: Any, tangents: Any, *, plan: Plan, tree: Any, **_: Any) -> tuple[Any, Any]:
    def function(*leaves: Any) -> list[Any]:
        return _differentiable(plan, *tree.unflatten(leaves))

    return jvp_of(function, primals, tangents)


def _batch(leaves: Any, axes: Any, *, plan: Plan, tree: Any, **_: Any) -> list[Any]:
    function = tree.unflatten(leaves)[0].function
    shared = len(jax.tree.leaves(function))
    is_mapped = [axis is not None for axis in axes[:shared]]
    if not any(is_mapped):
        in_front = jax.vmap(lambda *arrays: arrays, tuple(axes[shared:]))(*leaves[shared:])
        wider = plan._replace(example_axes=plan.example_axes + 1)
        return map_chunks(wider, *tree.unflatten([*leaves[:shared], *in_front]))

    def one_example(*leaves: Any) -> list[Any]:
        operands, where, factor = tree.unflatten(leaves)
        # A copy for each position lets the examples share a loop, and the other leaves' gradients.
        copied = sum(x.size for x, on in zip(leaves, is_mapped, strict=False) if on)
        held = sum(math.prod(x.shape[where.ndim :]) for x in operands.arrays)
        is_cheap = not is_symbolic(copied * held) and copied <= 2 * held
        if isinstance(function, PerPosition) and is_cheap:
            operands = constants_as_arrays(operands, is_mapped, where.shape)
            return map_chunks(plan, operands, where, factor)
        return _differentiable(plan, operands, where, factor)

    return jax.vmap(one_example, tuple(axes))(*leaves)


_map = call_primitive(evaluate_jaxpr, _jvp, _batch)
