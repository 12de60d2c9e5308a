"""Reading and checking the keywords of `attention`, before its kernel."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_scalar
from jtensor._arguments.dtypes import BOOL, FLOAT, INTEGER, KIND, default_dtype
from jtensor._arguments.errors import ArgumentTypeError, error, wrong_type
from jtensor._arguments.lists import as_integers
from jtensor._arguments.random_keys import as_key
from jtensor._arguments.shapes import as_size
from jtensor._arguments.types import ArrayLike, Data, Integers, IntLike, KeyLike, Operand
from jtensor._attention.visibility import FAR, POSITION, is_among_keys
from jtensor._batches.segments import as_segments
from jtensor._checking.indices import index_input
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable_scalar
from jtensor._cpu.reducing import any_true
from jtensor._kernels import kernel
from jtensor._tracing.closures import Closure, closure_of
from jtensor._tracing.mapping import varying_like

PairFunction: TypeAlias = Callable[[jax.Array, jax.Array, jax.Array, jax.Array], Any]
"""A function of ``(row, head, i, j)``."""

_UNPAIRED = (
    "segments must have only ids that key_segments has in the same row, got {0}; pack the two "
    "sides of a pair in one call, with length as a dict, or set return_logsumexp if these are only "
    "some of the keys"
)
_MERGED = (
    "key_segments must have one id in each row if segments is None, got {0} and {1}; pass the "
    "queries' ids as segments"
)


class Options(NamedTuple):
    """The keywords that are run-time inputs of the kernel, each None if it is not given."""

    scale: Data | None
    soft_cap: Data | None
    offset: Data | None
    window: Data | None
    mask: Data | Closure | None
    bias: Data | Closure | None
    dropout_rate: Data | None
    dropout_rng: Any


class Reader:
    """Reads arguments, and gathers the verdicts of the checks that have to wait for run time."""

    def __init__(self) -> None:
        self._verdicts: list[Verdict] = []

    def verdicts(self, axes: int) -> list[Verdict]:
        """To poison a result that has this many axes after the leading ones."""
        return [
            each if each.ndim == 0 else jnp.expand_dims(each, range(1 - axes, 0))
            for each in self._verdicts
            if each is not None
        ]

    def _require_in_rows(self, verdict: Verdict) -> None:
        self._verdicts.append(None if verdict is None else ~any_true(~verdict, -1)[..., None])

    def ids(self, value: Integers | None, name: str) -> Data | None:
        if value is None:
            return None
        ids, verdict = as_segments(value, name)
        self._require_in_rows(verdict)
        return ids

    def require_paired(self, ids: Data | None, key_ids: Data | None, in_parts: bool) -> None:
        """Check that ids join queries and keys as the caller can have meant them to."""
        if key_ids is None or 0 in key_ids.shape or (ids is not None and in_parts):
            return
        # Concrete ids stay concrete, so that they raise even while the call is traced.
        with jax.ensure_compile_time_eval():
            found = _largest(key_ids) if ids is None else _found(ids, key_ids)
        if ids is None:
            self._require_in_rows(require(_is_one_id, [key_ids, found], ValueError, _MERGED))
        else:
            self._verdicts.append(require(_has_keys, [ids, found], ValueError, _UNPAIRED))

    def number(
        self, value: Operand | None, name: str, test: Any = None, expected: str = ""
    ) -> Data | None:
        if value is None:
            return None
        number, fits = storable_scalar(value, default_dtype(FLOAT), name)
        message = f"{name} must be {expected}, got {{0}}"
        self._verdicts += [fits, test and require(test, [number], ValueError, message)]
        return number

    def window(self, value: IntLike | None) -> Data | None:
        if value is None:
            return None
        if not isinstance(value, jax.Array):
            return np.asarray(min(as_size(value, "window", 1), FAR), POSITION)
        window = as_integers(as_scalar(value, "window"), "window")
        message = "window must be at least 1, got {0}"
        self._verdicts.append(require(is_positive, [window], ValueError, message))
        return window

    def dropout(self, rate: Operand, key: KeyLike | None) -> tuple[Data | None, Any]:
        if type(rate) in (int, float) and rate == 0:
            return None, None
        if key is None:
            self.number(rate, "dropout_rate", _is_zero, "0 without a dropout_rng")
            return None, None
        return self.number(rate, "dropout_rate", _is_rate, "in [0, 1)"), as_key(key)


def as_offset(value: Integers | None) -> Data | None:
    return None if value is None else index_input(as_integers(value, "offset"))


def is_function(value: object) -> TypeGuard[PairFunction]:
    # Some wrappers of arrays, such as Flax's variables, can be called too.
    return callable(value) and not hasattr(value, "shape")


def as_pairwise(
    value: ArrayLike | PairFunction | None, name: str, *operands: Any
) -> Data | Closure | None:
    """Read a mask or a bias. A function is traced for one pair, and mapped over each tile."""
    if value is None:
        return None
    pairwise: Data | Closure
    if is_function(value):
        pairwise = _traced(value, name, operands)
        dtype = pairwise.result_types.dtype
    else:
        pairwise = as_array(value, name)
        dtype = pairwise.dtype
    if name == "mask" and KIND.get(dtype) != BOOL:
        raise error(
            ArgumentTypeError,
            f"mask must be bool, got {dtype}; pass scores to add as bias, and give Flax "
            "flax_attention, which takes its masks",
        )
    if name == "bias" and KIND.get(dtype) not in (INTEGER, FLOAT):
        hint = "; pass bools as mask" if KIND.get(dtype) == BOOL else ""
        raise error(ArgumentTypeError, f"bias must be real numbers, got {dtype}{hint}")
    return pairwise


def _traced(function: PairFunction, name: str, operands: Any) -> Closure:
    try:
        inspect.signature(function).bind(*range(4))
    except (TypeError, ValueError):
        raise wrong_type(name, "an array or a function of (row, head, i, j)", function) from None
    index = varying_like(jnp.zeros((), POSITION), jnp.zeros(()), operands)
    try:
        closure = closure_of(function, *[index] * 4)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as cause:
        raise error(
            ArgumentTypeError,
            f"{name} must be a function that JAX can trace; index JAX arrays in it, not NumPy's, "
            "and write &, | and jnp.where for and, or and if",
        ) from cause
    if getattr(closure.result_types, "shape", None) != ():
        raise error(
            ValueError,
            f"{name} must give one value for each (row, head, i, j), in the shape that they "
            f"broadcast to, got {closure.result_types} for one pair",
        )
    return closure


def is_positive(number: Any) -> Any:
    return (number > 0) & (number < np.inf) if number.dtype.kind not in "iu" else number > 0


def _is_zero(rate: Any) -> Any:
    return rate == 0


def _is_rate(rate: Any) -> Any:
    return (rate >= 0) & (rate < 1)


def _is_one_id(key_ids: Any, largest: Any) -> Any:
    return (key_ids == largest) | (key_ids == 0)


def _has_keys(ids: Any, found: Any) -> Any:
    return found | (ids == 0)


@kernel(layout="... key_length -> ... one")
def _largest(key_segments: jax.Array) -> jax.Array:
    return key_segments.max(-1, keepdims=True)


@kernel(layout="... length, ... key_length -> ... length")
def _found(segments: jax.Array, key_segments: jax.Array) -> jax.Array:
    return is_among_keys(segments, key_segments)
