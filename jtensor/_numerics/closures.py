"""A user's function as a pytree, whose leaves are the arrays that it closes over.

In that form it can be an argument of ``jit`` and of custom derivative and batching rules.
``jax.closure_convert`` would lift only the float tracers.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True)
class _Program:
    """Compares by content, so that a lambda made anew for each call is compiled only once."""

    jaxpr: Any = field(compare=False, repr=False)
    results: Any
    """The pytree structure of the results."""
    fingerprint: Hashable = field(repr=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Closure:
    """Call it with arguments of the types that it was traced for."""

    constants: list[Any]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(
            self.program.jaxpr, [], *self.constants, *jax.tree.leaves(arguments)
        )
        return jax.tree.unflatten(self.program.results, results)

    @property
    def jaxpr(self) -> Any:
        """Its inputs are the constants and then the arguments' leaves."""
        return self.program.jaxpr

    @property
    def result_types(self) -> Any:
        return jax.tree.unflatten(self.program.results, [var.aval for var in self.jaxpr.outvars])


def closure_of(function: Callable[..., Any], *arguments: Any) -> Closure:
    """Trace ``function`` for arrays or ``ShapeDtypeStruct``s."""
    # A new wrapper each time: JAX caches traces by function, and would reuse stale constants.
    closed, results = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
    jaxpr = closed.jaxpr
    lifted = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    # The code object keeps apart equal functions on different lines, which errors would name.
    fingerprint = getattr(function, "__code__", None), _fingerprint(lifted)
    return Closure(list(closed.consts), _Program(lifted, jax.tree.structure(results), fingerprint))


def _fingerprint(jaxpr: Any) -> Hashable:
    """Equal only for programs that compute the same."""
    from jax.extend import core  # Slow to import, so left until it is needed.

    numbers: dict[Any, int] = {}

    def of_atom(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def of_parameter(value: Any) -> Hashable:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr) and not getattr(value, "consts", ()):
            return _fingerprint(getattr(value, "jaxpr", value))
        return tuple(map(of_parameter, value)) if type(value) in (tuple, list) else value

    inputs = tuple(map(of_atom, [*jaxpr.constvars, *jaxpr.invars]))
    equations = tuple(
        (
            equation.primitive,
            tuple((name, of_parameter(value)) for name, value in equation.params.items()),
            tuple(map(of_atom, [*equation.invars, *equation.outvars])),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, tuple(map(of_atom, jaxpr.outvars))
