"""Keeps a scatter's sums short, so that their error does not grow with the number of values.

A scatter adds one value after another, and each addition rounds. So the values for a crowded place
are first added up in *slots*, of which none gets more than about ``depth``, a power of two. This
module chooses the slots. It works on rows of indices, within which they can name the same place.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.types import Size
from jtensor._numerics.addressing import read_along, write_along

# A place with ``depth`` values is met 16 times in a sample, and almost never fewer than 6 times.
_SAMPLES_AT_DEPTH, _CROWDED = 16, 6


def lane_slots(rows: jax.Array, places: Size, rivals: Size, depth: int) -> jax.Array:
    """For few places: every ``depth`` values in turn get a *lane*, a copy of all the places."""
    steps = _steps(rows)
    turns = steps if rivals == rows.shape[-1] else lax.rem(steps, jnp.full_like(steps, rivals))
    lanes = turns >> depth.bit_length() - 1
    return jnp.where(_is_inside(rows, places), lanes * places + rows, -1)


def sampled_route(rows: jax.Array, places: int, depth: int) -> tuple[jax.Array, jax.Array]:
    """For many places: each gets as many slots as it has values in a sample.

    Gives new indices, in which the slots follow the places, and the place that owns each slot.
    """
    axis, steps, block = rows.ndim - 1, _steps(rows), depth // _SAMPLES_AT_DEPTH
    # A mask, because picking the sample out would gather sharded indices.
    shares = _counts(jnp.where(steps == _sampled_step(steps // block, block), rows, -1), places)
    firsts = lax.cumsum(shares, axis) - shares
    starts = jnp.where(shares > 0, firsts, -1)
    owners = write_along(_per_block(rows, block), starts, _steps(starts), axis, lax.scatter_max)
    bases = jnp.where(shares > 1, places + firsts, _steps(shares))
    offsets = _random_below(steps, jnp.maximum(read_along(shares, rows, axis), 1))
    targets = jnp.where(_is_inside(rows, places), read_along(bases, rows, axis) + offsets, -1)
    return targets, lax.cummax(owners, axis)


def are_crowded(rows: jax.Array, places: int, depth: int) -> jax.Array:
    """Whether `sampled_route` is needed, in a time that does not depend on the number of places."""
    block = depth // _SAMPLES_AT_DEPTH
    steps = _sampled_step(_steps(_per_block(rows, block)), block)
    sample = read_along(rows, steps, rows.ndim - 1)
    buckets = 16 * sample.shape[-1]
    hashed = jnp.where(_is_inside(sample, places), _random_below(sample, buckets), -1)
    return _counts(hashed, buckets) >= _CROWDED


def _sampled_step(blocks: jax.Array, size: int) -> jax.Array:
    """One position in each block, which no pattern in the data is likely to follow."""
    return blocks * size + _random_below(blocks, size)


def _per_block(rows: jax.Array, size: int) -> jax.Array:
    return jnp.full((*rows.shape[:-1], (rows.shape[-1] + size - 1) // size), -1, rows.dtype)


def _counts(rows: jax.Array, places: int) -> jax.Array:
    zeros = jnp.zeros((*rows.shape[:-1], places), rows.dtype)
    return write_along(zeros, rows, jnp.ones_like(rows), rows.ndim - 1, lax.scatter_add)


def _random_below(seeds: jax.Array, limit: jax.Array | int) -> jax.Array:
    bits = seeds.astype(np.uint32)
    for _ in range(2):
        bits = (bits ^ bits >> 16) * np.uint32(0x9E3779B1)
    # 20 bits leave the product room to stay below the limit when it is rounded.
    fraction = (bits >> 12).astype(np.int32).astype(np.float32) * 2.0**-20
    return (fraction * jnp.asarray(limit, np.float32)).astype(seeds.dtype)


def _steps(rows: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1)


def _is_inside(rows: jax.Array, places: Size) -> jax.Array:
    return (rows >= 0) & (rows < places)
