"""Markdown for results."""

import statistics
from collections.abc import Iterable, Sequence

TIMES = "\N{MULTIPLICATION SIGN}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def times(ratio: float) -> str:
    return f"{ratio:.2f}{TIMES}"


def shape_name(shape: Sequence[int]) -> str:
    return TIMES.join(map(str, shape))


def mean_median_worst(ratios: Sequence[float]) -> list[str]:
    """A mean alone can be carried by a few calls."""
    return [times(f(ratios)) for f in (statistics.geometric_mean, statistics.median, min)]
