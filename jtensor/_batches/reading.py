"""From examples to a table, which has a column of checked items for each field."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from jtensor._arguments.dtypes import as_dtype
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.lists import as_data
from jtensor._batches.fields import Field, is_scalar_item, item_name
from jtensor._batches.segments import NO_KEY, for_each_key
from jtensor._batches.sources import list_examples
from jtensor._batches.tokenized import LABEL_KEYS, PaddingCutter

Limits = Mapping[Hashable, tuple[int, ...]]
"""For each key of ``segments``, the sizes of a row's ragged axes."""


class Table:
    """Some examples, as a column of items for each field. ``places`` numbers them in errors."""

    def __init__(self, fields: list[Field], columns: list[Any], places: Sequence[int]) -> None:
        self.fields, self.columns, self.places = fields, columns, places
        self.extents: dict[Hashable, np.ndarray] = {}
        """For each key of ``segments``, the sizes ``[examples, ragged axes]``."""
        for field, column in zip(fields, columns, strict=True):
            if field.ragged_axes:
                self._measure(field, column)

    def _measure(self, field: Field, column: Sequence[np.ndarray]) -> None:
        axes = field.ragged_axes
        sizes = map(len, column) if axes == 1 else (n for a in column for n in a.shape[:axes])
        extents = np.fromiter(sizes, np.int64, len(column) * axes).reshape(-1, axes)
        expected = self.extents.setdefault(field.segments_key, extents)
        if expected is not extents and (differs := extents != expected).any():
            index = int(differs.any(axis=1).argmax())
            first = next(each.key for each in self.fields if each.ragged_axes)
            raise error(
                ValueError,
                f"{item_name(self.places[index], field.key)} must have the length of its "
                f"{show(first)}, {_show_extent(expected[index])}, got "
                f"{_show_extent(extents[index])}; for sequences that belong together, such as a "
                "source and a target, pass length as a dict with a size for each; a label for the "
                f"whole sequence is a plain number; or {field.how_to_omit()}",
            )

    def fit(self, limits: Limits, keep: str | None, advice: str = "") -> None:
        """Cut what exceeds its limits down to the part to ``keep``, or with None refuse it."""
        for key, sizes in limits.items():
            extents = self.extents[key]
            for index in (extents > sizes).nonzero()[0].tolist():
                if keep is None:
                    raise error(
                        ValueError,
                        f"{item_name(self.places[index], key)} must fit in length "
                        f"{_show_extent(sizes)}, got length {_show_extent(extents[index])}; raise "
                        f"length, {advice}or pass truncate=True with keep='start' or keep='end'",
                    )
                window = tuple(slice(-n, None) if n and keep == "end" else slice(n) for n in sizes)
                for field, column in zip(self.fields, self.columns, strict=True):
                    if field.ragged_axes and field.segments_key == key:
                        column[index] = column[index][window]
                extents[index] = np.minimum(extents[index], sizes)

    def join(self) -> list[np.ndarray | None]:
        pairs = zip(self.fields, self.columns, strict=True)
        return [field.join(column, self.places) for field, column in pairs]


class Reader:
    """Finds the fields of examples, as the options of a public function choose them."""

    def __init__(self, keys: Any, length: Any, value: Any, dtype: Any, axes: int = 1) -> None:
        self.keys, self.value, self.dtype, self.ragged_axes = _as_keys(keys), value, dtype, axes
        self.sizes = length if isinstance(length, Mapping) else {}
        self.cutter = PaddingCutter(self.keys, self.sizes)

    def read_all(self, sequences: Any) -> Table:
        examples = list_examples(sequences, self.keys)
        keys = self.keys or (sequences if isinstance(sequences, Mapping) else self.sizes)
        empty_example = {key: [] for key in keys} if keys else []
        fields = self.start(examples[0] if examples else empty_example, 0)
        places = range(len(examples))
        if fields[0].key is NO_KEY:
            return Table(fields, [fields[0].read_column(examples)], places)
        for example in examples if self.cutter.has_target else ():
            self.cutter.learn_padding_token(example)
        examples = list(map(self.clean, examples, places))
        columns = [field.read_column([each[field.key] for each in examples]) for field in fields]
        return Table(fields, columns, places)

    def start(self, example: Any, place: int) -> list[Field]:
        """Take the first example as the model for all, and return its fields."""
        items, sized = {NO_KEY: example}, self.sizes
        if self.keys or isinstance(example, Mapping):
            self.required_keys, self.first_place = list(self.keys or example), place
            self._accept_keys(example, place)
            # Where length is a dict, a mask without a size in it is left out of the batch.
            masks = self.cutter.masks.keys() - sized.keys() if sized and not self.keys else ()
            items = {key: example[key] for key in self.required_keys if key not in masks}
        ragged = [key for key, item in items.items() if key is NO_KEY or not is_scalar_item(item)]
        if not ragged:
            raise error(
                ValueError,
                f"sequence {place} must have a field with a length, got only scalars in "
                f"{show(list(items))}; to batch a single sequence, put it in a list",
            )
        # A field that does not hold numbers gets its own error when it is read.
        wanted = [key for key in ragged if sized and key is not NO_KEY and _is_numeric(items[key])]
        if not set(ragged) >= sized.keys() >= set(wanted):
            message = f"length must have a size for each field that is a sequence, {show(wanted)}"
            raise error(ValueError, f"{message}, got {show(list(sized))}; choose fields with keys=")
        fields = []
        for key, dtype in for_each_key(self.dtype, list(items), "dtype", None).items():
            axes, segments_key = self.ragged_axes * (key in ragged), key if sized else NO_KEY
            dtype = None if dtype is None else as_dtype(dtype)
            is_set = has_entry(self.value, key) or has_entry(self.dtype, key)
            signed = key in LABEL_KEYS and not is_set
            omit = functools.partial(_how_to_omit, key, items)
            fields.append(Field(key, axes, segments_key, dtype, signed, omit))
        return fields

    def clean(self, example: Any, place: int) -> Any:
        """Check a dict's keys, and cut a tokenizer's padding."""
        is_dict = type(example) is dict or isinstance(example, Mapping)
        if not is_dict or tuple(example) != self.last_keys:
            self._accept_keys(example, place)
        return example if self.ragged_axes > 1 else self.cutter.cut(example, place)

    def _accept_keys(self, example: Any, place: int) -> None:
        required, is_dict = set(self.required_keys), isinstance(example, Mapping)
        if not is_dict or not (required <= {*example} if self.keys else required == {*example}):
            found = show(list(example)) if is_dict else type(example).__name__
            whose = "" if self.keys else f"of sequence {self.first_place}, "
            hint = "; choose those that all have with keys=" * (is_dict and not self.keys)
            message = f"sequence {place} must be a dict with the keys {whose}"
            raise error(ValueError, f"{message}{show(self.required_keys)}, got {found}{hint}")
        self.last_keys = tuple(example)
        self.cutter.expect(self.last_keys)


def _as_keys(keys: Any) -> list[Hashable] | None:
    if keys is None:
        return None
    listed = [keys] if isinstance(keys, str) else keys
    is_list = isinstance(listed, list | tuple | Set)
    if not is_list or not listed or not all(isinstance(key, Hashable) for key in listed):
        raise wrong_type("keys", "a list of one or more of the sequences' keys", keys)
    return list(dict.fromkeys(listed))


def has_entry(option: Any, key: Hashable) -> bool:
    return isinstance(option, Mapping) and key in option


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
