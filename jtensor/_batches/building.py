"""Making batches on the host, with one transfer for each array and no compilation."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.dtypes import as_dtype
from jtensor._arguments.errors import error, show
from jtensor._arguments.host import host_cast, host_dtype, on_host
from jtensor._arguments.options import as_choice, as_flag
from jtensor._arguments.placement import as_sharding, place
from jtensor._arguments.shapes import MAX_RANK, as_size, require_allocatable
from jtensor._arguments.types import DeviceLike, DTypeLike
from jtensor._batches.batch import Batch
from jtensor._batches.buckets import as_bucket_sizes
from jtensor._batches.packing import plan_rows
from jtensor._batches.sequences import NO_KEY, Column, as_columns, show_extent
from jtensor._checking.storing import as_scalar
from jtensor._ops.padding import SIDES

_ID = np.dtype("int32")
_MAX_LENGTH = 2**31 - 1
# pack writes this many sequences at a time, which bounds its index arrays.
_SEQUENCES_PER_WRITE = 2048

Writer = Callable[[np.ndarray, np.ndarray], None]


def pad_stack(
    sequences: Any,
    *,
    length: Any = None,
    rows: Any = None,
    value: Any = 0,
    side: str = "right",
    truncate: bool = False,
    ragged_axes: int = 1,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Batch:
    r"""Put one sequence in each row, padded to a common length. Runs on the host.

    .. math:: \mathit{data}_{k, t} = \begin{cases} x^{(k)}_t & t < n_k \\
        \mathit{value} & \text{otherwise} \end{cases} \qquad (\text{right side})

    Args:
        sequences: A list of arrays, of lists, or of dicts of them. They may be empty, and may have
            feature axes after the ragged ones.
        length: A size; a list of bucket sizes, of which the smallest that fits is used; or None
            for the longest. With several ragged axes, a tuple gives one of these for each.
        rows: The number of rows, which adds empty ones to a short batch.
        value: The scalar to pad with, or a dict of them in which a missing key means 0.
        side: ``"right"`` pads after the data, ``"left"`` before it.
        truncate: Whether a sequence that is too long is cut down to its start.
        ragged_axes: How many leading axes vary: 2 for images.
        dtype: The data's dtype, or a dict of them; by default the sequences' common one.
        device: A device, a sharding or a name such as ``"cuda:1"``.

    Raises:
        ValueError: A sequence is too long, finds no row, or disagrees with the others. The
            message names it.
        TypeError: A sequence is traced.

    Gradient:
        None: differentiate with respect to the batch's ``data``.

    Example:
        >>> batch = jt.pad_stack([[5, 6, 7], [8]], length=[2, 4, 8])
        >>> batch.data.tolist(), batch.segments.tolist()
        ([[5, 6, 7, 0], [8, 0, 0, 0]], [[1, 1, 1, 0], [2, 0, 0, 0]])
    """
    ragged_axes, side = as_size(ragged_axes, "ragged_axes", 1), as_choice(side, SIDES, "side")
    if ragged_axes >= MAX_RANK:
        raise error(ValueError, f"ragged_axes must be below {MAX_RANK}, got {ragged_axes}")
    columns = as_columns(sequences, ragged_axes)
    sizes = _padded_sizes(length, columns[0].extents.max(axis=0, initial=0).tolist())
    extents = _fit(columns, sizes, truncate)
    count = len(extents)
    rows = count if rows is None else as_size(rows, "rows")
    if rows < count:
        raise _too_few_rows(rows, count, rows)
    require_allocatable((rows, *sizes), _ID)
    mask = _corner_mask(extents, sizes, side)
    segments = np.zeros((rows, *sizes), _ID)
    ids = np.arange(1, count + 1, dtype=_ID).reshape(count, *[1] * ragged_axes)
    np.copyto(segments[:count], ids, where=mask)

    def write(data: np.ndarray, elements: np.ndarray) -> None:
        data[:count][mask] = elements

    data = _fill_columns(columns, segments.shape, write, value, dtype)
    return _transfer(data, segments, device)


def pack(
    sequences: Any,
    length: Any,
    *,
    rows: Any = None,
    value: Any = 0,
    truncate: bool = False,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Batch:
    r"""Put several whole sequences in each row, in as few rows as it can find. Runs on the host.

    .. math:: \sum_{k \,\in\, \text{row}} n_k \le \mathit{length}

    Within a row, sequences keep their input order. Rows with long sequences come first.

    Args:
        sequences: A list of arrays, of lists, or of dicts of them, as for :func:`pad_stack`.
        length: The size of a row.
        rows: The number of rows, which adds empty ones.
        value: The scalar to pad with, or a dict of them in which a missing key means 0.
        truncate: Whether a sequence that is too long is cut down to its start.
        dtype: The data's dtype, or a dict of them; by default the sequences' common one.
        device: A device, a sharding or a name such as ``"cuda:1"``.

    Raises:
        ValueError: A sequence is too long, finds no row, or disagrees with the others. The
            message names it.
        TypeError: A sequence is traced.

    Gradient:
        None: differentiate with respect to the batch's ``data``.

    Example:
        >>> batch = jt.pack([[5, 6, 7], [8, 9], [4]], 4)
        >>> batch.data.tolist(), batch.segments.tolist()
        ([[5, 6, 7, 4], [8, 9, 0, 0]], [[1, 1, 1, 3], [2, 2, 0, 0]])
    """
    length, columns = as_size(length, "length"), as_columns(sequences, 1)
    lengths = _fit(columns, (length,), truncate)[:, 0]
    starts, needed = plan_rows(lengths, length)
    rows = needed if rows is None else as_size(rows, "rows")
    if rows < needed:
        raise _too_few_rows(rows, needed, int(((starts >= rows * length) & (lengths > 0)).argmax()))
    require_allocatable((rows, length), _ID)

    def write(data: np.ndarray, elements: np.ndarray) -> None:
        slots = data.reshape(rows * length, *data.shape[2:])
        done = 0
        for first in range(0, len(lengths), _SEQUENCES_PER_WRITE):
            part = slice(first, first + _SEQUENCES_PER_WRITE)
            sizes = lengths[part]
            targets = np.repeat(starts[part] - (sizes.cumsum() - sizes), sizes)
            targets += np.arange(len(targets))
            slots[targets] = elements[done : done + len(targets)]
            done += len(targets)

    data = _fill_columns(columns, (rows, length), write, value, dtype)
    segments = np.zeros((rows, length), _ID)
    write(segments, np.repeat(np.arange(1, len(lengths) + 1, dtype=_ID), lengths))
    return _transfer(data, segments, device)


def _padded_sizes(length: Any, longest: list[int]) -> tuple[int, ...]:
    per_axis = len(longest) > 1 and isinstance(length, tuple)
    if per_axis and len(length) != len(longest):
        message = f"length must have an entry for each of {len(longest)} ragged axes"
        raise error(ValueError, f"{message}, got {show(length)}; bucket sizes go in a list")
    return tuple(map(_padded_size, length if per_axis else [length] * len(longest), longest))


def _padded_size(length: Any, longest: int) -> int:
    if length is None:
        return longest
    if not isinstance(length, list | tuple | range) and getattr(length, "ndim", 0) == 0:
        return as_size(length, "length")
    buckets = as_bucket_sizes(length, "length")
    return int(buckets[min(int(buckets.searchsorted(longest)), len(buckets) - 1)])


def _fit(columns: list[Column], sizes: tuple[int, ...], truncate: bool) -> np.ndarray:
    """The sequences' extents, once none exceeds ``sizes``."""
    if max(sizes) > _MAX_LENGTH:
        raise error(ValueError, f"length must be at most {_MAX_LENGTH}, got {max(sizes)}")
    truncate, too_long = as_flag(truncate, "truncate"), columns[0].extents > sizes
    if too_long.any():
        if not truncate:
            index = int(too_long.any(axis=1).argmax())
            raise error(
                ValueError,
                f"sequence {index} must fit in length {show_extent(sizes)}, got length "
                f"{show_extent(columns[0].extents[index])}; raise length, or pass truncate=True "
                "to keep its start",
            )
        for column in columns:
            column.truncate(sizes)
    return columns[0].extents


