"""Packing a stream while seeing only a little of it, and going on after errors."""

import bisect
import itertools
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from jtensor._arguments.errors import error
from jtensor._batches.fields import Field
from jtensor._batches.packing import Lengths, fill_row
from jtensor._batches.reading import Limits, Reader, Table
from jtensor._batches.segments import NO_KEY
from jtensor._batches.sources import END, Source

# The look-ahead holds this many rows' worth of elements. Where that takes over _MAX_WAITING
# examples they are short, and two rows' worth fill a row as well.
_ROWS_AHEAD = 32
_MAX_WAITING = 1024
# To fill several fields at once, the packer needs at least this many examples to choose from.
_MIN_WAITING = 256
# How many waiting examples give each field's mean length.
_SAMPLE = 64

Entry = tuple[int, int, list[Any]]
"""An example or a piece of one: its serial number, its place in the stream, and its items."""
Chosen = tuple[int, int, list[Any], int]
"""An entry, and then its row."""
JoinedBatch = tuple[Table, list[np.ndarray | None], np.ndarray]
"""A table, its joined columns and each example's row."""


class Stream:
    """Chooses the examples of each batch. An exception leaves it ready to go on."""

    def __init__(
        self, source: Source, reader: Reader, limits: Limits, keep: str | None, split: bool
    ) -> None:
        self.source, self.reader, self.limits = source, reader, limits
        self.keep, self.split, self.capacity = keep, split, sum(limits.values(), ())
        self.fields: list[Field] = []
        """Those of the first valid example."""
        self.has_templates = False
        """Whether the examples so far have shown each field's dtype and feature axes."""
        self.serials = itertools.count()
        self.by_age: OrderedDict[int, Lengths] = OrderedDict()
        self.by_lengths: defaultdict[Lengths, deque[Entry]] = defaultdict(deque)
        self.load = 0
        """How many elements wait, with one more for each entry so that empty ones count."""
        self.chosen: list[Chosen] = []
        """The next batch so far."""
        self.rows_filled = 0

    def peek(self, rows: int, count: int | None) -> JoinedBatch | None:
        """The next batch, which stays the next until `advance`. None at the end."""
        while self.rows_filled < rows and len(self.chosen) != count:
            self._refill()
            if not self.by_age:
                break
            self._choose_row(count and count - len(self.chosen))
        if not self.chosen:
            if self.source.last_error:
                raise self.source.last_error
            return None
        self.chosen.sort()
        try:
            return self._join(self.chosen)
        except ValueError:
            pass
        raise self._drop_first_misfit()

    def advance(self) -> None:
        self.chosen, self.rows_filled = [], 0

    def _drop_first_misfit(self) -> Exception:
        """Drop the first entry that spoils the batch, and return an error that names it."""
        chosen = self.chosen
        at = bisect.bisect(range(len(chosen)), 0, key=lambda i: bool(self._error(chosen[: i + 1])))
        clash, misfit = self._error(chosen[: at + 1]), chosen.pop(at)
        if not chosen:
            self.advance()
        if failure := self._error([misfit]):
            return failure
        failure = error(
            ValueError,
            f"sequence {misfit[1]} must share a dtype with the rest of its batch, got values that "
            "no common one holds exactly; choose one with dtype=",
        )
        failure.__cause__ = clash
        return failure

    def _join(self, chosen: list[Chosen]) -> JoinedBatch:
        _, places, items, rows = zip(*chosen, strict=True)
        table = Table(self.fields, list(zip(*items, strict=True)), places)
        return table, table.join(), np.array(rows)

    def _error(self, chosen: list[Chosen]) -> Exception | None:
        try:
            self._join(chosen)
        except ValueError as failure:
            return failure
        return None

    def _refill(self) -> None:
        least = _MIN_WAITING if len(self.capacity) > 1 else 0
        usual, short = _ROWS_AHEAD * sum(self.capacity), 2 * sum(self.capacity)
        by_age = self.by_age
        while self.load < (usual if len(by_age) < _MAX_WAITING else short) or len(by_age) < least:
            if (example := self.source.read()) is END:
                return
            self._admit(example, self.source.place)

    def _admit(self, example: Any, place: int) -> None:
        """Copy an example into the look-ahead, since a source may reuse its buffers."""
        fields = self.fields or self.reader.start(example, place)
        if fields[0].key is not NO_KEY:
            example = self.reader.clean(example, place)
        items, is_usual = [], self.has_templates
        lengths: Lengths = ()
        for field in fields:
            item = field.read(example if field.key is NO_KEY else example[field.key], place)
            if field.ragged_axes:
                item, length = item.copy(), len(item)
                if lengths and field.segments_key is NO_KEY:
                    is_usual &= length == lengths[0]
                else:
                    is_usual &= 0 < length <= self.limits[field.segments_key][0]
                    lengths += (length,)
            items.append(item)
        if is_usual:  # Its dtypes and feature axes are checked in bulk, when the batch is joined.
            self._enqueue(lengths, place, items)
        else:
            self._check_and_admit(Table(fields, [[item] for item in items], [place]))

    def _check_and_admit(self, table: Table) -> None:
        """The slow path, for an example that is the first, empty, too long or malformed."""
        if not self.split:
            advice = "pass split=True to cut it into pieces, " * (len(self.limits) == 1)
            table.fit(self.limits, self.keep, advice)
        joined = table.join()
        if not self.fields:
            self.fields = table.fields
            # Lengths follow the order of the fields, which that of the user's dict need not.
            self.capacity = tuple(self.limits[key][0] for key in table.extents)
        for field, elements in zip(self.fields, joined, strict=True):
            if field.template is None and elements is not None and len(elements):
                field.template = elements[:0].copy()
        self.has_templates = all(field.template is not None for field in self.fields)
        lengths, step = [each.item() for each in table.extents.values()], max(self.capacity)
        # An empty example matters only for its scalar fields.
        has_scalars = not all(field.ragged_axes for field in self.fields)
        for start in range(0, max(*lengths, has_scalars), step):
            pairs = zip(self.fields, table.columns, strict=True)
            items = [x[start : start + step].copy() if f.ragged_axes else x for f, (x,) in pairs]
            self._enqueue(tuple(min(n - start, step) for n in lengths), table.places[0], items)

    def _enqueue(self, lengths: Lengths, place: int, items: list[Any]) -> None:
        self.by_age[serial := next(self.serials)] = lengths
        self.by_lengths[lengths].append((serial, place, items))
        self.load += sum(lengths) + 1

    def _choose_row(self, most: int | None) -> None:
        queue = self.by_age.values()
        mean = [self.load / len(queue)]
        if len(self.capacity) > 1:
            oldest = zip(*itertools.islice(queue, _SAMPLE), strict=True)
            mean = [sum(lengths) / len(lengths) + 1 for lengths in oldest]
        row = fill_row(self.by_lengths, queue, self.capacity, mean)
        for lengths in itertools.islice(row, most):
            serial, place, items = (alike := self.by_lengths[lengths]).popleft()
            if not alike:
                del self.by_lengths[lengths]
            del self.by_age[serial]
            self.load -= sum(lengths) + 1
            self.chosen.append((serial, place, items, self.rows_filled))
        self.rows_filled += 1
