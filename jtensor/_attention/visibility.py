"""Which keys each query sees, as ``segments``, ``offset``, ``causal`` and ``window`` decide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import saturate
from jtensor._arguments.shapes import is_symbolic, require_broadcasts_to
from jtensor._arguments.types import Data, Shape, Size
from jtensor._numerics.elementwise import masked
from jtensor._tracing.mapping import over_rows

POSITION = np.dtype("int32")
# Beyond any row's end, and small enough that an offset and a window add up within int32.
FAR = 2**29
# Up to this many queries, comparing each with every key costs less than looking its id up.
_FEW_QUERIES = 128


class Visibility(NamedTuple):
    """A query sees the keys that have its id and stand from ``first`` to ``last``."""

    ids: jax.Array
    """``[..., length]``. A query whose range is empty has id 0, ``first`` `FAR` and ``last`` -1."""
    first: jax.Array
    last: jax.Array
    key_ids: jax.Array
    """``[..., key_length]``, with 0 for padding."""

    def of_queries(self, kept: jax.Array) -> "Visibility":
        """Hide everything from the other queries."""
        ids, first, last, key_ids = self
        return Visibility(
            masked(ids, kept), masked(first, kept, FAR), masked(last, kept, -1), key_ids
        )

    def pairs(self, key_start: jax.Array | int = 0) -> jax.Array:
        """The mask ``[..., length, key_length]``, if the first key stands at ``key_start``."""
        ids, first, last = (jnp.expand_dims(each, -1) for each in self[:3])
        key_ids = jnp.expand_dims(self.key_ids, -2)
        positions = lax.broadcasted_iota(POSITION, key_ids.shape, key_ids.ndim - 1) + key_start
        return (ids == key_ids) & (first <= positions) & (positions <= last)

    def narrowed_to_ids(self) -> "Visibility":
        """The same pairs, with each range cut down to the keys that have the query's id."""
        first, last = over_rows(_bounds_of_each_id, self.ids.ndim - 1)(self.ids, self.key_ids)
        first, last = jnp.maximum(first, self.first), jnp.minimum(last, self.last)
        return self._replace(first=first, last=last).of_queries(first <= last)


def as_position(size: Size) -> Data:
    return jnp.asarray(size, POSITION) if is_symbolic(size) else np.asarray(size, POSITION)


def query_offset(rows: Shape, length: Size, keys: Size, offset: jax.Array | None) -> jax.Array:
    """The position of each row's first query."""
    if offset is None:
        return jnp.full(rows, keys - length, POSITION)
    require_broadcasts_to(offset.shape, rows, "offset")
    return jnp.broadcast_to(_bounded(offset), rows)


def visibility_of(
    length: Size,
    keys: Size,
    ids: jax.Array | None,
    key_ids: jax.Array | None,
    offset: jax.Array,
    causal: bool,
    window: jax.Array | None,
) -> Visibility:
    """With an ``offset`` from `query_offset`. Without ``ids``, ``key_ids`` only mark padding."""
    shape = (*offset.shape, length)
    position = lax.broadcasted_iota(POSITION, shape, offset.ndim) + jnp.expand_dims(offset, -1)
    if ids is None or key_ids is None:
        is_real = jnp.ones((*offset.shape, keys), bool) if key_ids is None else key_ids > 0
        ids, key_ids = jnp.ones(shape, POSITION), is_real.astype(POSITION)
    ids, key_ids = _in_one_dtype(ids, key_ids)
    first, last = jnp.zeros(shape, POSITION), jnp.full(shape, keys - 1, POSITION)
    if causal:
        last = jnp.minimum(last, position)
    if window is not None:
        reach = _bounded(window) - 1
        first, last = jnp.maximum(first, position - reach), jnp.minimum(last, position + reach)
    return Visibility(ids, first, last, key_ids).of_queries((first <= last) & (ids != 0))


def _bounds_of_each_id(ids: jax.Array, key_ids: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In one row, two positions between which stand all the keys with each query's id.

    They come from a hash table, so ids may be in any order. A collision only widens the range.
    """
    (keys,) = key_ids.shape
    positions = lax.iota(POSITION, keys)
    if _are_few(ids):
        same = ids[:, None] == key_ids[None]
        positions = jnp.broadcast_to(positions, same.shape)
        return masked(positions, same, FAR).min(-1), masked(positions, same, -1).max(-1)
    size = 2 * keys + 1

    def bucket(ids: jax.Array) -> jax.Array:
        unsigned = ids.astype(f"u{ids.dtype.itemsize}")
        return lax.rem(unsigned, jnp.asarray(size, unsigned.dtype)).astype(POSITION)

    table = jnp.full((size, 2), FAR, POSITION)
    both_ends = jnp.stack([positions, -positions], -1)
    table = table.at[bucket(key_ids)].min(both_ends, mode="promise_in_bounds")
    found = table.at[bucket(ids)].get(mode="promise_in_bounds")
    return found[:, 0], -found[:, 1]


def is_among_keys(ids: jax.Array, key_ids: jax.Array) -> jax.Array:
    """Whether each query's id is that of some key in its row."""

    def in_row(ids: jax.Array, key_ids: jax.Array) -> jax.Array:
        if _are_few(ids) or _are_few(key_ids):
            return (ids[:, None] == key_ids[None]).any(-1)
        in_order = lax.sort(key_ids)
        return in_order[_count_up_to(in_order, ids) - 1] == ids

    return over_rows(in_row, ids.ndim - 1)(*_in_one_dtype(ids, key_ids))


def _are_few(ids: jax.Array) -> bool:
    return not is_symbolic(ids.size) and ids.size <= _FEW_QUERIES


def _count_up_to(in_order: jax.Array, limits: jax.Array) -> jax.Array:
    """``jnp.searchsorted`` from the right, which itself refuses a symbolic length."""
    (size,) = in_order.shape
    bits = (FAR if is_symbolic(size) else size).bit_length()

    def try_bit(counts: jax.Array, bit: Data) -> tuple[jax.Array, None]:
        more = jnp.minimum(counts + bit, as_position(size))
        return jnp.where(in_order[more - 1] <= limits, more, counts), None

    powers = 2 ** np.arange(bits, dtype=POSITION)
    return lax.scan(try_bit, jnp.zeros_like(limits, POSITION), powers, reverse=True)[0]


def _bounded(value: jax.Array) -> jax.Array:
    return jnp.clip(saturate(value, POSITION), -FAR, FAR)


def _in_one_dtype(*ids: jax.Array) -> list[jax.Array]:
    """Ids are not negative, so their bits in the widest dtype tell them apart, even if signed."""
    dtype = f"int{8 * max(4, *(each.dtype.itemsize for each in ids))}"
    return [each.astype(dtype) for each in ids]
