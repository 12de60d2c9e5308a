"""Scatters whose sums stay accurate however many values meet in one element.

A scatter adds one value after another, and each addition rounds. So the values for a frequent
index are first added up in several *partial sums*, of which none gets more than about ``depth``.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import BOOL, INTEGER, KIND, NARROW_FLOATS, sum_dtype
from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Size
from jtensor._cpu.choosing import with_shortcut
from jtensor._cpu.reducing import reduce_together
from jtensor._numerics.addressing import Indexer, along, is_inside, read_across
from jtensor._numerics.overflow import Wrapped, largest_magnitude, surely_fits
from jtensor._numerics.wide_integers import DoubleWord, exact_total

# This many float32 additions in a row err by at most 6e-5 of the sum of magnitudes.
_DEPTH = 1024
# An index that occurs ``depth`` times is sampled 16 times, and almost never fewer than 6 times.
_SAMPLES_AT_DEPTH, _FEWEST_SAMPLES = 16, 6
_GOLDEN_RATIO = np.uint32(0x9E3779B1)  # The multiplier of Fibonacci hashing.


def add_at(indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    """Add values of ``x``'s working dtype, and round each sum once. For bool, adding is "or"."""
    if KIND[x.dtype] == BOOL:
        return indexer.write(x, indices, values, lax.scatter_max), None
    if _is_sparse(indexer, x, indices):
        return _add_sparsely(indexer, x, indices, values)
    if KIND[x.dtype] == INTEGER:
        return _add_integers(indexer, x, indices, values)
    return convert(add_floats(indexer, widened(x), indices, values), x.dtype), None


def add_floats(
    indexer: Indexer,
    x: jax.Array,
    indices: jax.Array,
    values: jax.Array,
    group: Size | None = None,
    depth: int = _DEPTH,
) -> jax.Array:
    """Add values of ``x``'s dtype. ``depth`` is a power of two.

    ``group`` promises that equal indices occur only within each ``group`` consecutive ones.
    """
    rows, axis = indexer.as_rows(indices), indexer.axis
    count, size = rows.shape[-1], x.shape[axis]
    group = count if group is None else group
    if _at_most(group, depth) or 0 in (*x.shape, *indices.shape):
        return indexer.write(x, indices, values)
    copies = (group + depth - 1) // depth
    is_static = not any(map(is_symbolic, (size, *rows.shape)))
    if copies * size <= 2 * count if is_static else _at_most(size, depth):
        # On a short axis, the partial sums are whole copies of it.
        steps = _iota(rows) if group == count else lax.rem(_iota(rows), jnp.full_like(rows, group))
        shifted = (steps >> depth.bit_length() - 1) * size + rows
        shifted = indexer.from_rows(jnp.where(is_inside(rows, size), shifted, -1), indices.shape)
        sums = jnp.zeros(replace_size(x.shape, axis, copies * size), x.dtype)
        sums = indexer.write(sums, shifted, values)
        if _at_most(copies, 16):  # On CPU, JAX 0.10 is slow to sum over a short leading axis.
            return functools.reduce(jnp.add, jnp.split(sums, copies, axis), x)
        return x + sums.reshape(replace_size(x.shape, axis, copies, size)).sum(axis)
    if not is_static:
        return indexer.write(x, indices, values)
    return _add_through_sample(indexer, depth, x, indices, values)


