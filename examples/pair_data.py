"""Pairs of a source and a target to train on: from a file, or made by corrupting spans of text."""

import csv
import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from text_data import split
from tokenizers import Tokenizer

FIELDS = ("source", "target")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
HIDDEN_SHARE, MEAN_SPAN, SENTINELS = 0.15, 3, 100

Pair = dict[str, np.ndarray]


def corrupted_spans(paragraphs: list[np.ndarray], tokenizer: Tokenizer, length: int) -> list[Pair]:
    """T5's pretraining task. A paragraph that does not fit in ``length`` becomes several pairs."""
    end = tokenizer.token_to_id("</s>")
    sentinels = [tokenizer.token_to_id(f"<extra_id_{n}>") for n in range(SENTINELS)]
    if None in sentinels:
        raise ValueError("the tokenizer has no <extra_id_...> tokens to mark spans with")
    texts = [each.tobytes().decode() for each in paragraphs]
    pieces = [
        each.ids[start : start + length - 1]
        for each in tokenizer.encode_batch(texts, add_special_tokens=False)
        for start in range(0, len(each.ids), length - 1)
    ]
    rng = np.random.default_rng(0)
    return [_corrupt(tokens, sentinels, end, rng) for tokens in pieces if len(tokens) > 1]


def _corrupt(tokens: list[int], sentinels: list[int], end: int, rng: np.random.Generator) -> Pair:
    """The source has a sentinel for each hidden span, and the target each span after its own."""
    hidden = max(round(len(tokens) * HIDDEN_SHARE), 1)
    spans = min(max(round(hidden / MEAN_SPAN), 1), len(sentinels))

    def random_sizes(total: int) -> np.ndarray:
        cuts = np.sort(rng.choice(total - 1, spans - 1, replace=False)) + 1
        return np.diff([0, *cuts, total])

    # The last kept run may be empty, so that a span can end the text but need not.
    tail = rng.integers((len(tokens) - hidden) // spans)
    sizes = np.column_stack([random_sizes(len(tokens) - hidden - tail), random_sizes(hidden)])
    runs = np.split(tokens, np.cumsum(sizes))
    source, target = [], []
    for sentinel, kept, span in zip(sentinels, runs[::2], runs[1::2], strict=False):
        source += [*kept, sentinel]
        target += [sentinel, *span]
    return {
        "source": np.array([*source, *runs[-1], end], "int32"),
        "target": np.array([*target, end], "int32"),
    }


def load_pairs(path: Path, tokenizer: Tokenizer, length: int) -> list[Pair]:
    """From JSON Lines, or from a table with a header; either has the fields source and target."""
    pairs = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        is_table = path.suffix.lower() in (".csv", ".tsv")
        for line, record in _table_records(file) if is_table else _json_records(file):
            pairs.append({name: _encode(record, name, line, tokenizer, length) for name in FIELDS})
    return pairs


def _encode(record: Any, name: str, line: int, tokenizer: Tokenizer, length: int) -> np.ndarray:
    text = record.get(name) if isinstance(record, dict) else None
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"line {line} has no text in a field named {name!r}")
    ids = tokenizer.encode(" ".join(unicodedata.normalize("NFC", text).split())).ids
    if len(ids) > length:
        raise ValueError(f"the {name} on line {line} has {len(ids)} tokens; raise --length")
    return np.array(ids, "int32")


def _json_records(file: TextIO) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(file, 1):
        try:
            if text.strip():
                yield line, json.loads(text)
        except json.JSONDecodeError as cause:
            raise ValueError(f"line {line} must be one JSON object: {cause.msg}") from cause


def _table_records(file: TextIO) -> Iterator[tuple[int, dict[str, str]]]:
    lines = file.readlines()
    for delimiter in ",\t;":
        reader = csv.reader(lines, delimiter=delimiter, strict=True)
        rows = (row for row in reader if any(map(str.strip, row)))
        try:
            header = [name.strip().lower() for name in next(rows, [])]
        except csv.Error:
            continue
        if all(header.count(name) == 1 for name in FIELDS):
            break
    else:
        raise ValueError("the first row must name one column source and one column target")
    try:
        for row in rows:
            if any(map(str.strip, row[len(header) :])):
                raise csv.Error(
                    f"it has more fields than the header; quote text with {delimiter!r}"
                )
            yield reader.line_num, dict(zip(header, row, strict=False))
    except csv.Error as cause:
        raise ValueError(f"cannot read line {reader.line_num}: {cause}") from cause


def split_by_source(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Hold out a tenth of the sources. All pairs with one source land on one side."""
    groups: dict[bytes, list[Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair["source"].tobytes(), []).append(pair)
    training, held_out = (
        [p for group in part for p in group] for part in split([*groups.values()])
    )
    return training, held_out


def row_lengths(pairs: list[Pair], length: int) -> dict[str, int]:
    """Sizes of at most ``length``, in the ratio of the fields' tokens, so that both fill up."""
    sizes = {name: np.array([len(pair[name]) for pair in pairs]) for name in FIELDS}
    most = max(each.sum() for each in sizes.values())
    return {
        name: int(max(each.max(), -(-length * each.sum() // most))) for name, each in sizes.items()
    }
