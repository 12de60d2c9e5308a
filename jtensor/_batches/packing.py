"""Bin packing: deciding which examples share a row.

`fill_row` is the packer. A stream lines its examples up by age, and `plan_rows` by size.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from itertools import chain
from operator import lt, sub

import numpy as np

Lengths = tuple[int, ...]
"""An example's length, or the room in a row, for each array of ids."""
Waiting = Mapping[Lengths, Sized]
"""The examples that have no row yet, by their lengths."""

# Each choice looks at all waiting lengths, so `plan_rows` takes about this many at a time.
_MAX_DISTINCT = 2048


def fill_row(
    waiting: Waiting, line: Collection[Lengths], capacity: Lengths, mean: Sequence[float]
) -> Iterator[Lengths]:
    """Take examples from the front of the line, and then those that fill the rest of the row best.

    The caller removes each example from ``waiting`` and ``line`` before it asks for the next.
    ``mean`` is the mean of the waiting lengths.
    """
    # The best fits start where about two examples are missing. Several fields drift apart as a
    # random walk does, and need longer to come level again.
    drift = math.sqrt(min(c / m for c, m in zip(capacity, mean, strict=True)))
    reserve = [int(each * (1 if len(capacity) == 1 else drift)) for each in mean]
    room = capacity
    while line:
        lengths = next(iter(line))
        left = tuple(map(sub, room, lengths))
        if any(map(lt, left, reserve)) and room != capacity and any(lengths):
            if len(capacity) > 1:
                yield from _nearest_fits(waiting, room, capacity, mean)
                return
            if (best := _best_fit(waiting, room[0])) is None:
                return
            lengths, left = (best,), (room[0] - best,)
        yield lengths
        room = left


def _best_fit(waiting: Waiting, room: int) -> int | None:
    """The length that fills ``room``, or one of two that do, or else the longest that fits."""
    if (room,) in waiting:
        return room
    if not room:
        return None
    for (length,) in waiting:
        if (room - length,) in waiting and (2 * length != room or len(waiting[length,]) > 1):
            return length
    return max((length for (length,) in waiting if length <= room), default=None)


def _nearest_fits(
    waiting: Waiting, room: Lengths, capacity: Lengths, mean: Sequence[float]
) -> Iterator[Lengths]:
    """Keep taking the example that leaves the least room, by a norm that favours tight fields."""
    demand = np.divide(mean, capacity)
    weights = (demand / demand.max()) ** 8 / np.square(capacity, dtype=float)
    table = np.fromiter(chain.from_iterable(waiting), np.int64).reshape(-1, len(room))
    left = np.array(room)[:, None] - np.ascontiguousarray(table.T)
    while (left := left.compress(left.min(axis=0) >= 0, axis=1)).size:
        best = (weights @ np.square(left, dtype=float)).argmin()
        after = tuple(left[:, best].tolist())
        yield (lengths := tuple(map(sub, room, after)))
        if lengths not in waiting:
            left[0, best] = -1
        left -= np.array(lengths)[:, None]
        room = after


def plan_rows(lengths: np.ndarray, capacity: Lengths) -> tuple[np.ndarray, int]:
    """From lengths ``[examples, fields]``, each example's row and the number of rows.

    Long examples go first. A row that has been found is repeated for as long as its lengths last,
    so a million examples take hardly more planning than a thousand. An empty one is in row 0.
    """
    by_lengths = _group_by_lengths(lengths)
    by_lengths.pop((0,) * len(capacity), None)
    line = sorted(by_lengths, key=lambda each: -max(map(_share, each, capacity)))
    rows, count = np.zeros(len(lengths), np.int64), 0
    parts = math.ceil(len(line) / _MAX_DISTINCT)
    for part in range(parts):
        waiting = OrderedDict((each, by_lengths[each]) for each in line[part::parts])
        mean = np.average(list(waiting), 0, list(map(len, waiting.values()))) + 1
        while waiting:
            count += _place_equal_rows(waiting, capacity, mean.tolist(), rows, count)
    return rows, count


def _share(length: int, capacity: int) -> float:
    return length / max(capacity, 1)


def _group_by_lengths(lengths: np.ndarray) -> dict[Lengths, np.ndarray]:
    # NumPy sorts integers of up to 16 bits in linear time.
    order = np.lexsort(lengths.T.astype(np.min_scalar_type(lengths.max(initial=0))))
    starts = np.flatnonzero(np.diff(lengths[order], axis=0, prepend=-1).any(axis=1))
    groups = map(order.__getitem__, map(slice, starts.tolist(), [*starts[1:].tolist(), None]))
    return dict(zip(map(tuple, lengths[order[starts]].tolist()), groups, strict=False))


def _place_equal_rows(
    waiting: dict[Lengths, np.ndarray],
    capacity: Lengths,
    mean: list[float],
    rows: np.ndarray,
    first: int,
) -> int:
    """Find a row and repeat it, noting each example's in ``rows``. Returns how many there are."""

    def take(lengths: Lengths, count: int) -> np.ndarray:
        taken, waiting[lengths] = waiting[lengths][:count], waiting[lengths][count:]
        if not waiting[lengths].size:
            del waiting[lengths]
        return taken

    row: Counter[Lengths] = Counter()
    for lengths in fill_row(waiting, waiting.keys(), capacity, mean):
        rows[take(lengths, 1)] = first
        row[lengths] += 1
    repeats = min(len(waiting.get(lengths, ())) // count for lengths, count in row.items())
    for lengths, count in row.items() if repeats else ():
        rows[take(lengths, count * repeats)] = first + 1 + np.arange(repeats).repeat(count)
    return 1 + repeats
