"""One field of many sequences: measured without converting, and joined into one array."""

import itertools
import operator
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jtensor._arguments.casts import Cast
from jtensor._arguments.dtypes import promote
from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.foreign import is_torch
from jtensor._arguments.host import host_array, host_cast, host_dtype, on_host
from jtensor._arguments.lists import LIST_TYPES, as_data

NO_KEY = object()
"""The key of the only column, when sequences are not dicts."""
Fields = Mapping[Hashable, Sequence[Any]]
"""For each key, every sequence's item."""

_NAME_THE_PARTS = "name the parts in a dict, as in {'tokens': tokens, 'label': label}"


class Column:
    """The items of one field. With no ragged axes it is a scalar field, such as a label.

    ``places`` numbers the sequences in errors, and ``fields`` lets those suggest a ``keys=``.
    """

    def __init__(
        self, key: Hashable, fields: Fields, ragged_axes: int, places: Sequence[int]
    ) -> None:
        self.key, self.fields, self.ragged_axes, self.places = key, fields, ragged_axes, places
        self.items = fields[key]
        if self.items and key is NO_KEY:
            self._refuse_record(0)
        extents = self._measure_in_bulk() if self.items else None
        if extents is None:
            self.items = self._as_arrays()
            extents = [(item.shape + (0,) * ragged_axes)[:ragged_axes] for item in self.items]
        self.extents = np.asarray(extents, np.int64).reshape(len(self.items), ragged_axes)

    def name(self, index: int) -> str:
        field = "" if self.key is NO_KEY else f"'s {show(self.key)}"
        return f"sequence {self.places[index]}{field}"

    def way_out(self) -> str:
        """How to do without this field."""
        others = [k for k, items in self.fields.items() if k != self.key and _is_numeric(items[0])]
        return f"leave it out with keys={others}" if others else "turn it into numbers first"

    def truncate(self, limits: tuple[int, ...], keep: str) -> None:
        self.items = list(self.items)
        for index in np.flatnonzero((self.extents > limits).any(axis=1)):
            firsts = (self.extents[index] - limits).clip(0) * (keep == "end")
            window = tuple(map(slice, firsts.tolist(), (firsts + limits).tolist()))
            self.items[index] = self.items[index][window if len(window) > 1 else window[0]]
        self.extents = np.minimum(self.extents, limits)

    def elements(self, dtype: np.dtype | None, dtype_if_empty: np.dtype) -> np.ndarray:
        """The sequences end to end, with shape ``[elements, *features]``."""
        cast = Cast.MOVE if dtype is None else Cast.ROUND
        try:
            joined = self._join_in_bulk(self.items)
            if joined is not None and joined.size:
                target = host_dtype(joined) if dtype is None else dtype
                return joined if joined.dtype == target else host_cast(joined, target, "", cast)
        except (ValueError, RuntimeError):
            pass  # One by one, the sequence at fault gets named.
        return self._join_one_by_one(dtype, dtype_if_empty, cast)

    def _measure_in_bulk(self) -> Any:
        """The lengths, if the sequences are of one type that can be joined without converting."""
        first = self.items[0]
        if self.ragged_axes == 0:
            return ()
        if self.ragged_axes > 1 or len(set(map(type, self.items))) > 1:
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

    def _join_in_bulk(self, items: Sequence[Any]) -> np.ndarray | None:
        if self.ragged_axes > 1 or not items:
            return None
        if self.ragged_axes == 0:
            alike = isinstance(items[0], np.generic) and len(set(map(type, items))) == 1
            scalars = _read(np.array(items) if alike else items, "")
            return scalars if scalars.ndim == 1 else None
        if isinstance(items[0], LIST_TYPES):
            return _read(list(itertools.chain.from_iterable(items)), "")
        if len(set(map(operator.attrgetter("dtype"), items))) > 1:
            return None
        join = sys.modules["torch"].cat if is_torch(items[0]) else np.concatenate
        return host_array(join(items), "")

    def _as_arrays(self) -> list[np.ndarray]:
        return [self._as_array(index) for index in range(len(self.items))]

    def _as_array(self, index: int) -> np.ndarray:
        name, item = self.name(index), self.items[index]
        if self.key is NO_KEY:
            self._refuse_record(index)
        if _is_text(item):
            way_out = "tokenize it first" if self.key is NO_KEY else self.way_out()
            message = f"{name} must be numbers, got the text {show(item)}; {way_out}"
            raise error(ArgumentTypeError, message)
        try:
            array = _read(item, name)
        except ArgumentTypeError as cause:
            if self.key is NO_KEY:
                raise
            raise ArgumentTypeError(f"{cause}; {self.way_out()}") from None
        if array.ndim and not self.ragged_axes:
            message = f"{name} must be a scalar like {self.name(0)}, got shape {array.shape}"
            raise error(ValueError, message)
        if array.ndim < self.ragged_axes and array.shape != (0,):
            message = f"{name} must have at least {self.ragged_axes} axes, got shape {array.shape}"
            alone = "; to batch a single sequence, put it in a list" * (self.places[index] == 0)
            raise error(ValueError, message + alone)
        return array

    def _refuse_record(self, index: int) -> None:
        """``(tokens, labels)`` would otherwise pass for a sequence of two elements."""
        item = self.items[index]
        if not isinstance(item, tuple | list) or not item:
            return
        ends = [end for end in (item[0], item[-1]) if not is_scalar_item(end)]
        is_tuple_of_data = isinstance(item, tuple) and any(type(end) is not tuple for end in ends)
        if not _is_text(item) and (len(ends) == 1 or is_tuple_of_data):
            message = f"{self.name(index)} must be one array or list, got the parts {show(item)}"
            raise error(ArgumentTypeError, f"{message}; {_NAME_THE_PARTS}")

    def _join_one_by_one(
        self, dtype: np.dtype | None, dtype_if_empty: np.dtype, cast: Cast
    ) -> np.ndarray:
        arrays = dict(enumerate(self._as_arrays()))
        # An empty list, or what NumPy makes of one, says nothing about dtype or features.
        telling = {i: a for i, a in arrays.items() if a.size or (a.shape, a.dtype) != ((0,), float)}
        filled = {i: a for i, a in telling.items() if self.extents[i].all()} or telling
        if dtype is None:
            dtypes = {host_dtype(array) for array in filled.values()}
            # Lists have no dtype of their own, so strict promotion has nothing to protect here.
            with jax.numpy_dtype_promotion("standard"):
                dtype = promote(dtypes, "the sequences") if dtypes else dtype_if_empty
        if not filled:
            return np.zeros(0, dtype)
        first = next(iter(filled))
        features = filled[first].shape[self.ragged_axes :]
        parts = []
        for index, array in telling.items():
            if array.shape[self.ragged_axes :] != features and array.shape != (0,):
                raise error(
                    ValueError,
                    f"{self.name(index)} must have the feature shape {features} of "
                    f"{self.name(first)}, got shape {array.shape}; if these sizes vary too, use "
                    "pad_stack with a larger ragged_axes",
                )
            elements = array.reshape(int(self.extents[index].prod()), *features)
            parts.append(host_cast(elements, dtype, self.name(index), cast))
        return np.concatenate(parts)


def is_scalar_item(item: Any) -> bool:
    return isinstance(item, int | float | complex) or getattr(item, "shape", None) == ()


def _is_text(item: Any) -> bool:
    text = item[0] if isinstance(item, list | tuple) and item else item
    return isinstance(text, str | bytes)


def _is_numeric(item: Any) -> bool:
    try:
        as_data(item, "")
    except ValueError:
        return False
    return True


def _read(item: Any, name: str) -> np.ndarray:
    return on_host(as_data(item, name), name)
