"""Finding the operation whose NaN reaches a result, once one has been seen.

Valid programs make NaNs and mask them away, so the first NaN proves nothing. The search runs the
program many times. It *heals* one more operation each time, the first whose result has a NaN, by
putting 1 there, until the results are clean. Then it undoes each healing in turn: the first
operation that alone brings the NaN back is the origin.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jtensor._checking.collecting import Outcome, Program, any_nan, may_be_nan
from jtensor._checking.marker import marker
from jtensor._checking.sources import Nesting, add_source, lines_of
from jtensor._checking.walking import Step, Values, Walk, evaluate, within
from jtensor._kernels import kernel, spec_of

# Far more operations than XLA can compile.
_MOST_SITES = 2**20
# These make no NaN of their own, and leaving them out shortens the compilation.
_PASS_NAN_ON = {
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy", "stop_gradient"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "concatenate", "split", "pad", "stack"),
    *("select_n", "max", "min", "reduce_max", "reduce_min", "neg", "abs", "sign", "square"),
    *("exp", "tanh", "logistic", "integer_pow", "iota", "optimization_barrier", "name"),
}


class _Healer(Walk):
    """Records the first NaN that is not healed: its site, and its place in row-major order."""

    record_words = 2
    stops_loops = False
    shared: jax.Array
    """Whether each site is healed."""

    def __init__(self, healed: jax.Array, sites: list[tuple[Nesting, tuple[int, ...]]]) -> None:
        super().__init__(repeating=True)
        self.shared, self._sites = healed, sites

    def watches(self, nesting: Nesting) -> bool:
        equation = nesting[-1]
        if equation.primitive.name in _PASS_NAN_ON:
            literals = [atom.val for atom in equation.invars if isinstance(atom, Literal)]
            return any(np.any(each != each) for each in literals)
        return equation.primitive is marker or any(_is_inexact(v.aval) for v in equation.outvars)

    def rule_for(self, nesting: Nesting) -> Callable[[Nesting, Values], Step]:
        """A construct with no line of the user's inside is one site, which compiles faster."""
        for *_, inner in within(nesting):
            if inner.primitive is marker or self.must_see(inner):
                return super().rule_for(nesting)
            if inner is not nesting[-1] and lines_of((inner,)):
                return super().rule_for(nesting)
        return self.visit

    def visit(self, nesting: Nesting, operands: Values) -> Step:
        equation, records = nesting[-1], []
        results = list(operands if equation.primitive is marker else evaluate(equation, operands))
        for index, result in enumerate(results):
            if may_be_nan(result) and np.size(result):
                self._sites.append((nesting, np.shape(result)))
                code = len(self._sites)
                results[index], record = _heal(result, self.shared[code], np.uint32(code))
                records.append(record)
        return results, self.earliest(records)


def _is_inexact(aval: Any) -> bool:
    return jnp.issubdtype(getattr(aval, "dtype", bool), jnp.inexact)


@kernel(layout=lambda x, *_: ([spec_of(x)], []))
def _heal(x: jax.Array, healed: jax.Array, code: jax.Array) -> tuple[jax.Array, jax.Array]:
    nan = jnp.isnan(x)
    first = jnp.min(lax.iota(np.uint32, x.size), where=nan.ravel() & ~healed, initial=x.size)
    record = jnp.stack([jnp.where(first == x.size, 0, code), first])
    return jnp.where(nan & healed, np.ones((), x.dtype), x), record


class _Search(NamedTuple):
    turn_of_site: jax.Array
    """When each site was healed, counting from 1."""
    turns: jax.Array
    undone: jax.Array
    """The turn whose healing is left out, or 0 while the results are not yet clean."""
    record: jax.Array
    finished: jax.Array


def find_origin(program: Program) -> Outcome:
    """An outcome that always raises."""
    sites: list[tuple[Nesting, tuple[int, ...]]] = []

    def step(search: _Search) -> _Search:
        turn_of_site, turns, undone = search[:3]
        healer = _Healer((turn_of_site != 0) & (turn_of_site != undone), sites)
        _, record, has_nan = program.run(healer, finds_nan=True)
        heals = (undone == 0) & has_nan & (record[0] != 0)
        finished = ~heals & (has_nan | (undone == turns))
        turn_of_site = turn_of_site.at[record[0]].max(jnp.where(heals, turns + 1, 0))
        turns, undone = jnp.where(heals, turns + 1, turns), jnp.where(heals, undone, undone + 1)
        return _Search(turn_of_site, turns, undone, jnp.where(has_nan, record, 0), finished)

    record, zero = jnp.zeros(2, np.uint32), jnp.zeros((), np.int32)
    if program.can_repeat:
        start = _Search(jnp.zeros(_MOST_SITES, np.int32), zero, zero, record, jnp.array(False))
        record = lax.while_loop(lambda search: ~search.finished, step, start).record
    can_repeat, given = program.can_repeat, any_nan(program.jaxpr.consts).astype(np.uint32)

    def explain(words: np.ndarray) -> Exception:
        _, was_given, code, place = words.tolist()
        message = "checked: a result holds NaN" + ", and so did an argument" * was_given
        if not code:
            reason = "" if can_repeat else "; side effects rule out a search for its origin"
            return FloatingPointError(message + reason)
        nesting, shape = sites[code - 1]
        operation = nesting[-1].params.get("name", nesting[-1].primitive.name)
        message += f"; it first appears in the result of {operation}"
        position = tuple(map(int, np.unravel_index(place, shape)))
        return add_source(FloatingPointError(message), nesting, position)

    return Outcome(jnp.concatenate([np.ones(2, np.uint32), given[None], record]), explain)
