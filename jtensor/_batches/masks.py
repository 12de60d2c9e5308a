"""What a model needs to know about a batch's layout, computed on the device."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import saturate
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import as_size, index_dtype
from jtensor._arguments.types import Size
from jtensor._batches.segments import as_segments, ranks, require_leading_shape, successors
from jtensor._checking.indices import as_positions, require_at_most
from jtensor._checking.poison import poisoned
from jtensor._kernels import Spec, kernel, spec_of
from jtensor._ops.addressing import read_along
from jtensor._ops.numerics import masked


def sequence_mask(lengths: Any, length: Any) -> jax.Array:
    r"""Turn lengths into the mask of a right-padded batch.

    .. math:: m_{\ldots, t} = [t < \mathit{lengths}_{\ldots}]

    Args:
        lengths: Integers of any shape.
        length: The size of the new last axis.

    Raises:
        ValueError: A length is negative or above ``length``.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.sequence_mask([1, 3], 3)
        Array([[ True, False, False],
               [ True,  True,  True]], dtype=bool)
    """
    lengths, length = as_integers(lengths, "lengths"), as_size(length, "length")
    mask = _sequence_mask(as_positions(lengths), length)
    verdict = require_at_most(lengths, length, "lengths", "length")
    return poisoned(mask, None if verdict is None else jnp.expand_dims(verdict, -1))


def positions(segments: Any) -> jax.Array:
    r"""Number each element within its own sequence; padding gets 0.

    .. math:: p_t = \left| \{ u < t : s_u = s_t > 0 \} \right|

    Padding may interrupt a sequence, as in a key-value cache, and so may other sequences.

    Args:
        segments: Ids :math:`s` of shape ``[..., length]``.

    Raises:
        TypeError: ``segments`` is not integers.

    Gradient:
        None: the result is an integer.

    Example:
        >>> jt.positions(jnp.array([0, 1, 1, 1, 2, 2]))
        Array([0, 0, 1, 2, 0, 1], dtype=int32)
    """
    ids, verdict = as_segments(segments)
    return poisoned(_positions(ids), verdict)


def attention_mask(segments: Any, *, causal: bool = False) -> jax.Array:
    r"""Say which keys each query may attend to: those of its own sequence.

    .. math:: m_{\ldots, 0, q, k} = [s_q = s_k > 0] \wedge [\neg\, \mathit{causal} \vee k \le q]

    The result has shape ``[..., 1, length, length]``, with an axis for heads as in Flax and
    ``jax.nn.dot_product_attention``.

    Args:
        segments: Ids :math:`s` of shape ``[..., length]``.
        causal: Whether later keys are hidden too.

    Raises:
        TypeError: ``segments`` is not integers.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.attention_mask(jnp.array([1, 1, 2, 0]), causal=True)[0].astype(int)
        Array([[1, 0, 0, 0],
               [1, 1, 0, 0],
               [0, 0, 1, 0],
               [0, 0, 0, 0]], dtype=int32)
    """
    ids, verdict = as_segments(segments)
    mask = _attention_mask(ids, as_flag(causal, "causal"))
    return poisoned(mask, None if verdict is None else jnp.expand_dims(verdict, (-3, -1)))


def next_token_targets(data: Any, segments: Any) -> tuple[Any, jax.Array]:
    r"""Find each element's successor in its own sequence.

    .. math:: m_t = [s_{t+1} = s_t > 0] \qquad
        y_t = \begin{cases} \mathit{data}_{t+1} & m_t \\ 0 & \text{otherwise} \end{cases}

    Padding inside a sequence is skipped.

    Args:
        data: An array, or a dict of them, whose shape starts with that of ``segments``.
        segments: Ids :math:`s` of shape ``[..., length]``.

    Returns:
        The targets, and the mask of elements that have one. Elsewhere the target is 0, which is a
        valid index.

    Raises:
        ValueError: The shapes do not match.

    Gradient:
        Each target's goes to the element that it was copied from.

    Example:
        >>> targets, mask = jt.next_token_targets(jnp.array([5, 6, 7, 8]), jnp.array([1, 1, 2, 2]))
        >>> targets.tolist(), mask.tolist()
        ([6, 0, 8, 0], [True, False, True, False])
    """
    ids, verdict = as_segments(segments)

    def shift(array: Any, name: str) -> tuple[jax.Array, jax.Array]:
        targets, exists = _targets(as_array(array, name), ids)
        if verdict is None:
            return targets, exists
        features = range(ids.ndim, targets.ndim)
        return poisoned(targets, lax.expand_dims(verdict, features)), poisoned(exists, verdict)

    if not isinstance(data, Mapping):
        return shift(data, "data")
    if not data:
        raise error(ValueError, "data must have at least one key, got an empty dict")
    results = {key: shift(array, f"data[{key!r}]") for key, array in data.items()}
    return {key: targets for key, (targets, _) in results.items()}, next(iter(results.values()))[1]


@kernel("length", layout=lambda lengths, _length: [(*spec_of(lengths), None)])
def _sequence_mask(lengths: jax.Array, length: Size) -> jax.Array:
    dtype = index_dtype(length)
    steps = lax.broadcasted_iota(dtype, (*lengths.shape, length), lengths.ndim)
    return steps < jnp.expand_dims(saturate(lengths, dtype), -1)


@kernel()
def _positions(segments: jax.Array) -> jax.Array:
    return ranks(segments)


def _attention_layout(segments: jax.Array, _causal: bool) -> list[Spec]:
    *rows, queries = spec_of(segments)
    return [(*rows, None, queries, None)]


@kernel("causal", layout=_attention_layout)
def _attention_mask(segments: jax.Array, causal: bool) -> jax.Array:
    queries, keys = jnp.expand_dims(segments, (-3, -1)), jnp.expand_dims(segments, (-3, -2))
    mask = (queries == keys) & (queries > 0)
    return jnp.tril(mask) if causal else mask


def _targets_layout(data: jax.Array, segments: jax.Array) -> tuple[list[Spec], list[Spec]]:
    rows, features = spec_of(segments), (None,) * (data.ndim - segments.ndim)
    return [spec_of(data), rows + features], [rows, spec_of(data)[: segments.ndim]]


@kernel(layout=_targets_layout)
def _targets(data: jax.Array, segments: jax.Array) -> tuple[jax.Array, jax.Array]:
    require_leading_shape(data.shape, segments.shape, "data")
    successor = successors(segments)
    exists = successor >= 0
    sources, kept = (
        lax.broadcast_in_dim(each, data.shape, range(segments.ndim)) for each in (successor, exists)
    )
    return masked(read_along(data, sources, segments.ndim - 1), kept), exists
