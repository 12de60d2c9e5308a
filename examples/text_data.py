"""Paragraphs of text as sequences to train on."""

import argparse
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import jax
import numpy as np

import jtensor as jt

NEWLINE = ord("\n")


def load_paragraphs(path: Path | None) -> list[np.ndarray]:
    """The distinct paragraphs of a UTF-8 file, or of Python's own documentation, as bytes."""
    text = "\n\n".join(topics.values()) if path is None else path.read_text("utf-8-sig")
    text = unicodedata.normalize("NFC", text)
    paragraphs = (" ".join(block.split()) for block in re.split(r"\n\s*\n", text))
    # A repeated paragraph could land in both the training and the held-out part.
    return [np.frombuffer(each.encode(), np.uint8) for each in dict.fromkeys(paragraphs) if each]


def read_or_exit(parser: argparse.ArgumentParser, path: Path | None) -> list[np.ndarray]:
    try:
        return load_paragraphs(path)
    except (OSError, UnicodeDecodeError) as cause:
        parser.error(f"cannot read {path} as UTF-8 text: {cause}")


def as_sequences(
    paragraphs: list[np.ndarray], length: int, frame: int = NEWLINE
) -> list[np.ndarray]:
    """Put a token at each end, and cut the longest paragraphs so that all else is a target once."""
    framed = (np.pad(paragraph, 1, constant_values=frame) for paragraph in paragraphs)
    return [
        each[start : start + length]
        for each in framed
        for start in range(0, len(each) - 1, length - 1)
    ]


def split(sequences: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Nine tenths to train on, and one tenth held out."""
    order = np.random.default_rng(0).permutation(len(sequences))
    held_out = max(len(sequences) // 10, 1)
    return [sequences[i] for i in order[held_out:]], [sequences[i] for i in order[:held_out]]


def epochs(sequences: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The sequences for ever, shuffled anew for each pass."""
    rng = np.random.default_rng(0)
    return (sequences[i] for _ in itertools.count() for i in rng.permutation(len(sequences)))


def count_targets(batch: jt.Batch) -> int:
    return jt.sum(jt.next_token_targets(*batch)[1]).item()


def mean_loss(loss: Callable[[jt.Batch], jax.Array], batches: Iterable[jt.Batch]) -> float:
    """The mean over all targets, however they are spread over the batches."""
    losses, counts = zip(
        *((loss(each).item(), count_targets(each)) for each in batches), strict=True
    )
    return float(np.average(losses, weights=counts))
