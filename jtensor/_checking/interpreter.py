"""Tracing a program again with one more result: the record of its first failure.

``checkify`` has the same job, but it drops checks when JAX 0.10 differentiates a scan, and it
cannot follow a ``shard_map`` with another check. This interpreter runs after all the user's
transformations, so it only has to give each loop, branch and ``shard_map`` one more output.
"""

import abc
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.extend.core import primitives
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.placement import place
from jtensor._checking import internals
from jtensor._checking.internals import EquationPath, Values, descendants
from jtensor._checking.reports import first_record

Step = tuple[Values, jax.Array]
"""Results, and the record of the first failure while computing them."""


class Interpreter(abc.ABC):
    """Threads a record through calls and control flow. A subclass says what is a failure."""

    record_words: int
    """The length of a record."""
    stops_loops: bool
    """Whether a failure ends a ``while_loop``."""
    shared: jax.Array | None = None
    """An array that `visit` needs at every depth. ``shard_map`` cannot close over one."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        """A dry run prints nothing, since the program also runs for real."""

    @abc.abstractmethod
    def watches(self, path: EquationPath) -> bool:
        """Whether this equation itself can fail."""

    @abc.abstractmethod
    def visit(self, path: EquationPath, operands: Values) -> Step:
        """Run an equation that is watched, or that holds a watched one and cannot be entered."""

    def run(self, program: Any, outer: EquationPath, arguments: Values) -> Step:
        records = []

        def apply(equation: core.JaxprEqn, operands: Values) -> Values:
            path = (*outer, equation)
            if self.dry_run and equation.primitive in internals.PRINTS:
                return []
            if not any(self.must_reach(p[-1]) or self.watches(p) for p in descendants(path)):
                return evaluate(equation, operands)
            results, record = self.enter(path, operands)
            records.append(record)
            return results

        results = internals.interpret(program, arguments, apply)
        return results, self.earliest(list(map(_on_current_mesh, records)))

    def must_reach(self, equation: core.JaxprEqn) -> bool:
        """Whether what holds this equation must be entered, even if nothing in it is watched."""
        is_muted = self.dry_run and equation.primitive in internals.PRINTS
        # jax_debug_infs runs this interpreter eagerly, and can explain only a single operation.
        is_debugged = jax.debug_infs.value and equation.primitive is primitives.jit_p
        return is_muted or is_debugged or internals.hides_body(equation)

    def enter(self, path: EquationPath, operands: Values) -> Step:
        """Run the equations inside a construct, or else `visit` it as a whole."""
        primitive, params = path[-1].primitive, path[-1].params
        if primitive is primitives.cond_p:
            return self._cond(path, operands)
        if primitive is primitives.scan_p:
            return self._scan(path, operands)
        # With a mapped condition, it would go on checking the examples that have finished.
        if primitive is primitives.while_p and not params["cond_jaxpr"].out_avals[0].ndim:
            return self._while(path, operands)
        if primitive is internals.SHARD_MAP:
            return self._shard_map(path, operands)
        if primitive is primitives.jit_p:
            operands = _constrained(operands, params["in_shardings"])
            results, record = self.run(params["jaxpr"], path, operands)
            return _constrained(results, params["out_shardings"]), record
        is_recomputed = primitive is primitives.remat_p and params["differentiated"]
        if is_recomputed and params["prevent_cse"] and not self.dry_run:
            operands = _behind_barrier(operands)
        call = internals.call_body(path[-1], operands)
        return self.run(call[0], path, call[1]) if call else self.visit(path, operands)

    def earliest(self, records: list[jax.Array]) -> jax.Array:
        """The first failure, in one reduction: XLA is slow to compile a long chain of selects."""
        if len(records) < 2:
            return _earlier(records[0], self.blank_record()) if records else self.blank_record()
        return first_record(jnp.stack([self.blank_record(), *records]))[: self.record_words]

    def blank_record(self) -> jax.Array:
        """Says that nothing failed. Inside ``shard_map`` it varies, as the other records do."""
        record = jnp.zeros(self.record_words, np.uint32)
        manual = jax.sharding.get_abstract_mesh().manual_axes
        return lax.pcast(record, manual, to="varying") if manual else record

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

        initial = (operands[len(constants) : unscanned], self.blank_record())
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

        initial = with_condition(operands[end:], self.blank_record())
        return lax.while_loop(continues, step, initial)[1:]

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
    with internals.at_source_of(equation):
        return internals.bind(equation, operands)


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
    """Keep XLA from merging an inlined ``remat`` with the forward pass that it repeats."""
    arrays = {index: value for index, value in enumerate(values) if isinstance(value, jax.Array)}
    arrays = lax.optimization_barrier(arrays)
    return [arrays.get(index, value) for index, value in enumerate(values)]


def _constrained(values: Values, shardings: Values) -> Values:
    """Keep the shardings that an inlined ``jit`` was given."""
    return [
        place(value, sharding) if isinstance(sharding, Sharding) else value
        for value, sharding in zip(values, shardings, strict=True)
    ]
