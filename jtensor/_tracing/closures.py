"""A user's function as a pytree, whose leaves are the arrays that it closes over.

In that form it can be an argument of ``jit`` and of custom derivative and batching rules.
``jax.closure_convert`` would lift only the float tracers.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax

from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._tracing.mapping import varying_axes


@dataclass(frozen=True)
class _Program:
    """Compares by content, so that a lambda made anew for each call is compiled only once."""

    jaxpr: Any = field(compare=False, repr=False)
    results: Any
    """The pytree structure of the results."""
    mesh: Any
    fingerprint: Hashable = field(repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Closure:
    """Call it with the shapes and dtypes that it was traced for, on any mesh.

    Inside ``shard_map``, make the constants vary before a loop. Their gradients are then
    all-reduced after the loop, and not in each step.
    """

    constants: list[Any]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *arguments: Any) -> Any:
        from jtensor._tracing import jaxprs  # It relies on JAX's internals.

        inputs, mesh = [*self.constants, *jax.tree.leaves(arguments)], self.program.mesh
        traced = [each.aval for each in self.jaxpr.invars]
        pairs = list(zip(inputs, traced, strict=True))
        newly_varying = frozenset().union(
            *(varying_axes(given) - aval.manual_axis_type.varying for given, aval in pairs)
        )
        is_resharded = any(jax.typeof(given).sharding != aval.sharding for given, aval in pairs)
        is_moved = is_resharded or mesh != jax.sharding.get_abstract_mesh()
        if newly_varying or is_moved or jaxprs.gains_from_rewriting(self.jaxpr):
            results = jaxprs.run_rewritten(self.jaxpr, newly_varying, *inputs)
        else:
            results = jax.core.eval_jaxpr(self.jaxpr, [], *inputs)
        return jax.tree.unflatten(self.program.results, results)

    @property
    def jaxpr(self) -> Any:
        """Its inputs are the constants and then the arguments' leaves."""
        return self.program.jaxpr

    @property
    def result_types(self) -> Any:
        return jax.tree.unflatten(self.program.results, [var.aval for var in self.jaxpr.outvars])


def closure_of(function: Callable[..., Any], *arguments: Any, source: Any = None) -> Closure:
    """Trace ``function``, which may wrap a user's ``source``, for arrays or their types."""
    from jtensor._tracing.jaxprs import fingerprint  # It relies on JAX's internals.

    # A new wrapper each time: JAX caches traces by function, and would reuse stale constants.
    closed, results = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
    if any(isinstance(each, jax.Ref) for each in closed.consts):
        message = "the function must be pure, but it closes over a jax.Ref; read the Ref first"
        raise error(ArgumentTypeError, message)
    jaxpr = closed.jaxpr
    lifted = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    # The code object keeps apart equal functions on different lines, which errors would name.
    code = getattr(function if source is None else source, "__code__", None)
    mesh = jax.sharding.get_abstract_mesh()
    program = _Program(lifted, jax.tree.structure(results), mesh, (code, fingerprint(lifted)))
    return Closure(list(closed.consts), program)
