"""Finding the operation whose NaN reaches a result, once one has been seen.

Valid programs make NaNs and mask them away, so the first NaN proves nothing. The search runs the
program many times. Each run *patches* one more operation, the first whose result has a NaN, to give
1 there, until the results are clean. Then it leaves out each patch in turn: the first operation
that alone brings the NaN back is the origin.

A patch replaces only the NaNs that its operation makes, and lets those of its operands through.
Otherwise an infinity that makes NaN in several layers would be blamed on the last of them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jtensor._arguments.placement import in_working_memory
from jtensor._checking.collecting import (
    Outcome,
    TracedCall,
    any_nan,
    is_inexact,
    is_nan,
    may_be_nan,
)
from jtensor._checking.internals import MAKE_NO_NAN, EquationPath, Values, descendants
from jtensor._checking.interpreter import Interpreter, Step, evaluate
from jtensor._checking.marker import marker
from jtensor._checking.sources import add_source, jtensor_function, user_frames
from jtensor._kernels import kernel, spec_of

# Far more operations than XLA can compile.
_MAX_SITES = 2**20
# Which NaNs a site replaces: none, those that it makes, or also those from an argument.
_NO_PATCH, _PATCH_NEW, _PATCH_ALL = np.arange(3, dtype=np.uint32)


class _Site(NamedTuple):
    """One result of one equation."""

    path: EquationPath
    shape: tuple[int, ...]


class _Patcher(Interpreter):
    """Records the first NaN that is left: its site, its flat index and the patch that it needs."""

    record_words = 3
    stops_loops = False
    shared: jax.Array
    """The patch of each site."""

    def __init__(self, patches: jax.Array, sites: list[_Site]) -> None:
        super().__init__(dry_run=True)
        self.shared, self._sites = patches, sites

    def watches(self, path: EquationPath) -> bool:
        equation = path[-1]
        if equation.primitive.name in MAKE_NO_NAN:
            literals = [atom.val for atom in equation.invars if isinstance(atom, Literal)]
            return any(np.any(each != each) for each in literals)
        return equation.primitive is marker or any(is_inexact(v.aval) for v in equation.outvars)

    def enter(self, path: EquationPath, operands: Values) -> Step:
        """A construct with no line of the user's inside is one site, which compiles faster."""
        for *_, inner in descendants(path):
            has_user_line = inner is not path[-1] and user_frames((inner,))
            if has_user_line or inner.primitive is marker or self.must_reach(inner):
                return super().enter(path, operands)
        return self.visit(path, operands)

    def visit(self, path: EquationPath, operands: Values) -> Step:
        equation, records = path[-1], []
        if equation.primitive is marker:
            return operands, self.blank_record()
        results = list(evaluate(equation, operands))
        # What is still NaN without NaN in the operands is this operation's own.
        own = results if equation.effects else evaluate(equation, list(map(_without_nan, operands)))
        for index, result in enumerate(results):
            if may_be_nan(result) and np.size(result):
                self._sites.append(_Site(path, np.shape(result)))
                code = np.uint32(len(self._sites))
                nans = is_nan(result), is_nan(own[index])
                replaced, record = _split_nans(*nans, self.shared[code], code)
                results[index] = _with_ones(result, replaced)
                records.append(record)
        return results, self.earliest(records)


def _without_nan(operand: Any) -> Any:
    is_computed = isinstance(operand, jax.core.Tracer) and may_be_nan(operand)
    return _with_ones(operand, is_nan(operand)) if is_computed else operand


@kernel()
@in_working_memory
def _with_ones(x: jax.Array, where: jax.Array) -> jax.Array:
    return jnp.where(where, np.ones((), x.dtype), x)


@kernel(layout=lambda nan, *_: ([spec_of(nan)], []))
def _split_nans(
    nan: jax.Array, new: jax.Array, patch: jax.Array, code: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The NaNs that a patch replaces, and a record of the first one that it leaves."""
    replaced = nan & jnp.where(new, patch >= _PATCH_NEW, patch == _PATCH_ALL)
    left = nan & ~replaced
    first = jnp.min(lax.iota(np.uint32, nan.size), where=left.ravel(), initial=nan.size)
    needed = jnp.where(jnp.any(left & ~new), _PATCH_ALL, _PATCH_NEW)
    return replaced, jnp.stack([jnp.where(first == nan.size, 0, code), first, needed])


class _Search(NamedTuple):
    patches: jax.Array
    """For each site, which NaNs it replaces."""
    order: jax.Array
    """For each site, the number of the run that patched it, counting from 1."""
    patched: jax.Array
    """How many runs have added a patch."""
    left_out: jax.Array
    """The number of the patch that this run leaves out, or 0 until the results are clean."""
    record: jax.Array
    finished: jax.Array


def find_origin(call: TracedCall) -> Outcome:
    """An outcome that always raises, since a result is known to hold NaN."""
    sites: list[_Site] = []

    def run_again(search: _Search) -> _Search:
        patches, order, patched, left_out = search[:4]
        patcher = _Patcher(jnp.where(order == left_out, _NO_PATCH, patches), sites)
        _, record, has_nan = call.run(patcher, finds_nan=True)
        code, _, needed = record
        adds_patch = (left_out == 0) & has_nan & (code != 0)
        return _Search(
            patches=patches.at[code].max(jnp.where(adds_patch, needed, _NO_PATCH)),
            order=order.at[code].max(jnp.where(adds_patch, patched + 1, 0)),
            patched=jnp.where(adds_patch, patched + 1, patched),
            left_out=jnp.where(adds_patch, left_out, left_out + 1),
            record=jnp.where(has_nan, record, 0),
            finished=~adds_patch & (has_nan | (left_out == patched)),
        )

    record, can_repeat = jnp.zeros(_Patcher.record_words, np.uint32), call.can_repeat
    if can_repeat:
        blank, zero = jnp.zeros(_MAX_SITES, np.uint32), jnp.zeros((), np.uint32)
        start = _Search(blank, blank, zero, zero, record, jnp.array(False))
        record = lax.while_loop(lambda search: ~search.finished, run_again, start).record

    def explain(words: np.ndarray) -> Exception:
        _, was_given, code, flat_index, _ = words.tolist()
        message = "checked: a result holds NaN" + ", and so did an argument" * was_given
        if not code:
            reason = "" if can_repeat else "; side effects rule out a search for its origin"
            return FloatingPointError(message + reason)
        path, shape = sites[code - 1]
        operation = jtensor_function(path) or path[-1].params.get("name", path[-1].primitive.name)
        message += f"; it first appears in the result of {operation.lstrip('_')}"
        position = tuple(map(int, np.unravel_index(flat_index, shape)))
        return add_source(FloatingPointError(message), position, path)

    was_given = any_nan(call.jaxpr.consts).astype(np.uint32)
    return Outcome(jnp.concatenate([np.ones(2, np.uint32), was_given[None], record]), explain)
