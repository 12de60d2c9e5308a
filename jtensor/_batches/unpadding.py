"""Taking a batch apart again, on the host."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jtensor._arguments.errors import error
from jtensor._arguments.host import host_array, on_host
from jtensor._arguments.shapes import as_size
from jtensor._arguments.types import ArrayLike, IntLike
from jtensor._batches.segments import (
    NO_KEY,
    CheckedIds,
    Segments,
    as_batch_ids,
    fields_with_ids,
    require_field_length,
)

# Each sequence comes back as a Python object, so a count beyond this is surely a mistake.
_MAX_COUNT = 2**27


def unpad(
    values: ArrayLike | Mapping[Any, ArrayLike], segments: Segments, count: IntLike
) -> list[Any]:
    r"""Recover the sequences of a batch as NumPy arrays, in input order. Runs on the host.

    .. math:: x^{(k)} = \left( \mathit{values}_{r, t} \right)_{\mathit{segments}_{r, t} = k + 1}

    Args:
        values: An array, or a dict of them, whose shape starts with that of ``segments``: the
            batch's data, or a model's outputs.
        segments: The batch's ids, or a dict of them for a dict of values.
        count: The number of sequences, empty ones included.

    Returns:
        ``count`` arrays ``[length, ...]``, or dicts of them in which a scalar field is a scalar.

    Raises:
        ValueError: An id is negative, above ``count`` or in two rows, or the shapes do not match.
        TypeError: An argument is traced.

    Example:
        >>> batch = jt.pack([[5, 6], [], [7]], 4)
        >>> [each.tolist() for each in jt.unpad(batch.data * 10, batch.segments, 3)]
        [[50, 60], [], [70]]
    """
    count = as_size(count, "count")
    if count > _MAX_COUNT:
        raise error(ValueError, f"count must be at most {_MAX_COUNT}, got {count}")

    def read_ids(ids: Any) -> CheckedIds:
        # On the host, their checks compile nothing.
        return as_batch_ids(on_host(ids, "segments") if isinstance(ids, jax.Array) else ids, count)

    columns, splitters = {}, {}
    for key, field in fields_with_ids(values, segments, "values", read_ids, host_array).items():
        if field.ids is None:
            require_field_length(field.array, count, field.name)
            columns[key] = list(field.array[:count])
        else:
            ids_key = key if isinstance(segments, Mapping) else NO_KEY
            if ids_key not in splitters:
                splitters[ids_key] = _splitter(on_host(field.ids[0], "segments"), count)
            columns[key] = splitters[ids_key](field.array)
    if NO_KEY in columns:
        return columns[NO_KEY]
    return [{key: column[index] for key, column in columns.items()} for index in range(count)]


def _splitter(ids: np.ndarray, count: int) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Sort the slots by id once, for all the fields that have these ids."""
    flat = ids.reshape(-1).astype(np.int32, copy=False)
    slots = np.flatnonzero(flat)
    slots = slots[flat[slots].argsort(kind="stable")]
    bounds = np.bincount(flat[slots], minlength=count + 1).cumsum().tolist()
    spans = list(map(slice, bounds, bounds[1:]))

    def split(array: np.ndarray) -> list[np.ndarray]:
        features = array.shape[ids.ndim :]
        elements = array.reshape(ids.size, *features)[slots]
        if ids.ndim <= 2:
            return [elements[span] for span in spans]
        return [elements[span].reshape(_box(slots[span], ids.shape) + features) for span in spans]

    return split


def _box(slots: np.ndarray, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The extents of a sequence that has several ragged axes."""
    if not slots.size:
        return (0,) * (len(shape) - 1)
    box = tuple(int(np.ptp(axis)) + 1 for axis in np.unravel_index(slots, shape)[1:])
    if math.prod(box) != slots.size:
        message = f"segments must mark a full box for each sequence, got {slots.size} elements"
        raise error(ValueError, f"{message} within {box}")
    return box
