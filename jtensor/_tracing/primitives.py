"""Primitives that stand for a traced program, and put off a choice until more is known."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from jtensor._kernels import OWN_CALL
from jtensor._tracing.leaves import only_of


def call_primitive(
    evaluate: Callable[..., Any], jvp: Callable[..., Any] | None, batch: Callable[..., Any]
) -> core.Primitive:
    """A primitive whose ``jaxpr`` gives its types, and shows `checked` the checks inside.

    Without ``jvp``, JAX differentiates ``evaluate``. ``batch`` returns the examples on axis 0.
    """
    primitive = core.Primitive(OWN_CALL)

    def jvp_of_evaluate(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        return jvp_of(functools.partial(evaluate, **params), primals, tangents)

    def batch_if_mapped(_axis: Any, leaves: Any, axes: Any, **params: Any) -> tuple[Any, Any]:
        if all(axis is None for axis in axes):
            results = primitive.bind(*leaves, **params)
            return results, [None] * len(results)
        results = batch(leaves, axes, **params)
        return results, [0] * len(results)

    primitive.multiple_results = True
    primitive.def_impl(evaluate)
    primitive.def_effectful_abstract_eval(lambda *_, jaxpr, **__: (jaxpr.out_avals, jaxpr.effects))
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate, multiple_results=True))
    ad.primitive_jvps[primitive] = jvp or jvp_of_evaluate
    batching.fancy_primitive_batchers[primitive] = batch_if_mapped
    return primitive


def evaluate_jaxpr(*leaves: Any, jaxpr: Any, **_: Any) -> list[Any]:
    return core.jaxpr_as_fun(jaxpr)(*leaves)


def jvp_of(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    wanted = [type(each) is not ad.Zero for each in tangents]
    partial, chosen = only_of(function, primals, wanted)
    return jax.jvp(partial, chosen, only_of(function, tangents, wanted)[1])


def tuned_for_platform(form: Callable[..., Any], *operands: Any) -> Any:
    """Run ``form(on_cpu, *operands)``, which must be right on any platform and close over no array.

    ``lax.platform_dependent`` would trace both forms. This traces that of the default backend, and
    the other only if the program is lowered for it.
    """
    leaves, tree = jax.tree.flatten(operands)

    def flat_form(on_cpu: bool, *leaves: Any) -> Any:
        return form(on_cpu, *jax.tree.unflatten(tree, leaves))

    traced_for_cpu = jax.default_backend() == "cpu"
    trace = jax.make_jaxpr(functools.partial(flat_form, traced_for_cpu), return_shape=True)
    jaxpr, results = trace(*leaves)
    # JAX removes unused equations only from the calls that it knows.
    used = partial_eval.dce_jaxpr(jaxpr.jaxpr, [True] * len(jaxpr.out_avals), instantiate=True)[0]
    jaxpr = core.ClosedJaxpr(used, jaxpr.consts)
    flat = _tuned.bind(*leaves, jaxpr=jaxpr, form=flat_form, traced_for_cpu=traced_for_cpu)
    return jax.tree.unflatten(jax.tree.structure(results), flat)


def _for_platform(on_cpu: bool, *leaves: Any, jaxpr: Any, form: Any, traced_for_cpu: bool) -> Any:
    if on_cpu == traced_for_cpu:
        return evaluate_jaxpr(*leaves, jaxpr=jaxpr)
    return jax.tree.leaves(form(on_cpu, *leaves))


def _for_all_platforms(*leaves: Any, **params: Any) -> list[Any]:
    """What a transformation is given in the primitive's place."""
    cpu, default = (functools.partial(_for_platform, each, **params) for each in (True, False))
    return lax.platform_dependent(*leaves, cpu=cpu, default=default)


def _map_all_platforms(leaves: Any, axes: Any, **params: Any) -> list[Any]:
    return jax.vmap(functools.partial(_for_all_platforms, **params), tuple(axes))(*leaves)


_tuned = call_primitive(_for_all_platforms, None, _map_all_platforms)
for _platform in ("cpu", None):
    _lowering = mlir.lower_fun(functools.partial(_for_platform, _platform == "cpu"))
    mlir.register_lowering(_tuned, _lowering, _platform)
