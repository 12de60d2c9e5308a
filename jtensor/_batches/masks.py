"""What a model needs to know about a batch's layout, computed on the device."""

from collections.abc import Mapping
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.casts import saturate
from jtensor._arguments.lists import as_integers
from jtensor._arguments.shapes import as_size, index_dtype
from jtensor._arguments.types import Integers, IntLike, Size
from jtensor._batches.runs import ranks
from jtensor._batches.segments import (
    Key,
    Segments,
    as_segments,
)
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.poison import poisoned
from jtensor._kernels import kernel, spec_of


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


@kernel("length", layout=lambda lengths, _length: [(*spec_of(lengths), None)])
def _sequence_mask(lengths: jax.Array, length: Size) -> jax.Array:
    dtype = index_dtype(length)
    steps = lax.broadcasted_iota(dtype, (*lengths.shape, length), lengths.ndim)
    return steps < jnp.expand_dims(saturate(lengths, dtype), -1)


@kernel()
def _positions(segments: jax.Array) -> jax.Array:
    return ranks(segments)
