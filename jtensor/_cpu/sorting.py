"""Sorting unsigned keys along the last axis.

XLA's CPU backend has two quick routines: the stable sort of one array of integers, and ``top_k``
of float32. Every other sort calls a compiled function for each comparison.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.shapes import is_symbolic

_MAX_PASSES = 3


def is_worth_tuning(keys: jax.Array) -> bool:
    return not is_symbolic(keys.size) and keys.size >= 2**10 and keys.shape[-1] < 2**31


def has_few_digits(keys: jax.Array) -> bool:
    return is_worth_tuning(keys) and 8 * keys.itemsize <= _MAX_PASSES * (32 - _index_bits(keys))


def radix_argsort(keys: jax.Array) -> jax.Array:
    """A stable argsort. From the lowest digit up, sort words of one digit above a position."""
    index_bits = _index_bits(keys)
    steps = lax.broadcasted_iota(np.uint32, keys.shape, keys.ndim - 1)
    order = None
    for shift in range(0, 8 * keys.itemsize, 32 - index_bits):
        digits = ((keys if order is None else _read(keys, order)) >> shift).astype(np.uint32)
        words = lax.sort(digits << index_bits | steps, is_stable=True)
        moves = (words & np.uint32(2**index_bits - 1)).astype(np.int32)
        order = moves if order is None else _read(order, moves)
    assert order is not None
    return order


def top_k_as_float32(keys: jax.Array, k: int) -> jax.Array:
    """``lax.top_k``'s indices. It orders every bit pattern of a float, NaNs and zeros too."""
    if keys.itemsize < 4:
        return lax.top_k(keys.astype(np.float32), k)[1]
    sign = np.uint32(2**31)
    bits = jnp.where(keys >= sign, keys ^ sign, ~keys)
    return lax.top_k(lax.bitcast_convert_type(bits, np.float32), k)[1]


def _index_bits(keys: jax.Array) -> int:
    return (keys.shape[-1] - 1).bit_length()


def _read(x: jax.Array, positions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(
        x, positions, -1, mode="promise_in_bounds", wrap_negative_indices=False
    )
