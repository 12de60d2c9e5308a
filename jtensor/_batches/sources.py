"""Reading a user's iterable, which may raise and then go on, or raise and then seem to end."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from jtensor._arguments.errors import error, wrong_type
from jtensor._arguments.foreign import is_data_loader, stacks_examples
from jtensor._arguments.host import host_array
from jtensor._arguments.lists import iterate
from jtensor._batches.columns import is_scalar_item
from jtensor._batches.reading import examples_of_columns

END = object()


class Source:
    """Tells the true end of an iterable from one that an exception has caused."""

    def __init__(self, sequences: Any, keys: list[Hashable] | None) -> None:
        self.sequences, self.examples = sequences, _examples_of(sequences, keys)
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


def _examples_of(sequences: Any, keys: list[Hashable] | None) -> Iterator[Any]:
    if isinstance(sequences, Mapping):
        return examples_of_columns(sequences, keys)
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
