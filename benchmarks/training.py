"""A transformer's training step, against plain JAX with Optax and against PyTorch.

As a script, this times the chosen steps on this Python's JAX, and prints their table.
"""

import argparse
import functools
import statistics
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from comparing import (
    OURS,
    Program,
    Row,
    compare_programs,
    compile_each,
    gains,
    require_agreement,
    rows_table,
    summary_table,
)
from tables import TIMES, table, times
from timing import race
from workers import Peer, Worker
from workloads import HEADS, LAYERS, LIBRARIES, WIDTH, init, labels_for, packed_rows

import jtensor as jt


class Step(NamedTuple):
    rows: int
    length: int
    classes: int
    labelled: float = 1.0


STEPS = {
    f"2{TIMES}2,048, 32,000 classes": Step(2, 2048, 32_000),
    "The same, 40% labelled": Step(2, 2048, 32_000, 0.4),
    f"1{TIMES}4,096, 256 classes": Step(1, 4096, 256),
}
FIRST = next(iter(STEPS))
TOLERANCES = {"float32": 2e-3, "bfloat16": 0.15}
PYTORCH = {"PyTorch, eager": False, "PyTorch, compiled": True}
MANY_LAYERS = 20


def _arguments(step: Step, dtype: str, layers: int = LAYERS) -> tuple[Any, ...]:
    segments = packed_rows(step.rows, step.length)
    tokens = np.random.default_rng(1).integers(step.classes, size=segments.shape, dtype="int32")
    params = init(step.classes, step.length, layers)
    params = jax.tree.map(lambda each: each.astype(jnp.dtype(dtype)), params)
    return params, tokens, segments, labels_for(segments, step.classes, step.labelled)


@functools.cache
def _programs(step: Step, dtype: str, layers: int = LAYERS) -> dict[str, Program]:
    functions = {name: jax.value_and_grad(each.loss) for name, each in LIBRARIES.items()}
    return compile_each(functions, _arguments(step, dtype, layers))


def time_step(step: Step, dtype: str, pytorch: Iterable[str] = PYTORCH, rounds: int = 3) -> Row:
    arguments = _arguments(step, dtype)
    peers = {n: Peer("torch", "torch_workloads.step", *arguments, PYTORCH[n]) for n in pytorch}
    programs = _programs(step._replace(labelled=1.0), dtype)  # Labels do not change the program.
    return compare_programs(programs, arguments, peers, rounds, TOLERANCES[dtype])


def time_steps(pytorch: Iterable[str], rounds: int) -> dict[str, dict[str, Row]]:
    return {
        dtype: {name: time_step(step, dtype, pytorch, rounds) for name, step in STEPS.items()}
        for dtype in TOLERANCES
    }


def compiling_many_layers() -> dict[str, float]:
    programs = _programs(STEPS[FIRST], "float32", MANY_LAYERS)
    return {name: each.seconds_to_compile for name, each in programs.items()}


def distilgpt2() -> dict[str, float]:
    """Tokens a second through the loss and gradients."""
    import gpt2
    from text_data import load_paragraphs

    config, weights, tokenizer = gpt2.load()
    texts = [tokenizer.encode(each.tobytes().decode()).ids[:512] for each in load_paragraphs(None)]
    by_length = sorted((ids for ids in texts if len(ids) > 1), key=len)
    # Batches from all over the sorted text, so that they have next to no padding.
    groups = [by_length[start : start + 16] for start in range(200, len(by_length), 400)]
    sequences = [ids for group in groups for ids in group]
    packed = list(jt.pack_batches(sequences, 512, rows=1))
    counts = [jt.next_token_targets(*batch)[1].sum() for batch in packed]
    step = jax.jit(jax.value_and_grad(functools.partial(gpt2.loss, config)))

    def ours() -> float:
        losses = [jax.block_until_ready(step(weights, batch))[0] for batch in packed]
        return np.average(losses, weights=counts)

    theirs = Peer("transformers", "torch_workloads.gpt2_steps", gpt2.MODEL, groups)
    contenders = {OURS: ours, "transformers": theirs}
    require_agreement(contenders, 1e-4)
    taken = race(contenders, 2, warm_up=False)
    return {name: sum(map(len, sequences)) / seconds for name, seconds in taken.items()}


