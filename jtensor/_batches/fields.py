"""One field of the examples: reading its items as arrays, and joining them into one."""

import contextlib
import dataclasses
import itertools
import math
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jtensor._arguments.casts import Cast
from jtensor._arguments.dtypes import KIND, available, promote
from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.foreign import is_torch
from jtensor._arguments.host import host_cast, host_dtype, on_host
from jtensor._arguments.lists import as_data
from jtensor._batches.segments import NO_KEY

_INT64 = np.dtype("int64")
_SCALAR_TYPES = {bool, int, float} | {dtype.type for dtype in KIND}


@dataclasses.dataclass
class Field:
    """What all examples have under one key. What one example has there is an *item*."""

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

    def read_column(self, items: Sequence[Any]) -> list[Any]:
        """`read` for each item, without a call for those that need nothing."""
        if items and is_torch(items[0]):
            with contextlib.suppress(AttributeError, RuntimeError, TypeError):
                items = [tensor.numpy() for tensor in items]
        axes = self.ragged_axes
        return [
            item
            if type(item) is np.ndarray and item.ndim >= axes > 0 and item.dtype in KIND
            else self.read(item, place)
            for place, item in enumerate(items)
        ]

    def read(self, item: Any, place: int) -> Any:
        """An array that may share the item's memory, or in a scalar field a number."""
        axes = self.ragged_axes
        if not axes and type(item) in _SCALAR_TYPES:
            return item
        if type(item) is not np.ndarray or item.dtype not in KIND:
            plain = _read_plain(item)
            item = self._convert(item, item_name(place, self.key)) if plain is None else plain
        if item.ndim >= axes > 0:
            return item
        if item.ndim == axes:
            return item[()]
        if axes and item.shape == (0,):
            return item.reshape([0] * axes)
        wanted = f"have at least {axes} axes" if axes else "be a scalar like the first"
        hint = "; to batch a single sequence, put it in a list" * (place == 0)
        name = item_name(place, self.key)
        raise error(ValueError, f"{name} must {wanted}, got shape {item.shape}{hint}")

    def _convert(self, item: Any, name: str) -> np.ndarray:
        if isinstance(item[0] if isinstance(item, list | tuple) and item else item, str | bytes):
            message = f"{name} must be numbers, got the text {show(item)}; {self.how_to_omit()}"
            raise error(ArgumentTypeError, message)
        if self.key is NO_KEY and _is_record(item):
            message = f"{name} must be one array or list, got the parts {show(item)}"
            hint = "name the parts in a dict, as in {'tokens': tokens, 'label': label}"
            raise error(ArgumentTypeError, f"{message}; {hint}")
        try:
            return read_array(item, name)
        except ArgumentTypeError as cause:
            is_encoding = isinstance(getattr(item, "ids", None), list)  # From a fast tokenizer.
            if self.key is NO_KEY and not is_encoding:
                raise
            hint = "pass its .ids" if is_encoding else self.how_to_omit()
            raise ArgumentTypeError(f"{cause}; {hint}") from None

    def join(self, items: Sequence[Any], places: Sequence[int]) -> np.ndarray | None:
        """The items end to end, ``[elements, *features]``. None if nothing tells their dtype."""
        try:
            parts = [("", run) for run in self._concatenate_runs(items)]
            if parts or self.template is not None:
                return self._join_parts(parts)
        except ValueError:  # One by one, the example at fault gets named.
            named = zip((item_name(place, self.key) for place in places), items, strict=True)
            return self._join_parts([(n, a) for n, x in named for a in self._concatenate_runs([x])])
        # An empty list, or what NumPy makes of one, says nothing about dtype or features.
        typed = [("", self._flatten(x)) for x in items if any(x.shape) or x.dtype != float]
        return self._join_parts(typed[:1]) if typed else None

    def _join_parts(self, parts: list[tuple[str, np.ndarray]]) -> np.ndarray:
        """Cast arrays to one dtype and concatenate them. Each comes with its name for errors."""
        if self.template is not None:
            parts = [("", self.template), *parts]
        dtype = self.common_dtype({host_dtype(array) for _, array in parts})
        cast = Cast.MOVE if self.dtype is None else Cast.ROUND
        features, arrays = parts[0][1].shape[1:], []
        for name, array in parts:
            if array.shape[1:] != features:
                hint = "if these sizes vary too, use pad_stack with a larger ragged_axes"
                if len(array) == 1 == self.ragged_axes:
                    hint = "drop a batch axis of 1, as a tokenizer's return_tensors adds, with [0]"
                message = f"{name} must have the feature shape {features} of the first"
                raise error(ValueError, f"{message}, got {array.shape[1:]}; {hint}")
            arrays.append(array if array.dtype == dtype else host_cast(array, dtype, name, cast))
        return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]

    def common_dtype(self, dtypes: set[np.dtype]) -> np.dtype:
        dtype = next(iter(dtypes)) if self.dtype is None else self.dtype
        if self.dtype is None and len(dtypes) > 1:
            # Lists have no dtype of their own, so strict promotion has nothing to protect here.
            with jax.numpy_dtype_promotion("standard"):
                dtype = promote(dtypes, "the sequences")
        if self.signed and dtype.kind == "u":
            return available(np.dtype(f"i{min(2 * dtype.itemsize, 8)}"))
        return dtype

    def _concatenate_runs(self, items: Sequence[Any]) -> list[np.ndarray]:
        """An array for each run of items of one dtype, which NumPy joins without rounding."""
        if not self.ragged_axes:
            alike = isinstance(items[0], np.generic) and len(set(map(type, items))) == 1
            return [np.array(items) if alike else as_data(items, "")]
        filled = filter(len, items if self.ragged_axes == 1 else map(self._flatten, items))
        groups = itertools.groupby(filled, operator.attrgetter("dtype"))
        return [np.concatenate(list(run)) for _, run in groups]

    def _flatten(self, item: np.ndarray) -> np.ndarray:
        axes = self.ragged_axes
        return item.reshape(math.prod(item.shape[:axes]), *item.shape[axes:])


def item_name(place: int, key: Hashable) -> str:
    return f"sequence {place}" if key is NO_KEY else f"sequence {place}'s {show(key)}"


def read_array(item: Any, name: str) -> np.ndarray:
    return on_host(as_data(item, name), name)


def is_scalar_item(item: Any) -> bool:
    return isinstance(item, (int, float, complex)) or getattr(item, "shape", None) == ()


def _read_plain(item: Any) -> np.ndarray | None:
    """Read a flat list or a plain tensor several times faster than `read_array` does."""
    try:
        if type(item) in (list, tuple) and type(item[0]) is type(item[-1]) is int:
            return np.frombuffer(struct.pack(f"{len(item)}q", *item), _INT64)
        if type(item) is list and set(map(type, item)) == {float}:
            return np.array(item, float)
        return item.numpy() if is_torch(item) else None
    except (IndexError, RuntimeError, TypeError, struct.error):
        return None


def _is_record(item: Any) -> bool:
    """``(tokens, labels)`` would otherwise pass for a sequence of two elements."""
    if not isinstance(item, tuple | list) or not item:
        return False
    ends = [end for end in (item[0], item[-1]) if not is_scalar_item(end)]
    return len(ends) == 1 or (isinstance(item, tuple) and any(type(e) is not tuple for e in ends))
