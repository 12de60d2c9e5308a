"""Deciding which sequences of a stream share a row, while seeing only a little of it."""

import itertools
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.foreign import is_torch
from jtensor._arguments.host import host_array
from jtensor._batches.columns import NO_KEY, is_scalar_item
from jtensor._batches.reading import Example, Sequences, fields_of, fields_of_columns

# The look-ahead holds this many rows' worth of elements. Where that takes over _PLENTY sequences
# they are short, and two rows' worth fill a row as well.
_ROWS_AHEAD = 32
_PLENTY = 1024
_MUTABLE = (np.ndarray, list)


class Entry(NamedTuple):
    """A sequence, or a piece of one, that fits a row."""

    ticket: int
    """Its turn among the entries."""
    size: int
    place: int
    """Its sequence's index in the stream."""
    example: Example


class Stream:
    """Reads an iterable into entries, and hands chosen ones back as `Sequences`."""

    def __init__(
        self,
        source: Any,
        keys: list[Hashable] | None,
        length: int,
        keep: str | None,
        split: bool,
        has_count: bool,
    ) -> None:
        self.examples = _as_examples(source, keys)
        self.keys, self.length, self.keep, self.split = keys, length, keep, split
        self.has_count = has_count
        self.guide: Entry | None = None
        """The first entry with elements. Read again with each batch, it keeps them all alike."""

    def __iter__(self) -> Iterator[Entry]:
        tickets, measured = itertools.count(), NO_KEY
        for place, example in enumerate(self.examples):
            try:
                example = _snapshot(example, self.keys)
                size = len(example if measured is NO_KEY else example[measured])
            except (TypeError, LookupError):
                size = 0  # The full reading says what is wrong.
            if 0 < size <= self.length and self.guide and self.guide.size:
                yield Entry(next(tickets), size, place, example)
                continue
            sequences = self.read([Entry(0, size, place, example)])
            measured = sequences.ragged[0].key
            for size, piece in self._pieces(sequences):
                entry = Entry(next(tickets), size, place, piece)
                self.guide = self.guide if self.guide and self.guide.size else entry
                yield entry

    def read(self, entries: list[Entry]) -> Sequences:
        """The guide, and then the entries."""
        _, _, places, examples = zip(*filter(None, [self.guide]), *entries, strict=True)
        return Sequences(fields_of(examples, self.keys, places), 1, places)

    def _pieces(self, sequences: Sequences) -> Iterator[tuple[int, Example]]:
        """What the last of these sequences puts into batches."""
        if sequences.scalar_keys and not self.has_count:
            raise error(
                ValueError,
                f"count must be given for the scalar field {show(sequences.scalar_keys[0])}, got "
                "None; pass the most sequences that a batch may hold, or leave the field out with "
                f"keys={[column.key for column in sequences.ragged]}",
            )
        if not self.split:
            sequences.fit((self.length,), self.keep, "pass split=True to cut it into pieces, ")
        size = int(sequences.extents[-1, 0])
        # An empty sequence matters only for its scalar fields.
        for start in range(0, size or bool(sequences.scalar_keys), self.length):
            piece = sequences.piece(-1, slice(start, start + self.length))
            yield min(size - start, self.length), _snapshot(piece, None)


def _as_examples(source: Any, keys: list[Hashable] | None) -> Iterator[Any]:
    if isinstance(source, Mapping):
        fields = fields_of_columns(source, keys)
        return (dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True))
    if getattr(source, "ndim", 0) > 1:
        return iter(host_array(source, "sequences"))
    # A PyTorch dataset may have only __getitem__.
    is_iterable = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    if is_iterable and not is_scalar_item(source):
        return iter(source)
    raise wrong_type("sequences", "an iterable of sequences, or a dict of columns", source)


def _snapshot(example: Any, keys: list[Hashable] | None) -> Any:
    """A copy, since a source may reuse its buffers while an entry waits."""
    if isinstance(example, _MUTABLE):
        return example.copy()
    if type(example) is dict or isinstance(example, Mapping):
        return {key: _copy(example[key]) for key in keys or example}
    return _copy(example)


def _copy(item: Any) -> Any:
    if isinstance(item, _MUTABLE):
        return item.copy()
    return item.detach().clone() if type(item) is not int and is_torch(item) else item


class LookAhead:
    """The entries that have been read and wait for a row."""

    def __init__(self, entries: Iterable[Entry], length: int) -> None:
        self.entries, self.length = iter(entries), length
        self.by_age: OrderedDict[int, int] = OrderedDict()
        self.by_size: dict[int, deque[Entry]] = {}
        self.load = 0
        """Elements, and one more for each entry so that empty ones count."""

    def next_batch(self, rows: int, count: int | None) -> list[list[Entry]]:
        """Up to ``rows`` rows with up to ``count`` entries in all; none once the stream ends."""
        batch: list[list[Entry]] = []
        left = float("inf") if count is None else count
        while len(batch) < rows and left and self._refill():
            batch.append(self._next_row(left))
            left -= len(batch[-1])
        return batch

    def _refill(self) -> bool:
        while self.load < self.length * (_ROWS_AHEAD if len(self.by_age) < _PLENTY else 2):
            entry = next(self.entries, None)
            if entry is None:
                break
            self.by_age[entry.ticket] = entry.size
            self.by_size.setdefault(entry.size, deque()).append(entry)
            self.load += entry.size + 1
        return bool(self.by_age)

    def _next_row(self, most: float) -> list[Entry]:
        """The oldest entries, so that none waits for ever, and then those that fill the rest."""
        row: list[Entry] = []
        room = self.length
        # A gap of about two entries is the easiest to fill exactly.
        gap = self.load // len(self.by_age)
        while self.by_age and len(row) < most:
            size: int | None = next(iter(self.by_age.values()))
            if size and room < self.length and size > room - gap:
                size = self._best_size(room)
            if size is None:
                break
            row.append(self._take(size))
            room -= size
        return row

    def _best_size(self, room: int) -> int | None:
        """The size that fills ``room``, or one of two that do, or else the largest that fits."""
        sizes = self.by_size
        if room in sizes:
            return room
        if not room:
            return None
        for size in sizes:
            if room - size in sizes and (2 * size != room or len(sizes[size]) > 1):
                return size
        return max(filter(room.__ge__, sizes), default=None)

    def _take(self, size: int) -> Entry:
        entry = self.by_size[size].popleft()
        if not self.by_size[size]:
            del self.by_size[size]
        del self.by_age[entry.ticket]
        self.load -= size + 1
        return entry
