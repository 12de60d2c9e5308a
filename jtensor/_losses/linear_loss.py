"""How `linear_cross_entropy` behaves under ``grad`` and ``vmap``.

Where losses are added up, their gradients are known but for one factor, so the forward sweep forms
them too: three products in all, not four.

Under ``vmap``, a ``custom_vjp`` would form one gradient of the weight for each example, and JAX
cannot differentiate a ``custom_vmap``. So this is a primitive, whose examples become further rows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jtensor._losses.chunks import Head, sweep
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import varying_like
from jtensor._numerics.mixed_precision import Multiplier

_NOTHING = Head(False, False, False, False)


class _Plan(NamedTuple):
    multiply: Multiplier
    adds_up: bool


def linear_loss(
    multiply: Multiplier, head: Head, labels: jax.Array, factors: jax.Array, adds_up: bool
) -> jax.Array:
    """``factors`` times the sums of the losses over the axes of ``labels`` that it lacks."""
    arguments = head, labels, factors
    leaves, tree = jax.tree.flatten(varying_like(arguments, arguments))
    return _primitive.bind(*leaves, plan=_Plan(multiply, adds_up), tree=tree)


def _spread(values: jax.Array, like: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(values, like.shape, range(values.ndim))


def _sweep_and_add(
    plan: _Plan, head: Head, labels: jax.Array, factors: jax.Array, wanted: Head
) -> tuple[jax.Array, Head]:
    # Shares of at most 1, and mostly near it, do not underflow in a half-precision product.
    shares = _spread(factors / jnp.max(factors), labels)
    losses, gradients = sweep(plan.multiply, head, labels, shares, wanted)
    return factors * losses.sum(range(factors.ndim, labels.ndim)), gradients


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(plan: _Plan, head: Head, labels: jax.Array, factors: jax.Array) -> jax.Array:
    return _sweep_and_add(plan, head, labels, factors, _NOTHING)[0]


def _loss_and_gradients(plan: _Plan, *marked: Any) -> tuple[jax.Array, Any]:
    head, labels, factors = custom_vjp_primal_tree_values(marked)
    moving = Head(*(each.value if each and each.perturbed else None for each in marked[0]))
    wanted = Head(*(each is not None for each in moving))
    early = wanted if plan.adds_up else wanted._replace(weight=False, bias=False)
    result, formed = _sweep_and_add(plan, head, labels, factors, early)
    return result, (head, labels, factors, moving, formed)


def _pull_back(plan: _Plan, kept: Any, cotangent: jax.Array) -> tuple[Head, None, None]:
    head, labels, factors, moving, formed = kept
    if isinstance(cotangent, SymbolicZero):
        return Head(None, None, None, None), None, None
    shares = masked(_spread(cotangent * factors, labels), labels >= 0)
    # What the forward sweep formed serves if all results have one cotangent, as in a mean.
    common = jnp.max(cotangent)
    serves = plan.adds_up & (jnp.all(cotangent == common) | (cotangent.ndim == 0))
    shared = jax.tree.map(
        lambda each: masked(each * (common * jnp.max(factors)), serves),
        (formed.weight, formed.bias),
    )
    wanted = _NOTHING._replace(weight=moving.weight is not None, bias=moving.bias is not None)
    if any(wanted) and (cotangent.ndim or not plan.adds_up):
        largest = jnp.max(jnp.abs(shares))
        largest = masked(largest, largest != 0, 1)
        _, again = sweep(plan.multiply, head, masked(labels, ~serves, -1), shares / largest, wanted)
        late = jax.tree.map(lambda each: each * largest, (again.weight, again.bias))
        shared = jax.tree.map(jnp.add, shared, late) if plan.adds_up else late
    weight, bias = shared
    hidden = jax.tree.map(lambda each: each * jnp.expand_dims(shares, -1), formed.hidden)
    smoothing = jax.tree.map(lambda each: (each * shares).sum(), formed.smoothing)
    gradients = Head(hidden, weight, bias, smoothing)
    return jax.tree.map(lambda g, operand: g.astype(operand.dtype), gradients, moving), None, None


_loss.defvjp(_loss_and_gradients, _pull_back, symbolic_zeros=True)


def _evaluate(*leaves: Any, plan: _Plan, tree: Any) -> jax.Array:
    return _loss(plan, *jax.tree.unflatten(tree, leaves))


def _differentiate(primals: Any, tangents: Any, *, plan: _Plan, tree: Any) -> tuple[Any, Any]:
    head, labels, factors = jax.tree.unflatten(tree, primals)
    changes = jax.tree.unflatten(tree, tangents)[0]._asdict()
    moving = {name: t for name, t in changes.items() if t is not None and type(t) is not ad.Zero}
    return jax.jvp(
        lambda given: _loss(plan, head._replace(**given), labels, factors),
        ({name: getattr(head, name) for name in moving},),
        (moving,),
    )


def _map(leaves: Any, axes: Any, *, plan: _Plan, tree: Any) -> tuple[jax.Array, int]:
    head_axes, *row_axes = jax.tree.unflatten(tree, axes)
    if any(axis is not None for axis in head_axes[1:]):
        return jax.vmap(functools.partial(_evaluate, plan=plan, tree=tree), tuple(axes))(*leaves), 0
    head, *rows = jax.tree.unflatten(tree, leaves)
    in_front = jax.vmap(lambda *arrays: arrays, (head_axes.hidden, *row_axes))
    hidden, labels, factors = in_front(head.hidden, *rows)
    return linear_loss(
        plan.multiply, head._replace(hidden=hidden), labels, factors, plan.adds_up
    ), 0


_primitive = Primitive("linear_cross_entropy")
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *operands, **_: operands[-1])
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_primitive] = _differentiate
batching.primitive_batchers[_primitive] = _map