def _add_through_sample(
    indexer: Indexer, depth: int, x: jax.Array, indices: jax.Array, values: jax.Array
) -> jax.Array:
    """An index gets one partial sum, or *slot*, for each time that it is in a random sample.

    The values whose slot is negative, as those of rare indices are, go straight to ``x``.
    """
    rows, size = indexer.as_rows(indices), x.shape[indexer.axis]
    count, stride = rows.shape[-1], depth // _SAMPLES_AT_DEPTH
    slice_size = 0 if is_symbolic(values.size) else values.size // indices.size
    # Comparing must cost little beside adding up a slice. It needs only half as many samples.
    compare = 2 * count <= stride * slice_size
    stride *= 2 if compare else 1
    starts = np.arange(0, count, stride)
    positions = starts + np.random.default_rng(0).integers(stride, size=len(starts))
    sample = read_across(rows, jnp.asarray(positions, rows.dtype), rows.ndim - 1)

    def add_through(slots: jax.Array, x: jax.Array, values: jax.Array) -> jax.Array:
        slots = indexer.from_rows(slots, indices.shape)
        sums = jnp.zeros(replace_size(x.shape, indexer.axis, len(starts)), x.dtype)
        sums = indexer.write(sums, slots, values)
        x = indexer.write(x, jnp.where(slots < 0, indices, -1), values)
        return add_floats(indexer, x, indexer.from_rows(sample, (-1,)), sums, depth=depth)

    def general(x: jax.Array, values: jax.Array) -> jax.Array:
        return add_through(_slots_by_table(rows, sample, size), x, values)

    if compare:
        return add_through(_slots_by_comparing(rows, sample, stride), x, values)
    sample = lax.sort(sample, is_stable=True)
    # Beside wide slices, such as an embedding's, the general form costs less than a branch.
    if 8 * (count + size) <= count * slice_size or is_symbolic(values.size):
        return general(x, values)
    later, earlier = sample[..., _FEWEST_SAMPLES - 1 :], sample[..., : 1 - _FEWEST_SAMPLES]
    is_rare = (later != earlier) | ~is_inside(later, size)
    # Without checkpoint, each branch would have to return the other's residuals too.
    directly = jax.checkpoint(lambda x, each: indexer.write(x, indices, each), prevent_cse=False)
    return with_shortcut(is_rare, directly, jax.checkpoint(general, prevent_cse=False), x, values)


def _slots_by_comparing(rows: jax.Array, sample: jax.Array, stride: int) -> jax.Array:
    """Each value joins the latest sample of its index. This is quick to compile, but quadratic."""
    shape, last = (*rows.shape, sample.shape[-1]), rows.ndim
    slots = lax.broadcasted_iota(rows.dtype, shape, last)
    blocks = lax.div(_iota(rows), rows.dtype.type(stride))[..., None]
    matches = (rows[..., None] == sample[..., None, :]) & (slots <= blocks)
    candidates = jnp.where(matches, slots, -1)
    return lax.max(*reduce_together([candidates] * 2, -1, lax.max, (last,))).squeeze(last)


def _slots_by_table(rows: jax.Array, sample: jax.Array, size: int) -> jax.Array:
    """Each value joins a random one of its index's samples, which must be sorted."""
    in_row, unsampled = along(rows.ndim - 1), lax.full((*rows.shape[:-1], size), 0, rows.dtype)
    end = in_row.read(in_row.write(unsampled, sample, _iota(sample) + 1, lax.scatter_max), rows)
    count = in_row.read(in_row.write(unsampled, sample, jnp.ones_like(sample)), rows)
    bits = _iota(rows).astype(np.uint32) * _GOLDEN_RATIO
    random = ((bits ^ bits >> 16) * _GOLDEN_RATIO >> 8).astype(rows.dtype)
    return jnp.where(is_inside(rows, size), end - 1 - lax.rem(random, jnp.maximum(count, 1)), -1)


def _add_integers(indexer: Indexer, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    """One flag says whether the whole result fits."""
    most = indexer.as_rows(indices).shape[-1]

    def all_fit(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        def add_up(digits: list[jax.Array]) -> list[jax.Array]:
            return [indexer.write(jnp.zeros(x.shape, each.dtype), indices, each) for each in digits]

        total = exact_total(add_up, values, most).plus(DoubleWord.of(x.astype(sum_dtype(x.dtype))))
        return total.narrowed(x.dtype)[1].all()

    bound = largest_magnitude(x) + jnp.asarray(most, np.float32) * largest_magnitude(values)
    small = surely_fits(bound, x.dtype)
    fits = with_shortcut(small, lambda *_: jnp.asarray(True), all_fit, x, indices, values)
    return indexer.write(x, indices, convert(values, x.dtype)), fits


def _iota(rows: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1)


def _at_most(size: Size, limit: int) -> bool:
    return not is_symbolic(size) and size <= limit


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
    first = jnp.where(is_inside(rows, x.shape[indexer.axis]), first, -1)
    unique = indexer.from_rows(jnp.where(first == _iota(first), rows, -1), (-1,))
    first = indexer.from_rows(first, indices.shape)
    sums, fits = add_at(indexer, indexer.read(x, unique), first, values)
    return indexer.write(x, unique, sums, functools.partial(lax.scatter, unique_indices=True)), fits
