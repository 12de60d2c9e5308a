"""The one convention for padded and packed data."""

from typing import Any, NamedTuple

import jax

from jtensor._arguments.arrays import Data
from jtensor._arguments.errors import error
from jtensor._arguments.host import host_cast, host_dtype
from jtensor._arguments.lists import as_integers
from jtensor._arguments.shapes import Shape
from jtensor._ops.comparison import greater


class Batch(NamedTuple):
    r"""Sequences in an array of static shape, with the ids that say where each one is.

    .. math:: \mathit{segments}_{r, t} = \begin{cases} k + 1 & \text{an element of sequence } k \\
        0 & \text{padding} \end{cases}

    Right-padded, left-padded and packed data all follow this convention, so one model runs on all
    three. Ids belong to one batch: do not concatenate batches.

    Args:
        data: An array of shape ``[rows, length, ...]``, or a dict of them.
        segments: int32 ids of shape ``[rows, length]``.

    Example:
        >>> jt.pad_stack([[7, 8], [9]]).mask
        Array([[ True,  True],
               [ True, False]], dtype=bool)
    """

    data: Any
    segments: jax.Array

    @property
    def mask(self) -> jax.Array:
        """True on real elements and False on padding."""
        return greater(self.segments, 0)


def as_segment_ids(segments: Any) -> Any:
    ids = as_integers(segments, "segments")
    if ids.ndim == 0:
        raise error(ValueError, "segments must have an axis for the length, got a scalar")
    return ids


def as_segments(segments: Any) -> Data:
    """Ids as a kernel input."""
    ids = as_segment_ids(segments)
    return ids if isinstance(ids, jax.Array) else host_cast(ids, host_dtype(ids), "segments")


def require_leading_shape(shape: Shape, segments: Shape, name: str) -> None:
    if shape[: len(segments)] != segments:
        message = f"{name} must start with the shape of segments, {segments}, got shape {shape}"
        raise error(ValueError, message)
