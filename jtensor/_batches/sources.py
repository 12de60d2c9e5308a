"""Taking examples from what users pass: lists, arrays, columns, datasets and iterators."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.foreign import is_data_loader, stacks_examples
from jtensor._arguments.host import host_array
from jtensor._arguments.lists import as_list, is_list_like, iterate
from jtensor._batches.fields import is_scalar_item
from jtensor._batches.tokenized import MASK, TOKENS, keys_named

END = object()


class Source:
    """Tells the true end of an iterable from one that an exception has caused."""

    def __init__(self, sequences: Any, keys: list[Hashable] | None) -> None:
        self.sequences, self.examples = sequences, _iterate_examples(sequences, keys)
        self.place = -1
        """The index of the example that was read last."""
        self.read_ahead: list[tuple[Any, Exception | None]] = []
        self.last_error: BaseException | None = None
        """What the source raised, unless it has given an example since or reached its length."""

    def read(self) -> Any:
        """The next example, or `END`."""
        example, failure = self.read_ahead.pop() if self.read_ahead else self._attempt()
        self.place += 1
        if failure is None:
            return example
        self.read_ahead.append(self._attempt())
        if self.read_ahead[0][0] is END:
            if self.place + 1 != operator.length_hint(self.sequences, -1):
                return END  # The error waits until the examples before it have come out.
            self.last_error = None
        raise failure

    def _attempt(self) -> tuple[Any, Exception | None]:
        try:
            example = next(self.examples)
        except StopIteration:
            self.examples = iter(())  # Some iterators start again when they are asked once more.
            return END, None
        except BaseException as failure:
            self.last_error = failure
            if not isinstance(failure, Exception):
                raise  # KeyboardInterrupt ends a generator too, but must not wait.
            return None, failure
        self.last_error = None
        return example, None


def list_examples(sequences: Any, keys: list[Hashable] | None) -> Sequence[Any]:
    if isinstance(sequences, Mapping):
        return list(_examples_of_columns(sequences, keys))
    return _as_items(sequences, "sequences", min_rank=2)


def _iterate_examples(sequences: Any, keys: list[Hashable] | None) -> Iterator[Any]:
    if isinstance(sequences, Mapping):
        return _examples_of_columns(sequences, keys)
    if getattr(sequences, "ndim", 0) > 1:
        return iter(host_array(sequences, "sequences"))
    if is_data_loader(sequences):
        if stacks_examples(sequences):
            message = "sequences must give single examples, got a DataLoader that gives batches"
            raise error(ValueError, f"{message}; make it with batch_size=None")
        return map(_restore_tuple, sequences)
    is_iterable = isinstance(sequences, Iterable) or hasattr(sequences, "__getitem__")
    if is_iterable and not is_scalar_item(sequences):
        return iterate(sequences)
    raise wrong_type("sequences", "an iterable of sequences, or a dict of columns", sequences)


def _restore_tuple(item: Any) -> Any:
    """A DataLoader turns ``(x, y)`` into a list, which would pass for a sequence of two vectors."""
    holds_arrays = type(item) is list and len(item) > 0 and getattr(item[0], "ndim", 0) > 0
    return tuple(item) if holds_arrays else item


def _examples_of_columns(columns: Any, keys: list[Hashable] | None) -> Iterator[dict[Any, Any]]:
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
