"""The first step of building a batch: from examples as users hold them, to columns."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jtensor._arguments.dtypes import as_dtype
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.host import host_array
from jtensor._arguments.lists import as_data, as_list, is_list_like
from jtensor._arguments.types import ArrayLike, Nested
from jtensor._batches.columns import Column, Field, is_scalar_item, item_name
from jtensor._batches.segments import NO_KEY, for_each_key
from jtensor._batches.tokenized import (
    MASK,
    TOKENS,
    keys_named,
    padding_token,
    require_unpadded_target,
    without_padding,
)

Example: TypeAlias = Nested | Mapping[Any, Any]
"""An array, a list, or a dict of fields."""
Columns: TypeAlias = Mapping[Any, Any]
"""For each key, that field of every example."""
Keys: TypeAlias = str | Sequence[Hashable] | Set[Hashable]
Limits: TypeAlias = Mapping[Hashable, tuple[int, ...]]
"""For each key of ``segments``, the sizes of the ragged axes."""

LABEL_KEYS = ("label", "labels")


class Options(NamedTuple):
    """The arguments that say which fields to take and how, as the user gave them."""

    keys: list[Hashable] | None
    length: Any
    value: Any
    dtype: Any
    ragged_axes: int = 1

    @property
    def has_target(self) -> bool:
        """Whether ``labels`` have a length of their own."""
        return isinstance(self.length, Mapping) and "labels" in self.length


class Table:
    """Some examples, as a column for each field."""

    def __init__(self, examples: Sequence[Any], places: Sequence[int], fields: list[Field]) -> None:
        self.places, self.columns = places, []
        self.extents: dict[Hashable, np.ndarray] = {}
        """For each key of ``segments``, the sizes ``[examples, ragged axes]``."""
        for field in fields:
            items = examples if field.key is NO_KEY else [each[field.key] for each in examples]
            self.columns.append(column := Column(field, items, places))
            if field.ragged_axes:
                self._require_extents(column)

    def _require_extents(self, column: Column) -> None:
        expected = self.extents.setdefault(column.field.segments_key, column.extents)
        if expected is not column.extents and (column.extents != expected).any():
            index = int((column.extents != expected).any(axis=1).argmax())
            first = next(each.field.key for each in self.columns if each.field.ragged_axes)
            raise error(
                ValueError,
                f"{column.name(index)} must have the length of its {show(first)}, "
                f"{_show_extent(expected[index])}, got {_show_extent(column.extents[index])}; for "
                "sequences that belong together, such as a source and a target, pass length as a "
                "dict with a size for each; a label for the whole sequence is a plain number; or "
                f"{column.field.how_to_omit()}",
            )

    def fit(self, limits: Limits, keep: str | None, advice: str = "") -> None:
        """Cut what exceeds its limits down to the part to ``keep``, or with None refuse it."""
        for key, sizes in limits.items():
            if not (too_long := self.extents[key] > sizes).any():
                continue
            if keep is None:
                index = int(too_long.any(axis=1).argmax())
                raise error(
                    ValueError,
                    f"{item_name(self.places[index], key)} must fit in length "
                    f"{_show_extent(sizes)}, got length {_show_extent(self.extents[key][index])}; "
                    f"raise length, {advice}or pass truncate=True with keep='start' or keep='end'",
                )
            for column in self.columns:
                if column.field.ragged_axes and column.field.segments_key == key:
                    column.truncate(sizes, keep)
                    self.extents[key] = column.extents

    def join(self) -> list[np.ndarray | None]:
        return [column.join() for column in self.columns]


def as_keys(keys: Keys | None) -> list[Hashable] | None:
    if keys is None:
        return None
    listed = [keys] if isinstance(keys, str) else keys
    is_list = isinstance(listed, list | tuple | Set)
    if not is_list or not listed or not all(isinstance(key, Hashable) for key in listed):
        raise wrong_type("keys", "a list of one or more of the sequences' keys", keys)
    return list(dict.fromkeys(listed))


def read_table(sequences: Sequence[Example] | Columns | ArrayLike, options: Options) -> Table:
    if isinstance(sequences, Mapping):
        examples: Sequence[Any] = list(examples_of_columns(sequences, options.keys))
    else:
        examples = _as_items(sequences, "sequences", min_rank=2)
    if not examples:
        named = [each for each in (sequences, options.length) if isinstance(each, Mapping)]
        keys = options.keys or next(iter(named), ())
        return Table([], [], fields_of({key: [] for key in keys} or [], 0, options))
    if options.keys or isinstance(examples[0], Mapping):
        first, tokens = (examples[0], 0), map(padding_token, examples if options.has_target else ())
        token = next((each for each in tokens if each is not None), None)
        examples = [clean_dict(e, place, first, token, options) for place, e in enumerate(examples)]
    return Table(examples, range(len(examples)), fields_of(examples[0], 0, options))


def clean_dict(
    example: Any, place: int, first: tuple[Any, int], token: int | None, options: Options
) -> Any:
    """Check the keys against the first example and its place, and cut a tokenizer's padding.

    ``token`` is the tokenizer's padding token, if it is known and targets may hold it.
    """
    keys, is_dict = options.keys, type(example) is dict or isinstance(example, Mapping)
    if not is_dict or not (
        example.keys() >= {*keys} if keys else example.keys() == first[0].keys()
    ):
        found = show(list(example)) if is_dict else type(example).__name__
        wanted = show(keys) if keys else f"of sequence {first[1]}, {show(list(first[0]))}"
        hint = "; choose those that all have with keys=" * (is_dict and not keys)
        message = f"sequence {place} must be a dict with the keys {wanted}"
        raise error(ValueError, f"{message}, got {found}{hint}")
    if options.ragged_axes > 1:
        return example
    example = without_padding(example, place, keys, options.length)
    if token is not None:
        require_unpadded_target(example, place, token)
    return example


def fields_of(example: Any, place: int, options: Options) -> list[Field]:
    """The fields that the first example sets for all."""
    items, sized = {NO_KEY: example}, options.length if isinstance(options.length, Mapping) else {}
    if isinstance(example, Mapping):
        # A mask has done its work, and so needs no size among those of a dict.
        spent = keys_named(example.keys() - sized.keys(), MASK) if sized else []
        items = {k: example[k] for k in options.keys or (k for k in example if k not in spent)}
    ragged = [key for key, item in items.items() if key is NO_KEY or not is_scalar_item(item)]
    if not ragged:
        raise error(
            ValueError,
            f"sequence {place} must have a field with a length, got only scalars in "
            f"{show(list(items))}; to batch a single sequence, put it in a list",
        )
    dtypes, fields = for_each_key(options.dtype, list(items), "dtype", None), []
    for key in items:
        omit = functools.partial(_how_to_omit, key, items)
        is_set = any(isinstance(o, Mapping) and key in o for o in (options.value, options.dtype))
        dtype = None if dtypes[key] is None else as_dtype(dtypes[key])
        axes, segments_key = options.ragged_axes * (key in ragged), key if sized else NO_KEY
        fields.append(Field(key, axes, segments_key, dtype, key in LABEL_KEYS and not is_set, omit))
    if not sized:
        return fields
    # A field that is no numbers gets its own error when it is read.
    wanted = [key for key in ragged if key is not NO_KEY and _is_numeric(items[key])]
    if not set(ragged) >= sized.keys() >= set(wanted):
        message = f"length must have a size for each field that is a sequence, {show(wanted)}"
        raise error(ValueError, f"{message}, got {show(list(sized))}; choose fields with keys=")
    return fields


def examples_of_columns(columns: Columns, keys: list[Hashable] | None) -> Iterator[dict[Any, Any]]:
    if not columns:
        raise error(ValueError, "sequences must have at least one column, got an empty dict")
    if missing := [key for key in keys or () if key not in columns]:
        message = f"keys must be among the columns {show(list(columns))}, got {show(missing[0])}"
        raise error(ValueError, message)
    needed = [*keys, *keys_named(columns, MASK, TOKENS)] if keys else columns
    lists = {
        key: _as_items(columns[key], f"column {show(key)}", 1) for key in dict.fromkeys(needed)
    }
    first, count = next((key, len(items)) for key, items in lists.items())
    for key, items in lists.items():
        if len(items) != count:
            message = f"column {show(key)} must have the {count} entries of column {show(first)}"
            raise error(ValueError, f"{message}, got {len(items)}")
    return (dict(zip(lists, row, strict=False)) for row in zip(*lists.values(), strict=True))


def _as_items(items: Any, name: str, min_rank: int) -> Sequence[Any]:
    if isinstance(items, list | tuple):
        return items
    if isinstance(items, np.ndarray) and items.dtype.kind in "OSU" and items.ndim == 1:
        return list(items)
    if getattr(items, "ndim", 0) >= min_rank:
        return list(host_array(items, name))
    if is_list_like(items) and not (isinstance(items, range) and min_rank > 1):
        return as_list(items, name)
    expected, hint = "a list, tuple or array of sequences", ""
    if min_rank == 1:
        expected = "a list or array with an entry for each sequence"
        hint = "; leave it out with keys=, or to batch a single sequence, put it in a list"
    elif isinstance(items, Iterable) and not isinstance(items, str | bytes):
        hint = "; gather them with list(), or stream them through pack_batches"
    raise wrong_type(name, expected, items, hint)


def _how_to_omit(key: Hashable, items: dict[Any, Any]) -> str:
    if others := [each for each, item in items.items() if each != key and _is_numeric(item)]:
        return f"leave it out with keys={others}"
    return "tokenize it first" if key is NO_KEY else "turn it into numbers first"


def _is_numeric(item: Any) -> bool:
    try:
        as_data(item, "")
    except ValueError:
        return False
    return True


def _show_extent(extent: Iterable[int]) -> str:
    return " x ".join(map(str, extent))
