"""Converting between lengths, masks, ids and positions, on the device."""

from collections.abc import Mapping
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.casts import saturate
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_data, as_integers
from jtensor._arguments.shapes import as_size, index_dtype, is_symbolic, require_allocatable
from jtensor._arguments.types import Integers, IntLike, Size
from jtensor._batches.runs import ordinals, ranks
from jtensor._batches.segments import (
    ID,
    NO_KEY,
    Key,
    Segments,
    as_batch_ids,
    as_segments,
    sequence_indices,
)
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.poison import poisoned
from jtensor._checking.poison_write import poisoned_write
from jtensor._kernels import kernel, spec_of
from jtensor._numerics.addressing import across
from jtensor._numerics.elementwise import masked


def sequence_mask(lengths: Integers, length: IntLike) -> jax.Array:
    r"""Turn lengths into the mask of a right-padded batch.

    .. math:: m_{\ldots, t} = [t < \mathit{lengths}_{\ldots}]

    Args:
        lengths: Integers of any shape.
        length: The size of the new last axis.

    Returns:
        Bools of shape ``[*lengths.shape, length]``.

    Raises:
        ValueError: A length is negative or above ``length``.

    Example:
        >>> jt.sequence_mask([1, 3], 3)
        Array([[ True, False, False],
               [ True,  True,  True]], dtype=bool)
    """
    lengths, length = as_integers(lengths, "lengths"), as_size(length, "length")
    mask = _sequence_mask(index_input(lengths), length)
    verdict = require_at_most(lengths, length, "lengths", "length")
    return poisoned(mask, None if verdict is None else jnp.expand_dims(verdict, -1))


@overload
def positions(segments: Mapping[Key, Integers]) -> dict[Key, jax.Array]: ...
@overload
def positions(segments: Integers) -> jax.Array: ...
def positions(segments: Segments) -> Any:
    r"""Number each element within its own sequence; padding gets 0.

    .. math:: p_t = \left| \{ u < t : s_u = s_t > 0 \} \right|

    Padding may interrupt a sequence, as in a key-value cache, and so may other sequences.

    Args:
        segments: Ids :math:`s` of shape ``[..., length]``, or a dict of them.

    Returns:
        int32 of the same shape.

    Raises:
        ValueError: An id is negative.

    Example:
        >>> jt.positions(jnp.array([0, 1, 1, 1, 2, 2]))
        Array([0, 0, 1, 2, 0, 1], dtype=int32)
    """
    if isinstance(segments, Mapping):
        return {key: positions(ids) for key, ids in segments.items()}
    ids, verdict = as_segments(segments)
    return poisoned(_positions(ids), verdict)


@overload
def renumber(segments: Mapping[Key, Integers]) -> dict[Key, jax.Array]: ...
@overload
def renumber(segments: Integers) -> jax.Array: ...
def renumber(segments: Segments) -> Any:
    r"""Turn ids that restart in each row into ids of the batch, as :func:`pool` needs them.

    .. math:: s'_{r, t} = k + 1 \quad \text{if } (r, s_{r, t}) \text{ is sequence } k
        \text{ in order of first appearance}

    Sequences are counted row by row from the left. A row of only padding holds none, and so
    takes no id.

    Args:
        segments: Ids :math:`s` of shape ``[..., length]``, such as Grain's, or a mask of 0 and 1
            or of bools. The fields of a dict are numbered together, so that pairs keep one id.

    Returns:
        int32 ids of the same shape, with 0 on padding.

    Raises:
        ValueError: An id is negative.

    Example:
        >>> jt.renumber(jnp.array([[1, 1, 2, 0], [1, 1, 1, 1]]))
        Array([[1, 1, 2, 0],
               [3, 3, 3, 3]], dtype=int32)
    """
    fields = segments if isinstance(segments, Mapping) else {NO_KEY: segments}
    read = [as_segments(_bools_as_ids(each)) for each in fields.values()]
    numbered = _renumber([ids for ids, _ in read]) if read else []
    verdicts = [verdict for _, verdict in read]
    results = {k: poisoned_write(ids, *verdicts) for k, ids in zip(fields, numbered, strict=True)}
    return results.get(NO_KEY, results)


def _bools_as_ids(segments: Integers) -> Integers:
    given = as_data(segments, "segments")
    return given.astype("uint8") if given.dtype == bool else segments


@overload
def sequence_lengths(segments: Mapping[Key, Integers], count: IntLike) -> dict[Key, jax.Array]: ...
@overload
def sequence_lengths(segments: Integers, count: IntLike) -> jax.Array: ...
def sequence_lengths(segments: Segments, count: IntLike) -> Any:
    r"""Count the elements of each sequence.

    .. math:: n_k = \left| \{ (r, t) : \mathit{segments}_{r, t} = k + 1 \} \right|

    Args:
        segments: The batch's ids, or a dict of them.
        count: The number of sequences.

    Returns:
        int32 of shape ``[count]``, with 0 for an id that is absent. ``lengths > 0`` is thus the
        mask of real entries in a scalar field or a result of :func:`pool`.

    Raises:
        ValueError: An id is negative, above ``count``, or in two rows.

    Example:
        >>> jt.sequence_lengths(jnp.array([[1, 1, 3, 0]]), 4)
        Array([2, 0, 1, 0], dtype=int32)
    """
    if isinstance(segments, Mapping):
        return {key: sequence_lengths(ids, count) for key, ids in segments.items()}
    count = as_size(count, "count")
    ids, verdict = as_batch_ids(segments, count)
    return poisoned_write(_sequence_lengths(ids, count), verdict)


@kernel("length", layout=lambda lengths, _length: [(*spec_of(lengths), None)])
def _sequence_mask(lengths: jax.Array, length: Size) -> jax.Array:
    dtype = index_dtype(length)
    steps = lax.broadcasted_iota(dtype, (*lengths.shape, length), lengths.ndim)
    return steps < jnp.expand_dims(saturate(lengths, dtype), -1)


_positions = kernel()(ranks)


def _require_countable(ids: jax.Array) -> None:
    if not is_symbolic(ids.size) and ids.size >= 2**31:
        raise error(ValueError, f"segments must have under 2**31 elements, got {ids.size}")


@kernel()
def _renumber(fields: list[jax.Array]) -> list[jax.Array]:
    if len(fields) == 1:
        return [_number_across_rows(fields[0])]
    if len({ids.shape[:-1] for ids in fields}) > 1:
        shapes = [ids.shape for ids in fields]
        raise error(ValueError, f"segments must have the same rows in each field, got {shapes}")
    dtype = f"u{max(ids.dtype.itemsize for ids in fields)}"
    numbered = _number_across_rows(jnp.concatenate([ids.astype(dtype) for ids in fields], -1))
    return list(lax.split(numbered, [ids.shape[-1] for ids in fields], numbered.ndim - 1))


def _number_across_rows(ids: jax.Array) -> jax.Array:
    _require_countable(ids)
    own = ordinals(ids)
    counts = jnp.max(own, -1, initial=0)
    before = (jnp.cumsum(counts.ravel(), dtype=ID) - counts.ravel()).reshape(*counts.shape, 1)
    return masked(own + before, ids > 0)


@kernel("count", layout=lambda *_: [()])
def _sequence_lengths(ids: jax.Array, count: Size) -> jax.Array:
    _require_countable(ids)
    require_allocatable((count,), ID)
    ids, ones = sequence_indices(ids, count) + 1, jnp.ones(ids.shape, ID)
    return across(0).write(jnp.zeros(count + 1, ID), ids, ones)[1:]
