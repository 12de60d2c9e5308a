"""What `checked` compiles: the user's program, and the outcome of its checks."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core.primitives import while_p

from jtensor._arguments.host import on_host
from jtensor._arguments.placement import in_working_memory
from jtensor._checking import internals
from jtensor._checking.internals import EquationPath, Values, descendants
from jtensor._checking.interpreter import Interpreter, Step, evaluate
from jtensor._checking.marker import marker, out_of_reach
from jtensor._checking.reports import Check, first_record, in_device_memory
from jtensor._checking.sources import add_source
from jtensor._checking.strict_reads import read_records, user_read


class TracedCall:
    """A traced call, whose arguments are its constants."""

    def __init__(self, call: Callable[[], Any]) -> None:
        def arrays() -> list[Any]:
            leaves, self._tree = jax.tree.flatten(call())
            # Equinox lets a function return anything.
            self._static = [None if _is_array(leaf) else leaf for leaf in leaves]
            return [leaf for leaf in leaves if _is_array(leaf)]

        self.jaxpr = jax.make_jaxpr(arrays)()
        self.refs = [each for each in self.jaxpr.consts if isinstance(each, jax.Ref)]
        self.can_repeat = internals.can_repeat(self.jaxpr)
        if internals.writes_hijax_state(self.jaxpr):
            raise TypeError(
                "checked: a failed call could not restore a hijax variable that the function sets; "
                "use Flax's default variables with jit=nnx.jit, or ones made with ref=True"
            )

    def result(self, arrays: Values) -> Any:
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self._static]
        return jax.tree.unflatten(self._tree, leaves)

    def run(self, interpreter: Interpreter, finds_nan: bool) -> tuple[Values, jax.Array, jax.Array]:
        """Results, record, and whether a result is NaN. Failures and dry runs change no Ref."""
        before = [ref[...] for ref in self.refs]
        results, record = interpreter.run(self.jaxpr, (), [])
        after = [ref[...] for ref in self.refs]
        has_nan = any_nan([*results, *after] if finds_nan else [])
        undo = interpreter.dry_run | has_nan | (record[0] != 0)
        for ref, old, new in zip(self.refs, before, after, strict=True):
            ref[...] = _restored(new, old, undo)
        return results, record, has_nan


@in_working_memory
def _restored(new: jax.Array, old: jax.Array, undo: jax.Array) -> jax.Array:
    return jnp.where(undo, in_device_memory(old), new)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.core.Tracer)


def is_inexact(aval: Any) -> bool:
    return jnp.issubdtype(getattr(aval, "dtype", bool), jnp.inexact)


def may_be_nan(value: Any) -> bool:
    return not isinstance(value, jax.Ref) and is_inexact(jax.typeof(value))


def is_nan(value: Any) -> jax.Array:
    return jnp.isnan(in_device_memory(value))


def any_nan(values: Values) -> jax.Array:
    return jnp.array([is_nan(each).any() for each in values if may_be_nan(each)], bool).any()


class _Collector(Interpreter):
    """Carries out jtensor's checks and, if strict, those of the user's reads."""

    record_words = 32
    stops_loops = True

    def __init__(self, strict: bool, dry_run: bool) -> None:
        super().__init__(dry_run)
        self._strict = strict
        self._explainers: list[Callable[[np.ndarray], Exception]] = []

    def watches(self, path: EquationPath) -> bool:
        return path[-1].primitive is marker or (self._strict and bool(user_read(path)))

    def visit(self, path: EquationPath, operands: Values) -> Step:
        equation, records = path[-1], []
        if equation.primitive is marker:
            return operands, self._numbered(operands[0], equation.params["check"], path)
        for inner in list(descendants(path))[1:]:
            if inner[-1].primitive is marker:
                raise out_of_reach(inner[-1].params["check"].function, _construct(equation))
            # A Ref that is out of reach belongs to a Pallas kernel, which masks its own reads.
            if self._strict and user_read(inner) not in (None, internals.REF_INDEXING):
                message = f"checked: strict=True cannot check reads inside {_construct(equation)}"
                warnings.warn(message, stacklevel=1)
        if self._strict and (name := user_read(path)):
            for words, check in read_records(equation, operands, name):
                records.append(self._numbered(words, check, path))
        return evaluate(equation, operands), self.earliest(records)

    def _numbered(self, records: jax.Array, check: Check, path: EquationPath) -> jax.Array:
        """One record of the common length, whose code numbers the checks from 1."""
        mapped_axes = records.ndim - 1
        self._explainers.append(lambda rest: add_source(*check.exception(rest, mapped_axes), path))
        words = first_record(records)
        code = words[:1] * np.uint32(len(self._explainers))
        blank = np.zeros(self.record_words, np.uint32)
        return jnp.concatenate([code, words[1:], blank])[: self.record_words]

    def explain(self, record: np.ndarray) -> Exception:
        return self._explainers[record[0] - 1](record[1:])


def _construct(equation: Any) -> str:
    if equation.primitive is while_p:
        return "a while_loop whose condition depends on a vmap axis"
    return equation.primitive.name


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcome:
    """What a compiled program says of its checks."""

    words: jax.Array
    """Whether a result is NaN, then the record."""
    explain: Callable[[np.ndarray], Exception] = field(metadata={"static": True})

    def raise_if_failed(self) -> bool:
        """Wait for the program. If every check passed, return whether a result holds NaN."""
        words = on_host(self.words, "the outcome")
        if words[1]:
            raise self.explain(words[1:])
        return bool(words[0])


def run_checks(
    call: TracedCall, strict: bool, finds_nan: bool, dry_run: bool
) -> tuple[Outcome, Any]:
    collector = _Collector(strict, dry_run)
    results, record, has_nan = call.run(collector, finds_nan)
    words = jnp.concatenate([has_nan.astype(np.uint32)[None], record])
    return Outcome(words, collector.explain), call.result(results)
