"""Remembers which traced integers a check may have poisoned.

NaN spreads by itself. Integer poison is also an ordinary number, so arithmetic cannot tell it by
its value, and two poisons could cancel. Integer arithmetic asks for its operands' verdicts instead.
"""

import functools
import weakref
from collections.abc import Iterable

import jax
import jax.numpy as jnp

from jtensor._arguments.arrays import Tracer
from jtensor._checking.require import Verdict
from jtensor._kernels import kernel

# By identity, because tracers have no hash. An entry lives as long as its tracer.
_VERDICTS: dict[int, list[jax.Array]] = {}


def remember(result: jax.Array, verdicts: Iterable[Verdict], whole: bool = False) -> jax.Array:
    """Note the verdicts that poisoned ``result``, element by element or as a ``whole``."""
    if isinstance(result, Tracer) and result.dtype.kind in "biu":
        given = [each for each in verdicts if each is not None]
        _VERDICTS[id(result)] = [each.all() for each in given] if whole else given
        weakref.finalize(result, _VERDICTS.pop, id(result), None)
    return result


def inherited(*operands: object) -> Verdict:
    """The joint verdict on those operands that came straight from a check."""
    if not _VERDICTS:
        return None
    verdicts = [verdict for operand in operands for verdict in _VERDICTS.get(id(operand), ())]
    return _jointly(verdicts) if verdicts else None


@kernel()
def _jointly(verdicts: list[jax.Array]) -> jax.Array:
    shape = jnp.broadcast_shapes(*(each.shape for each in verdicts))
    return functools.reduce(jnp.logical_and, (jnp.broadcast_to(each, shape) for each in verdicts))
