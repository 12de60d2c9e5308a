"""Axes by name, as in ``"... length width, classes width -> ... length"``.

A name stands for one size wherever it occurs, and a leading ``...`` for the same leading axes.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jtensor._arguments.errors import error
from jtensor._arguments.shapes import Entry
from jtensor._arguments.types import Shape

Pattern = tuple[str, ...]


class Signature(NamedTuple):
    operands: tuple[Pattern, ...]
    results: tuple[Pattern, ...]


def parse_signature(text: str) -> Signature:
    sides = (tuple(tuple(each.split()) for each in side.split(",")) for side in text.split("->"))
    return Signature(*sides)


def by_name(pattern: Pattern, entries: tuple[Entry, ...]) -> dict[str, tuple[Entry, ...]]:
    """Map each axis name to its entries of a shape or a partition spec."""
    start = len(entries) - len(pattern)
    return {
        name: entries[: start + 1] if name == "..." else (entries[start + place],)
        for place, name in enumerate(pattern)
    }


def require_signature(signature: Signature, arguments: Mapping[str, Any]) -> None:
    """Check the shapes of a kernel's first arguments. An optional one may be None."""
    known: dict[str, tuple[Shape, str]] = {}
    for pattern, (operand, array) in zip(signature.operands, arguments.items(), strict=False):
        if (shape := getattr(array, "shape", None)) is None:
            continue
        expected = f"{operand} must have shape [{', '.join(pattern)}]"
        rank = len(pattern) - ("..." in pattern)
        if len(shape) < rank or (len(shape) > rank and "..." not in pattern):
            raise error(ValueError, f"{expected}, got shape {shape}")
        for name, sizes in by_name(pattern, shape).items():
            first, source = known.setdefault(name, (sizes, operand))
            if sizes != first:
                agreed = f"the leading axes {first}" if name == "..." else f"the {name} {first[0]}"
                raise error(ValueError, f"{expected} with {agreed} of {source}, got shape {shape}")
