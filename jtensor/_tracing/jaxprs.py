"""Comparing traced programs, and rewriting one to run under ``vmap`` on each device of a mesh."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.extend import core
from jax.extend.core import primitives
from jax.sharding import NamedSharding, PartitionSpec

from jtensor._arguments.dtypes import FLOAT32, NARROW_FLOATS
from jtensor._arguments.errors import error
from jtensor._checking import internals
from jtensor._checking.internals import Values, all_equations, bind, is_jaxpr
from jtensor._tracing.leaves import Wanted, has_gradient, only_of, scattered
from jtensor._tracing.mapping import varying_over

Axes = frozenset[Any]
_CUSTOM_DERIVATIVES = (primitives.custom_jvp_call_p, primitives.custom_vjp_call_p)


def fingerprint(jaxpr: Any) -> Hashable:
    """Equal only for programs that compute the same, and have the same gradient.

    Each trace makes new objects of derivative rules, such as that of ``jax.nn.relu``. So that
    repeated eager calls still share a compilation, they compare the gradient's program instead.
    """
    has_rules = any(each.primitive in _CUSTOM_DERIVATIVES for each in all_equations(jaxpr))
    if has_rules and not _is_under_jit():
        types = [each.aval for each in jaxpr.invars]
        run = functools.partial(jax.core.eval_jaxpr, jaxpr, [])
        # A function that has no gradient is still fit for a call that takes none.
        with contextlib.suppress(Exception):
            gradient = _trace_vjp(run, types, list(map(has_gradient, types)))
            if not gradient.consts:
                programs = jaxpr, gradient.jaxpr
                return tuple(_structure(each, ignore_rules=True) for each in programs)
    return _structure(jaxpr, ignore_rules=False)


def _is_under_jit() -> bool:
    return isinstance(lax.iota("int32", 0), jax.core.Tracer)


def _structure(jaxpr: Any, ignore_rules: bool) -> Hashable:
    """Its equations, with the variables numbered in their order of appearance."""
    numbers: dict[Any, int] = {}

    def of_atom(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def of_parameter(value: Any) -> Hashable:
        if is_jaxpr(value) and not getattr(value, "consts", ()):
            return _structure(getattr(value, "jaxpr", value), ignore_rules)
        return tuple(map(of_parameter, value)) if type(value) in (tuple, list) else value

    def of_equation(equation: core.JaxprEqn) -> Hashable:
        params = equation.params
        if ignore_rules and equation.primitive in _CUSTOM_DERIVATIVES:
            params = {"call_jaxpr": params["call_jaxpr"]}
        return (
            equation.primitive,
            tuple((name, of_parameter(value)) for name, value in params.items()),
            tuple(map(of_atom, [*equation.invars, *equation.outvars])),
        )

    inputs = tuple(map(of_atom, [*jaxpr.constvars, *jaxpr.invars]))
    return inputs, tuple(map(of_equation, jaxpr.eqns)), tuple(map(of_atom, jaxpr.outvars))


def _trace_vjp(function: Callable[..., Values], inputs: Values, wanted: Sequence[bool]) -> Any:
    """A program from the inputs and the float results' cotangents to the wanted gradients."""

    def floats(*arguments: Any) -> Values:
        return [each for each in function(*arguments) if has_gradient(each)]

    def gradients(arguments: Values, cotangents: Values) -> Values:
        partial, chosen = only_of(floats, arguments, wanted)
        return jax.vjp(partial, *chosen)[1](cotangents)

    return jax.make_jaxpr(gradients)(inputs, jax.make_jaxpr(floats)(*inputs).out_avals)


def gains_from_rewriting(jaxpr: Any) -> bool:
    """Whether `run_rewritten` would make a mapped program faster or more accurate."""
    return any(_is_matrix_times_vector(e) or _is_narrow_read(e) for e in all_equations(jaxpr))


def run_rewritten(program: Any, varying: Axes, *arguments: Any) -> list[Any]:
    """Run a program on the present mesh, without the shardings that it was traced with.

    Every value varies over the ``shard_map`` axes ``varying``. So the program's own casts do
    nothing, and their transposes, which are all-reduces, do not arise.
    """
    mesh = jax.sharding.get_abstract_mesh()

    def apply(equation: core.JaxprEqn, operands: Values) -> Values:
        with jax.sharding.use_abstract_mesh(mesh), internals.at_source_of(equation):
            rule = _RULES.get(equation.primitive, _rebind)
            return rule(equation, varying, varying_over(operands, varying))

    return varying_over(internals.interpret(program, arguments, apply), varying)


def unsharded_type(aval: Any, shape: Values, mesh: Any, varying: Axes = frozenset()) -> Any:
    manual = aval.manual_axis_type
    return jax.ShapeDtypeStruct(
        shape,
        aval.dtype,
        weak_type=aval.weak_type,
        sharding=None if mesh.empty else NamedSharding(mesh, PartitionSpec()),
        manual_axis_type=manual.update(varying=manual.varying | varying),
    )


def _rebind(equation: core.JaxprEqn, varying: Axes, operands: Values) -> Values:
    """The default rule: drop the shardings among the parameters, and rewrite nested programs."""
    mesh = jax.sharding.get_abstract_mesh()

    def retyped(value: Any) -> Any:
        if isinstance(value, tuple) and any(map(is_jaxpr, value)):
            return getattr(value, "_make", tuple)(map(retyped, value))
        if not is_jaxpr(value):
            return None if isinstance(value, NamedSharding) else value
        avals = [each.aval for each in getattr(value, "jaxpr", value).invars]
        types = [unsharded_type(each, each.shape, mesh, varying) for each in avals]
        traced = jax.make_jaxpr(functools.partial(run_rewritten, value, varying))(*types)
        return traced if isinstance(value, core.ClosedJaxpr) else traced.jaxpr

    return bind(equation, operands, **{name: retyped(v) for name, v in equation.params.items()})


