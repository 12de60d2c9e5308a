"""What a failed check leaves in a result under plain ``jit``, ``vmap`` or ``scan``.

NaN spreads by itself. Integer poison is also an ordinary number, so arithmetic cannot tell it by
its value, and two poisons could cancel. Integer arithmetic asks for its operands' verdicts instead.
"""

import functools
import weakref
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import Tracer
from jtensor._arguments.dtypes import COMPLEX, FLOAT, INTEGER_RANGE, KIND
from jtensor._arguments.placement import in_working_memory
from jtensor._checking.require import Verdict
from jtensor._kernels import kernel


def poisoned(result: jax.Array, *verdicts: Verdict) -> jax.Array:
    """Poison the elements that failed; each verdict broadcasts to the result."""
    for verdict in verdicts:
        if verdict is not None:
            result = remember(poison_elements(result, verdict), verdicts)
    return result


def poison_value(dtype: np.dtype) -> np.ndarray:
    if KIND[dtype] >= FLOAT:
        return np.array(complex(np.nan, np.nan) if KIND[dtype] == COMPLEX else np.nan, dtype)
    smallest, largest = INTEGER_RANGE[dtype]
    return np.array(smallest or largest, dtype)


def _factor(passed: jax.Array, dtype: np.dtype) -> jax.Array:
    return jnp.where(passed, np.ones((), dtype), poison_value(dtype))


def select(result: jax.Array, passed: jax.Array) -> jax.Array:
    return jnp.where(passed, result, poison_value(result.dtype))


# A select alone would leave the gradient finite, and a product alone would flush subnormals.
_select_with_gradient = jax.custom_jvp(select)
_select_with_gradient.defjvps(lambda t, _out, _result, passed: t * _factor(passed, t.dtype), None)


@kernel()
@in_working_memory
def poison_elements(result: jax.Array, passed: jax.Array) -> jax.Array:
    choose = _select_with_gradient if KIND[result.dtype] >= FLOAT else select
    return choose(result, jnp.broadcast_to(passed, result.shape))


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
