"""Deciding which sequences share a row.

Planning works on the histogram of lengths: a row that has been found is repeated for as long as
its lengths last, so a million sequences take hardly more planning than a thousand.
"""

import bisect
import functools
from collections import Counter
from collections.abc import Callable

import numpy as np

Stock = dict[int, int]
"""How many sequences of each length are left."""
Row = Counter[int]
Patterns = list[tuple[Row, int]]
"""Each kind of row, and how often it is repeated."""

# The search for exact fills tries at most this many sequences a row, and shifts about this many
# bits in all.
_MAX_TRIES = 512
_SEARCH_BITS = 2**33


def plan_rows(lengths: np.ndarray, capacity: int) -> tuple[np.ndarray, int]:
    """Each sequence's row, and the number of rows. An empty sequence is in row 0."""
    sizes, counts = np.unique(lengths[lengths > 0], return_counts=True)
    stock = dict(zip(sizes.tolist(), counts.tolist(), strict=True))
    if not stock:
        return np.zeros_like(lengths), 0
    plan = _plan(stock, capacity, _largest_first)
    tries = min(_MAX_TRIES, _SEARCH_BITS // (len(stock) * max(capacity, 2048)))
    if tries > 1 and (_row_count(plan) - 1) * capacity >= lengths.sum():
        searched = _plan(stock, capacity, functools.partial(_fullest, tries=tries))
        plan = min(plan, searched, key=_row_count)
    return _assign_rows(lengths, plan), _row_count(plan)


def _row_count(plan: Patterns) -> int:
    return sum(repeats for _, repeats in plan)


def _plan(
    stock: Stock, capacity: int, find_row: Callable[[list[int], Stock, int], Row]
) -> Patterns:
    stock, sizes, plan = dict(stock), sorted(stock), []
    while sizes:
        row = find_row(sizes, stock, capacity)
        repeats = min(stock[size] // count for size, count in row.items())
        plan.append((row, repeats))
        for size, count in row.items():
            stock[size] -= count * repeats
            if not stock[size]:
                del sizes[bisect.bisect_left(sizes, size)]
    return plan


def _largest_first(sizes: list[int], stock: Stock, room: int, row: Row | None = None) -> Row:
    """First-fit decreasing: keep adding the longest sequence that still fits."""
    row = Counter() if row is None else row
    end = len(sizes)
    while end := bisect.bisect_right(sizes, room, hi=end):
        end -= 1
        size = sizes[end]
        if count := min(stock[size] - row[size], room // size):
            row[size] += count
            room -= count * size
    return row


def _fullest(sizes: list[int], stock: Stock, capacity: int, tries: int) -> Row:
    """The longest sequence, with the companions that leave the least room: a subset sum."""
    row = Counter([sizes[-1]])
    room = capacity - sizes[-1]
    within_room = (2 << room) - 1
    reachable = 1  # Bit n says that some of the tried lengths add up to n.
    tried: list[tuple[int, int]] = []
    for index in reversed(range(bisect.bisect_right(sizes, room))):
        size = sizes[index]
        for _ in range(min(stock[size] - row[size], room // size, tries - len(tried))):
            tried.append((size, reachable))
            reachable |= (reachable << size) & within_room
        if reachable >> room or len(tried) == tries:
            break
    remaining = total = reachable.bit_length() - 1
    for size, reachable_without in reversed(tried):
        if not reachable_without >> remaining & 1:
            row[size] += 1
            remaining -= size
    return _largest_first(sizes, stock, room - total, row)


def _assign_rows(lengths: np.ndarray, plan: Patterns) -> np.ndarray:
    """Hand the planned places of each length to the sequences of that length, in order."""
    places: dict[int, list[np.ndarray]] = {}
    first = 0
    for row, repeats in plan:
        for size, count in row.items():
            places.setdefault(size, []).append(np.arange(first, first + repeats).repeat(count))
        first += repeats
    in_length_order = np.concatenate([part for size in sorted(places) for part in places[size]])
    # NumPy sorts integers of up to 16 bits in linear time.
    by_length = lengths.astype(np.min_scalar_type(lengths.max())).argsort(kind="stable")
    rows = np.zeros_like(lengths)
    rows[by_length[len(lengths) - len(in_length_order) :]] = in_length_order
    return rows
