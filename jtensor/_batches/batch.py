"""The one convention for padded and packed data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from jtensor._batches.segments import as_segments
from jtensor._checking.poison import poisoned
from jtensor._kernels import kernel


class Batch(NamedTuple):
    r"""Sequences in an array of static shape, with the ids that say where each one is.

    .. math:: \mathit{segments}_{r, t} = \begin{cases} k + 1 & \text{an element of sequence } k \\
        0 & \text{padding} \end{cases}

    Right-padded, left-padded and packed data all follow this convention, so one model runs on all
    three. Ids belong to one batch: after concatenating batches, :func:`renumber` them.

    Args:
        data: An array of shape ``[rows, length, ...]``, or a dict of them. In a dict, a scalar
            field has shape ``[count]``, with sequence ``k`` at index ``k``.
        segments: int32 ids of shape ``[rows, length]``. Where ``length`` was a dict, this is a dict
            with the same keys, and an example has the same row and the same id in all of them.

    Example:
        >>> jt.pad_stack([[7, 8], [9]]).mask
        Array([[ True,  True],
               [ True, False]], dtype=bool)
    """

    data: Any
    segments: Any

    @property
    def mask(self) -> Any:
        """True on real elements and False on padding, for each array of ``segments``.

        A batch on the host gives NumPy arrays.
        """
        if isinstance(self.segments, Mapping):
            return {key: Batch(None, ids).mask for key, ids in self.segments.items()}
        ids, verdict = as_segments(self.segments)
        return poisoned(_is_real(ids), verdict) if isinstance(ids, jax.Array) else ids > 0


@kernel()
def _is_real(ids: jax.Array) -> jax.Array:
    return ids > 0
