"""Dropout of attention's weights, drawn by hashing each pair's indices.

A tile can then draw for its own pairs, and gets the same in every pass and on every device.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_WORD = np.dtype("uint32")


class Dropout(NamedTuple):
    seeds: jax.Array
    """``[..., heads, 2]``: two random words for each row and head."""
    threshold: jax.Array
    """``[...]``: a pair whose hash is below this is dropped."""

    def keeps(self, i: jax.Array, j: jax.Array) -> jax.Array:
        """In one row, the mask ``[heads, queries, keys]`` for these positions."""
        of_query = _mix(self.seeds[:, :1] + _mix(i.astype(_WORD))[None])
        of_key = _mix(self.seeds[:, 1:] + _mix(j.astype(_WORD))[None])
        return _mix(of_query[:, :, None] + of_key[:, None]) >= self.threshold


def dropout_for(
    key: jax.Array, rate: jax.Array, row: jax.Array, heads: int, broadcast: bool
) -> Dropout:
    """With ``broadcast``, every row and head gets the draws of the first."""
    shape = (*row.shape, heads, 2)
    head, word = (lax.broadcasted_iota(_WORD, shape, row.ndim + axis) for axis in range(2))
    indices = lax.broadcast_in_dim(row.astype(_WORD), shape, range(row.ndim)), head
    seeds = word
    for part in (*jax.random.key_data(key), *((np.uint32(0),) * 2 if broadcast else indices)):
        # The constant, 2**32 over the golden ratio, keeps zeros from hashing to zero.
        seeds = _mix(_mix(seeds + np.uint32(0x9E3779B9)) ^ part)
    return Dropout(seeds, jnp.broadcast_to((rate * 2.0**32).astype(_WORD), row.shape))


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finalizer: each bit of ``x`` changes about half the bits of the result."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
