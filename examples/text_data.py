"""Paragraphs of text as byte sequences."""

import re
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

NEWLINE = ord("\n")


def load_paragraphs(path: Path | None) -> list[np.ndarray]:
    """The distinct paragraphs of a UTF-8 file, or of Python's own documentation, as bytes."""
    text = "\n\n".join(topics.values()) if path is None else path.read_text("utf-8-sig")
    text = unicodedata.normalize("NFC", text)
    paragraphs = (" ".join(block.split()) for block in re.split(r"\n\s*\n", text))
    # A repeated paragraph could land in both the training and the held-out part.
    return [np.frombuffer(each.encode(), np.uint8) for each in dict.fromkeys(paragraphs) if each]


def as_sequences(paragraphs: list[np.ndarray], length: int) -> list[np.ndarray]:
    """Frame each paragraph with newlines, and cut long ones so that every byte is a target once."""
    framed = (np.pad(paragraph, 1, constant_values=NEWLINE) for paragraph in paragraphs)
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
