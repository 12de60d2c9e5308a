"""The first step of building a batch: from sequences as users hold them, to columns."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.host import host_array
from jtensor._arguments.types import ArrayLike, Nested
from jtensor._batches.columns import NO_KEY, Column, Fields, is_scalar_item

Example: TypeAlias = Nested | Mapping[Any, Any]
"""One sequence: an array, a list, or a dict of fields."""
Columns: TypeAlias = Mapping[Any, Any]
"""For each key, that field of every sequence."""
Keys: TypeAlias = str | Sequence[Hashable] | Set[Hashable]

_MAX_LENGTH = 2**31 - 1


class Sequences:
    """Some sequences, read into columns whose ragged fields have one length in each sequence."""

    def __init__(self, fields: Fields, ragged_axes: int, places: Sequence[int] = ()) -> None:
        self.places = places or range(len(next(iter(fields.values()))))
        self.columns = []
        for key, items in fields.items():
            is_scalar = key is not NO_KEY and bool(items) and is_scalar_item(items[0])
            self.columns.append(Column(key, fields, 0 if is_scalar else ragged_axes, self.places))
        self.ragged = [column for column in self.columns if column.ragged_axes]
        if not self.ragged:
            raise error(
                ValueError,
                f"sequence {self.places[0]} must have a field with a length, got only scalars in "
                f"{show(list(fields))}; to batch a single sequence, put it in a list",
            )
        for column in self.ragged[1:]:
            self._require_same_extents(column)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def extents(self) -> np.ndarray:
        """The sizes ``[sequences, ragged axes]``."""
        return self.ragged[0].extents

    @property
    def scalar_keys(self) -> list[Hashable]:
        return [column.key for column in self.columns if not column.ragged_axes]

    def fit(self, sizes: tuple[int, ...], keep: str | None, advice: str = "") -> None:
        """Cut what exceeds ``sizes`` down to the part to ``keep``, or with None refuse it."""
        if max(sizes) > _MAX_LENGTH:
            raise error(ValueError, f"length must be at most {_MAX_LENGTH}, got {max(sizes)}")
        too_long = self.extents > sizes
        if not too_long.any():
            return
        if keep is None:
            index = int(too_long.any(axis=1).argmax())
            raise error(
                ValueError,
                f"sequence {self.places[index]} must fit in length {_show_extent(sizes)}, got "
                f"length {_show_extent(self.extents[index])}; raise length, {advice}or pass "
                "truncate=True with keep='start' or keep='end'",
            )
        for column in self.ragged:
            column.truncate(sizes, keep)

    def piece(self, index: int, window: slice) -> Example:
        """Part of a sequence, with all its scalar fields."""
        parts = {
            column.key: column.items[index][window] if column.ragged_axes else column.items[index]
            for column in self.columns
        }
        return parts.get(NO_KEY, parts)

    def _require_same_extents(self, column: Column) -> None:
        differs = (column.extents != self.extents).any(axis=1)
        if differs.any():
            index = int(differs.argmax())
            raise error(
                ValueError,
                f"{column.name(index)} must have the length of its {show(self.ragged[0].key)}, "
                f"{_show_extent(self.extents[index])}, got {_show_extent(column.extents[index])}; "
                f"{column.way_out()} and batch it in a call of its own, or fill it out to that "
                "length (labels with -100); a label for the whole sequence is a plain number",
            )


def as_keys(keys: Keys | None) -> list[Hashable] | None:
    if keys is None:
        return None
    listed = [keys] if isinstance(keys, str) else keys
    is_list = isinstance(listed, list | tuple | Set)
    if not is_list or not listed or not all(isinstance(key, Hashable) for key in listed):
        raise wrong_type("keys", "a list of one or more of the sequences' keys", keys)
    return list(dict.fromkeys(listed))


def read_sequences(
    sequences: Sequence[Example] | Columns | ArrayLike, keys: Keys | None, ragged_axes: int
) -> Sequences:
    if isinstance(sequences, Mapping):
        return Sequences(fields_of_columns(sequences, as_keys(keys)), ragged_axes)
    examples = _as_list(sequences, "sequences", min_rank=2)
    return Sequences(fields_of(examples, as_keys(keys), range(len(examples))), ragged_axes)


def fields_of(
    examples: Sequence[Any], keys: list[Hashable] | None, places: Sequence[int]
) -> Fields:
    """Split dicts by key. Without ``keys``, all must have the same ones."""
    if keys is None and not (examples and isinstance(examples[0], Mapping)):
        return {NO_KEY: examples}
    wanted = dict.fromkeys(keys or examples[0]).keys()
    if not wanted:
        message = f"sequence {places[0]} must have at least one key, got an empty dict"
        raise error(ValueError, message)
    for place, example in zip(places, examples, strict=True):
        is_dict = type(example) is dict or isinstance(example, Mapping)
        if not is_dict or not (example.keys() >= wanted if keys else example.keys() == wanted):
            found = show(list(example)) if is_dict else type(example).__name__
            whose = "" if keys else f" of sequence {places[0]},"
            message = f"sequence {place} must be a dict with the keys{whose} {show(list(wanted))}"
            hint = "; choose those that all have with keys=" * (is_dict and not keys)
            raise error(ValueError, f"{message}, got {found}{hint}")
    return {key: [example[key] for example in examples] for key in wanted}


def fields_of_columns(columns: Columns, keys: list[Hashable] | None) -> Fields:
    if not columns:
        raise error(ValueError, "sequences must have at least one column, got an empty dict")
    if missing := [key for key in keys or () if key not in columns]:
        message = f"keys must be among the columns {show(list(columns))}, got {show(missing[0])}"
        raise error(ValueError, message)
    fields = {key: _as_list(columns[key], f"column {show(key)}", 1) for key in keys or columns}
    first, count = next((key, len(items)) for key, items in fields.items())
    for key, items in fields.items():
        if len(items) != count:
            message = f"column {show(key)} must have the {count} entries of column {show(first)}"
            raise error(ValueError, f"{message}, got {len(items)}")
    return fields


def _as_list(items: Any, name: str, min_rank: int) -> Sequence[Any]:
    if isinstance(items, list | tuple):
        return items
    if isinstance(items, np.ndarray) and items.dtype.kind in "OSU" and items.ndim == 1:
        return list(items)
    if getattr(items, "ndim", 0) >= min_rank:
        return list(host_array(items, name))
    holds_scalars = isinstance(items, range) and min_rank > 1
    if isinstance(items, Sequence) and not isinstance(items, str | bytes) and not holds_scalars:
        return list(items)
    expected, hint = "a list, tuple or array of sequences", ""
    if min_rank == 1:
        expected = "a list or array with an entry for each sequence"
        hint = "; leave it out with keys=, or to batch a single sequence, put it in a list"
    elif isinstance(items, Iterator):
        hint = "; gather them with list(), or stream them through pack_batches"
    raise wrong_type(name, expected, items, hint)


def _show_extent(extent: Iterable[int]) -> str:
    return " x ".join(map(str, extent))
