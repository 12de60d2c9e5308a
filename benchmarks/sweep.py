"""Time every function in the tests' table of cases against its plain JAX spelling.

Each case runs on about a million elements in each dtype that it takes, as a value and a gradient,
eagerly and compiled. To keep the sweep short, each dtype gets one of the three shapes, in rotation.

    PYTHONPATH=tests python benchmarks/sweep.py [--all-shapes] [FUNCTION ...]
"""

import argparse
import functools
import itertools
import os
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from blocks import is_float, with_gradient
from cases import CORE
from tables import TIMES, mean_median_worst, shape_name, table, times
from timing import duel, finished

SHAPES = ((1021, 1027), (16, 2**16), (2**15, 32))
"""Odd, wide and tall."""
DTYPES = {"float32": "f", "bfloat16": "f", "int32": "i"}
MODES = ("compiled", "compiled gradient", "eager", "eager gradient")
FAR_BEHIND = 0.67

Row = dict[str, Any]


@functools.lru_cache(maxsize=48)
def make_input(make: Callable, seed: int, shape: tuple[int, int], dtype: str) -> jax.Array:
    return jnp.array(make(np.random.default_rng(seed), shape, jnp.dtype(dtype)))


def contests(case: Any, inputs: list[jax.Array]) -> Iterator[tuple[str, list[Callable]]]:
    """For each mode that applies, jtensor's call and the plain one."""
    pair = (case.call, case.plain)
    kinds = {"": (pair, inputs)}
    result = jax.tree.leaves(case.call(*inputs))[0]
    if is_float(result) and any(map(is_float, inputs)) and not case.constant:
        kinds[" gradient"] = (tuple(map(with_gradient, pair)), [result, *inputs])
    for kind, (functions, arguments) in kinds.items():
        yield f"compiled{kind}", [functools.partial(jax.jit(f), *arguments) for f in functions]
        yield f"eager{kind}", [functools.partial(f, *arguments) for f in functions]


def inputs_of(case: Any, all_shapes: bool) -> Iterator[tuple[Row, list[jax.Array]]]:
    shapes, seen = case.timed_shapes or SHAPES, set()
    for turn, (dtype, kind) in enumerate(DTYPES.items(), zlib.crc32(case.id.encode())):
        if kind not in case.kinds:
            continue
        for shape in shapes if all_shapes else [shapes[turn % len(shapes)]]:
            makers = enumerate(case.timed_inputs or case.inputs)
            inputs = [make_input(make, seed, shape, dtype) for seed, make in makers]
            # A case that takes only ids, keys or masks is the same in every dtype.
            if (signature := tuple(map(jax.typeof, inputs))) not in seen:
                seen.add(signature)
                yield {"case": case.id, "dtype": dtype, "shape": shape}, inputs


def time_case(case: Any, all_shapes: bool, modes: Collection[str] = MODES) -> Iterator[Row]:
    def compiled(row: Row, inputs: list[jax.Array]) -> list[tuple[Row, list[Callable]]]:
        chosen = {mode: calls for mode, calls in contests(case, inputs) if mode in modes}
        for call in itertools.chain(*chosen.values()):
            finished(call())
        return [(row | {"mode": mode}, calls) for mode, calls in chosen.items()]

    # Compiling takes longer than timing, so all cores share it before any clock starts.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pending = [pool.submit(compiled, *each) for each in inputs_of(case, all_shapes)]
    for row, calls in itertools.chain(*(each.result() for each in pending)):
        ours, plain = duel(*calls)
        yield row | {"seconds": ours, "speed": plain / ours}


def sweep(
    names: Collection[str] = (), all_shapes: bool = False, modes: Collection[str] = MODES
) -> Iterator[Row]:
    for case in CORE:
        if case.plain and (not names or {case.name, case.id} & set(names)):
            yield from time_case(case, all_shapes, modes)
            jax.clear_caches()


def measure() -> list[Row]:
    return list(sweep())


def measure_on_oldest() -> list[Row]:
    return list(sweep(modes=("compiled", "compiled gradient")))


def describe(row: Row) -> str:
    return f"`{row['case']}`, {row['mode']}"


def tables(rows: list[Row]) -> str:
    groups = {"all cases": rows}
    groups |= {f"only {mode}": [row for row in rows if row["mode"] == mode] for mode in MODES}
    groups |= {f"only {dtype}": [row for row in rows if row["dtype"] == dtype] for dtype in DTYPES}
    summary = [
        [
            name,
            *mean_median_worst(speeds),
            f"{sum(s < FAR_BEHIND for s in speeds)} of {len(speeds)}",
        ]
        for name, group in groups.items()
        if (speeds := [row["speed"] for row in group])
    ]
    modes = ", ".join(dict.fromkeys(row["mode"] for row in rows))
    worst = [
        [describe(row), row["dtype"], shape_name(row["shape"]), times(row["speed"])]
        for row in sorted(rows, key=lambda row: row["speed"])[:10]
    ]
    header = ["Geometric mean", "Median", "Worst", f"Cases below {FAR_BEHIND}{TIMES}"]
    return "\n\n".join(
        [
            "Every array function is timed alone on about a million elements, against the same "
            f"call in plain JAX, in these modes: {modes}.",
            table(["Times faster than plain JAX", *header], summary),
            table(["The worst ten", "Dtype", "Shape", "Times faster"], worst),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", help="names, or ids such as pad-edge; default: all")
    parser.add_argument("--all-shapes", action="store_true", help="each dtype on all three shapes")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    options = parser.parse_args()
    timed = {name for case in CORE if case.plain for name in (case.name, case.id)}
    if unknown := set(options.functions) - timed:
        parser.error(f"no case with plain= is named {', '.join(sorted(unknown))}")
    rows = []
    for row in sweep(options.functions, options.all_shapes, options.modes):
        rows.append(row)
        what = f"{row['case']:24}{row['dtype']:10}{shape_name(row['shape']):11}{row['mode']:18}"
        print(f"{what}{row['seconds'] * 1e3:8.2f} ms {times(row['speed']):>8}", file=sys.stderr)
    print(tables(rows))


if __name__ == "__main__":
    main()
