"""Several reductions of integers along the last axis, in one pass.

XLA writes the operand of a single reduction to memory first. It fuses a variadic reduction with
whatever computes its operands, and vectorises it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._cpu.choosing import is_large_and_unsharded


def has_long_rows(x: jax.Array, axes: tuple[int, ...], shortest: int = 32) -> bool:
    return is_large_and_unsharded(x) and x.ndim - 1 in axes and x.shape[-1] >= shortest


def reduce_together(
    arrays: list[jax.Array], identity: int, combine: Callable[..., jax.Array], axes: tuple[int, ...]
) -> list[jax.Array]:
    """The reduced axes stay."""
    identities = [np.array(identity, each.dtype) for each in arrays]
    results = lax.reduce(arrays, identities, lambda *sides: list(map(combine, *sides)), axes)
    return [lax.expand_dims(each, axes) for each in results]


def first_position(x: jax.Array, extreme: jax.Array) -> jax.Array:
    """Along the last axis, the position of the first NaN, or else of the first ``extreme``."""
    axis, nowhere = x.ndim - 1, np.iinfo(np.int32).max
    positions = lax.broadcasted_iota(np.int32, x.shape, axis)
    matches = [jnp.where(each, positions, nowhere) for each in (x != x, x == extreme)]
    first_nan, first_extreme = reduce_together(matches, nowhere, lax.min, (axis,))
    return jnp.where(first_nan < nowhere, first_nan, first_extreme)
