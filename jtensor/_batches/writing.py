"""The last steps of building a batch: writing NumPy arrays to a plan, and moving them."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.errors import error, show
from jtensor._arguments.host import host_cast, host_dtype, on_host
from jtensor._arguments.placement import as_sharding, place, shard_count
from jtensor._arguments.shapes import require_allocatable
from jtensor._arguments.types import DeviceLike, DTypeLike, Operand
from jtensor._batches.batch import Batch
from jtensor._batches.columns import Field, signed_dtype
from jtensor._batches.planning import Plan
from jtensor._batches.reading import LABEL_KEYS, Table
from jtensor._batches.segments import ID, NO_KEY, for_each_key
from jtensor._batches.tokenized import IGNORED_LABEL
from jtensor._checking.storing import as_scalar

PadValues: TypeAlias = Operand | Mapping[Any, Operand]
DTypes: TypeAlias = DTypeLike | Mapping[Any, DTypeLike | None]


def write(
    table: Table,
    joined: list[np.ndarray | None],
    plans: Mapping[Hashable, Plan],
    count: int,
    value: PadValues,
) -> Batch:
    """A batch of NumPy arrays, with ``count`` places in scalar fields. All are copies."""
    fields, size = [column.field for column in table.columns], len(table.places)
    values = for_each_key(value, [field.key for field in fields], "value", 0)
    data, segments = {}, {}
    for field, elements in zip(fields, joined, strict=True):
        name = "value" if field.key is NO_KEY else f"value for {show(field.key)}"
        padding = on_host(as_scalar(values[field.key], name), name)
        if elements is None:
            dtype = host_dtype(padding) if field.dtype is None else field.dtype
            elements = np.zeros(0, signed_dtype(dtype) if field.signed else dtype)
        if elements.dtype.kind in "iu" and not (isinstance(value, Mapping) and field.key in value):
            if field.key in LABEL_KEYS:
                padding = np.asarray(IGNORED_LABEL)
            elif not field.ragged_axes and size < count:
                raise _spare_places(field, count - size)
        plan = plans[field.segments_key] if field.ragged_axes else Plan((count,), slice(size))
        data[field.key] = _spread(elements, plan, host_cast(padding, elements.dtype, name))
    for key, plan in plans.items():
        ids = np.arange(1, size + 1, dtype=ID).repeat(table.extents[key].prod(axis=1))
        segments[key] = _spread(ids, plan, np.zeros((), ID))
    return Batch(data.get(NO_KEY, data), segments.get(NO_KEY, segments))


def _spare_places(field: Field, spare: int) -> Exception:
    key = show(field.key)
    return error(
        ValueError,
        f"value must say what fills the {spare} spare places of the integer field {key}, got no "
        f"entry for it; pass value={{{key}: -100}} for a class, which the losses then ignore, or "
        f"value={{{key}: 0}} for a weight or an index, or {field.how_to_omit()}",
    )


def _spread(elements: np.ndarray, plan: Plan, padding: np.ndarray) -> np.ndarray:
    (shape, slots), features = plan, elements.shape[1:]
    require_allocatable(shape + features, elements.dtype)
    array = np.full((math.prod(shape), *features), padding)
    array[slots] = elements
    return array.reshape(shape + features)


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
