"""Making batches on the host: read, plan, write and transfer. Nothing here compiles."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from jtensor._arguments.errors import error, show
from jtensor._arguments.options import as_choice, as_flag
from jtensor._arguments.shapes import MAX_RANK, as_size, require_allocatable
from jtensor._arguments.types import ArrayLike, DeviceLike, IntLike, IntsLike
from jtensor._batches.batch import Batch
from jtensor._batches.buckets import as_bucket_sizes
from jtensor._batches.packing import plan_rows
from jtensor._batches.planning import packed_plan, padded_plan
from jtensor._batches.reading import Columns, Example, Keys, as_keys, read_sequences
from jtensor._batches.segments import ID
from jtensor._batches.streaming import Entry, LookAhead, Stream
from jtensor._batches.writing import DTypes, PadValues, transfer, write
from jtensor._ops.padding import SIDES

Keep: TypeAlias = Literal["start", "end"]


def pad_stack(
    sequences: Sequence[Example] | Columns | ArrayLike,
    *,
    length: IntsLike | tuple[IntsLike | None, ...] | None = None,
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
            ragged ones. A dict's fields have one length, or are scalars such as a label.
        length: A size; a list of bucket sizes, of which the smallest that fits is used; or None
            for the longest. With several ragged axes, a tuple gives one of these for each.
        rows: The number of rows, which adds empty ones to a short batch.
        count: The size of scalar fields, by default the number of rows.
        keys: The fields to take, by default all.
        value: The scalar to pad with, or a dict of them in which a missing key means 0.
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
    read = read_sequences(sequences, keys, ragged_axes)
    sizes = _padded_sizes(length, read.extents.max(axis=0, initial=0).tolist())
    read.fit(sizes, _part_to_keep(truncate, keep))
    rows = len(read) if rows is None else as_size(rows, "rows")
    if rows < len(read):
        raise _too_few("rows", rows, len(read), rows)
    plan = padded_plan(read.extents, (rows, *sizes), as_choice(side, SIDES, "side"))
    return transfer(write(read, plan, _as_count(count, len(read), rows), value, dtype), device)


def pack(
    sequences: Sequence[Example] | Columns | ArrayLike,
    length: IntLike,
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
        length: The size of a row.
        rows: The number of rows, which adds empty ones.
        count: The size of scalar fields, by default the number of sequences.
        keys: The fields to take, by default all.
        value: The scalar to pad with, or a dict of them in which a missing key means 0.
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
    """
    length, read = as_size(length, "length"), read_sequences(sequences, keys, 1)
    read.fit((length,), _part_to_keep(truncate, keep))
    lengths = read.extents[:, 0]
    homes, needed = plan_rows(lengths, length)
    rows = needed if rows is None else as_size(rows, "rows")
    if rows < needed:
        homeless = int(((homes >= rows) & (lengths > 0)).argmax())
        raise _too_few("rows", rows, needed, homeless, "; pack_batches starts another batch")
    plan, count = (
        packed_plan(lengths, homes, (rows, length)),
        _as_count(count, len(read), len(read)),
    )
    return transfer(write(read, plan, count, value, dtype), device)


def pack_batches(
    sequences: Iterable[Example] | Columns | ArrayLike,
    length: IntLike,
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

    Args:
        sequences: An iterable of arrays, of lists or of dicts, or a dict of columns.
        length: The size of a row.
        rows: The number of rows in each batch.
        count: The most sequences in a batch, and the size of scalar fields, which need it.
        split: Whether a sequence that is too long is cut into pieces of ``length``. Each piece is
            a sequence, with a copy of the scalar fields.
        skip: How many batches to pass over without building them, to resume a run.
        keys: The fields to take, by default all.
        value: The scalar to pad with, or a dict of them in which a missing key means 0.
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
            place in the stream.
        TypeError: A sequence is traced, or is not numeric.

    Example:
        >>> for batch in jt.pack_batches([[1, 2, 3], [4, 5, 6, 7, 8]], 4, rows=1, split=True):
        ...     print(batch.data, batch.segments)
        [[1 2 3 8]] [[1 1 1 2]]
        [[4 5 6 7]] [[1 1 1 1]]
    """
    shape = as_size(rows, "rows", 1), as_size(length, "length", 1)
    require_allocatable(shape, ID)
    most, skip = None if count is None else as_size(count, "count", 1), as_size(skip, "skip")
    kept, split = _part_to_keep(truncate, keep), as_flag(split, "split")
    if split and kept:
        raise error(ValueError, "at most one of split and truncate must be True, got both")
    stream = Stream(sequences, as_keys(keys), shape[1], kept, split, most is not None)
    waiting = LookAhead(stream, shape[1])

    def build(chosen: list[list[Entry]]) -> Batch:
        placed = list(itertools.chain.from_iterable(chosen))
        order = np.argsort([entry.ticket for entry in placed])
        read = stream.read([placed[index] for index in order.tolist()])
        homes = np.arange(len(chosen)).repeat(list(map(len, chosen)))[order]
        plan = packed_plan(read.extents[1:, 0], homes, shape)._replace(guides=1)
        return transfer(write(read, plan, most or 0, value, dtype), device)

    def batches() -> Iterator[Batch]:
        for number in itertools.count():
            if not (chosen := waiting.next_batch(shape[0], most)):
                return
            if number >= skip:
                yield build(chosen)

    return batches()


def _part_to_keep(truncate: bool, keep: Keep) -> str | None:
    part = as_choice(keep, ("start", "end"), "keep")
    return part if as_flag(truncate, "truncate") else None


def _as_count(count: IntLike | None, sequences: int, default: int) -> int:
    size = default if count is None else as_size(count, "count")
    if size < sequences:
        raise _too_few("count", size, sequences, size)
    return size


def _too_few(name: str, given: int, needed: int, homeless: int, hint: str = "") -> Exception:
    message = f"{name} must be at least {needed} for these sequences, got {given}"
    return error(ValueError, f"{message}, which leaves no room for sequence {homeless}{hint}")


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
