"""The last steps of building a batch: writing a table into padded arrays, and moving them."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.arrays import as_scalar
from jtensor._arguments.errors import error, show
from jtensor._arguments.host import host_cast, host_dtype, on_host
from jtensor._arguments.placement import as_sharding, place, shard_count
from jtensor._arguments.shapes import require_allocatable
from jtensor._arguments.types import DeviceLike, Shape
from jtensor._batches.batch import Batch
from jtensor._batches.fields import Field
from jtensor._batches.reading import Table, has_entry
from jtensor._batches.segments import ID, NO_KEY, for_each_key
from jtensor._batches.tokenized import IGNORED_LABEL, LABEL_KEYS


class Layout(NamedTuple):
    """Where the sequences' elements, taken end to end, go in a batch."""

    shape: Shape
    slots: np.ndarray | slice
    """Indices into the flattened shape, or a mask over it."""


def padded_layout(extents: np.ndarray, shape: Shape, side: str) -> Layout:
    """Each sequence is a box in a corner of its own row."""
    require_allocatable(shape, ID)
    rows, *sizes = shape
    limits = np.zeros((rows, len(sizes)), np.min_scalar_type(max(sizes)))  # Narrow is faster.
    limits[: len(extents)] = extents
    mask: Any = None
    for axis, size in enumerate(sizes):
        steps = np.arange(size, dtype=limits.dtype)[:: 1 if side == "right" else -1]
        inside = (steps < limits[:, axis, None]).reshape(rows, *[1] * axis, size)
        mask = inside if mask is None else mask[..., None] & inside
    return Layout(shape, mask.reshape(-1))


def packed_layout(extents: np.ndarray, shape: Shape, rows: np.ndarray) -> Layout:
    """Each sequence is in its row of ``rows``, after the earlier ones there."""
    require_allocatable(shape, ID)
    lengths, by_row = extents[:, 0], rows.argsort(kind="stable")
    filled = np.bincount(rows, lengths).astype(np.int64)
    padding_before = np.arange(len(filled)) * shape[1] - (filled.cumsum() - filled)
    ends = np.empty_like(lengths)
    ends[by_row] = lengths[by_row].cumsum()
    moves = ends + padding_before[rows] - lengths.cumsum()
    # NumPy indexes faster with int64, but for a large batch its memory matters more.
    dtype = np.int32 if 2**20 < math.prod(shape) < 2**31 else np.int64
    slots = moves.astype(dtype).repeat(lengths)
    slots += np.arange(len(slots), dtype=dtype)
    return Layout(shape, slots)


def write(
    table: Table, joined: list[Any], layouts: dict[Hashable, Layout], count: int, value: Any
) -> Batch:
    """New NumPy arrays for a table's joined columns, with ``count`` places in scalar fields."""
    size, data, segments = len(table.places), {}, {}
    for key, layout in layouts.items():
        ids = np.arange(1, size + 1, dtype=ID).repeat(np.multiply.reduce(table.extents[key], 1))
        segments[key] = _spread(ids, layout, np.zeros((), ID), "")
    values = for_each_key(value, [field.key for field in table.fields], "value", 0)
    for field, elements in zip(table.fields, joined, strict=True):
        name = "value" if field.key is NO_KEY else f"value for {field.key!r}"
        padding = on_host(as_scalar(values[field.key], name), name)
        if elements is None:
            elements = np.zeros(0, field.common_dtype({host_dtype(padding)}))
        if elements.dtype.kind in "iu" and not has_entry(value, field.key):
            if field.key in LABEL_KEYS:
                padding = np.asarray(IGNORED_LABEL)
            elif not field.ragged_axes and size < count:
                raise _spare_places(field, count - size)
        layout = layouts[field.segments_key] if field.ragged_axes else Layout((count,), slice(size))
        data[field.key] = _spread(elements, layout, padding, name)
    return Batch(data.get(NO_KEY, data), segments.get(NO_KEY, segments))


def _spread(elements: np.ndarray, layout: Layout, padding: np.ndarray, name: str) -> np.ndarray:
    (shape, slots), features = layout, elements.shape[1:]
    require_allocatable(shape + features, elements.dtype)
    array = np.zeros((math.prod(shape), *features), elements.dtype)
    if any(padding.tobytes()):  # Zero fits every dtype, and is there already.
        array[...] = host_cast(padding, elements.dtype, name)
    array[slots] = elements
    return array.reshape(shape + features)


def _spare_places(field: Field, spare: int) -> Exception:
    key = show(field.key)
    return error(
        ValueError,
        f"value must say what fills the {spare} spare places of the integer field {key}, got no "
        f"entry for it; pass value={{{key}: -100}} for a class, which the losses then ignore, or "
        f"value={{{key}: 0}} for a weight or an index, or {field.how_to_omit()}",
    )


def transfer(batch: Batch, device: DeviceLike | None) -> Batch:
    """Move a batch with one transfer for each array."""
    if isinstance(device, str) and device == "host":
        return batch
    # Not as a pytree, whose dicts would come back sorted by key.
    parts = [part if isinstance(part, dict) else {NO_KEY: part} for part in batch]
    arrays: list[Any] = [array for part in parts for array in part.values()]
    if device is None:
        arrays = jax.device_put(arrays)
    else:
        as_sharding(device, max((array.shape for array in arrays), key=len))
        arrays = [place(array, _sharding_for(array, device)) for array in arrays]
    moved = iter(arrays)
    data, segments = ({key: next(moved) for key in part} for part in parts)
    return Batch(data.get(NO_KEY, data), segments.get(NO_KEY, segments))


def _sharding_for(array: np.ndarray, device: DeviceLike) -> Sharding:
    """A spec applies to each array as far as its axes go, and to a scalar field if it divides."""
    if isinstance(device, NamedSharding):
        spec = tuple(device.spec[: array.ndim])
        if array.ndim == len(spec) == 1 and len(array) % shard_count(device.mesh, spec[0]):
            spec = ()
        device = device.update(spec=PartitionSpec(*spec))
    return as_sharding(device, array.shape)