def measure() -> dict[str, Any]:
    results: dict[str, Any] = {"steps": time_steps(PYTORCH, rounds=3)}
    with Worker(GLIBC_TUNABLES="glibc.malloc.hugetlb=1") as worker:
        results["huge_pages"] = worker.run(time_step, STEPS[FIRST], "float32", (), 2)
    return results | {"many_layers": compiling_many_layers(), "distilgpt2": distilgpt2()}


def measure_on_oldest() -> dict[str, Any]:
    return {"steps": time_steps((), rounds=2)}


def _summary(steps: Mapping[str, Mapping[str, Row]]) -> str:
    ratios = {
        f"{dtype}, faster than {rival}": gains(rows, rival)
        for dtype, rows in steps.items()
        for rival in ("plain JAX", "PyTorch")
    } | {
        f"{dtype}, less temporary memory than plain JAX": gains(rows, "plain JAX", "bytes")
        for dtype, rows in steps.items()
    }
    return summary_table("The three training steps, times better", ratios)


def _compiling(steps: Mapping[str, Mapping[str, Row]], many_layers: dict[str, float] | None) -> str:
    seconds = {
        f"{name}, {dtype}": row["compiling"]
        for dtype, rows in steps.items()
        for name, row in rows.items()
        if STEPS[name].labelled == 1
    }
    costs = [each[OURS] / each["plain JAX"] for each in seconds.values()]
    if many_layers:
        seconds[f"{FIRST}, float32, {MANY_LAYERS} unrolled layers"] = many_layers
    cells = [
        [name, *(f"{each[n]:.1f} s" for n in LIBRARIES), times(each[OURS] / each["plain JAX"])]
        for name, each in seconds.items()
    ]
    return (
        "Tracing and compiling is paid once, before the first step. Its ratio is a cost, so lower "
        f"is better. With {LAYERS} layers, the geometric mean is "
        f"{times(statistics.geometric_mean(costs))}, the median {times(statistics.median(costs))} "
        f"and the worst {times(max(costs))}.\n\n"
        + table(["Time to trace and compile", *LIBRARIES, "Times as long"], cells)
    )


def tables(results: dict[str, Any]) -> str:
    steps = results["steps"]
    parts = [
        _summary(steps),
        f"A step is the loss and all gradients of a transformer with {LAYERS} layers of width "
        f"{WIDTH} and {HEADS} heads. Its name gives the rows, their length and the vocabulary. "
        "Rows are packed with sequences whose median length is 170.",
        *(rows_table(f"One step in {dtype}", rows) for dtype, rows in steps.items()),
        _compiling(steps, results.get("many_layers")),
    ]
    if huge := results.get("huge_pages"):
        parts.append(
            "With huge pages for both, the first step in float32 is "
            f"{times(*gains({FIRST: huge}, 'plain JAX'))} as fast as plain JAX's."
        )
    if tokens := results.get("distilgpt2"):
        parts.append(
            f"On packed rows of 512, distilgpt2's loss and gradients in float32 run at "
            f"{tokens[OURS]:,.0f} tokens a second, {times(tokens[OURS] / tokens['transformers'])} "
            "as fast as in `transformers` with batches of 16 sorted by length."
        )
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dtype", choices=TOLERANCES)
    parser.add_argument("steps", nargs="+", type=int, choices=range(1, len(STEPS) + 1))
    parser.add_argument("--pytorch", nargs="+", choices=["eager", "compiled"], default=[])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    pytorch = [f"PyTorch, {each}" for each in options.pytorch]
    names = [[*STEPS][number - 1] for number in options.steps]
    rows = {name: time_step(STEPS[name], options.dtype, pytorch, options.rounds) for name in names}
    print(rows_table(f"One step in {options.dtype}", rows), end="\n\n")
    for name, row in rows.items():
        print(f"{name}: seconds to compile", {n: round(s, 1) for n, s in row["compiling"].items()})


if __name__ == "__main__":
    main()
