"""The one convention for padded and packed data."""

from typing import Any, NamedTuple

import jax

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
