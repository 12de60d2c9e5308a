"""Undoing what a Hugging Face tokenizer adds to an example: padding, and a batch axis."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from jtensor._arguments.errors import error, show
from jtensor._arguments.lists import LIST_TYPES
from jtensor._batches.fields import is_scalar_item, item_name, read_array

IGNORED_LABEL = -100
LABEL_KEYS = ("label", "labels")
MASK, TOKENS = "attention_mask", "input_ids"
DictExample = Mapping[Any, Any]


class PaddingCutter:
    """Makes examples what a tokenizer would give without ``padding`` and ``return_tensors``."""

    def __init__(self, keys: list[Hashable] | None, sizes: Any) -> None:
        self.keys, self.sizes = keys, sizes
        self.has_target = "labels" in sizes
        """Whether ``labels`` are a sequence of their own, whose padding no mask marks."""
        self.padding_token: int | None = None

    def expect(self, keys: tuple[Hashable, ...]) -> None:
        """Find the ids and masks among the next examples' keys, and the fields of each mask."""
        self.masks: dict[str, list[Any]] = {key: [] for key in keys_named(keys, MASK)}
        self.token_keys = keys_named(keys, TOKENS) or list(self.masks)
        for key in keys:
            if matches := [m for m in self.masks if f"{key}_".startswith(m.removesuffix(MASK))]:
                self.masks[max(matches, key=len)].append(key)

    def cut(self, example: DictExample, place: int) -> DictExample:
        for key in self.token_keys:
            if _is_2d(example[key]) and _has_batch_axis(example, key, place):
                example = {k: _row(item) for k, item in example.items()}
        if self.has_target:
            self.learn_padding_token(example)
        for key in self.masks:
            if (kept := _kept_positions(example[key], place, key)) is not None:
                example = self._cut_with_mask(example, place, key, kept)
        if self.padding_token is not None:
            _require_unpadded_target(example.get("labels"), place, self.padding_token)
        return example

    def learn_padding_token(self, example: Any) -> None:
        if self.padding_token is None and isinstance(example, Mapping):
            tokens, mask = _row(example.get(TOKENS)), _row(example.get(MASK))
            if _length(mask) and _length(mask) == _length(tokens) and not _is_2d(mask):
                ends = (end for end in (0, -1) if is_scalar_item(tokens[end]) and mask[end] == 0)
                self.padding_token = next((int(tokens[end]) for end in ends), None)

    def _cut_with_mask(
        self, example: DictExample, place: int, mask: str, kept: np.ndarray
    ) -> DictExample:
        def array(key: Hashable) -> np.ndarray:
            return read_array(example[key], item_name(place, key))

        aligned = [key for key in self.masks[mask] if _length(example[key]) == len(kept)]
        if self.sizes and mask == MASK and "labels" in aligned:
            aligned.remove("labels")
        prefix, labels = mask.removesuffix(MASK), keys_named(aligned, *LABEL_KEYS)
        likely = [prefix + TOKENS, prefix[:-1], *(k for k in aligned if k not in (*labels, mask))]
        tokens, result = next(filter(aligned.__contains__, likely), None), dict(example)
        for key in aligned if self.keys is None else filter(self.keys.__contains__, aligned):
            # Labels, or a field with another size, may have the mask's length by chance.
            if key in labels:
                lost = (values := array(key)[~kept]) != IGNORED_LABEL
                if tokens is not None and (padding := array(tokens)[~kept]).shape == values.shape:
                    lost &= values != padding
                _require_none_lost(values[lost], item_name(place, key), mask)
            elif key in self.sizes and not np.array_equal(self.sizes[key], self.sizes.get(tokens)):
                values = array(key)[~kept]
                _require_none_lost(values[values != values[0]], item_name(place, key), mask)
            if isinstance(example[key], LIST_TYPES):
                result[key] = list(itertools.compress(example[key], kept.tolist()))
            else:
                result[key] = array(key)[kept]
        return result


def keys_named(keys: Iterable[Hashable], *names: str) -> list[Any]:
    """The keys that are one of the names, alone or after a prefix and an underscore."""
    endings = tuple(f"_{name}" for name in names)
    return [key for key in keys if isinstance(key, str) and f"_{key}".endswith(endings)]


def _require_none_lost(lost: np.ndarray, name: str, mask: str) -> None:
    if lost.size:
        raise error(
            ValueError,
            f"{name} must be padding where its {mask!r} is 0, got {show(lost[0])}; pad labels with "
            "-100, or for a sequence of its own, tokenize without padding and pass length as a "
            "dict",
        )


def _require_unpadded_target(labels: Any, place: int, token: int) -> None:
    """One padding token proves nothing, as it may also be the token that ends a text."""
    if (_length(labels) or 0) < 2 or _is_2d(labels):
        return
    if labels[0] == labels[1] == token or labels[-1] == labels[-2] == token:
        raise error(
            ValueError,
            f"{item_name(place, 'labels')} must not be padded, got a run of the padding token "
            f"{token}; call the tokenizer without padding, or pad labels with -100",
        )


def _has_batch_axis(example: DictExample, key: str, place: int) -> bool:
    """Ids with two axes are features, such as codebooks, if their mask has only one."""
    if key.endswith(MASK):  # It may be a square one, of queries by keys.
        return len(example[key]) == 1 != _length(example[key][0])
    tokens, mask = example[key], example.get(key.removesuffix(TOKENS) + MASK)
    if len(tokens) > 1 and _is_2d(mask):
        raise error(
            ValueError,
            f"{item_name(place, key)} must be one sequence, got a batch of {len(tokens)}; pass "
            "single examples or one dict of columns, or keep that axis with ragged_axes=2",
        )
    return len(tokens) == 1 and (mask is None or _is_2d(mask))


def _kept_positions(mask: Any, place: int, key: str) -> np.ndarray | None:
    """Where a mask is not 0. None if it marks no padding, or is no mask of positions."""
    if type(mask) is np.ndarray and np.count_nonzero(mask) == mask.size:
        return None
    if _is_2d(mask) or (type(mask) is list and mask.count(1) == len(mask)):
        return None
    name = item_name(place, key)
    if not _length(mask) or (mask := read_array(mask, name)).all():
        return None
    if (mask < 0).any():
        raise error(ValueError, f"{name} must be 0 on padding and else 1, got an additive mask")
    return mask != 0


def _row(item: Any) -> Any:
    return item[0] if _is_2d(item) and len(item) == 1 else item


def _length(item: Any) -> int | None:
    if isinstance(item, LIST_TYPES):
        return len(item)
    return next(iter(getattr(item, "shape", ())), None)


def _is_2d(item: Any) -> bool:
    """Whether it has two axes or more."""
    if isinstance(item, LIST_TYPES):
        return bool(item) and not is_scalar_item(item[0]) and not isinstance(item[0], str)
    return len(getattr(item, "shape", ())) > 1
