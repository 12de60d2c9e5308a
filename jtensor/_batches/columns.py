"""One field of many examples: measured without converting, and joined into one array."""

import dataclasses
import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jtensor._arguments.casts import Cast
from jtensor._arguments.dtypes import available, promote
from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.foreign import is_torch
from jtensor._arguments.host import host_array, host_cast, host_dtype, on_host
from jtensor._arguments.lists import LIST_TYPES, as_data
from jtensor._batches.segments import NO_KEY

_NAME_THE_PARTS = "name the parts in a dict, as in {'tokens': tokens, 'label': label}"


@dataclasses.dataclass
class Field:
    """What all examples have under one key."""

    key: Hashable
    ragged_axes: int
    """0 for a scalar field, such as a label."""
    segments_key: Hashable
    """Fields with the same one have one length, and share their ids."""
    dtype: np.dtype | None
    signed: bool
    """Whether an unsigned dtype gives way to a signed one, to hold the -100 that pads labels."""
    how_to_omit: Callable[[], str]
    """Advice for errors."""
    template: np.ndarray | None = None
    """In a stream, an empty array with the dtype and feature axes that every batch keeps."""


class Column:
    """A field's item of each example. ``places`` numbers the examples in errors."""

    def __init__(self, field: Field, items: Sequence[Any], places: Sequence[int]) -> None:
        self.field, self.items, self.places = field, items, places
        if items and field.key is NO_KEY:
            refuse_record(items[0], self.name(0))
        axes, extents = field.ragged_axes, self._measure_in_bulk() if items else None
        if extents is None:
            self.items = self._as_arrays()
            extents = [(item.shape + (0,) * axes)[:axes] for item in self.items]
        self.extents = np.asarray(extents, np.int64).reshape(len(items), axes)

    def name(self, index: int) -> str:
        return item_name(self.places[index], self.field.key)

    def truncate(self, limits: tuple[int, ...], keep: str) -> None:
        self.items = list(self.items)
        for index in np.flatnonzero((self.extents > limits).any(axis=1)):
            firsts = (self.extents[index] - limits).clip(0) * (keep == "end")
            window = tuple(map(slice, firsts.tolist(), (firsts + limits).tolist()))
            self.items[index] = self.items[index][window if len(window) > 1 else window[0]]
        self.extents = np.minimum(self.extents, limits)

    def join(self) -> np.ndarray | None:
        """The items end to end, ``[elements, *features]``. None if nothing tells their dtype."""
        template = self.field.template
        try:
            joined = self._join_in_bulk()
            is_usable = joined is not None and joined.size
            if is_usable and (template is None or joined.shape[1:] == template.shape[1:]):
                return self._cast(joined, self._common_dtype([joined]), "")
        except (ValueError, RuntimeError):
            pass  # One by one, the example at fault gets named.
        return self._join_one_by_one()

    def _measure_in_bulk(self) -> Any:
        """The lengths, if the items are of one type that can be joined without converting."""
        first = self.items[0]
        if self.field.ragged_axes == 0:
            return ()
        if self.field.ragged_axes > 1 or len(set(map(type, self.items))) > 1:
            return None
        if type(first) in (list, tuple, np.ndarray):
            lengths: Iterable[int] = map(len, self.items)
        elif is_torch(first):
            lengths = (item.shape[0] for item in self.items)
        else:
            return None
        try:
            return np.fromiter(lengths, np.int64, len(self.items))
        except (TypeError, IndexError, RuntimeError):
            return None

    def _join_in_bulk(self) -> Any:
        items = self.items
        if self.field.ragged_axes > 1 or not items:
            return None
        if self.field.ragged_axes == 0:
            alike = isinstance(items[0], np.generic) and len(set(map(type, items))) == 1
            scalars = read_item(np.array(items) if alike else items, "")
            return scalars if scalars.ndim == 1 else None
        if isinstance(items[0], LIST_TYPES):
            return read_item(list(itertools.chain.from_iterable(items)), "")
        if len(set(map(operator.attrgetter("dtype"), items))) > 1:
            return None
        join = sys.modules["torch"].cat if is_torch(items[0]) else np.concatenate
        return host_array(join(items), "")

    def _join_one_by_one(self) -> np.ndarray | None:
        axes, template = self.field.ragged_axes, self.field.template
        arrays = dict(enumerate(self._as_arrays()))
        # An empty list, or what NumPy makes of one, says nothing about dtype or features.
        typed = {i: a for i, a in arrays.items() if a.size or (a.shape, a.dtype) != ((0,), float)}
        filled = [array for i, array in typed.items() if self.extents[i].all()]
        if not filled and (template is not None or not typed):
            return template
        filled = filled or list(typed.values())
        features = filled[0].shape[axes:] if template is None else template.shape[1:]
        dtype, parts = self._common_dtype(filled), []
        for index, array in typed.items():
            if array.shape[axes:] != features and array.shape != (0,):
                hint = "if these sizes vary too, use pad_stack with a larger ragged_axes"
                if len(array) == 1 == axes:
                    hint = "drop a batch axis of 1, as a tokenizer's return_tensors adds, with [0]"
                message = f"{self.name(index)} must have the feature shape {features} of the first"
                raise error(ValueError, f"{message}, got shape {array.shape}; {hint}")
            elements = array.reshape(int(self.extents[index].prod()), *features)
            parts.append(self._cast(elements, dtype, self.name(index)))
        return np.concatenate(parts)

    def _common_dtype(self, arrays: list[np.ndarray]) -> np.dtype:
        dtype, template = self.field.dtype, self.field.template
        if dtype is None:
            dtypes = set(map(host_dtype, arrays if template is None else [template, *arrays]))
            # Lists have no dtype of their own, so strict promotion has nothing to protect here.
            with jax.numpy_dtype_promotion("standard"):
                dtype = dtypes.pop() if len(dtypes) == 1 else promote(dtypes, "the sequences")
        return signed_dtype(dtype) if self.field.signed else dtype

    def _cast(self, array: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
        cast = Cast.MOVE if self.field.dtype is None else Cast.ROUND
        return array if array.dtype == dtype else host_cast(array, dtype, name, cast)

    def _as_arrays(self) -> list[np.ndarray]:
        return [self._as_array(index) for index in range(len(self.items))]

    def _as_array(self, index: int) -> np.ndarray:
        name, item, field = self.name(index), self.items[index], self.field
        if field.key is NO_KEY:
            refuse_record(item, name)
        if _is_text(item):
            message = f"{name} must be numbers, got the text {show(item)}; {field.how_to_omit()}"
            raise error(ArgumentTypeError, message)
        try:
            array = read_item(item, name)
        except ArgumentTypeError as cause:
            if field.key is NO_KEY and not hasattr(item, "ids"):
                raise
            hint = "pass its .ids" if hasattr(item, "ids") else field.how_to_omit()
            raise ArgumentTypeError(f"{cause}; {hint}") from None
        if array.ndim and not field.ragged_axes:
            message = f"{name} must be a scalar like the first, got shape {array.shape}"
            raise error(ValueError, message)
        if array.ndim < field.ragged_axes and array.shape != (0,):
            message = f"{name} must have at least {field.ragged_axes} axes, got shape {array.shape}"
            alone = "; to batch a single sequence, put it in a list" * (self.places[index] == 0)
            raise error(ValueError, message + alone)
        return array


def refuse_record(item: Any, name: str) -> None:
    """``(tokens, labels)`` would otherwise pass for a sequence of two elements."""
    if not isinstance(item, tuple | list) or not item:
        return
    ends = [end for end in (item[0], item[-1]) if not is_scalar_item(end)]
    is_tuple_of_data = isinstance(item, tuple) and any(type(end) is not tuple for end in ends)
    if not _is_text(item) and (len(ends) == 1 or is_tuple_of_data):
        message = f"{name} must be one array or list, got the parts {show(item)}"
        raise error(ArgumentTypeError, f"{message}; {_NAME_THE_PARTS}")


def item_name(place: int, key: Hashable) -> str:
    return f"sequence {place}" if key is NO_KEY else f"sequence {place}'s {show(key)}"


def read_item(item: Any, name: str) -> np.ndarray:
    return on_host(as_data(item, name), name)


def is_scalar_item(item: Any) -> bool:
    return isinstance(item, int | float | complex) or getattr(item, "shape", None) == ()


def signed_dtype(dtype: np.dtype) -> np.dtype:
    return available(np.dtype(f"i{min(2 * dtype.itemsize, 8)}")) if dtype.kind == "u" else dtype


def _is_text(item: Any) -> bool:
    text = item[0] if isinstance(item, list | tuple) and item else item
    return isinstance(text, str | bytes)
