"""Reductions of integers along the last axis, in one pass.

XLA writes the operand of a single reduction to memory first. It fuses several that are taken
together with what makes their operands, and vectorises them.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._cpu.choosing import is_large_and_unsharded


def has_long_rows(x: jax.Array, axes: tuple[int, ...], shortest: int = 32) -> bool:
    return is_large_and_unsharded(x) and x.ndim - 1 in axes and x.shape[-1] >= shortest


def sums_together(arrays: Sequence[jax.Array], axes: tuple[int, ...]) -> list[jax.Array]:
    return _together([(each, 0, lax.add) for each in arrays], axes)


def integer_range(x: jax.Array, axes: tuple[int, ...]) -> list[jax.Array]:
    """The smallest and largest elements."""
    limits = np.iinfo(x.dtype)
    return _together([(x, limits.max, lax.min), (x, limits.min, lax.max)], axes)


def float_range(x: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """The smallest and largest elements by their bits, where NaN is beyond its sign's infinity."""
    integers = np.iinfo(f"int{8 * x.dtype.itemsize}")

    def reordered(bits: jax.Array) -> jax.Array:
        return jnp.where(bits < 0, bits ^ integers.max, bits)

    keys = reordered(lax.bitcast_convert_type(x, integers.dtype))
    low, high = (
        lax.bitcast_convert_type(reordered(end), x.dtype) for end in integer_range(keys, axes)
    )
    return low, high


def first_of(x: jax.Array, best: jax.Array) -> jax.Array:
    """Along the last axis, the position of the first NaN, or else of the first ``best``."""
    axis, nowhere = x.ndim - 1, np.iinfo(np.int32).max
    positions = lax.broadcasted_iota(np.int32, x.shape, axis)
    searches = [
        (jnp.where(hit, positions, nowhere), nowhere, lax.min) for hit in (x != x, x == best)
    ]
    first_nan, first_best = _together(searches, (axis,))
    return jnp.where(first_nan < nowhere, first_nan, first_best)


def _together(
    reductions: list[tuple[jax.Array, int, Callable[..., jax.Array]]], axes: tuple[int, ...]
) -> list[jax.Array]:
    """Each reduction is an operand, its identity and its operation. The reduced axes stay."""
    operands = [operand for operand, _, _ in reductions]
    identities = [np.array(identity, operand.dtype) for operand, identity, _ in reductions]

    def step(left: list[jax.Array], right: list[jax.Array]) -> list[jax.Array]:
        return [each[2](a, b) for each, a, b in zip(reductions, left, right, strict=True)]

    return [lax.expand_dims(each, axes) for each in lax.reduce(operands, identities, step, axes)]
