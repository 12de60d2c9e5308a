"""What a failed check leaves in a result under plain ``jit``, ``vmap`` or ``scan``."""

import functools

import jax
import jax.numpy as jnp

from jtensor._arguments.placement import in_working_memory
from jtensor._checking.lineage import remember
from jtensor._checking.poison_values import poison_elements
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
    given = [each for each in verdicts if each is not None]
    return remember(_poison_all(result, given), given, whole=True) if given else result


@kernel(layout=like_first)
@in_working_memory
def _poison_all(result: jax.Array, verdicts: list[jax.Array]) -> jax.Array:
    # It needs jax.extend, which takes as long to import as the rest of jtensor.
    from jtensor._checking.poison_write import poison_unless

    return poison_unless.bind(result, functools.reduce(jnp.logical_and, map(jnp.all, verdicts)))
