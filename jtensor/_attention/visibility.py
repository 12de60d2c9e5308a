"""Which keys each query of `attention` sees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import saturate
from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Data, Shape, Size
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import over_rows

POSITION = np.dtype("int32")
# Beyond any row's end, and small enough that an offset and a window add up within int32.
FAR = 2**29
# Up to this many queries, comparing each with every key costs less than sorting the keys.
_FEW_QUERIES = 128


class Sight(NamedTuple):
    """Each query sees the keys from ``first`` to ``last`` that have its id."""

    ids: jax.Array
    """0 for a query that sees nothing, whose ``first`` is `FAR` and whose ``last`` is -1."""
    first: jax.Array
    last: jax.Array

    def only(self, kept: jax.Array) -> "Sight":
        return Sight(
            masked(self.ids, kept), masked(self.first, kept, FAR), masked(self.last, kept, -1)
        )

    def of(self, key_ids: jax.Array, positions: jax.Array) -> jax.Array:
        """The mask ``[..., queries, keys]`` for keys at these positions."""
        ids, first, last = (jnp.expand_dims(each, -1) for each in self)
        key_ids, positions = (
            jnp.expand_dims(jnp.broadcast_to(each, key_ids.shape), -2)
            for each in (key_ids, positions)
        )
        return (ids == key_ids) & (first <= positions) & (positions <= last)


def work_out_sight(
    shape: Shape,
    keys: Size,
    ids: jax.Array | None,
    key_ids: jax.Array | None,
    offset: jax.Array | None,
    causal: bool,
    window: jax.Array | None,
) -> tuple[Sight, jax.Array]:
    """The sight of queries of ``shape``, and the keys' ids in the same dtype as theirs."""
    axis, key_shape = len(shape) - 1, (*shape[:-1], keys)
    is_cache = offset is not None
    offset = jnp.asarray(keys - shape[-1], POSITION) if offset is None else _bounded(offset)
    offset = jnp.broadcast_to(jnp.expand_dims(offset, -1), shape)
    position = lax.broadcasted_iota(POSITION, shape, axis) + offset
    first, last = jnp.zeros(shape, POSITION), jnp.full(shape, keys - 1, POSITION)
    if ids is None or key_ids is None:
        ids = jnp.ones(shape, POSITION)
        key_ids = jnp.ones(key_shape, POSITION) if key_ids is None else key_ids > 0
        key_ids = key_ids.astype(POSITION)
    else:
        ids, key_ids = _alike(ids, key_ids)
        first, last = over_rows(_span_of_each_id, axis)(ids, key_ids)
    if causal:
        last = jnp.minimum(last, position)
    if window is not None:
        reach = _bounded(window) - 1
        first, last = jnp.maximum(first, position - reach), jnp.minimum(last, position + reach)
    sight = Sight(ids, first, last).only((first <= last) & (ids != 0))
    if not is_cache:
        return sight, key_ids
    # The unwritten end of a cache is padding too, whatever it holds.
    key_position = lax.broadcasted_iota(POSITION, key_shape, axis)
    seen = (key_position >= sight.first.min(-1, keepdims=True)) & (
        key_position <= sight.last.max(-1, keepdims=True)
    )
    return sight, masked(key_ids, seen)


def _span_of_each_id(ids: jax.Array, key_ids: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In one row, the first and the last key with each query's id, in whatever order ids come."""
    positions = lax.iota(POSITION, key_ids.shape[0])
    if not is_symbolic(ids.shape[0]) and ids.shape[0] <= _FEW_QUERIES:
        same = ids[:, None] == key_ids[None]
        positions = jnp.broadcast_to(positions, same.shape)
        return masked(positions, same, FAR).min(-1), masked(positions, same, -1).max(-1)
    in_order, positions = lax.sort((key_ids, positions), num_keys=2)
    start, stop = _count_up_to(in_order, jnp.stack([ids - 1, ids]))
    return masked(positions[start], start < stop, FAR), positions[stop - 1]


def _count_up_to(in_order: jax.Array, limits: jax.Array) -> jax.Array:
    """``jnp.searchsorted`` from the right, which itself refuses a symbolic length."""
    (size,) = in_order.shape
    bits = (FAR if is_symbolic(size) else size).bit_length()

    def try_bit(counts: jax.Array, bit: Data) -> tuple[jax.Array, None]:
        more = jnp.minimum(counts + bit, jnp.asarray(size, POSITION))
        return jnp.where(in_order[more - 1] <= limits, more, counts), None

    powers = 2 ** np.arange(bits, dtype=POSITION)
    return lax.scan(try_bit, jnp.zeros_like(limits, POSITION), powers, reverse=True)[0]


def _bounded(value: jax.Array) -> jax.Array:
    return jnp.clip(saturate(value, POSITION), -FAR, FAR)


def _alike(*ids: jax.Array) -> list[jax.Array]:
    """Ids are not negative, so the widest unsigned dtype holds those of any two dtypes."""
    dtype = f"uint{8 * max(4, *(each.dtype.itemsize for each in ids))}"
    return [each.astype(dtype) for each in ids]