def _jit(equation: core.JaxprEqn, varying: Axes, operands: Values) -> Values:
    def call(*arguments: Any) -> Values:
        return run_rewritten(equation.params["jaxpr"], varying, *arguments)

    call.__name__ = equation.params["name"]
    return jax.jit(call)(*operands)


def _is_matrix_times_vector(equation: Any) -> bool:
    if equation.primitive is not lax.dot_general_p:
        return False
    (_, contracting), (_, batch) = equation.params["dimension_numbers"]
    left, right = (atom.aval.shape for atom in equation.invars)
    free = [size for axis, size in enumerate(right) if axis not in (*contracting, *batch)]
    is_plain = isinstance(equation.params["precision"], tuple | None)
    return is_plain and len(left) > len(contracting) + len(batch) and math.prod(free) == 1


def _dot_general(equation: Any, varying: Axes, operands: Values) -> Values:
    """Put a vector on the left. Then ``vmap`` puts its axis first, which saves transposes."""
    if not _is_matrix_times_vector(equation):
        return _rebind(equation, varying, operands)
    (product,) = bind(
        equation,
        operands[::-1],
        dimension_numbers=tuple(pair[::-1] for pair in equation.params["dimension_numbers"]),
        precision=equation.params["precision"] and equation.params["precision"][::-1],
        out_sharding=None,
    )
    return [product.reshape(equation.outvars[0].aval.shape)]


def _is_narrow_read(equation: Any) -> bool:
    is_read = equation.primitive in (lax.gather_p, lax.dynamic_slice_p)
    return is_read and equation.invars[0].aval.dtype in NARROW_FLOATS


def _read(equation: core.JaxprEqn, varying: Axes, operands: Values) -> Values:
    """Read half precision through float32, so that the gradients of a repeated index add up."""
    if not _is_narrow_read(equation):
        return _rebind(equation, varying, operands)
    table, *indices = operands
    (values,) = _rebind(equation, varying, [table.astype(FLOAT32), *indices])
    return [values.astype(table.dtype)]


def _over_other_axes(equation: core.JaxprEqn, varying: Axes, operands: Values) -> Values:
    axes = tuple(axis for axis in equation.params["axes"] if axis not in varying)
    return bind(equation, operands, axes=axes) if axes else operands


def _as_traced(equation: core.JaxprEqn) -> tuple[Callable[..., Values], Values]:
    """An equation as a function, and the types that it takes."""
    types = [atom.aval for atom in equation.invars]
    return lambda *operands: bind(equation, operands), types


def _custom_jvp(equation: core.JaxprEqn, varying: Axes, operands: Values) -> Values:
    """The user's rule expects the old shardings, so it is traced with those and then rewritten."""
    original, types = _as_traced(equation)
    function = jax.custom_jvp(lambda *a: run_rewritten(equation.params["call_jaxpr"], varying, *a))

    def rule(primals: Values, tangents: Values) -> Any:
        wanted = [not isinstance(each, SymbolicZero) for each in tangents]

        def jvp(primals: Values, tangents: Values) -> Any:
            partial, chosen = only_of(original, primals, wanted)
            return jax.jvp(partial, chosen, tangents)

        with equation.ctx.manager:
            program = jax.make_jaxpr(jvp)(types, only_of(original, types, wanted)[1])
        results = run_rewritten(program, varying, *primals, *only_of(original, tangents, wanted)[1])
        return results[: len(equation.outvars)], results[len(equation.outvars) :]

    function.defjvp(rule, symbolic_zeros=True)
    return function(*operands)


def _custom_vjp(equation: core.JaxprEqn, varying: Axes, operands: Values) -> Values:
    original, types = _as_traced(equation)
    function = jax.custom_vjp(lambda *a: run_rewritten(equation.params["call_jaxpr"], varying, *a))

    def forward(*marked: Any) -> Any:
        primals = custom_vjp_primal_tree_values(marked)
        return function(*primals), (primals, Wanted.of(marked))

    def backward(residuals: Any, cotangents: Values) -> tuple[Any, ...]:
        primals, wanted = residuals[0], residuals[1].flags
        with equation.ctx.manager:
            program = _trace_vjp(original, types, wanted)
        given = [
            jnp.zeros(each.shape, each.dtype) if isinstance(each, SymbolicZero) else each
            for each, result in zip(cotangents, equation.outvars, strict=True)
            if has_gradient(result.aval)
        ]
        return tuple(scattered(run_rewritten(program, varying, *primals, *given), wanted))

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(*operands)


def _shard_map(*_: Any) -> Values:
    raise error(
        TypeError,
        "the function must not use shard_map, since it already runs on each device's share; "
        "move the whole call inside your shard_map",
    )


def _unchanged(_equation: core.JaxprEqn, _varying: Axes, operands: Values) -> Values:
    return operands


_RULES: dict[core.Primitive, Callable[[core.JaxprEqn, Axes, Values], Values]] = {
    **dict.fromkeys([internals.RESHARD, primitives.sharding_constraint_p], _unchanged),
    **dict.fromkeys([internals.PVARY, internals.PSUM], _over_other_axes),
    **dict.fromkeys([lax.gather_p, lax.dynamic_slice_p], _read),
    lax.dot_general_p: _dot_general,
    primitives.jit_p: _jit,
    primitives.custom_jvp_call_p: _custom_jvp,
    primitives.custom_vjp_call_p: _custom_vjp,
    internals.SHARD_MAP: _shard_map,
}
