"""What a failed check leaves in a result under plain ``jit``, ``vmap`` or ``scan``."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.dtypes import COMPLEX, FLOAT, INTEGER_RANGE, KIND
from jtensor._arguments.placement import in_working_memory
from jtensor._checking.lineage import remember
from jtensor._checking.require import Verdict
from jtensor._kernels import kernel, like_first


def poisoned(result: jax.Array, *verdicts: Verdict) -> jax.Array:
    """Poison the elements that failed; each verdict broadcasts to the result."""
    for verdict in verdicts:
        if verdict is not None:
            result = remember(poison_elements(result, verdict), verdicts)
    return result


def poisoned_write(result: jax.Array, *verdicts: Verdict) -> jax.Array:
    """Poison the whole result if anything failed, at no cost to a valid write."""
    for verdict in verdicts:
        if verdict is not None:
            result = _poison_all(result, [each for each in verdicts if each is not None])
            return remember(result, verdicts, whole=True)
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


@kernel(layout=like_first)
@in_working_memory
def _poison_all(result: jax.Array, verdicts: list[jax.Array]) -> jax.Array:
    # It needs jax.extend, which takes as long to import as the rest of jtensor.
    from jtensor._checking.poison_write import poison_unless

    return poison_unless.bind(result, functools.reduce(jnp.logical_and, map(jnp.all, verdicts)))
