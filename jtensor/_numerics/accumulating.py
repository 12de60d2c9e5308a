"""Scatters whose sums are right at any size.

A scatter adds one value after another, and each addition rounds. So the values for a frequent
index are first added up in several *partial sums*, of which none gets more than about ``depth``.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import BOOL, INTEGER, KIND, NARROW_FLOATS, sum_dtype
from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Size
from jtensor._cpu.choosing import with_shortcut
from jtensor._numerics.addressing import Indexer, Scatter, read_along, write_along
from jtensor._numerics.overflow import Wrapped, largest_magnitude, surely_fits
from jtensor._numerics.wide_integers import DoubleWord, exact_total

# This many float32 additions in a row err by at most 6e-5 of the sum of magnitudes.
_DEPTH = 1024
# An index that occurs ``depth`` times is sampled 16 times, and almost never fewer than 6 times.
_SAMPLES_AT_DEPTH, _FREQUENT = 16, 6


def add_at(indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    """Add values of ``x``'s working dtype, and round each sum once. For bool, adding is "or"."""
    if KIND[x.dtype] == BOOL:
        return indexer.write(x, indices, values, lax.scatter_max), None
    add = _add_sparsely if _is_sparse(indexer, x, indices) else _add_densely
    return add(indexer, x, indices, values)


