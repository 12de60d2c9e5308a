"""Making batches on the host: read, choose rows, write and transfer. Nothing here compiles."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal, TypeAlias

import numpy as np

from jtensor._arguments.errors import error, show
from jtensor._arguments.options import as_choice, as_flag
from jtensor._arguments.shapes import MAX_RANK, as_size, require_allocatable
from jtensor._arguments.types import (
    ArrayLike,
    DeviceLike,
    DTypeLike,
    IntLike,
    IntsLike,
    Nested,
    Operand,
)
from jtensor._batches.batch import Batch
from jtensor._batches.buckets import as_bucket_sizes
from jtensor._batches.fields import Field
from jtensor._batches.packing import plan_rows
from jtensor._batches.reading import Limits, Reader, Table
from jtensor._batches.segments import ID, NO_KEY
from jtensor._batches.sources import Source
from jtensor._batches.streaming import Stream
from jtensor._batches.writing import Layout, packed_layout, padded_layout, transfer, write
from jtensor._ops.padding import SIDES

Example: TypeAlias = Nested | Mapping[Any, Any]
"""An array, a list, or a dict of fields."""
Columns: TypeAlias = Mapping[Any, Any]
"""For each key, that field of every example."""
Keys: TypeAlias = str | Sequence[Hashable] | Set[Hashable]
PadValues: TypeAlias = Operand | Mapping[Any, Operand]
DTypes: TypeAlias = DTypeLike | Mapping[Any, DTypeLike | None]
PaddedLength: TypeAlias = IntsLike | tuple[IntsLike | None, ...] | None
Keep: TypeAlias = Literal["start", "end"]
_MAX_LENGTH = 2**31 - 1


def pad_stack(
    sequences: Sequence[Example] | Columns | ArrayLike,
    *,
    length: PaddedLength | Mapping[Any, PaddedLength] = None,
    rows: IntLike | None = None,
    count: IntLike | None = None,
    keys: Keys | None = None,
    value: PadValues = 0,
    side: Literal["right", "left"] = "right",
    truncate: bool = False,
    keep: Keep = "start",
    ragged_axes: IntLike = 1,
    dtype: DTypes | None = None,
    device: DeviceLike | None = None,
) -> Batch:
    r"""Put one sequence in each row, padded to a common length. Runs on the host.

    .. math:: \mathit{data}_{k, t} = \begin{cases} x^{(k)}_t & t < n_k \\
        \mathit{value} & \text{otherwise} \end{cases} \qquad (\text{right side})

    Args:
        sequences: A list of arrays, of lists or of dicts; or a dict of columns, such as a
            tokenizer's batched output. Sequences may be empty, and may have feature axes after the
            ragged ones. A dict's fields have one length, or are scalars such as a label. Positions
            where an ``attention_mask`` is 0 are cut out.
        length: A size; a list of bucket sizes, of which the smallest that fits is used; or None
            for the longest. With several ragged axes, a tuple gives one of these for each. A dict
            gives one for each field that is a sequence, and fields may then differ in length.
        rows: The number of rows, which adds empty ones to a short batch.
        count: The size of scalar fields, by default the number of rows.
        keys: The fields to take, by default all.
        value: The scalar to pad with, or a dict of them in which a missing key means 0. Without an
            entry of its own in a dict, an integer ``label`` or ``labels`` is padded with -100, and
            any other integer scalar field must have no spare places.
        side: ``"right"`` pads after the data, ``"left"`` before it.
        truncate: Whether a sequence that is too long is cut down.
        keep: Whether truncating keeps its ``"start"`` or its ``"end"``.
        ragged_axes: How many leading axes vary: 2 for images.
        dtype: The data's dtype, or a dict of them; by default the sequences' common one.
        device: A device, a sharding or a name such as ``"cuda:1"``. ``"host"`` gives NumPy arrays
            and starts no JAX backend, for a loader's worker processes.

    Returns:
        A :class:`Batch` of arrays ``[rows, length, ...]``. A scalar field is ``[count]``, with
        sequence ``k`` at index ``k``.

    Raises:
        ValueError: A sequence is too long, finds no row, or disagrees with the others. The
            message names it.
        TypeError: A sequence is traced, or is not numeric.

    Example:
        >>> batch = jt.pad_stack([[5, 6, 7], [8]], length=[2, 4, 8])
        >>> batch.data.tolist(), batch.segments.tolist()
        ([[5, 6, 7, 0], [8, 0, 0, 0]], [[1, 1, 1, 0], [2, 0, 0, 0]])
    """
    ragged_axes = as_size(ragged_axes, "ragged_axes", 1)
    if ragged_axes >= MAX_RANK:
        raise error(ValueError, f"ragged_axes must be below {MAX_RANK}, got {ragged_axes}")
    lengths, where = _by_segments_key(length), as_choice(side, SIDES, "side")
    table = Reader(keys, length, value, dtype, ragged_axes).read_all(sequences)
    limits = {
        key: _padded_sizes(each, table.extents[key].max(axis=0, initial=0).tolist())
        for key, each in lengths.items()
    }
    table.fit(limits, _part_to_keep(truncate, keep))
    size = len(table.places)
    rows = size if rows is None else as_size(rows, "rows")
    if rows < size:
        raise _too_few("rows", rows, size, rows)
    layouts = {k: padded_layout(table.extents[k], (rows, *limits[k]), where) for k in limits}
    return transfer(
        write(table, table.join(), layouts, _as_count(count, size, rows), value), device
    )


def pack(
    sequences: Sequence[Example] | Columns | ArrayLike,
    length: IntLike | Mapping[Any, IntLike],
    *,
    rows: IntLike | None = None,
    count: IntLike | None = None,
    keys: Keys | None = None,
    value: PadValues = 0,
    truncate: bool = False,
    keep: Keep = "start",
    dtype: DTypes | None = None,
    device: DeviceLike | None = None,
) -> Batch:
    r"""Put several whole sequences in each row, in as few rows as it can find. Runs on the host.

    .. math:: \sum_{k \,\in\, \text{row}} n_k \le \mathit{length}

    Within a row, sequences keep their input order. Rows with long sequences come first. For many
    batches of one shape, use :func:`pack_batches`.

    Args:
        sequences: A list of arrays, of lists or of dicts, or a dict of columns, as for
            :func:`pad_stack`.
        length: The size of a row, or a dict with a size for each field that is a sequence. Then
            ``segments`` is such a dict too, and an example has one row and one id in all fields.
        rows: The number of rows, which adds empty ones.
        count: The size of scalar fields, by default the number of sequences.
        keys: The fields to take, by default all.
        value: The scalar to pad with, or a dict of them, as for :func:`pad_stack`.
        truncate: Whether a sequence that is too long is cut down.
        keep: Whether truncating keeps its ``"start"`` or its ``"end"``.
        dtype: The data's dtype, or a dict of them; by default the sequences' common one.
        device: A device, a sharding, a name such as ``"cuda:1"``, or ``"host"`` for NumPy arrays.

    Returns:
        A :class:`Batch` of arrays ``[rows, length, ...]``. A scalar field is ``[count]``, with
        sequence ``k`` at index ``k``.

    Raises:
        ValueError: A sequence is too long, finds no row, or disagrees with the others. The
            message names it.
        TypeError: A sequence is traced, or is not numeric.

    Example:
        >>> batch = jt.pack([[5, 6, 7], [8, 9], [4]], 4)
        >>> batch.data.tolist(), batch.segments.tolist()
        ([[5, 6, 7, 4], [8, 9, 0, 0]], [[1, 1, 1, 3], [2, 2, 0, 0]])
        >>> pairs = {"source": [[5, 6, 7], [8]], "target": [[1], [2, 3]]}
        >>> segments = jt.pack(pairs, {"source": 4, "target": 3}).segments
        >>> segments["source"].tolist(), segments["target"].tolist()
        ([[1, 1, 1, 2]], [[1, 2, 2]])
    """
    limits = _row_sizes(length, minimum=0)
    table = Reader(keys, length, value, dtype).read_all(sequences)
    table.fit(limits, _part_to_keep(truncate, keep))
    lengths = np.concatenate([table.extents[key] for key in limits], axis=1)
    chosen, needed = plan_rows(lengths, sum(limits.values(), ()))
    rows = needed if rows is None else as_size(rows, "rows")
    if rows < needed:
        left_out = int(((chosen >= rows) & lengths.any(axis=1)).argmax())
        raise _too_few("rows", rows, needed, left_out, "; pack_batches starts another batch")
    count = _as_count(count, len(lengths), len(lengths))
    return transfer(
        write(table, table.join(), _layouts(table, chosen, rows, limits), count, value), device
    )


def pack_batches(
    sequences: Iterable[Example] | Columns | ArrayLike,
    length: IntLike | Mapping[Any, IntLike],
    *,
    rows: IntLike,
    count: IntLike | None = None,
    split: bool = False,
    skip: IntLike = 0,
    keys: Keys | None = None,
    value: PadValues = 0,
    truncate: bool = False,
    keep: Keep = "start",
    dtype: DTypes | None = None,
    device: DeviceLike | None = None,
) -> Iterator[Batch]:
    r"""Pack a stream, which may be endless, into batches of one shape. Runs on the host, lazily.

    .. math:: \sum_{k \,\in\, \text{row}} n_k \le \mathit{length} \qquad
        \left| \{ k \in \text{batch} \} \right| \le \mathit{count}

    It reads about 32 rows' worth of sequences ahead. Each row starts with those that have waited
    longest and ends with those that fill it best, so every element comes out once, a little out
    of order, and the same input gives the same batches. The last batch may have empty rows. Ids
    start from 1 in each batch. An empty sequence gets one only if it has scalar fields.

    An exception loses no other sequence. A bad sequence, or an error from the source, raises once,
    and the next call goes on. If the source ends straight after raising, as a generator does, the
    batches that were read come out first, and then every call raises that error.

    Args:
        sequences: An iterable of arrays, of lists or of dicts, or a dict of columns.
        length: The size of a row, or a dict with a size for each field that is a sequence. Then
            ``segments`` is such a dict too, and an example has one row and one id in all fields.
        rows: The number of rows in each batch.
        count: The most sequences in a batch, and the size of scalar fields, which need it.
        split: Whether a sequence that is too long is cut into pieces of ``length``. Each piece is
            a sequence, with a copy of the scalar fields. It is refused for several lengths.
        skip: How many batches to pass over without building them, to resume a run. An exception
            does not count as a batch, and is raised again.
        keys: The fields to take, by default all.
        value: The scalar to pad with, or a dict of them, as for :func:`pad_stack`.
        truncate: Whether a sequence that is too long is cut down instead.
        keep: Whether truncating keeps its ``"start"`` or its ``"end"``.
        dtype: The data's dtype, or a dict of them. By default it is the first sequence's, and
            wider in a batch that needs it.
        device: A device, a sharding, a name such as ``"cuda:1"``, or ``"host"`` for NumPy arrays.

    Returns:
        An iterator of :class:`Batch`, with arrays ``[rows, length, ...]``. A scalar field is
        ``[count]``, with id ``k + 1`` at index ``k``.

    Raises:
        ValueError: A sequence is too long, or disagrees with the first. The message gives its
            place in the stream. Or the stream has fewer than ``skip`` batches.
        TypeError: A sequence is traced, or is not numeric.

    Example:
        >>> for batch in jt.pack_batches([[1, 2, 3], [4, 5, 6, 7, 8]], 4, rows=1, split=True):
        ...     print(batch.data, batch.segments)
        [[1 2 3 8]] [[1 1 1 2]]
        [[4 5 6 7]] [[1 1 1 1]]
    """
    limits = _row_sizes(length, minimum=1)
    row_count, to_skip = as_size(rows, "rows", 1), as_size(skip, "skip")
    require_allocatable((row_count, *max(limits.values())), ID)
    most = None if count is None else as_size(count, "count", 1)
    kept, split = _part_to_keep(truncate, keep), as_flag(split, "split")
    if split and kept:
        raise error(ValueError, "at most one of split and truncate must be True, got both")
    if split and len(limits) > 1:
        message = "split must be False where length has several fields, whose pieces would not pair"
        raise error(ValueError, f"{message} up, got True; raise length, or pass truncate=True")
    reader, skipped = Reader(keys, length, value, dtype), 0
    stream = Stream(Source(sequences, reader.keys), reader, limits, kept, split)

    def next_batch() -> Batch | None:
        nonlocal skipped
        while (chosen := stream.peek(row_count, most)) and skipped < to_skip:
            stream.advance()
            skipped += 1
        if skipped < to_skip:
            message = f"skip must be at most the stream's {skipped} batches, got {to_skip}"
            raise error(ValueError, f"{message}; to resume, make the same stream again")
        if chosen is None:
            return None
        _require_count(stream.fields, most)
        table, joined, rows_of_examples = chosen
        layouts = _layouts(table, rows_of_examples, row_count, limits)
        batch = transfer(write(table, joined, layouts, most or 0, value), device)
        stream.advance()
        return batch

    # Unlike a generator, this iterator survives an exception.
    return iter(next_batch, None)


def _by_segments_key(length: Any) -> Mapping[Hashable, Any]:
    if not isinstance(length, Mapping):
        return {NO_KEY: length}
    if not length:
        raise error(ValueError, "length must have a size for at least one field, got an empty dict")
    return length


def _as_length(length: Any, minimum: int = 0) -> int:
    if (size := as_size(length, "length", minimum)) > _MAX_LENGTH:
        raise error(ValueError, f"length must be at most {_MAX_LENGTH}, got {size}")
    return size


def _row_sizes(length: Any, minimum: int) -> Limits:
    return {key: (_as_length(each, minimum),) for key, each in _by_segments_key(length).items()}


def _layouts(table: Table, chosen: np.ndarray, rows: int, limits: Limits) -> dict[Hashable, Layout]:
    return {key: packed_layout(table.extents[key], (rows, *limits[key]), chosen) for key in limits}


def _require_count(fields: list[Field], count: int | None) -> None:
    if count is None and (scalars := [field.key for field in fields if not field.ragged_axes]):
        raise error(
            ValueError,
            f"count must be given for the scalar field {show(scalars[0])}, got None; pass the most "
            "sequences that a batch may hold, or leave the field out with "
            f"keys={[field.key for field in fields if field.ragged_axes]}",
        )


def _part_to_keep(truncate: bool, keep: Keep) -> str | None:
    part = as_choice(keep, ("start", "end"), "keep")
    return part if as_flag(truncate, "truncate") else None


def _as_count(count: IntLike | None, sequences: int, default: int) -> int:
    size = default if count is None else as_size(count, "count")
    if size < sequences:
        raise _too_few("count", size, sequences, size)
    return size


def _too_few(name: str, given: int, needed: int, left_out: int, hint: str = "") -> Exception:
    message = f"{name} must be at least {needed} for these sequences, got {given}"
    return error(ValueError, f"{message}, which leaves no room for sequence {left_out}{hint}")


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
        return _as_length(length)
    buckets = as_bucket_sizes(length, "length")
    return _as_length(buckets[min(int(buckets.searchsorted(longest)), len(buckets) - 1)])
