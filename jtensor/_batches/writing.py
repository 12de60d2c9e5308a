"""The last steps of building a batch: writing NumPy arrays to a plan, and moving them."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.dtypes import as_dtype
from jtensor._arguments.errors import error, show
from jtensor._arguments.host import host_cast, host_dtype, on_host
from jtensor._arguments.placement import as_sharding, place, shard_count
from jtensor._arguments.shapes import require_allocatable
from jtensor._arguments.types import DeviceLike, DTypeLike, Operand, Shape
from jtensor._batches.batch import Batch
from jtensor._batches.columns import NO_KEY
from jtensor._batches.planning import Plan
from jtensor._batches.reading import Sequences
from jtensor._batches.segments import ID
from jtensor._checking.storing import as_scalar

PadValues: TypeAlias = Operand | Mapping[Any, Operand]
DTypes: TypeAlias = DTypeLike | Mapping[Any, DTypeLike | None]


def write(
    sequences: Sequences, plan: Plan, count: int, value: PadValues, dtype: DTypes | None
) -> Batch:
    """A batch of NumPy arrays, with ``count`` entries in scalar fields. All are copies."""
    keys, sizes = [column.key for column in sequences.columns], sequences.extents.prod(axis=1)
    values, dtypes = _for_keys(value, keys, "value", 0), _for_keys(dtype, keys, "dtype", None)
    data, placed = {}, len(sequences) - plan.guides
    for column, padding, wanted in zip(sequences.columns, values, dtypes, strict=True):
        name = "value" if column.key is NO_KEY else f"value for {show(column.key)}"
        scalar = on_host(as_scalar(padding, name), name)
        wanted = None if wanted is None else as_dtype(wanted)
        elements = column.elements(wanted, host_dtype(scalar))
        padding = host_cast(scalar, elements.dtype, name)
        if column.ragged_axes:
            own = elements[sizes[: plan.guides].sum() :]
            data[column.key] = _spread(own, plan.shape, plan.slots, padding)
        else:
            data[column.key] = _spread(elements[plan.guides :], (count,), slice(placed), padding)
    ids = np.arange(1, placed + 1, dtype=ID).repeat(sizes[plan.guides :])
    return Batch(data.get(NO_KEY, data), _spread(ids, plan.shape, plan.slots, np.zeros((), ID)))


def _spread(
    elements: np.ndarray, shape: Shape, slots: np.ndarray | slice, padding: np.ndarray
) -> np.ndarray:
    features = elements.shape[1:]
    require_allocatable(shape + features, elements.dtype)
    array = np.full((math.prod(shape), *features), padding)
    array[slots] = elements
    return array.reshape(shape + features)


def _for_keys(option: Any, keys: list[Hashable], name: str, default: Any) -> list[Any]:
    """An option for each field, from one for all or from a dict."""
    if not isinstance(option, Mapping):
        return [option] * len(keys)
    known = [key for key in keys if key is not NO_KEY]
    if not option.keys() <= set(known):
        message = f"{name} must use only the sequences' keys {show(known)}"
        raise error(ValueError, f"{message}, got {show(list(option))}")
    return [option.get(key, default) for key in keys]


def is_host(device: DeviceLike | None) -> bool:
    return isinstance(device, str) and device == "host"


def transfer(batch: Batch, device: DeviceLike | None) -> Batch:
    """Move a batch with one transfer for each array."""
    if is_host(device):
        return batch
    data = batch.data if isinstance(batch.data, dict) else {NO_KEY: batch.data}
    arrays: list[Any] = [*data.values(), batch.segments]
    if device is None:
        arrays = jax.device_put(arrays)
    else:
        as_sharding(device, max((array.shape for array in arrays), key=len))
        arrays = [place(array, _sharding_for(array, device)) for array in arrays]
    placed = dict(zip(data, arrays, strict=False))
    return Batch(placed.get(NO_KEY, placed), arrays[-1])


def _sharding_for(array: np.ndarray, device: DeviceLike) -> Sharding:
    """A spec applies to each array as far as its axes go, and to a scalar field if it divides."""
    if isinstance(device, NamedSharding):
        spec = tuple(device.spec[: array.ndim])
        if array.ndim == len(spec) == 1 and len(array) % shard_count(device.mesh, spec[0]):
            spec = ()
        device = device.update(spec=PartitionSpec(*spec))
    return as_sharding(device, array.shape)
