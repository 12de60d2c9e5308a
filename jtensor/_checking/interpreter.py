"""Tracing a program again with one more result: the record of its first failure.

``checkify`` has the same job, but it drops checks when JAX 0.10 differentiates a scan, and it
cannot follow a ``shard_map`` with another check. This interpreter runs after all the user's
transformations, so it only has to give each loop, branch and ``shard_map`` one more output.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.placement import place
from jtensor._checking import internals
from jtensor._checking.internals import EquationPath, descendants
from jtensor._checking.reports import first_record

Values = Sequence[Any]
Step = tuple[Values, jax.Array]
"""Results, and the record of the first failure while computing them."""


class Interpreter(abc.ABC):
    """Enters the constructs that it has a rule for. A subclass says what counts as a failure."""

    record_words: int
    stops_loops: bool
    shared: jax.Array | None = None
    """An array that `visit` needs at every depth. ``shard_map`` cannot close over one."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        """A dry run prints nothing, since the program also runs for real."""
        self._rules: dict[str, Callable[[EquationPath, Values], Step]] = {
            **dict.fromkeys(internals.CALLS, self._call),
            **dict.fromkeys(internals.HIDDEN_CALLS, self._hidden_call),
            internals.COND: self._cond,
            internals.SCAN: self._scan,
            internals.WHILE: self._while,
            internals.SHARD_MAP: self._shard_map,
            internals.LINEAR_SOLVE: self._linear_solve,
            "map_tokens": self._implementation,
        }

    @abc.abstractmethod
    def watches(self, path: EquationPath) -> bool:
        """Whether this equation itself can fail."""

    @abc.abstractmethod
    def visit(self, path: EquationPath, operands: Values) -> Step:
        """Run an equation that is watched, or that holds a watched one and has no rule."""

    def run(self, program: Any, outer: EquationPath, arguments: Values) -> Step:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atoms: Values) -> Values:
            return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

        records = []
        for equation in jaxpr.eqns:
            if self.dry_run and equation.primitive in internals.PRINTS:
                continue
            path = (*outer, equation)
            names = source_info_util.current_name_stack() + equation.source_info.name_stack
            with source_info_util.set_name_stack(names):
                if any(map(self._needs_rule, descendants(path))):
                    with equation.ctx.manager:
                        results, record = self.rule_for(path)(path, read(equation.invars))
                    records.append(_on_current_mesh(record))
                else:
                    results = evaluate(equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars), self.earliest(records)

    def _needs_rule(self, path: EquationPath) -> bool:
        name = path[-1].primitive.name
        # jax_debug_infs runs this interpreter eagerly, and can explain only a single operation.
        is_debugged = jax.debug_infs.value and name == "jit"
        return is_debugged or self.needs_rewriting(path[-1]) or self.watches(path)

    def needs_rewriting(self, equation: core.JaxprEqn) -> bool:
        is_print = equation.primitive in internals.PRINTS
        return equation.primitive.name in internals.HIDDEN_CALLS or (self.dry_run and is_print)

    def earliest(self, records: list[jax.Array]) -> jax.Array:
        """In one step, since XLA is slow to compile a long chain of selects."""
        if len(records) < 2:
            return _earlier(records[0], self.passed()) if records else self.passed()
        return first_record(jnp.stack([self.passed(), *records]))[: self.record_words]

    def rule_for(self, path: EquationPath) -> Callable[[EquationPath, Values], Step]:
        equation = path[-1]
        name = equation.primitive.name
        if name == internals.WHILE and equation.params["cond_jaxpr"].out_avals[0].ndim:
            return self.visit  # Under vmap, it goes on running the examples that have finished.
        return self._rules.get(name, self.visit)

    def passed(self) -> jax.Array:
        """A blank record. Inside ``shard_map`` it varies, so that all records have one type."""
        record = jnp.zeros(self.record_words, np.uint32)
        manual = jax.sharding.get_abstract_mesh().manual_axes
        return lax.pcast(record, manual, to="varying") if manual else record

    def _call(self, path: EquationPath, operands: Values) -> Step:
        """``jit``, ``remat`` and functions with custom rules, whose bodies are inlined."""
        equation = path[-1]
        params = equation.params
        (body,) = (v for v in params.values() if isinstance(v, core.Jaxpr | core.ClosedJaxpr))
        if params.get("differentiated") and params.get("prevent_cse") and not self.dry_run:
            operands = _behind_barrier(operands)
        results, record = self.run(body, path, _constrained(operands, params.get("in_shardings")))
        return _constrained(results, params.get("out_shardings")), record

    def _implementation(self, path: EquationPath, operands: Values) -> Step:
        """A primitive of jtensor's, which is implemented by a JAX function."""
        primitive, params = path[-1].primitive, path[-1].params
        return self.run(jax.make_jaxpr(lambda: primitive.impl(*operands, **params))(), path, [])

    def _hidden_call(self, path: EquationPath, operands: Values) -> Step:
        body = internals.hidden_body(path[-1], operands)
        return self.visit(path, operands) if body is None else self.run(body, path, [])

    def _linear_solve(self, path: EquationPath, operands: Values) -> Step:
        params = path[-1].params
        counts = params["const_lengths"]
        start = counts.matvec + counts.vecmat
        arguments = [*operands[start : start + counts.solve], *operands[sum(counts) :]]
        return self.run(params["jaxprs"].solve, path, arguments)

    def _cond(self, path: EquationPath, operands: Values) -> Step:
        params = path[-1].params
        branches = [
            functools.partial(self.run, branch, path, operands[1:]) for branch in params["branches"]
        ]
        if params.get("branches_platforms") is None:
            return lax.switch(operands[0], branches)
        pairs = zip(params["branches_platforms"], branches, strict=True)
        return lax.platform_dependent(
            **{name: branch for names, branch in pairs for name in names or ["default"]}
        )

    def _scan(self, path: EquationPath, operands: Values) -> Step:
        equation = path[-1]
        body = equation.params["jaxpr"]
        # What is scanned over, or stacked, has one more axis outside the body than inside.
        unscanned = _same_rank(equation.invars, body.in_avals)
        carried = _same_rank(equation.outvars, body.out_avals)
        constants = operands[: unscanned - carried]

        def step(state: Step, slices: Values) -> tuple[Step, Values]:
            results, record = self.run(body, path, [*constants, *state[0], *slices])
            return (results[:carried], _earlier(state[1], record)), results[carried:]

        initial = (operands[len(constants) : unscanned], self.passed())
        options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
        (carry, record), stacked = lax.scan(step, initial, operands[unscanned:], **options)
        return [*carry, *stacked], record

    def _while(self, path: EquationPath, operands: Values) -> Step:
        params = path[-1].params
        split = params["cond_nconsts"]
        end = split + params["body_nconsts"]

        def with_condition(carry: Values, record: jax.Array) -> tuple[Any, Values, jax.Array]:
            arguments = [*operands[:split], *carry]
            (condition,), failure = self.run(params["cond_jaxpr"], path, arguments)
            return condition, carry, _earlier(record, failure)

        def step(state: tuple[Any, Values, jax.Array]) -> tuple[Any, Values, jax.Array]:
            arguments = [*operands[split:end], *state[1]]
            carry, failure = self.run(params["body_jaxpr"], path, arguments)
            return with_condition(carry, _earlier(state[2], failure))

        def continues(state: tuple[Any, Values, jax.Array]) -> Any:
            # Poison could keep a loop running for ever, so the first failure ends it. But inside
            # shard_map the devices must stay in step, or a collective would wait for ever.
            if self.stops_loops and not jax.sharding.get_abstract_mesh().manual_axes:
                return state[0] & (state[2][0] == 0)
            return state[0]

        return lax.while_loop(continues, step, with_condition(operands[end:], self.passed()))[1:]

    def _shard_map(self, path: EquationPath, operands: Values) -> Step:
        params = path[-1].params
        axes = params["newly_manual_axes"]

        def body(shared: jax.Array | None, *shards: Any) -> tuple[Values, jax.Array]:
            outside, self.shared = self.shared, shared
            results, record = self.run(params["jaxpr"], path, shards)
            self.shared = outside
            return tuple(results), record[None]

        results, records = jax.shard_map(
            body,
            mesh=params["mesh"],
            in_specs=(PartitionSpec(), *params["in_specs"]),
            out_specs=(params["out_specs"], PartitionSpec(tuple(sorted(axes, key=str)))),
            axis_names=axes,
            check_vma=params["check_vma"],
        )(self.shared, *operands)
        return results, first_record(records)[: self.record_words]


def evaluate(equation: core.JaxprEqn, operands: Values) -> Values:
    primitive = equation.primitive
    with equation.ctx.manager, source_info_util.user_context(equation.source_info.traceback):
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _on_current_mesh(record: jax.Array) -> jax.Array:
    """An equation may have had other axis types, as inside ``jax.sharding.auto_axes``."""
    own, current = jax.typeof(record).sharding.mesh, jax.sharding.get_abstract_mesh()
    if own.empty or current.empty or own == current:
        return record
    return jax.reshard(record, NamedSharding(current, PartitionSpec()))


def _earlier(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.where(first[0] != 0, first, second)


def _same_rank(outer: Values, inner: Values) -> int:
    return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))


def _behind_barrier(values: Values) -> Values:
    arrays = {index: value for index, value in enumerate(values) if isinstance(value, jax.Array)}
    arrays = lax.optimization_barrier(arrays)
    return [arrays.get(index, value) for index, value in enumerate(values)]


def _constrained(values: Values, shardings: Values | None) -> Values:
    """Keep the shardings that an inlined ``jit`` was given."""
    return [
        place(value, sharding) if isinstance(sharding, Sharding) else value
        for value, sharding in zip(values, shardings or [None] * len(values), strict=True)
    ]
