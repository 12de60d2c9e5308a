"""Compare compiled programs with each other and with peers, and lay out the results."""

import functools
import gc
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tables import mean_median_worst, table, times
from timing import race

OURS = "jtensor"

Row = dict[str, dict[str, float]]
"""For "seconds", "bytes" of temporaries and seconds of "compiling", a figure for each contender.

"PyTorch, eager" and "PyTorch, compiled" are spellings of the rival "PyTorch": the best one counts.
"""


class Program(NamedTuple):
    compiled: jax.stages.Compiled
    seconds_to_compile: float
    """Tracing included, from empty caches."""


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


def compile_each(
    functions: Mapping[str, Callable[..., Any]], arguments: tuple[Any, ...]
) -> dict[str, Program]:
    jax.jit(jnp.exp).lower(0.0).compile()  # Or the first to compile would pay for starting LLVM.
    programs = {}
    for name, function in functions.items():
        jax.clear_caches()
        gc.collect()  # Or a collection of what others left would land in the timing.
        start = time.perf_counter()
        compiled = jax.jit(function).lower(*arguments).compile()
        programs[name] = Program(compiled, time.perf_counter() - start)
    return programs


def compare_programs(
    programs: Mapping[str, Program],
    arguments: tuple[Any, ...],
    peers: Mapping[str, Callable[[], Any]] | None = None,
    rounds: int = 7,
    tolerance: float | None = 2e-3,
) -> Row:
    """Check that all contenders agree with the first, and time them in turns.

    ``tolerance=None`` is for results that cannot agree, such as those with dropout.
    """
    on_device = jax.device_put(arguments)
    contenders = {n: functools.partial(each.compiled, *on_device) for n, each in programs.items()}
    contenders |= peers or {}
    if tolerance is not None:
        require_agreement(contenders, tolerance)
    return {
        "seconds": race(contenders, rounds, warm_up=tolerance is None),
        "bytes": {n: p.compiled.memory_analysis().temp_size_in_bytes for n, p in programs.items()},
        "compiling": {name: each.seconds_to_compile for name, each in programs.items()},
    }


def compare(
    functions: Mapping[str, Callable[..., Any]],
    arguments: tuple[Any, ...],
    peers: Mapping[str, Callable[[], Any]] | None = None,
    rounds: int = 7,
    tolerance: float | None = 2e-3,
) -> Row:
    """``compare_programs``, for functions that are yet to be compiled."""
    arguments = jax.device_put(arguments)
    return compare_programs(compile_each(functions, arguments), arguments, peers, rounds, tolerance)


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
