"""What a model needs to know about a batch's layout, computed on the device."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import saturate
from jtensor._arguments.errors import error, show
from jtensor._arguments.lists import as_integers
from jtensor._arguments.shapes import as_size, index_dtype
from jtensor._arguments.types import ArrayLike, Data, Integers, IntLike, Size
from jtensor._batches.runs import next_elements, ranks
from jtensor._batches.segments import (
    as_segments,
    is_scalar_field,
    require_leading_shape,
)
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.poison import poisoned
from jtensor._kernels import Spec, kernel, spec_of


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


def positions(segments: Integers) -> jax.Array:
    r"""Number each element within its own sequence; padding gets 0.

    .. math:: p_t = \left| \{ u < t : s_u = s_t > 0 \} \right|

    Padding may interrupt a sequence, as in a key-value cache, and so may other sequences.

    Args:
        segments: Ids :math:`s` of shape ``[..., length]``.

    Returns:
        int32 of the same shape.

    Raises:
        ValueError: An id is negative.

    Example:
        >>> jt.positions(jnp.array([0, 1, 1, 1, 2, 2]))
        Array([0, 0, 1, 2, 0, 1], dtype=int32)
    """
    ids, verdict = as_segments(segments)
    return poisoned(_positions(ids), verdict)


def next_token_targets(
    data: ArrayLike | Mapping[Any, ArrayLike], segments: Integers
) -> tuple[Any, jax.Array]:
    r"""Find each element's successor in its own sequence.

    .. math:: u = \min \{ v > t : s_v = s_t > 0 \} \qquad
        y_t = \begin{cases} \mathit{data}_u & \text{if } u \text{ exists} \\
        0 & \text{otherwise} \end{cases}

    Args:
        data: An array, or a dict of them, whose shape starts with that of ``segments``.
        segments: Ids :math:`s` of shape ``[..., length]``.

    Returns:
        The targets, shaped and typed as ``data``, and the mask of elements that have one.
        Elsewhere the target is 0, which is a valid index. Scalar fields come back as they are.

    Raises:
        ValueError: An id is negative, or the shapes do not match.

    Gradient:
        Each target's goes to the element that it was copied from.

    Example:
        >>> targets, mask = jt.next_token_targets(jnp.array([5, 6, 7, 8]), jnp.array([1, 1, 2, 2]))
        >>> targets.tolist(), mask.tolist()
        ([6, 0, 8, 0], [True, False, True, False])
    """
    ids, verdict = as_segments(segments)

    def shift(array: Data) -> tuple[jax.Array, jax.Array]:
        targets, exists = _targets(array, ids)
        if verdict is None:
            return targets, exists
        features = range(ids.ndim, targets.ndim)
        return poisoned(targets, lax.expand_dims(verdict, features)), poisoned(exists, verdict)

    if not isinstance(data, Mapping):
        return shift(as_array(data, "data"))
    fields = {key: as_array(array, f"data[{key!r}]") for key, array in data.items()}
    results = {key: shift(a) for key, a in fields.items() if not is_scalar_field(a, ids)}
    if not results:
        message = f"data must have a field that starts with the shape of segments, {ids.shape}"
        raise error(ValueError, f"{message}, got keys {show(list(data))}")
    targets = {key: results[key][0] if key in results else jnp.asarray(fields[key]) for key in data}
    return targets, next(iter(results.values()))[1]


@kernel("length", layout=lambda lengths, _length: [(*spec_of(lengths), None)])
def _sequence_mask(lengths: jax.Array, length: Size) -> jax.Array:
    dtype = index_dtype(length)
    steps = lax.broadcasted_iota(dtype, (*lengths.shape, length), lengths.ndim)
    return steps < jnp.expand_dims(saturate(lengths, dtype), -1)


@kernel()
def _positions(segments: jax.Array) -> jax.Array:
    return ranks(segments)


def _targets_layout(data: jax.Array, segments: jax.Array) -> tuple[list[Spec], list[Spec]]:
    rows, features = spec_of(segments), (None,) * (data.ndim - segments.ndim)
    return [spec_of(data), rows + features], [rows, spec_of(data)[: segments.ndim]]


@kernel(layout=_targets_layout)
def _targets(data: jax.Array, segments: jax.Array) -> tuple[jax.Array, jax.Array]:
    require_leading_shape(data.shape, segments.shape, "data")
    return next_elements(segments, data)
