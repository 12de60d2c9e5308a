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
    token_keys, masked_keys = _roles(tuple(example))
    if not token_keys and not masked_keys:
        return example
    example = dict(example)
    if any(_has_batch_axis(example, key, place) for key in token_keys):
        example |= {k: item[0] for k, item in example.items() if _is_2d(item) and len(item) == 1}
    for mask_key, governed in masked_keys.items():
        mask = example[mask_key]
        if not _length(mask) or _is_2d(mask) or (type(mask) is list and 0 not in mask):
            continue
        if not (kept := read_item(mask, item_name(place, mask_key)) != 0).all():
            example |= _cut(example, place, mask_key, kept, governed, keys, length)
    return example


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
    if not _is_2d(tokens := example[key]):
        return False
    mask = example.get(key.removesuffix(TOKENS) + MASK)
    if len(tokens) > 1 and _is_2d(mask):
        raise error(
            ValueError,
            f"{item_name(place, key)} must be one sequence, got a batch of {len(tokens)}; pass "
            "single examples or one dict of columns, or keep that axis with ragged_axes=2",
        )
    return len(tokens) == 1 and (mask is None or _is_2d(mask))


def _cut(
    example: Mapping[Any, Any],
    place: int,
    mask_key: str,
    kept: np.ndarray,
    governed: list[Any],
    keys: list[Hashable] | None,
    length: Any,
) -> dict[Any, Any]:
    """The fields of the mask's length, without the positions where it is 0."""

    def values(key: Any) -> np.ndarray:
        return read_item(example[key], item_name(place, key))

    def refuse(key: Any, problem: str) -> Exception:
        return error(ValueError, f"{item_name(place, key)} must {problem}")

    if (values(mask_key) < 0).any():
        raise refuse(mask_key, "be 0 on padding and 1 elsewhere, got an additive mask")
    aligned = [key for key in governed if _length(example[key]) == len(kept)]
    labels = keys_named(aligned, "label", "labels")
    tokens = [*keys_named(aligned, TOKENS), *(k for k in aligned if k not in labels)][0]
    tokens = next((k for k in aligned if k == mask_key.removesuffix(MASK) + TOKENS), tokens)
    taken = [key for key in aligned if keys is None or key in keys]
    is_pair = isinstance(length, Mapping)
    if is_pair and "labels" in governed and mask_key == MASK and "labels" in length:
        taken = [key for key in taken if key != "labels"]
        if tokens == TOKENS and _is_padded_with(values("labels"), values(tokens)[~kept][0]):
            hint = "call the tokenizer without padding, or replace their padding with -100"
            raise refuse("labels", f"not hold the token that pads {tokens!r}, got several; {hint}")
    for key in taken:
        if key in labels:
            cut, padding = values(key)[~kept], values(tokens)[~kept]
            lost = (cut != IGNORED_LABEL) & (cut.shape != padding.shape or cut != padding)
        elif is_pair and key in length and not np.array_equal(length[key], length.get(tokens)):
            cut = values(key)[~kept]
            lost = cut != cut[0]  # With a size of its own, it may match the mask's by chance.
        else:
            continue
        if lost.any():
            raise refuse(
                key,
                f"be padding where its {mask_key!r} is 0, got {show(cut[lost][0])}; pad labels "
                "with -100, or for a sequence of its own, tokenize without padding and pass length "
                "as a dict",
            )
    flags = kept.tolist()
    return {
        key: list(itertools.compress(example[key], flags))
        if isinstance(example[key], LIST_TYPES)
        else values(key)[kept]
        for key in taken
    }


def _is_padded_with(tokens: np.ndarray, padding: np.ndarray) -> bool:
    """A single one proves nothing, since many tokenizers pad with the token that ends a text."""
    if tokens.ndim != 1 or padding.ndim or len(tokens) < 2 or padding == IGNORED_LABEL:
        return False
    return bool((tokens[:2] == padding).all() or (tokens[-2:] == padding).all())


def _length(item: Any) -> int | None:
    if isinstance(item, LIST_TYPES):
        return len(item)
    return next(iter(getattr(item, "shape", ())), None)


def _is_2d(item: Any) -> bool:
    """Whether it has two axes or more."""
    if isinstance(item, LIST_TYPES):
        return bool(item) and not is_scalar_item(item[0]) and not isinstance(item[0], str)
    return len(getattr(item, "shape", ())) > 1
