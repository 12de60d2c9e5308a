"""One result for each sequence of a batch."""

import functools
import math
from collections.abc import Mapping
from typing import Any, Literal, get_args, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import FLOAT, INTEGER, KIND, require_real, sum_dtype
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import as_size, require_allocatable
from jtensor._arguments.types import ArrayLike, Integers, IntLike, Size
from jtensor._batches.segments import (
    NO_KEY,
    Key,
    Segments,
    as_batch_ids,
    fields_with_ids,
    require_field_length,
    sequence_indices,
)
from jtensor._checking.poison import inherited
from jtensor._checking.poison_write import poisoned_write
from jtensor._cpu.choosing import with_shortcut
from jtensor._kernels import Spec, kernel, spec_of
from jtensor._numerics.accumulating import add_floats
from jtensor._numerics.addressing import across
from jtensor._numerics.elementwise import masked
from jtensor._numerics.extremes import flat_positions, worst_value
from jtensor._numerics.moments import average
from jtensor._numerics.overflow import Wrapped, largest_magnitude, require_no_overflow, surely_fits
from jtensor._numerics.wide_integers import DoubleWord, exact_mean, exact_total, sum_always_fits
from jtensor._ops.creation import from_data

How = Literal["mean", "sum", "max", "first", "last"]
_SEQUENCES = across(0)
# This many float32 additions in a row err by at most 8e-6 of the sum of magnitudes.
_DEPTH = 128


@overload
def pool(
    values: Mapping[Key, ArrayLike], segments: Segments, count: IntLike, *, how: How = "mean"
) -> dict[Key, jax.Array]: ...
@overload
def pool(
    values: ArrayLike, segments: Integers, count: IntLike, *, how: How = "mean"
) -> jax.Array: ...
def pool(
    values: ArrayLike | Mapping[Key, ArrayLike],
    segments: Segments,
    count: IntLike,
    *,
    how: How = "mean",
) -> jax.Array | dict[Key, jax.Array]:
    r"""Reduce each sequence to one result, in input order. An empty sequence gives 0.

    .. math:: y_k = \operatorname{how} \{ \mathit{values}_{r, t} :
        \mathit{segments}_{r, t} = k + 1 \}

    The result is ``[count, ...]``, in the dtype that :func:`mean`, :func:`sum` or :func:`max` would
    give. At any length, an integer sum is exact and a float32 result is within 1e-5 of the exact
    one, relative to the sum of magnitudes. If ``jax.export`` leaves the length symbolic, that bound
    holds only for up to 128 sequences.

    A place with no sequence gives zeros too. ``sequence_lengths(segments, count) > 0`` is the mask
    that keeps such places out of a loss.

    Args:
        values: An array ``[rows, length, ...]``, or a dict of them. A dict's scalar fields, which
            have one entry for each sequence already, are passed through.
        segments: The batch's ids ``[rows, length]``, or a dict of them for a dict of values.
        count: The number of sequences.
        how: ``"mean"``, ``"sum"``, ``"max"``, ``"first"`` or ``"last"``.

    Raises:
        ValueError: An id is negative, above ``count`` or in two rows, or an integer sum does not
            fit.

    Gradient:
        That of the reduction; padding gets 0, even where it holds NaN.

    Example:
        >>> batch = jt.pack([[1.0, 3.0], [], [5.0]], 4)
        >>> jt.pool(batch.data, batch.segments, 3)
        Array([2., 0., 5.], dtype=float32)
    """
    size, reduction = as_size(count, "count"), as_choice(how, get_args(How), "how")
    fields = fields_with_ids(values, segments, "values", lambda ids: as_batch_ids(ids, size))
    results: dict[Any, jax.Array] = {}
    for key, (name, data, ids) in fields.items():
        if ids is None:
            require_field_length(data, size, name)
            results[key] = from_data(data[:size])
        else:
            wrapped = _pool(data, ids[0], size, reduction)
            verdicts = ids[1], require_no_overflow(wrapped), inherited(data)
            results[key] = poisoned_write(wrapped[0], *verdicts)
    return results.get(NO_KEY, results)


def _layout(values: jax.Array, segments: jax.Array, *_: Any) -> list[Spec]:
    return [spec_of(values)[segments.ndim :]]