def add_floats(
    indexer: Indexer,
    x: jax.Array,
    indices: jax.Array,
    values: jax.Array,
    group: Size | None = None,
    depth: int = _DEPTH,
) -> jax.Array:
    """With ``group``, equal indices occur only within each ``group`` consecutive ones."""
    rows, size = indexer.as_rows(indices), x.shape[indexer.axis]
    count = rows.shape[-1]
    group = count if group is None else group
    if _at_most(group, depth) or 0 in (*x.shape, *indices.shape):
        return indexer.write(x, indices, values)
    copies = (group + depth - 1) // depth
    is_static = not any(map(is_symbolic, (size, *rows.shape)))
    if copies * size <= 2 * count if is_static else _at_most(size, depth):
        steps = _iota(rows) if group == count else lax.rem(_iota(rows), jnp.full_like(rows, group))
        shifted = (steps >> depth.bit_length() - 1) * size + rows
        shifted = indexer.from_rows(jnp.where(_is_inside(rows, size), shifted, -1), indices.shape)
        return _add_through_copies(indexer, x, shifted, values, copies)
    if not is_static:
        return indexer.write(x, indices, values)

    operands = x, indices, values, _sorted_sample(rows, depth // _SAMPLES_AT_DEPTH)
    general = functools.partial(_add_through_sample, indexer, depth)
    # Beside wide slices, such as an embedding's, the general form costs less than a branch.
    if is_symbolic(values.size) or 8 * math.prod(rows.shape[:-1]) * (count + size) <= values.size:
        return general(*operands)
    later, earlier = operands[-1][..., _FREQUENT - 1 :], operands[-1][..., : 1 - _FREQUENT]
    all_rare = (later != earlier) | ~_is_inside(later, size)
    # Without checkpoint, each branch would have to return the other's residuals too.
    directly = jax.checkpoint(lambda *operands: indexer.write(*operands[:3]), prevent_cse=False)
    return with_shortcut(all_rare, directly, jax.checkpoint(general, prevent_cse=False), *operands)


def _add_through_copies(
    indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array, copies: Size
) -> jax.Array:
    """For a short axis: the partial sums are whole copies of it, which ``indices`` address."""
    axis, size = indexer.axis, x.shape[indexer.axis]
    sums = indexer.write(_zeros(x, axis, copies * size), indices, values)
    if _at_most(copies, 16):  # On CPU, JAX 0.10 is slow to sum over a short leading axis.
        return functools.reduce(jnp.add, jnp.split(sums, copies, axis), x)
    return x + sums.reshape(replace_size(x.shape, axis, copies, size)).sum(axis)


def _add_through_sample(
    indexer: Indexer,
    depth: int,
    x: jax.Array,
    indices: jax.Array,
    values: jax.Array,
    sample: jax.Array,
) -> jax.Array:
    """For a long axis: an index gets one partial sum for each time that it is in a sorted sample.

    Its values are spread evenly over those. The values of rarer indices go straight to ``x``.
    """
    rows, size = indexer.as_rows(indices), x.shape[indexer.axis]

    def for_each_value(scatter: Scatter, initial: int, per_sample: jax.Array) -> jax.Array:
        table, last = jnp.full((*rows.shape[:-1], size), initial, rows.dtype), rows.ndim - 1
        return read_along(write_along(table, sample, per_sample, last, scatter), rows, last)

    last_sum = for_each_value(lax.scatter_max, -1, _iota(sample))
    sum_count = for_each_value(lax.scatter_add, 0, jnp.ones_like(sample))
    chosen = jnp.where(_is_inside(rows, size), last_sum - _hash_below(_iota(rows), sum_count), -1)
    chosen = indexer.from_rows(chosen, indices.shape)
    sums = indexer.write(_zeros(x, indexer.axis, sample.shape[-1]), chosen, values)
    x = indexer.write(x, jnp.where(chosen < 0, indices, -1), values)
    return add_floats(indexer, x, indexer.from_rows(sample, (-1,)), sums, depth=depth)


def add_integers(
    indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array, most: Size
) -> Wrapped:
    """Add at most ``most`` values to each element. One flag covers the whole result."""

    def all_fit(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        def add_up(digits: list[jax.Array]) -> list[jax.Array]:
            return [indexer.write(jnp.zeros(x.shape, each.dtype), indices, each) for each in digits]

        total = exact_total(add_up, values, most).plus(DoubleWord.of(x.astype(sum_dtype(x.dtype))))
        return total.narrowed(x.dtype)[1].all()

    bound = largest_magnitude(x) + jnp.asarray(most, np.float32) * largest_magnitude(values)
    small = surely_fits(bound, x.dtype)
    fits = with_shortcut(small, lambda *_: jnp.asarray(True), all_fit, x, indices, values)
    return indexer.write(x, indices, convert(values, x.dtype)), fits


def _sorted_sample(rows: jax.Array, stride: int) -> jax.Array:
    """One index from each ``stride`` of them, at a position that no pattern is likely to follow."""
    shape = (*rows.shape[:-1], -(-rows.shape[-1] // stride))
    blocks = lax.broadcasted_iota(rows.dtype, shape, rows.ndim - 1)
    positions = blocks * stride + _hash_below(blocks, stride)
    return lax.sort(read_along(rows, positions, rows.ndim - 1), is_stable=True)


def _hash_below(seeds: jax.Array, limit: jax.Array | int) -> jax.Array:
    """A pseudo-random integer below ``limit`` for each seed, or 0 where ``limit`` is 0."""
    bits = seeds.astype(np.uint32) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 16) * np.uint32(0x9E3779B1)
    # 20 bits leave the product room to stay below the limit when it is rounded.
    fraction = (bits >> 12).astype(np.int32).astype(np.float32) * 2.0**-20
    return (fraction * jnp.asarray(limit, np.float32)).astype(seeds.dtype)


def _iota(rows: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1)


def _is_inside(indices: jax.Array, size: Size) -> jax.Array:
    return (indices >= 0) & (indices < size)


def _at_most(size: Size, limit: int) -> bool:
    return not is_symbolic(size) and size <= limit


def _zeros(x: jax.Array, axis: int, size: Size) -> jax.Array:
    return jnp.zeros(replace_size(x.shape, axis, size), x.dtype)


def _add_densely(indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    if KIND[x.dtype] == INTEGER:
        return add_integers(indexer, x, indices, values, indexer.as_rows(indices).shape[-1])
    return convert(add_floats(indexer, widened(x), indices, values), x.dtype), None


def _is_sparse(indexer: Indexer, x: jax.Array, indices: jax.Array) -> bool:
    """Whether comparing the indices pairwise costs less than widening all of ``x``."""
    widens = x.dtype in NARROW_FLOATS or KIND[x.dtype] == INTEGER
    if not widens or is_symbolic(x.size) or is_symbolic(indices.size):
        return False
    count = indexer.as_rows(indices).shape[-1]
    return 0 < 4 * count <= x.shape[indexer.axis] and 0 < indices.size * count <= x.size


def _add_sparsely(indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    """Widen only the elements that change. Duplicates add up in the first of them."""
    rows = indexer.as_rows(indices)
    first = jnp.argmax(rows[..., :, None] == rows[..., None, :], -1).astype(rows.dtype)
    first = jnp.where(_is_inside(rows, x.shape[indexer.axis]), first, -1)
    unique = indexer.from_rows(jnp.where(first == _iota(first), rows, -1), (-1,))
    first = indexer.from_rows(first, indices.shape)
    sums, fits = _add_densely(indexer, indexer.read(x, unique), first, values)
    return indexer.write(x, unique, sums, functools.partial(lax.scatter, unique_indices=True)), fits
