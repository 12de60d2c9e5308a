"""Reading a list of sequences, each an array, a list or a dict of them."""

import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jtensor._arguments.casts import Cast
from jtensor._arguments.dtypes import promote
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.foreign import is_torch
from jtensor._arguments.host import host_array, host_cast, host_dtype, on_host
from jtensor._arguments.lists import LIST_TYPES, as_data

NO_KEY = object()
"""The key of the only column, when sequences are not dicts."""


class Column:
    """One feature of every sequence."""

    def __init__(self, key: Any, items: Sequence[Any], ragged_axes: int) -> None:
        self.key, self.items, self.ragged_axes = key, items, ragged_axes
        extents = self._measure_in_bulk() if ragged_axes == 1 and items else None
        if extents is None:
            self.items = self._as_arrays()
            extents = [(item.shape + (0,) * ragged_axes)[:ragged_axes] for item in self.items]
        self.extents = np.asarray(extents, np.int64).reshape(-1, ragged_axes)

    def name(self, index: int) -> str:
        return f"sequence {index}" + ("" if self.key is NO_KEY else f"'s {show(self.key)}")

    def truncate(self, limits: tuple[int, ...]) -> None:
        self.items = list(self.items)
        window = tuple(map(slice, limits))
        for index in np.flatnonzero((self.extents > limits).any(axis=1)):
            self.items[index] = self.items[index][window if len(window) > 1 else window[0]]
        self.extents = np.minimum(self.extents, limits)

    def elements(self, dtype: np.dtype | None, dtype_if_empty: np.dtype) -> np.ndarray:
        """All sequences end to end, with shape ``[elements, *features]``."""
        cast = Cast.MOVE if dtype is None else Cast.ROUND
        try:
            joined = self._join_in_bulk()
            if joined is not None and joined.size:
                target = host_dtype(joined) if dtype is None else dtype
                return joined if joined.dtype == target else host_cast(joined, target, "", cast)
        except (ValueError, RuntimeError):
            pass  # One by one, the sequence at fault gets named.
        return self._join_one_by_one(dtype, dtype_if_empty, cast)

    def _measure_in_bulk(self) -> Any:
        """The lengths, if the sequences are of one type that can be joined without converting."""
        first = self.items[0]
        if len(set(map(type, self.items))) > 1:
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

    def _join_in_bulk(self) -> np.ndarray | None:
        if self.ragged_axes > 1 or not self.items:
            return None
        if isinstance(self.items[0], LIST_TYPES):
            return _read(list(itertools.chain.from_iterable(self.items)), "")
        if len(set(map(operator.attrgetter("dtype"), self.items))) > 1:
            return None
        join = sys.modules["torch"].cat if is_torch(self.items[0]) else np.concatenate
        return host_array(join(self.items), "")

    def _as_arrays(self) -> list[np.ndarray]:
        arrays = [_read(item, self.name(index)) for index, item in enumerate(self.items)]
        for index, array in enumerate(arrays):
            if array.ndim < self.ragged_axes and array.shape != (0,):
                message = f"{self.name(index)} must have at least {self.ragged_axes} axes"
                raise error(ValueError, f"{message}, got shape {array.shape}")
        return arrays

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


def _read(sequence: Any, name: str) -> np.ndarray:
    return on_host(as_data(sequence, name), name)


def _as_list(sequences: Any) -> Sequence[Any]:
    if isinstance(sequences, list | tuple):
        return sequences
    if isinstance(sequences, np.ndarray) and sequences.dtype == object and sequences.ndim == 1:
        return list(sequences)
    if getattr(sequences, "ndim", 0) > 1:
        return list(host_array(sequences, "sequences"))
    hint = "; gather them with list()" * isinstance(sequences, Iterator)
    raise wrong_type("sequences", "a list, tuple or array of sequences", sequences, hint)


def as_columns(sequences: Any, ragged_axes: int) -> list[Column]:
    """Split dict sequences by key, and check that each sequence's features have one length."""
    sequences = _as_list(sequences)
    if not sequences or not isinstance(sequences[0], Mapping):
        return [Column(NO_KEY, sequences, ragged_axes)]
    keys = sequences[0].keys()
    if not keys:
        raise error(ValueError, "sequence 0 must have at least one key, got an empty dict")
    for index, sequence in enumerate(sequences):
        if not isinstance(sequence, Mapping) or sequence.keys() != keys:
            found = (
                show(list(sequence)) if isinstance(sequence, Mapping) else type(sequence).__name__
            )
            message = f"sequence {index} must be a dict with the keys of sequence 0"
            raise error(ValueError, f"{message}, {show(list(keys))}, got {found}")
    first, *others = [Column(key, [each[key] for each in sequences], ragged_axes) for key in keys]
    for column in others:
        differs = (column.extents != first.extents).any(axis=1)
        if differs.any():
            index = int(differs.argmax())
            raise error(
                ValueError,
                f"{column.name(index)} must have the length of its {show(first.key)}, "
                f"{show_extent(first.extents[index])}, got {show_extent(column.extents[index])}",
            )
    return [first, *others]


def show_extent(extent: Any) -> str:
    return " x ".join(map(str, extent))