@kernel("count", "how", layout=_layout)
def _pool(values: jax.Array, segments: jax.Array, count: Size, how: How) -> Wrapped:
    require_allocatable((count, *values.shape[segments.ndim :]), values.dtype)
    # Padding becomes -1, which writes drop, so what it holds reaches no result and no gradient.
    indices = sequence_indices(segments, count)
    if how in ("first", "last"):
        return _at_one_end(values, indices, count, how == "last"), None
    if how == "sum":
        return _sums(values, indices, count)
    sizes = _totals(count, jnp.ones_like(indices), indices)
    sizes = lax.expand_dims(sizes, range(1, 1 + values.ndim - indices.ndim))
    if how == "max":
        require_real(values.dtype, "values")
        maxima = _float_maxima if KIND[values.dtype] == FLOAT else _maxima
        largest = convert(maxima(count, widened(values), indices), values.dtype)
        return masked(largest, jnp.broadcast_to(sizes > 0, largest.shape)), None
    if KIND[values.dtype] <= INTEGER:
        return exact_mean(_wide_sums(count, values, indices), sizes, values.dtype), None
    add_up = functools.partial(_float_sums, count)
    means = average(add_up, False, values, jnp.maximum(sizes, 1), indices)
    return convert(means, values.dtype), None


def _longest(indices: jax.Array) -> Size:
    """The most elements that a sequence can have, as it lies in one row."""
    return math.prod(indices.shape[indices.ndim > 1 :])


def _filled(count: Size, values: jax.Array, indices: jax.Array, value: Any = 0) -> jax.Array:
    return jnp.full((count, *values.shape[indices.ndim :]), np.array(value, values.dtype))


def _totals(count: Size, values: jax.Array, indices: jax.Array) -> jax.Array:
    return _SEQUENCES.write(_filled(count, values, indices), indices, values)


def _sums(values: jax.Array, indices: jax.Array, count: Size) -> Wrapped:
    if KIND[values.dtype] >= FLOAT:
        return convert(_float_sums(count, widened(values), indices), values.dtype), None
    sums, fits = _wide_sums(count, values, indices).narrowed(sum_dtype(values.dtype))
    return sums, None if sum_always_fits(values.dtype, _longest(indices)) else fits


def _wide_sums(count: Size, values: jax.Array, indices: jax.Array) -> DoubleWord:
    word, longest = sum_dtype(values.dtype), _longest(indices)

    def in_one_word(values: jax.Array, indices: jax.Array) -> DoubleWord:
        return DoubleWord.of(_totals(count, values.astype(word), indices))

    def by_digits(values: jax.Array, indices: jax.Array) -> DoubleWord:
        return exact_total(lambda ds: [_totals(count, d, indices) for d in ds], values, longest)

    if sum_always_fits(values.dtype, longest):
        return in_one_word(values, indices)
    bound = largest_magnitude(values) * jnp.asarray(longest, np.float32)
    return with_shortcut(surely_fits(bound, word), in_one_word, by_digits, values, indices)


def _float_sums(count: Size, values: jax.Array, indices: jax.Array) -> jax.Array:
    zeros = _filled(count, values, indices)
    return add_floats(_SEQUENCES, zeros, indices, values, _longest(indices), _DEPTH)


def _maxima(count: Size, values: jax.Array, indices: jax.Array) -> jax.Array:
    lowest = _filled(count, values, indices, worst_value(values.dtype, largest=True))
    return _SEQUENCES.write(lowest, indices, values, lax.scatter_max)


_float_maxima = jax.custom_jvp(_maxima, nondiff_argnums=(0,))


@_float_maxima.defjvp
def _share_among_ties(count: Size, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Tied maxima share the gradient equally, and NaN is the maximum, as in `max`."""
    values, indices = primals
    largest = _float_maxima(count, values, indices)
    wins = (values == _SEQUENCES.read(largest, indices)) | (values != values)
    ties = jnp.maximum(_totals(count, wins.astype(np.int32), indices), 1).astype(values.dtype)
    return largest, _totals(count, masked(tangents[0], wins), indices) / ties


def _at_one_end(values: jax.Array, indices: jax.Array, count: Size, last: bool) -> jax.Array:
    if 0 in indices.shape:
        return _filled(count, values, indices)
    order = flat_positions(indices.shape, tuple(range(indices.ndim)))
    ends = _maxima(count, order if last else -order, indices)
    exists = ends != worst_value(ends.dtype, largest=True)
    found = values[jnp.unravel_index(masked(jnp.abs(ends), exists), indices.shape)]
    return masked(found, lax.broadcast_in_dim(exists, found.shape, [0]))
