"""The last steps of building a batch: writing NumPy arrays to a plan, and moving them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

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
from jtensor._batches.reading import Sequences
from jtensor._batches.segments import ID
from jtensor._checking.storing import as_scalar

PadValues: TypeAlias = Operand | Mapping[Any, Operand]
DTypes: TypeAlias = DTypeLike | Mapping[Any, DTypeLike | None]


class Plan(NamedTuple):
    """Where sequences go: end to end in ``order``, over the True slots of ``mask``."""

    mask: np.ndarray
    order: Sequence[int]
    scalar_slots: int
    guides: int = 0
    """The first sequences may be there only to lend the others their dtypes and features."""


def corner_mask(extents: np.ndarray, shape: Shape, side: str = "right") -> np.ndarray:
    """For each row of ``shape``, a box of its extents. Rows beyond ``extents`` are empty."""
    require_allocatable(shape, ID)
    rows, *sizes = shape
    limits = np.zeros((rows, len(sizes)), ID)
    limits[: len(extents)] = extents
    mask: Any = None
    for axis, size in enumerate(sizes):
        steps = np.arange(size, dtype=ID)[:: 1 if side == "right" else -1]
        inside = (steps < limits[:, axis, None]).reshape(rows, *[1] * axis, size)
        mask = inside if mask is None else mask[..., None] & inside
    return mask


def write(sequences: Sequences, plan: Plan, value: PadValues, dtype: DTypes | None) -> Batch:
    """A batch of NumPy arrays, which share no memory with the sequences."""
    keys, sizes = [column.key for column in sequences.columns], sequences.extents.prod(axis=1)
    values, dtypes = _for_keys(value, keys, "value", 0), _for_keys(dtype, keys, "dtype", None)
    data = {}
    for column, padding, wanted in zip(sequences.columns, values, dtypes, strict=True):
        name = "value" if column.key is NO_KEY else f"value for {show(column.key)}"
        scalar = on_host(as_scalar(padding, name), name)
        wanted = None if wanted is None else as_dtype(wanted)
        if column.ragged_axes:
            mask, order, lent = plan.mask, plan.order, sizes[: plan.guides].sum()
        else:
            require_allocatable((plan.scalar_slots,), ID)
            mask = np.arange(plan.scalar_slots) < len(sequences) - plan.guides
            order, lent = range(len(sequences)), plan.guides
        elements = column.elements(order, wanted, host_dtype(scalar))[lent:]
        data[column.key] = _spread(elements, mask, host_cast(scalar, elements.dtype, name))
    placed = np.array(plan.order[plan.guides :], ID)
    ids = (placed + (1 - plan.guides)).repeat(sizes[placed])
    return Batch(data.get(NO_KEY, data), _spread(ids, plan.mask, np.zeros((), ID)))


def _spread(elements: np.ndarray, mask: np.ndarray, padding: np.ndarray) -> np.ndarray:
    shape = mask.shape + elements.shape[1:]
    require_allocatable(shape, elements.dtype)
    array = np.full(shape, padding)
    array[mask] = elements
    return array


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
