"""Bin packing: deciding which examples share a row.

`fill_row` is the packer. It takes examples from a queue, which a stream orders by age and
`plan_rows` by size.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from operator import lt, sub

import numpy as np

Lengths = tuple[int, ...]
"""An example's length, or the room in a row, for each array of ids."""
Waiting = Mapping[Lengths, Sized]
"""The examples that have no row yet, by their lengths."""

# Each search looks at all waiting lengths, so `plan_rows` takes about this many at a time.
_MAX_DISTINCT = 2048
# How many examples the search for a subset sum tries.
_MAX_TRIES = 512
# With several fields, how many examples from the front of the queue are tried as the first of two.
_MAX_FIRSTS = 48


def fill_row(
    waiting: Waiting, queue: Collection[Lengths], capacity: Lengths, mean: Sequence[float]
) -> Iterator[Lengths]:
    """Take examples from the front of the queue, and then those that fill the rest of the row best.

    The caller removes each example from ``waiting`` and ``queue`` before it asks for the next.
    ``mean`` is the mean of the waiting lengths.
    """
    if len(capacity) > 1:
        return _fill_several_fields(waiting, queue, capacity, mean)
    # A gap of two or three examples is the easiest to fill exactly.
    return _fill_one_field(waiting, queue, capacity[0], gap=2 * mean[0])


def _fill_one_field(
    waiting: Waiting, queue: Collection[Lengths], capacity: int, gap: float
) -> Iterator[Lengths]:
    room = capacity
    while queue:
        (length,) = lengths = next(iter(queue))
        if length and room - length < gap and room != capacity:
            break
        yield lengths
        room -= length
    yield from _fill_gap(waiting, room)


def _fill_gap(waiting: Waiting, room: int) -> Iterator[Lengths]:
    """Prefer a few long examples to many short ones, which later rows will need."""
    if not room or not waiting:
        return
    if (room,) in waiting:
        yield (room,)
        return
    for (length,) in waiting:
        if (room - length,) in waiting and (2 * length != room or len(waiting[length,]) > 1):
            yield from [(length,), (room - length,)]
            return
    longest = max((length for (length,) in waiting if length <= room), default=0)
    if longest > 0.8 * room:
        yield (longest,)
        yield from _fill_gap(waiting, room - longest)
    elif longest:
        yield from _subset_sum(waiting, room)


