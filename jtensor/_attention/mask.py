"""The pairs that `attention` sees, written out as a dense mask."""

import jax
import jax.numpy as jnp

from jtensor._arguments.options import as_flag
from jtensor._arguments.types import Integers, IntLike
from jtensor._attention.arguments import Reader, as_offset
from jtensor._attention.visibility import query_offset, visibility_of
from jtensor._batches.segments import as_segments
from jtensor._checking.poison import poisoned
from jtensor._kernels import kernel


def attention_mask(
    segments: Integers,
    *,
    causal: bool = False,
    window: IntLike | None = None,
    key_segments: Integers | None = None,
    offset: Integers | None = None,
) -> jax.Array:
    r"""Say which keys each query may attend to: those of its own sequence.

    .. math:: m_{\ldots, 0, q, k} = [s_q = s_k > 0] \wedge [\neg\, \mathit{causal} \vee k \le q]

    These are the pairs that :func:`attention` sees with the same arguments.

    Args:
        segments: Ids :math:`s` of shape ``[..., length]``.
        causal: Whether later keys are hidden too.
        window: As in :func:`attention`, like ``key_segments`` and ``offset``.

    Returns:
        Bools of shape ``[..., 1, length, key_length]``, with an axis for heads as in Flax and
        ``jax.nn.dot_product_attention``.

    Raises:
        ValueError: An id is negative, or ``window`` is below 1.

    Example:
        >>> jt.attention_mask(jnp.array([1, 1, 2, 0]), causal=True)[0].astype(int)
        Array([[1, 0, 0, 0],
               [1, 1, 0, 0],
               [0, 0, 1, 0],
               [0, 0, 0, 0]], dtype=int32)
    """
    read, (ids, valid) = Reader(), as_segments(segments)
    key_ids, reach = read.ids(key_segments, "key_segments"), read.window(window)
    mask = _attention_mask(ids, key_ids, as_offset(offset), reach, causal=as_flag(causal, "causal"))
    of_queries = None if valid is None else jnp.expand_dims(valid, (-3, -1))
    return poisoned(mask, of_queries, *read.verdicts(3))


@kernel(layout="... length, ... key_length -> ... heads length key_length")
def _attention_mask(
    segments: jax.Array,
    key_segments: jax.Array | None,
    offset: jax.Array | None,
    window: jax.Array | None,
    *,
    causal: bool,
) -> jax.Array:
    key_ids = segments if key_segments is None else key_segments
    length, keys = segments.shape[-1], key_ids.shape[-1]
    start = query_offset(segments.shape[:-1], length, keys, offset)
    visibility = visibility_of(length, keys, segments, key_ids, start, causal, window)
    return jnp.expand_dims(visibility.pairs(), -3)
