"""What `checked` compiles: the user's program, and the outcome of its checks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.host import on_host
from jtensor._checking.marker import marker, out_of_reach
from jtensor._checking.reports import Check, first_record
from jtensor._checking.sources import Nesting, add_source
from jtensor._checking.strict_reads import default_read, read_records
from jtensor._checking.walking import Step, Values, Walk, evaluate, within

# Printing can be left out of a run, and a Ref put back after it.
_UNDOABLE = {
    *("DebugEffect", "OrderedDebugEffect", "InternalMutableArrayEffect"),
    *("ReadEffect", "WriteEffect", "AccumEffect"),
}


class Program:
    """A traced call, whose arguments are its constants."""

    def __init__(self, call: Callable[[], Any]) -> None:
        def arrays() -> list[Any]:
            leaves, self._tree = jax.tree.flatten(call())
            # Equinox lets a function return anything.
            self._static = [None if _is_traced(leaf) else leaf for leaf in leaves]
            return [leaf for leaf in leaves if _is_traced(leaf)]

        self.jaxpr = jax.make_jaxpr(arrays)()
        self.refs = [each for each in self.jaxpr.consts if isinstance(each, jax.Ref)]

    @property
    def can_repeat(self) -> bool:
        return all(type(effect).__name__ in _UNDOABLE for effect in self.jaxpr.effects)

    def result(self, arrays: Values) -> Any:
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self._static]
        return jax.tree.unflatten(self._tree, leaves)

    def run(self, walk: Walk, finds_nan: bool) -> tuple[Values, jax.Array, jax.Array]:
        """Results, record, and whether a result is NaN. Only a real success changes a Ref."""
        before = [ref[...] for ref in self.refs]
        results, record = walk.run(self.jaxpr, (), [])
        after = [ref[...] for ref in self.refs]
        has_nan = any_nan([*results, *after] if finds_nan else [])
        undo = walk.repeating | has_nan | (record[0] != 0)
        for ref, old, new in zip(self.refs, before, after, strict=True):
            ref[...] = jnp.where(undo, old, new)
        return results, record, has_nan


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.core.Tracer)


def may_be_nan(value: Any) -> bool:
    return not isinstance(value, jax.Ref) and jnp.issubdtype(
        getattr(jax.typeof(value), "dtype", bool), jnp.inexact
    )


def any_nan(values: Values) -> jax.Array:
    return jnp.array([jnp.isnan(each).any() for each in values if may_be_nan(each)], bool).any()


class _Site(NamedTuple):
    check: Check
    mapped_axes: int
    nesting: Nesting


class _Collector(Walk):
    """Carries out jtensor's checks and, if strict, those of the user's reads."""

    record_words = 32
    stops_loops = True

    def __init__(self, strict: bool, repeating: bool) -> None:
        super().__init__(repeating)
        self._strict = strict
        self.sites: list[_Site] = []

    def watches(self, nesting: Nesting) -> bool:
        return nesting[-1].primitive is marker or (self._strict and bool(default_read(nesting)))

    def visit(self, nesting: Nesting, operands: Values) -> Step:
        equation, records = nesting[-1], []
        if equation.primitive is marker:
            return operands, self._numbered(operands[0], equation.params["check"], nesting)
        for *_, inner in within(nesting):
            if inner.primitive is marker:
                raise out_of_reach(inner.params["check"].function, _construct(equation))
        if self._strict and (name := default_read(nesting)):
            for words, check in read_records(equation, operands, name):
                records.append(self._numbered(words, check, nesting))
        return evaluate(equation, operands), self.earliest(records)

    def _numbered(self, records: jax.Array, check: Check, nesting: Nesting) -> jax.Array:
        """One record of the common length, whose code counts the sites from 1."""
        self.sites.append(_Site(check, records.ndim - 1, nesting))
        words = first_record(records)
        code = words[:1] * np.uint32(len(self.sites))
        blank = np.zeros(self.record_words, np.uint32)
        return jnp.concatenate([code, words[1:], blank])[: self.record_words]


def _construct(equation: Any) -> str:
    name = equation.primitive.name
    return "a while_loop whose condition depends on a vmap axis" if name == "while" else name


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcome:
    """What a compiled program says of its checks."""

    words: jax.Array
    """Whether a result is NaN, then the record."""
    explain: Callable[[np.ndarray], Exception] = field(metadata={"static": True})

    def raise_if_failed(self) -> bool:
        """Wait for the program. Returns whether it is left to explain a NaN."""
        words = on_host(self.words, "the outcome")
        if words[1]:
            raise self.explain(words[1:])
        return bool(words[0])


def run_checks(
    program: Program, strict: bool, finds_nan: bool, repeating: bool
) -> tuple[Outcome, Any]:
    collector = _Collector(strict, repeating)
    results, record, has_nan = program.run(collector, finds_nan)
    sites = collector.sites

    def explain(record: np.ndarray) -> Exception:
        check, mapped_axes, nesting = sites[record[0] - 1]
        error, position = check.exception(record[1:], mapped_axes)
        return add_source(error, nesting, position)

    words = jnp.concatenate([has_nan.astype(np.uint32)[None], record])
    return Outcome(words, explain), program.result(results)