def _subset_sum(waiting: Waiting, room: int) -> Iterator[Lengths]:
    """The examples whose lengths add up to the most that fits."""
    within_room = (2 << room) - 1
    reachable = 1  # Bit n says that some of the tried lengths add up to n.
    tried: list[tuple[int, int]] = []
    for (length,), examples in waiting.items():
        for _ in range(min(len(examples), room // length) if length else 0):
            tried.append((length, reachable))
            reachable |= (reachable << length) & within_room
        if reachable >> room or len(tried) >= _MAX_TRIES:
            break
    remaining = reachable.bit_length() - 1
    for length, reachable_without in reversed(tried):
        if not reachable_without >> remaining & 1:
            yield (length,)
            remaining -= length


def _fill_several_fields(
    waiting: Waiting, queue: Collection[Lengths], capacity: Lengths, mean: Sequence[float]
) -> Iterator[Lengths]:
    room = capacity
    while queue:
        lengths = next(iter(queue))
        left = tuple(map(sub, room, lengths))
        if any(map(lt, left, mean)) and room != capacity and any(lengths):
            break
        yield lengths
        room = left
    # Then keep taking the one or two examples that leave the least room, above all in tight fields.
    demand = list(map(_share, mean, capacity))
    weights = np.array(list(map(_share, [(d / max(demand)) ** 4 for d in demand], capacity)))
    candidates: Iterable[Lengths] = waiting
    while True:
        # A column for each candidate. The first holds zeros, and stands for taking none.
        flat = chain((0,) * len(room), chain.from_iterable(candidates))
        table = np.fromiter(flat, np.int32).reshape(-1, len(room)).T.copy()
        space = np.array(room, np.int32)[:, None]
        table = table.compress((table <= space).all(0), 1)
        firsts, by_size = table[:, :_MAX_FIRSTS], table.take((-weights @ table).argsort(), 1)
        rest = space - firsts
        seconds = by_size.take((by_size[:, None] <= rest[..., None]).all(0).argmax(1), 1)
        best = (np.square(weights) @ np.square(rest - seconds, dtype=float)).argmin()
        for lengths in tuple(firsts[:, best].tolist()), tuple(seconds[:, best].tolist()):
            if lengths in waiting:
                yield lengths
                room = tuple(map(sub, room, lengths))
        fitting = table.compress((table <= np.array(room, np.int32)[:, None]).all(0), 1)
        if not (candidates := list(filter(waiting.__contains__, map(tuple, fitting.T.tolist())))):
            return


def plan_rows(lengths: np.ndarray, capacity: Lengths) -> tuple[np.ndarray, int]:
    """From lengths ``[examples, fields]``, each example's row and the number of rows.

    Long examples go first. A row that has been found is repeated for as long as its lengths last,
    so a million examples take hardly more planning than a thousand. An empty one is in row 0.
    """
    by_lengths = _group_by_lengths(lengths)
    by_lengths.pop((0,) * len(capacity), None)
    queue = sorted(by_lengths, key=lambda each: -sum(map(_share, each, capacity)))
    rows, count = np.zeros(len(lengths), np.int64), 0
    parts = math.ceil(len(queue) / _MAX_DISTINCT)
    waiting: OrderedDict[Lengths, np.ndarray] = OrderedDict()
    for part in reversed(range(parts)):
        waiting.update((each, by_lengths[each]) for each in queue[part::parts])
        members = np.concatenate(list(waiting.values()))
        load, left = lengths[members].sum(0), len(members)
        # What does not fill a row waits for the next part.
        while (load > capacity).any() if part else waiting:
            placed = _take_equal_rows(waiting, capacity, (load / left + 1).tolist())
            rows[placed] = count + np.arange(len(placed))[:, None]
            count += len(placed)
            load, left = load - lengths[placed[0]].sum(0) * len(placed), left - placed.size
    return rows, count


def _share(length: float, capacity: int) -> float:
    return length / max(capacity, 1)


def _group_by_lengths(lengths: np.ndarray) -> dict[Lengths, np.ndarray]:
    # NumPy sorts integers of up to 16 bits in linear time.
    order = np.lexsort(lengths.T.astype(np.min_scalar_type(lengths.max(initial=0))))
    starts = np.flatnonzero(np.diff(lengths[order], axis=0, prepend=-1).any(axis=1))
    groups = map(order.__getitem__, map(slice, starts.tolist(), [*starts[1:].tolist(), None]))
    return dict(zip(map(tuple, lengths[order[starts]].tolist()), groups, strict=False))


def _take_equal_rows(
    waiting: dict[Lengths, np.ndarray], capacity: Lengths, mean: list[float]
) -> np.ndarray:
    """Find a row and repeat it. Returns the examples' indices, ``[rows, examples in each]``."""
    row: Counter[Lengths] = Counter()
    before: dict[Lengths, np.ndarray] = {}

    def take(lengths: Lengths, count: int) -> None:
        if count < len(before[lengths]):
            waiting[lengths] = before[lengths][count:]
        else:
            waiting.pop(lengths, None)

    for lengths in fill_row(waiting, waiting.keys(), capacity, mean):
        before.setdefault(lengths, waiting[lengths])
        row[lengths] += 1
        take(lengths, row[lengths])
    repeats = min(len(before[lengths]) // count for lengths, count in row.items())
    for lengths, count in row.items():
        take(lengths, count * repeats)
    return np.hstack([before[key][: n * repeats].reshape(-1, n) for key, n in row.items()])
