"""The second step of building a batch: from each sequence's row to each element's slot."""

import math
from typing import Any, NamedTuple

import numpy as np

from jtensor._arguments.shapes import require_allocatable
from jtensor._arguments.types import Shape
from jtensor._batches.segments import ID


class Plan(NamedTuple):
    """Where the sequences' elements, taken end to end, go in a batch."""

    shape: Shape
    slots: np.ndarray | slice
    """Indices into the flattened shape, or a mask over it."""


def padded_plan(extents: np.ndarray, shape: Shape, side: str) -> Plan:
    """Each sequence is a box in a corner of its own row."""
    require_allocatable(shape, ID)
    rows, *sizes = shape
    limits = np.zeros((rows, len(sizes)), ID)
    limits[: len(extents)] = extents
    mask: Any = None
    for axis, size in enumerate(sizes):
        steps = np.arange(size, dtype=ID)[:: 1 if side == "right" else -1]
        inside = (steps < limits[:, axis, None]).reshape(rows, *[1] * axis, size)
        mask = inside if mask is None else mask[..., None] & inside
    return Plan(shape, mask.reshape(-1))


def packed_plan(lengths: np.ndarray, rows: np.ndarray, shape: tuple[int, int]) -> Plan:
    """Each sequence is in its row of ``rows``, after the earlier ones there."""
    require_allocatable(shape, ID)
    by_row = rows.argsort(kind="stable")
    filled = np.bincount(rows, lengths).astype(np.int64)
    slack_before = np.arange(len(filled)) * shape[1] - (filled.cumsum() - filled)
    ends = np.empty_like(lengths)
    ends[by_row] = lengths[by_row].cumsum()
    moves = ends + slack_before[rows] - lengths.cumsum()
    # NumPy indexes faster with int64, but for a large batch its memory matters more.
    dtype = np.int32 if 2**20 < math.prod(shape) < 2**31 else np.int64
    slots = moves.astype(dtype).repeat(lengths)
    slots += np.arange(len(slots), dtype=dtype)
    return Plan(shape, slots)
