"""Tracing a program again with one more result: the record of its first failure.

``checkify`` has the same job, but it drops checks when JAX 0.10 differentiates a scan, and it
cannot follow a ``shard_map`` with another check. This interpreter runs after all the user's
transformations, so it only has to give each loop, branch and ``shard_map`` one more output.
"""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util
from jax.sharding import PartitionSpec, Sharding

from jtensor._arguments.placement import place
from jtensor._checking.reports import first_record
from jtensor._checking.sources import Nesting

Values = Sequence[Any]
Step = tuple[Values, jax.Array]
"""Results, and the record of the first failure while computing them."""

_PRINTS = ("debug_callback", "debug_print")
_CALLS = (
    "jit",
    "call",
    "closed_call",
    "eval_jaxpr",
    "remat2",
    "remat_opt",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
)


class Walk(abc.ABC):
    """Enters the constructs that it has a rule for. A subclass says what counts as a failure."""

    record_words: int
    stops_loops: bool
    shared: jax.Array | None = None
    """An array that `visit` needs at every depth. ``shard_map`` cannot close over one."""

    def __init__(self, repeating: bool) -> None:
        self.repeating = repeating
        """Whether the program also runs for real, so that this run must print nothing."""
        self._rules: dict[str, Callable[[Nesting, Values], Step]] = {
            **dict.fromkeys(_CALLS, self._call),
            "cond": self._cond,
            "scan": self._scan,
            "while": self._while,
            "shard_map": self._shard_map,
            "custom_linear_solve": self._linear_solve,
            "call_hi_primitive": self._expand,
        }

    @abc.abstractmethod
    def watches(self, nesting: Nesting) -> bool:
        """Whether this equation itself can fail."""

    @abc.abstractmethod
    def visit(self, nesting: Nesting, operands: Values) -> Step:
        """Run an equation that is watched, or that holds a watched one and has no rule."""

    def run(self, program: Any, outer: Nesting, arguments: Values) -> Step:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atoms: Values) -> Values:
            return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

        records = []
        for equation in jaxpr.eqns:
            if self.repeating and equation.primitive.name in _PRINTS:
                continue
            source, nesting = equation.source_info, (*outer, equation)
            names = source_info_util.current_name_stack() + source.name_stack
            with source_info_util.user_context(source.traceback, name_stack=names):
                if any(map(self._matters, within(nesting))):
                    results, record = self.rule_for(nesting)(nesting, read(equation.invars))
                    records.append(record)
                else:
                    results = evaluate(equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars), self.earliest(records)

    def _matters(self, nesting: Nesting) -> bool:
        name = nesting[-1].primitive.name
        # jax_debug_infs runs this walk eagerly, and can explain only a single operation.
        stepped = jax.debug_infs.value and name == "jit"
        return stepped or self.must_see(nesting[-1]) or self.watches(nesting)

    def must_see(self, equation: core.JaxprEqn) -> bool:
        name = equation.primitive.name
        return name == "call_hi_primitive" or (self.repeating and name in _PRINTS)

    def earliest(self, records: list[jax.Array]) -> jax.Array:
        """In one step, since XLA is slow to compile a long chain of selects."""
        if len(records) < 2:
            return _earlier(records[0], self.passed()) if records else self.passed()
        return first_record(jnp.stack([self.passed(), *records]))[: self.record_words]

    def rule_for(self, nesting: Nesting) -> Callable[[Nesting, Values], Step]:
        equation = nesting[-1]
        name = equation.primitive.name
        if name == "while" and equation.params["cond_jaxpr"].out_avals[0].ndim:
            return self.visit  # Under vmap, it goes on running the examples that have finished.
        return self._rules.get(name, self.visit)

    def passed(self) -> jax.Array:
        """A blank record. Inside ``shard_map`` it varies, so that all records have one type."""
        record = jnp.zeros(self.record_words, np.uint32)
        manual = jax.sharding.get_abstract_mesh().manual_axes
        return lax.pcast(record, manual, to="varying") if manual else record

    def _call(self, nesting: Nesting, operands: Values) -> Step:
        """``jit``, ``remat`` and functions with custom rules, whose bodies are inlined."""
        equation = nesting[-1]
        params = equation.params
        (body,) = (v for v in params.values() if isinstance(v, core.Jaxpr | core.ClosedJaxpr))
        if params.get("differentiated") and params.get("prevent_cse") and not self.repeating:
            operands = _behind_barrier(operands)
        with equation.ctx.manager:
            operands = _constrained(operands, params.get("in_shardings"))
            results, record = self.run(body, nesting, operands)
            return _constrained(results, params.get("out_shardings")), record

    def _expand(self, nesting: Nesting, operands: Values) -> Step:
        """JAX's high-level primitives show their bodies only once they are lowered."""
        equation = nesting[-1]
        if any(atom.aval.is_high for atom in (*equation.invars, *equation.outvars)):
            return self.visit(nesting, operands)
        body = jax.make_jaxpr(lambda: equation.primitive.to_lojax(*operands, **equation.params))()
        return self.run(body, nesting, [])

    def _linear_solve(self, nesting: Nesting, operands: Values) -> Step:
        params = nesting[-1].params
        counts = params["const_lengths"]
        start = counts.matvec + counts.vecmat
        arguments = [*operands[start : start + counts.solve], *operands[sum(counts) :]]
        return self.run(params["jaxprs"].solve, nesting, arguments)

    def _cond(self, nesting: Nesting, operands: Values) -> Step:
        params = nesting[-1].params
        branches = [
            functools.partial(self.run, branch, nesting, operands[1:])
            for branch in params["branches"]
        ]
        if params.get("branches_platforms") is None:
            return lax.switch(operands[0], branches)
        pairs = zip(params["branches_platforms"], branches, strict=True)
        return lax.platform_dependent(
            **{name: branch for names, branch in pairs for name in names or ["default"]}
        )

    def _scan(self, nesting: Nesting, operands: Values) -> Step:
        equation = nesting[-1]
        body = equation.params["jaxpr"]
        # What is scanned over, or stacked, has one more axis outside the body than inside.
        unscanned = _same_rank(equation.invars, body.in_avals)
        carried = _same_rank(equation.outvars, body.out_avals)
        constants = operands[: unscanned - carried]

        def step(state: Step, slices: Values) -> tuple[Step, Values]:
            results, record = self.run(body, nesting, [*constants, *state[0], *slices])
            return (results[:carried], _earlier(state[1], record)), results[carried:]

        initial = (operands[len(constants) : unscanned], self.passed())
        options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
        (carry, record), stacked = lax.scan(step, initial, operands[unscanned:], **options)
        return [*carry, *stacked], record

    def _while(self, nesting: Nesting, operands: Values) -> Step:
        params = nesting[-1].params
        split = params["cond_nconsts"]
        end = split + params["body_nconsts"]

        def with_condition(carry: Values, record: jax.Array) -> tuple[Any, Values, jax.Array]:
            (go_on,), failure = self.run(params["cond_jaxpr"], nesting, [*operands[:split], *carry])
            return go_on, carry, _earlier(record, failure)

        def step(state: tuple[Any, Values, jax.Array]) -> tuple[Any, Values, jax.Array]:
            arguments = [*operands[split:end], *state[1]]
            carry, failure = self.run(params["body_jaxpr"], nesting, arguments)
            return with_condition(carry, _earlier(state[2], failure))

        def goes_on(state: tuple[Any, Values, jax.Array]) -> Any:
            # Poison could keep a loop running for ever, so the first failure ends it. But inside
            # shard_map the devices must stay in step, or a collective would wait for ever.
            if self.stops_loops and not jax.sharding.get_abstract_mesh().manual_axes:
                return state[0] & (state[2][0] == 0)
            return state[0]

        return lax.while_loop(goes_on, step, with_condition(operands[end:], self.passed()))[1:]

    def _shard_map(self, nesting: Nesting, operands: Values) -> Step:
        params = nesting[-1].params
        axes = params["newly_manual_axes"]

        def body(shared: jax.Array | None, *shards: Any) -> tuple[Values, jax.Array]:
            outside, self.shared = self.shared, shared
            results, record = self.run(params["jaxpr"], nesting, shards)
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


def within(nesting: Nesting) -> Iterator[Nesting]:
    """An equation and all that it visibly holds."""
    yield nesting
    for jaxpr in core.jaxprs_in_params(nesting[-1].params):
        for equation in jaxpr.eqns:
            yield from within((*nesting, equation))


def evaluate(equation: core.JaxprEqn, operands: Values) -> Values:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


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
