"""Keeps a scatter's sums short, so that their error does not grow with the number of values.

A scatter adds one value after another, and each addition rounds. So the values for a crowded place
are first added up in *slots*, of which none gets more than about ``depth``. This module chooses the
slots. It works on rows of indices, within which indices can name the same place.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.types import Size
from jtensor._ops.addressing import read_along, write_along

# A place with ``depth`` values is met 16 times in a sample, and almost never fewer than 6 times.
_SAMPLES_AT_DEPTH, _CROWDED = 16, 6


class Route(NamedTuple):
    """Each value goes to its place or to a slot, and has -1 for the other."""

    places: jax.Array
    slots: jax.Array
    owners: jax.Array
    """The place that each slot belongs to, or -1."""


def lane_slots(rows: jax.Array, places: Size, rivals: Size, depth: int) -> jax.Array:
    """For few places: every ``depth`` values in turn get a *lane*, a copy of all the places."""
    lanes = _steps(rows) % jnp.asarray(rivals, rows.dtype) // depth
    return jnp.where(_is_inside(rows, places), lanes * places + rows, -1)


def sampled_route(rows: jax.Array, places: int, depth: int) -> Route:
    """For many places: each gets as many slots as it has values in a sample."""
    axis, steps, block = rows.ndim - 1, _steps(rows), depth // _SAMPLES_AT_DEPTH
    # A mask, because picking the sample out would gather sharded indices.
    counts = _counts(jnp.where(steps == _sampled_step(steps // block, block), rows, -1), places)
    share = jnp.where(_is_inside(rows, places), read_along(counts, rows, axis), 0)
    first = read_along(lax.cumsum(counts, axis) - counts, rows, axis)
    slots = jnp.where(share > 1, first + _random_below(steps, jnp.maximum(share, 1)), -1)
    owners = write_along(_one_for_each_block(rows, block), slots, rows, axis, lax.scatter_max)
    return Route(jnp.where(share > 1, -1, rows), slots, owners)


def are_crowded(rows: jax.Array, places: int, depth: int) -> jax.Array:
    """Whether `sampled_route` is needed, in a time that does not depend on the number of places."""
    block = depth // _SAMPLES_AT_DEPTH
    steps = _sampled_step(_steps(_one_for_each_block(rows, block)), block)
    sample = read_along(rows, steps, rows.ndim - 1)
    buckets = 8 * sample.shape[-1]
    hashed = jnp.where(_is_inside(sample, places), _random_below(sample, buckets), -1)
    return _counts(hashed, buckets) >= _CROWDED


def _sampled_step(blocks: jax.Array, size: int) -> jax.Array:
    """One position in each block, which no pattern in the data is likely to follow."""
    return blocks * size + _random_below(blocks, size)


def _one_for_each_block(rows: jax.Array, size: int) -> jax.Array:
    return jnp.full((*rows.shape[:-1], (rows.shape[-1] + size - 1) // size), -1, rows.dtype)


def _counts(rows: jax.Array, places: int) -> jax.Array:
    zeros = jnp.zeros((*rows.shape[:-1], places), rows.dtype)
    return write_along(zeros, rows, jnp.ones_like(rows), rows.ndim - 1, lax.scatter_add)


def _random_below(seeds: jax.Array, limit: jax.Array | int) -> jax.Array:
    bits = seeds.astype(np.uint32)
    for _ in range(2):
        bits = (bits ^ bits >> 16) * np.uint32(0x9E3779B1)
    return lax.rem((bits >> 8).astype(seeds.dtype), jnp.full_like(seeds, limit))


def _steps(rows: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1)


def _is_inside(rows: jax.Array, places: Size) -> jax.Array:
    return (rows >= 0) & (rows < places)
