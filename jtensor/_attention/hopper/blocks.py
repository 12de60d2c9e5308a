"""Which blocks the flash kernels visit, and which of those they need not mask."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jtensor._attention.visibility import POSITION, Visibility

TILE_ROWS = 64
"""The rows of one product on the tensor cores, and so of one warpgroup's tile."""
COMPUTING_WARPGROUPS = 2
BLOCK = COMPUTING_WARPGROUPS * TILE_ROWS
"""The queries of one thread block or, for the keys' gradients, its keys."""


class Schedule(NamedTuple):
    """Arrays with the rows first and the blocks last, or references to them."""

    start: Any
    """For each thread block, the first block of the other side that it visits."""
    count: Any
    """How many it visits from there."""
    common: Visibility
    """What all of a tile's queries see, and the id of all of a tile's keys, or 0 if they differ."""


def _in_blocks(array: jax.Array, size: int) -> jax.Array:
    return array.reshape(*array.shape[:-1], -1, size)


def _key_range(visibility: Visibility, queries: int, keys: int) -> tuple[jax.Array, jax.Array]:
    """For each block of queries, the first and the last block of keys that it sees."""
    first, last = _in_blocks(visibility.first, queries), _in_blocks(visibility.last, queries)
    return first.min(-1) // keys, last.max(-1) // keys


def _common(visibility: Visibility, queries: int, keys: int) -> Visibility:
    def common_id(ids: jax.Array) -> jax.Array:
        return jnp.where(ids.min(-1) == ids.max(-1), ids[..., 0], 0)

    ids, first, last = (_in_blocks(each, queries) for each in visibility[:3])
    ids, key_ids = common_id(ids), common_id(_in_blocks(visibility.key_ids, keys))
    return Visibility(ids, first.max(-1), last.min(-1), key_ids).of_queries(ids != 0)


def over_keys(visibility: Visibility, size: int) -> Schedule:
    """Each thread block keeps queries, and visits ``size`` keys at a time."""
    first, last = _key_range(visibility, BLOCK, size)
    return Schedule(first, jnp.maximum(last + 1 - first, 0), _common(visibility, TILE_ROWS, size))


def over_queries(visibility: Visibility, size: int) -> Schedule:
    """Each thread block keeps keys, and visits ``size`` queries at a time."""
    first_key, last_key = (each[:, None] for each in _key_range(visibility, size, BLOCK))
    keys = jnp.arange(visibility.key_ids.shape[-1] // BLOCK, dtype=POSITION)[None, :, None]
    queries = jnp.arange(first_key.shape[-1], dtype=POSITION)[None, None]
    meet = (first_key <= keys) & (keys <= last_key)
    first = jnp.where(meet, queries, queries.size).min(-1)
    last = jnp.where(meet, queries, -1).max(-1)
    return Schedule(first, jnp.maximum(last + 1 - first, 0), _common(visibility, size, TILE_ROWS))
