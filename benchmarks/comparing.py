"""Compare compiled programs with each other and with peers, and lay out the results."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from tables import mean_median_worst, table, times
from timing import race

OURS = "jtensor"

Row = dict[str, dict[str, float]]
"""For "seconds", "bytes" of temporaries and seconds of "compiling", a figure for each contender.

"PyTorch, eager" and "PyTorch, compiled" are spellings of the rival "PyTorch": the best one counts.
"""


def require_agreement(contenders: Mapping[str, Callable[[], Any]], tolerance: float) -> None:
    """Each leaf of each result must be within ``tolerance`` of the first contender's, in norm."""
    results = (jax.tree.leaves(call()) for call in contenders.values())
    expected = [np.asarray(leaf, "float32") for leaf in next(results)]
    for name, leaves in zip(list(contenders)[1:], results, strict=True):
        for wanted, found in zip(expected, leaves, strict=True):
            error = np.linalg.norm(np.asarray(found, "float32").reshape(wanted.shape) - wanted)
            if not error <= tolerance * np.linalg.norm(wanted):
                raise AssertionError(
                    f"{name} disagrees on a result of shape {wanted.shape}: the difference has "
                    f"norm {error:.3g}, and the result {np.linalg.norm(wanted):.3g}"
                )


def compiled(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The program, and the seconds that it takes to trace and compile with empty caches."""
    jax.clear_caches()
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return program, time.perf_counter() - start


def compare(
    functions: Mapping[str, Callable[..., Any]],
    arguments: tuple[Any, ...],
    peers: Mapping[str, Callable[[], Any]] | None = None,
    rounds: int = 7,
    tolerance: float | None = 2e-3,
) -> Row:
    """Compile each function once, check that all contenders agree, and time them in turns.

    ``tolerance=None`` is for results that cannot agree, such as those with dropout.
    """
    on_device, programs, compiling = jax.device_put(arguments), {}, {}
    for name, function in functions.items():
        programs[name], compiling[name] = compiled(function, *on_device)
    contenders = {name: functools.partial(each, *on_device) for name, each in programs.items()}
    contenders |= peers or {}
    if tolerance is not None:
        require_agreement(contenders, tolerance)
    return {
        "seconds": race(contenders, rounds, warm_up=tolerance is None),
        "bytes": {n: each.memory_analysis().temp_size_in_bytes for n, each in programs.items()},
        "compiling": compiling,
    }


def best_of_each(figures: Mapping[str, float]) -> dict[str, float]:
    """The least figure among each contender's spellings."""
    best: dict[str, float] = {}
    for spelling, figure in figures.items():
        name = spelling.partition(",")[0]
        best[name] = min(figure, best.get(name, figure))
    return best


def gains(rows: Mapping[str, Row], rival: str, quantity: str = "seconds") -> list[float]:
    """The rival's figure over ours, in each row that has the rival."""
    figures = [best_of_each(row[quantity]) for row in rows.values()]
    return [each[rival] / each[OURS] for each in figures if rival in each]


def summary_table(first: str, ratios: Mapping[str, list[float]]) -> str:
    """A line for each list of gains that is not empty. Its label says which cases it covers."""
    cells = [[label, *mean_median_worst(each)] for label, each in ratios.items() if each]
    return table([first, "Geometric mean", "Median", "Worst"], cells)


def rows_table(first: str, rows: Mapping[str, Row]) -> str:
    """Our time, the gain over each rival, and the temporary memory of the compiled programs."""

    def contenders(quantity: str) -> list[str]:
        return [*{name: None for row in rows.values() for name in best_of_each(row[quantity])}]

    rivals, programs = [each for each in contenders("seconds") if each != OURS], contenders("bytes")
    header = [first, "jtensor's time", *(f"Times faster than {each}" for each in rivals)]
    cells = [
        [
            name,
            f"{best_of_each(row['seconds'])[OURS] * 1e3:,.1f} ms",
            *("".join(map(times, gains({name: row}, rival))) for rival in rivals),
            " / ".join(f"{size / 1e6:,.0f}" for size in best_of_each(row["bytes"]).values()),
        ]
        for name, row in rows.items()
    ]
    return table([*header, f"Temporary MB, {' / '.join(programs)}"], cells)
