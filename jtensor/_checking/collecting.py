"""Carrying the first failed check's record out of a traced program.

``checkify`` has the same job, but it drops checks when JAX 0.10 differentiates a scan, and it
cannot follow a ``shard_map`` with another check. This interpreter runs after all the user's
transformations, so it only has to give each loop, branch and ``shard_map`` one more output.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util
from jax.sharding import PartitionSpec, Sharding

from jtensor._arguments.placement import place
from jtensor._checking.reports import NAME_PREFIX, RECORD_WORDS, exception_for
from jtensor._checking.require import first_where
from jtensor._kernels import kernel

Values = Sequence[Any]
Step = tuple[Values, jax.Array]
"""Results, and the record of the first check that failed while computing them."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcome:
    """What a compiled program says of its checks. The record's code counts ``names`` from 1."""

    record: jax.Array
    names: tuple[str, ...] = field(metadata={"static": True})

    def raise_if_failed(self) -> None:
        record = np.asarray(self.record) if self.names else [0]
        if record[0]:
            raise exception_for(self.names[record[0] - 1], np.asarray(record[1:]))


def run_with_outcome(fn: Callable[[], Any]) -> tuple[Outcome, Any]:
    program, shapes = jax.make_jaxpr(fn, return_shape=True)()
    collector = _Collector()
    results, record = collector.run(program, [])
    outcome = Outcome(record, tuple(collector.codes))
    return outcome, jax.tree.unflatten(jax.tree.structure(shapes), results)


def _passed() -> jax.Array:
    """A blank record. Inside ``shard_map`` it varies, so that all records have one type."""
    record = jnp.zeros(RECORD_WORDS, np.uint32)
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return lax.pcast(record, manual, to="varying") if manual else record


def _earlier(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.where(first[0] != 0, first, second)


@kernel(layout=lambda _records: [])
def _first_of(records: jax.Array) -> jax.Array:
    """The first failure among the records of several iterations, examples or devices."""
    chosen = jnp.expand_dims(first_where(records[..., 0] != 0), -1)
    return jnp.where(chosen, records, 0).sum(range(records.ndim - 1), dtype=records.dtype)


def _is_report(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name == "name" and equation.params["name"].startswith(NAME_PREFIX)


class _Collector:
    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self._program_has_reports = functools.cache(lambda p: any(map(self._has_reports, p.eqns)))

    def _has_reports(self, equation: core.JaxprEqn) -> bool:
        programs = core.jaxprs_in_params(equation.params)
        return _is_report(equation) or any(map(self._program_has_reports, programs))

    def run(self, program: Any, arguments: Values) -> Step:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atoms: Values) -> Values:
            return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

        record = _passed()
        for equation in jaxpr.eqns:
            source = equation.source_info
            names = source_info_util.current_name_stack() + source.name_stack
            with source_info_util.user_context(source.traceback, name_stack=names):
                if self._has_reports(equation):
                    rule = getattr(self, f"_{equation.primitive.name}", self._call)
                    results, failure = rule(equation, read(equation.invars))
                    record = _earlier(record, failure)
                else:
                    results = _evaluate(equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars), record

    def _name(self, equation: core.JaxprEqn, operands: Values) -> Step:
        code = self.codes.setdefault(equation.params["name"], len(self.codes) + 1)
        scale = np.array([code] + [1] * (RECORD_WORDS - 1), np.uint32)
        return operands, _first_of(operands[0]) * scale

    def _call(self, equation: core.JaxprEqn, operands: Values) -> Step:
        """``jit``, ``remat`` and functions with custom derivatives, whose bodies are inlined."""
        params = equation.params
        bodies = [v for v in params.values() if isinstance(v, core.Jaxpr | core.ClosedJaxpr)]
        if len(bodies) != 1:
            raise _unsupported(equation.primitive.name)
        if params.get("differentiated") and params.get("prevent_cse"):
            operands = lax.optimization_barrier(operands)
        with equation.ctx.manager:
            results, record = self.run(
                bodies[0], _constrained(operands, params.get("in_shardings"))
            )
            return _constrained(results, params.get("out_shardings")), record

    def _cond(self, equation: core.JaxprEqn, operands: Values) -> Step:
        branches = [functools.partial(self.run, branch) for branch in equation.params["branches"]]
        return lax.switch(operands[0], branches, operands[1:])

    def _scan(self, equation: core.JaxprEqn, operands: Values) -> Step:
        params = equation.params
        body = params["jaxpr"]
        # What is scanned over, or stacked, has one more axis outside the body than inside.
        unscanned = _same_rank(equation.invars, body.in_avals)
        carried = _same_rank(equation.outvars, body.out_avals)
        constants, initial = (
            operands[: unscanned - carried],
            operands[unscanned - carried : unscanned],
        )

        def step(state: Step, slices: Values) -> tuple[Step, Values]:
            results, record = self.run(body, [*constants, *state[0], *slices])
            return (results[:carried], _earlier(state[1], record)), results[carried:]

        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        (carry, record), stacked = lax.scan(
            step, (initial, _passed()), operands[unscanned:], **options
        )
        return [*carry, *stacked], record

    def _while(self, equation: core.JaxprEqn, operands: Values) -> Step:
        params = equation.params
        if params["cond_jaxpr"].out_avals[0].ndim:
            raise _unsupported("a while_loop whose condition depends on a vmap axis")
        split = params["cond_nconsts"]
        end = split + params["body_nconsts"]

        def with_condition(carry: Values, record: jax.Array) -> tuple[Any, Values, jax.Array]:
            (go_on,), failure = self.run(params["cond_jaxpr"], [*operands[:split], *carry])
            return go_on, carry, _earlier(record, failure)

        def step(state: tuple[Any, Values, jax.Array]) -> tuple[Any, Values, jax.Array]:
            carry, failure = self.run(params["body_jaxpr"], [*operands[split:end], *state[1]])
            return with_condition(carry, _earlier(state[2], failure))

        # Poison could keep a loop running for ever, so the first failure ends it.
        initial = with_condition(operands[end:], _passed())
        return lax.while_loop(lambda state: state[0] & _may_go_on(state[2]), step, initial)[1:]

    def _shard_map(self, equation: core.JaxprEqn, operands: Values) -> Step:
        params = equation.params
        axes = params["newly_manual_axes"]

        def body(*shards: Any) -> tuple[Values, jax.Array]:
            results, record = self.run(params["jaxpr"], shards)
            return tuple(results), record[None]

        results, records = jax.shard_map(
            body,
            mesh=params["mesh"],
            in_specs=params["in_specs"],
            out_specs=(params["out_specs"], PartitionSpec(tuple(sorted(axes, key=str)))),
            axis_names=axes,
            check_vma=params["check_vma"],
        )(*operands)
        return results, _first_of(records)


def _may_go_on(record: jax.Array) -> Any:
    """Inside ``shard_map`` the devices must stay in step, or a collective would wait for ever."""
    return bool(jax.sharding.get_abstract_mesh().manual_axes) or record[0] == 0


def _evaluate(equation: core.JaxprEqn, operands: Values) -> Values:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _same_rank(outer: Values, inner: Values) -> int:
    return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))


def _constrained(values: Values, shardings: Values | None) -> Values:
    """Keep the shardings that an inlined ``jit`` was given."""
    return [
        place(value, sharding) if isinstance(sharding, Sharding) else value
        for value, sharding in zip(values, shardings or [None] * len(values), strict=True)
    ]


def _unsupported(construct: str) -> Exception:
    return TypeError(
        f"checked: checks on values must stay outside {construct}, got one inside; "
        "use scan, or an index mode that needs no check"
    )
