"""Moving each sequence along its row."""

from collections.abc import Hashable, Mapping
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.casts import convert
from jtensor._arguments.errors import error, show
from jtensor._arguments.shapes import as_int
from jtensor._arguments.types import ArrayLike, Integers, IntLike, Operand
from jtensor._batches.runs import Shifted, shift_sequences
from jtensor._batches.segments import NO_KEY, Key, Segments, fields_with_ids, for_each_key
from jtensor._checking.poison import poisoned, remember
from jtensor._checking.require import Verdict
from jtensor._checking.storing import storable_scalar
from jtensor._kernels import Spec, kernel, spec_of

Fill = Operand | Mapping[Any, Operand]


@overload
def shift(
    x: Mapping[Key, ArrayLike], segments: Segments, by: IntLike = 1, *, value: Fill = 0
) -> dict[Key, jax.Array]: ...
@overload
def shift(x: ArrayLike, segments: Integers, by: IntLike = 1, *, value: Fill = 0) -> jax.Array: ...
def shift(
    x: ArrayLike | Mapping[Key, ArrayLike], segments: Segments, by: IntLike = 1, *, value: Fill = 0
) -> jax.Array | dict[Key, jax.Array]:
    r"""Move each sequence ``by`` places later, so that no element crosses into another sequence.

    .. math:: y^{(k)}_t = \begin{cases} x^{(k)}_{t - \mathit{by}} & 0 \le t - \mathit{by} < n_k \\
        \mathit{value} & \text{otherwise} \end{cases}

    Here :math:`x^{(k)}` is sequence :math:`k`, of length :math:`n_k`. Padding gets ``value`` too.
    This makes a decoder's inputs from its targets, and the taps of a causal convolution.

    Args:
        x: An array, or a dict of them, whose shape starts with that of ``segments``.
        segments: Ids of shape ``[..., length]``, or a dict of them for a dict of arrays.
        by: How many places, known before tracing. A negative number moves sequences earlier.
        value: The scalar to fill with, or a dict of them in which a missing key means 0.

    Returns:
        The shape and dtype of ``x``. Scalar fields come back as they are.

    Raises:
        ValueError: An id is negative, the shapes do not match, or the dtype cannot hold ``value``.

    Gradient:
        Each element's goes to the element that it was copied from, or to ``value``.

    Example:
        >>> jt.shift(jnp.array([5, 6, 7, 8, 9, 0]), jnp.array([1, 1, 1, 2, 2, 0]), value=-1)
        Array([-1,  5,  6, -1,  8, -1], dtype=int32)
    """
    return _shift_fields(x, segments, as_int(by, "by"), value, "x")[0]


def next_token_targets(
    data: ArrayLike | Mapping[Any, ArrayLike], segments: Segments
) -> tuple[Any, Any]:
    r"""Find each element's successor in its own sequence.

    .. math:: u = \min \{ v > t : s_v = s_t > 0 \} \qquad
        y_t = \begin{cases} \mathit{data}_u & \text{if } u \text{ exists} \\
        0 & \text{otherwise} \end{cases}

    Args:
        data: An array, or a dict of them, whose shape starts with that of ``segments``.
        segments: Ids :math:`s` of shape ``[..., length]``, or a dict of them for a dict of data.

    Returns:
        The targets, shaped and typed as ``data``, and the mask of elements that have one.
        Elsewhere the target is 0, which is a valid index. Scalar fields come back as they are.
        With a dict of ``segments``, the mask is a dict too.

    Raises:
        ValueError: An id is negative, or the shapes do not match.

    Gradient:
        Each target's goes to the element that it was copied from.

    Example:
        >>> targets, mask = jt.next_token_targets(jnp.array([5, 6, 7, 8]), jnp.array([1, 1, 2, 2]))
        >>> targets.tolist(), mask.tolist()
        ([6, 0, 8, 0], [True, False, True, False])
    """
    targets, masks = _shift_fields(data, segments, -1, 0, "data")
    return targets, masks if isinstance(segments, Mapping) else next(iter(masks.values()))


def _shift_fields(
    x: Any, segments: Segments, by: int, value: Fill, name: str
) -> tuple[Any, dict[Hashable, jax.Array]]:
    """The shifted array or dict, and for each sequence field where its elements have a source."""
    fields = fields_with_ids(x, segments, name)
    values = for_each_key(value, list(fields), "value", 0)
    results, masks = {}, {}
    for key, field in fields.items():
        if field.ids is None:
            results[key] = jnp.asarray(field.array)
            continue
        ids, valid = field.ids
        fill, fits = storable_scalar(values[key], field.array.dtype, "value")
        moved, has_source = _shift(field.array, ids, fill, valid, by)
        masks[key] = remember(has_source, [valid])
        if valid is not None:
            valid = lax.expand_dims(valid, range(ids.ndim, moved.ndim))
        results[key] = remember(poisoned(moved, fits), [valid, fits])
    if not masks:
        message = f"{name} must have a field that starts with the shape of segments"
        raise error(ValueError, f"{message}, got keys {show(list(fields))}")
    return results.get(NO_KEY, results), masks


def _layout(x: jax.Array, segments: jax.Array, *_: Any) -> tuple[list[Spec], list[Spec]]:
    rows, features = spec_of(segments), (None,) * (x.ndim - segments.ndim)
    return [spec_of(x), rows + features], [rows, spec_of(x)[: segments.ndim]]


@kernel("by", layout=_layout)
def _shift(x: jax.Array, segments: jax.Array, fill: jax.Array, valid: Verdict, by: int) -> Shifted:
    if valid is not None:
        # XLA removes this, but JAX sees the verdict used, and so keeps the check for `checked`.
        segments = lax.select(valid, segments, segments)
    return shift_sequences(by, segments, x, convert(fill, x.dtype))
