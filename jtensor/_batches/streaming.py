"""Packing a stream while seeing only a little of it, and going on after errors."""

import bisect
import contextlib
import itertools
import operator
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jtensor._batches.columns import Field, read_item, refuse_record
from jtensor._batches.packing import Lengths, fill_row
from jtensor._batches.reading import Options, Table, clean_dict, fields_of
from jtensor._batches.segments import NO_KEY
from jtensor._batches.sources import END, Source
from jtensor._batches.tokenized import padding_token

# The look-ahead holds this many rows' worth of elements. Where that takes over _MAX_WAITING
# examples they are short, and two rows' worth fill a row as well.
_ROWS_AHEAD = 32
_MAX_WAITING = 1024
# To fill several fields at once, the packer needs at least this many examples to choose from.
_MIN_WAITING = 256


class Entry(NamedTuple):
    """An example, or a piece of one, that fits a row."""

    lengths: Lengths
    place: int
    """The example's index in the stream."""
    example: Any


class Reader:
    """Copies examples into entries. The first that is valid fixes the fields for all."""

    def __init__(
        self, options: Options, limits: dict[Hashable, int], keep: str | None, split: bool
    ) -> None:
        self.options, self.limits, self.keep, self.split = options, limits, keep, split
        self.capacity = tuple(limits.values())
        self.has_target = options.has_target
        self.padding_token: int | None = None
        self.fields: list[Field] = []
        self.keys: list[Hashable] = []
        self.first: tuple[Any, int] | None = None
        """The first example's keys, if it is a dict, and its place."""
        self.measured_keys: list[Hashable] = []
        """Once every field has its template, the keys whose items give an entry's lengths."""

    def entries(self, example: Any, place: int) -> list[Entry]:
        first = self.first or (example, place)
        if self.options.keys or type(first[0]) is dict or isinstance(first[0], Mapping):
            if self.has_target and self.padding_token is None:
                self.padding_token = padding_token(example)
            example = clean_dict(example, place, first, self.padding_token, self.options)
        if self.measured_keys:
            # The usual case leaves all other checks to `read_batch`, which makes them in bulk.
            try:
                copy = {
                    key: _copy(example if key is NO_KEY else example[key], key is NO_KEY)
                    for key in self.keys
                }
                lengths = tuple([len(copy[key]) for key in self.measured_keys])
                if all(lengths) and all(map(operator.le, lengths, self.capacity)):
                    return [Entry(lengths, place, copy.get(NO_KEY, copy))]
            except (TypeError, ValueError):
                pass
        fields = self.fields or fields_of(example, place, self.options)
        table = Table([example], [place], fields)
        if not self.split:
            advice = "pass split=True to cut it into pieces, " * (len(self.limits) == 1)
            table.fit({key: (size,) for key, size in self.limits.items()}, self.keep, advice)
        arrays = table.join()
        if not self.fields:
            keys = dict.fromkeys(example) if isinstance(example, Mapping) else None
            self.fields, self.keys, self.first = fields, [f.key for f in fields], (keys, place)
        self._learn_templates(arrays)
        return self._pieces(table)

    def _learn_templates(self, arrays: list[np.ndarray | None]) -> None:
        for field, array in zip(self.fields, arrays, strict=True):
            if field.template is None and array is not None and len(array):
                field.template = array[:0].copy()
        if all(field.template is not None for field in self.fields):
            keys = {field.segments_key: field.key for field in self.fields if field.ragged_axes}
            self.measured_keys = [keys[key] for key in self.limits]

    def _pieces(self, table: Table) -> list[Entry]:
        """Only with ``split`` is there more than one."""
        lengths = [int(table.extents[key][0, 0]) for key in self.limits]
        has_scalars = not all(field.ragged_axes for field in self.fields)
        step, entries = self.capacity[0] if self.split else max(self.capacity), []
        # An empty example matters only for its scalar fields.
        for start in range(0, max(*lengths, has_scalars), step):
            piece = {}
            for column in table.columns:
                item, field = column.items[0], column.field
                piece[field.key] = _copy(item[start : start + step] if field.ragged_axes else item)
            sizes = tuple(min(length - start, step) for length in lengths)
            entries.append(Entry(sizes, table.places[0], piece.get(NO_KEY, piece)))
        return entries

    def read_batch(self, entries: Sequence[Entry]) -> tuple[Table, list[np.ndarray | None]]:
        _, places, examples = zip(*entries, strict=True)
        table = Table(examples, places, self.fields)
        return table, table.join()