def _too_few_rows(rows: int, needed: int, homeless: int) -> Exception:
    message = f"rows must be at least {needed} for these sequences, got {rows}"
    return error(ValueError, f"{message}, which leaves no room for sequence {homeless}")


def _corner_mask(extents: np.ndarray, sizes: tuple[int, ...], side: str) -> np.ndarray:
    mask: Any = None
    for axis, size in enumerate(sizes):
        steps = np.arange(size, dtype=_ID)[:: 1 if side == "right" else -1]
        inside = steps < extents[:, axis, None].astype(_ID)
        inside = inside.reshape(len(extents), *[1] * axis, size)
        mask = inside if mask is None else mask[..., None] & inside
    return mask


def _for_column(option: Any, columns: list[Column], name: str, default: Any) -> list[Any]:
    """An option for each column, from one for all or from a dict."""
    if not isinstance(option, Mapping):
        return [option] * len(columns)
    keys = [column.key for column in columns if column.key is not NO_KEY]
    if not option.keys() <= set(keys):
        message = f"{name} must use only the sequences' keys {show(keys)}, got {show(list(option))}"
        raise error(ValueError, message)
    return [option.get(column.key, default) for column in columns]


def _fill_columns(
    columns: list[Column],
    shape: tuple[int, ...],
    write: Writer,
    value: Any,
    dtype: DTypeLike | None,
) -> dict[Any, np.ndarray]:
    values = _for_column(value, columns, "value", 0)
    dtypes = _for_column(dtype, columns, "dtype", None)
    filled = {}
    for column, padding, wanted in zip(columns, values, dtypes, strict=True):
        name = "value" if column.key is NO_KEY else f"value for {show(column.key)}"
        scalar = on_host(as_scalar(padding, name), name)
        wanted = None if wanted is None else as_dtype(wanted)
        elements = column.elements(wanted, host_dtype(scalar))
        padding = host_cast(scalar, elements.dtype, name)
        require_allocatable(shape + elements.shape[1:], elements.dtype)
        filled[column.key] = np.full(shape + elements.shape[1:], padding)
        write(filled[column.key], elements)
    return filled


def _transfer(
    data: dict[Any, np.ndarray], segments: np.ndarray, device: DeviceLike | None
) -> Batch:
    arrays: list[Any] = [*data.values(), segments]
    if device is None:
        arrays = jax.device_put(arrays)
    else:
        as_sharding(device, max((array.shape for array in arrays), key=len))
        arrays = [place(array, _sharding_for(array, device)) for array in arrays]
    placed = dict(zip(data, arrays, strict=False))
    return Batch(placed.get(NO_KEY, placed), arrays[-1])


def _sharding_for(array: np.ndarray, device: DeviceLike) -> Sharding:
    """A spec that shards feature axes applies to each array as far as its axes go."""
    if isinstance(device, NamedSharding):
        device = device.update(spec=PartitionSpec(*device.spec[: array.ndim]))
    return as_sharding(device, array.shape)
