"""Undoing what a Hugging Face tokenizer adds to an example: padding, and a batch axis."""

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from jtensor._arguments.errors import error, show
from jtensor._arguments.lists import LIST_TYPES
from jtensor._batches.columns import is_scalar_item, item_name, read_item

IGNORED_LABEL = -100
MASK, TOKENS = "attention_mask", "input_ids"


def keys_named(keys: Iterable[Hashable], *names: str) -> list[Any]:
    """The keys that are one of the names, alone or after a prefix and an underscore."""
    endings = tuple(f"_{name}" for name in names)
    return [key for key in keys if isinstance(key, str) and f"_{key}".endswith(endings)]


def without_padding(
    example: Mapping[Any, Any], place: int, keys: list[Hashable] | None, length: Any
) -> Mapping[Any, Any]:
    """The example as the tokenizer would give it without ``padding`` and ``return_tensors``."""
    token_keys, masks = _roles(tuple(example))
    for key in token_keys or masks:
        if _is_2d(example[key]) and _has_batch_axis(example, key, place):
            example = {k: _row(item) for k, item in example.items()}
    for mask_key, covered in masks.items():
        if (kept := _kept_positions(example[mask_key], place, mask_key)) is None:
            continue
        example = dict(example)
        aligned = {key: example[key] for key in covered if _length(example[key]) == len(kept)}
        if isinstance(length, Mapping) and mask_key == MASK:
            aligned.pop("labels", None)
        taken = [key for key in aligned if keys is None or key in keys]
        _require_only_padding(aligned, taken, mask_key, ~kept, place, length)
        for key in taken:
            if isinstance(item := aligned[key], LIST_TYPES):
                example[key] = list(itertools.compress(item, kept.tolist()))
            else:
                example[key] = read_item(item, item_name(place, key))[kept]
    return example


def padding_token(example: Any) -> int | None:
    """The token that pads this example, if any does."""
    if not (isinstance(example, Mapping) and example.keys() >= {MASK, TOKENS}):
        return None
    tokens, mask = (_row(example[key]) for key in (TOKENS, MASK))
    if not _length(mask) or _length(mask) != _length(tokens) or _is_2d(mask):
        return None
    ends = (end for end in (0, -1) if is_scalar_item(tokens[end]) and mask[end] == 0)
    return next((int(tokens[end]) for end in ends), None)


def require_unpadded_target(example: Mapping[Any, Any], place: int, token: int) -> None:
    """No mask marks a target's padding. One such token proves nothing, as it may end the text."""
    labels: Any = example.get("labels")
    if (_length(labels) or 0) < 2 or _is_2d(labels):
        return
    if labels[0] == labels[1] == token or labels[-1] == labels[-2] == token:
        raise error(
            ValueError,
            f"{item_name(place, 'labels')} must not be padded, got a run of the padding token "
            f"{token}; call the tokenizer without padding, or pad labels with -100",
        )


@functools.lru_cache(64)
def _roles(keys: tuple[Hashable, ...]) -> tuple[list[str], dict[str, list[Any]]]:
    """The keys of token ids, and for each mask the keys of the fields that it may cut."""
    masks: dict[str, list[Any]] = {key: [] for key in keys_named(keys, MASK)}
    for key in keys:
        matches = [mask for mask in masks if f"{key}_".startswith(mask.removesuffix(MASK))]
        if matches:
            masks[max(matches, key=len)].append(key)
    return keys_named(keys, TOKENS), masks


def _has_batch_axis(example: Mapping[Any, Any], key: str, place: int) -> bool:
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
    if _is_2d(mask) or (type(mask) is list and mask.count(1) == len(mask)):
        return None
    if type(mask) is np.ndarray and np.count_nonzero(mask) == mask.size:
        return None
    name = item_name(place, key)
    if not _length(mask) or (mask := read_item(mask, name)).all():
        return None
    if (mask < 0).any():
        raise error(ValueError, f"{name} must be 0 on padding and else 1, got an additive mask")
    return mask != 0


def _require_only_padding(
    aligned: dict[Any, Any], taken: list[Any], mask_key: str, cut: Any, place: int, length: Any
) -> None:
    """A field that has the mask's length by chance would lose data."""

    def cut_values(key: Any) -> np.ndarray:
        return read_item(aligned[key], item_name(place, key))[cut]

    prefix, labels = mask_key.removesuffix(MASK), keys_named(aligned, "label", "labels")
    likely = [prefix + TOKENS, prefix[:-1], *(k for k in aligned if k not in (*labels, mask_key))]
    tokens = next(filter(aligned.__contains__, likely), None)
    sizes: Any = length if isinstance(length, Mapping) else {}
    for key in taken:
        if key in labels:
            values = cut_values(key)
            lost = values != IGNORED_LABEL
            if tokens is not None and (padding := cut_values(tokens)).shape == values.shape:
                lost &= values != padding
        elif key in sizes and not np.array_equal(sizes[key], sizes.get(tokens)):
            lost = (values := cut_values(key)) != values[0]
        else:
            continue
        if lost.any():
            raise error(
                ValueError,
                f"{item_name(place, key)} must be padding where its {mask_key!r} is 0, got "
                f"{show(values[lost][0])}; pad labels with -100, or for a sequence of its own, "
                "tokenize without padding and pass length as a dict",
            )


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