def _copy(item: Any, may_be_record: bool = False) -> Any:
    """A source may reuse its buffers, even inside lists, while an entry waits."""
    if type(item) is np.ndarray:
        return item.copy()
    if type(item) is int or type(item) is float:
        return item
    if type(item) is list and set(map(type, item)) == {int}:
        with contextlib.suppress(OverflowError):
            return np.fromiter(item, np.int64, len(item))
    if may_be_record:
        refuse_record(item, "")
    array = read_item(item, "")
    return array.tolist() if array.dtype == object else array.copy()


class Stream:
    """Chooses each batch's entries. An exception leaves it ready to go on."""

    def __init__(self, source: Source, reader: Reader, rows: int, count: int | None) -> None:
        self.source, self.reader, self.rows, self.count = source, reader, rows, count
        self.serials = itertools.count()
        self.by_age: OrderedDict[int, Lengths] = OrderedDict()
        self.by_lengths: dict[Lengths, deque[tuple[int, Entry]]] = {}
        self.load = [0] * len(reader.capacity)
        """The waiting elements, with one more for each entry so that empty ones count."""
        self.chosen: list[tuple[int, int, Entry]] = []
        """The next batch so far: each entry with its serial number and its row."""
        self.rows_filled = 0

    def peek(self) -> tuple[Table, list[np.ndarray | None], np.ndarray] | None:
        """The next batch's examples, their joined columns and their rows. None at the end."""
        while self.rows_filled < self.rows and len(self.chosen) != self.count:
            self._refill()
            if not self.by_age:
                break
            self._choose_row()
        if not self.chosen:
            if self.source.last_error:
                raise self.source.last_error
            return None
        self.chosen.sort()
        _, rows, entries = zip(*self.chosen, strict=True)
        try:
            return *self.reader.read_batch(entries), np.array(rows)
        except ValueError as failure:
            raise self._drop_first_bad(entries) or failure from None

    def advance(self) -> None:
        self.chosen, self.rows_filled = [], 0

    def _drop_first_bad(self, entries: Sequence[Entry]) -> Exception | None:
        """Find the first entry that spoils the batch, and return its error."""

        def error_up_to(last: int) -> Exception | None:
            try:
                self.reader.read_batch(entries[: last + 1])
            except ValueError as failure:
                return failure
            return None

        bad = bisect.bisect(range(len(entries)), False, key=lambda i: bool(error_up_to(i)))
        del self.chosen[bad]
        if not self.chosen:
            self.advance()
        return error_up_to(bad)

    def _refill(self) -> None:
        capacity, by_age = self.reader.capacity, self.by_age
        least = _MIN_WAITING if len(capacity) > 1 else 0
        usual, short = ([rows * size for size in capacity] for rows in (_ROWS_AHEAD, 2))
        while len(by_age) < least or all(
            map(operator.lt, self.load, usual if len(by_age) < _MAX_WAITING else short)
        ):
            if (example := self.source.read()) is END:
                return
            for entry in self.reader.entries(example, self.source.place):
                by_age[serial := next(self.serials)] = entry.lengths
                self.by_lengths.setdefault(entry.lengths, deque()).append((serial, entry))
                for field, length in enumerate(entry.lengths):
                    self.load[field] += length + 1

    def _choose_row(self) -> None:
        mean = [load / len(self.by_age) for load in self.load]
        row = fill_row(self.by_lengths, self.by_age.values(), self.reader.capacity, mean)
        for lengths in itertools.islice(row, self.count and self.count - len(self.chosen)):
            serial, entry = (queue := self.by_lengths[lengths]).popleft()
            if not queue:
                del self.by_lengths[lengths]
            del self.by_age[serial]
            for field, length in enumerate(lengths):
                self.load[field] -= length + 1
            self.chosen.append((serial, self.rows_filled, entry))
        self.rows_filled += 1
