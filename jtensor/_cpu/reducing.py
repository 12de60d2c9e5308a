"""Reductions of integers that XLA's CPU backend vectorises.

It writes the operand of an ordinary reduction to memory, and then takes one element at a time.
A variadic reduction is fused with whatever computes its operands, and vectorised.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jtensor._cpu.choosing import is_large_and_unsharded, is_unsharded, on_cpu


def reduce_together(
    arrays: list[jax.Array], identity: Any, combine: Callable[..., jax.Array], axes: tuple[int, ...]
) -> list[jax.Array]:
    """One variadic reduction. The reduced axes stay.

    For a single array, pass it twice and use both results, or XLA makes an ordinary one of it.
    """
    if not is_unsharded(*arrays):  # On a mesh, XLA would gather the devices' partial results.
        return _reduce_separately(arrays, identity, combine, axes)
    identities = [np.array(identity, each.dtype) for each in arrays]
    results = lax.reduce(arrays, identities, lambda *sides: list(map(combine, *sides)), axes)
    return [lax.expand_dims(each, axes) for each in results]


def reduce_integers(
    arrays: list[jax.Array], identity: Any, combine: Callable[..., jax.Array], axes: tuple[int, ...]
) -> list[jax.Array]:
    """Reduce each of several arrays of one shape: together on CPU, if the rows are long."""
    x = arrays[0]
    has_long_rows = is_large_and_unsharded(x) and x.ndim - 1 in axes and x.shape[-1] >= 32
    return on_cpu(
        len(arrays) > 1 and has_long_rows,
        lambda arrays: reduce_together(arrays, identity, combine, axes),
        lambda arrays: _reduce_separately(arrays, identity, combine, axes),
        arrays,
    )


def any_true(flags: jax.Array, axis: int | None = None) -> jax.Array:
    """``flags.any(axis)``. On CPU a library reduces floats, where bools compile to four kernels."""
    return flags.astype(np.float32).max(axis, initial=0) != 0


def _reduce_separately(
    arrays: list[jax.Array], identity: Any, combine: Callable[..., jax.Array], axes: tuple[int, ...]
) -> list[jax.Array]:
    reduced = (lax.reduce(x, np.array(identity, x.dtype), combine, axes) for x in arrays)
    return [lax.expand_dims(each, axes) for each in reduced]
