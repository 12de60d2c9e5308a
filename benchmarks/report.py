"""Turn results.json into the tables of results.md and the plot results.png."""

import json
import math
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

RESULTS = Path(__file__).with_name("results.json")
RIVALS = ("jax.numpy", "PyTorch", "NumPy")


def load() -> dict[str, Any]:
    return json.loads(RESULTS.read_text())


def speedup(row: dict[str, Any], rival: str) -> float:
    return row["seconds"][rival] / row["seconds"]["jtensor"]


def headline(rows: dict[str, Any], rival: str) -> float:
    return geometric_mean(speedup(row, rival) for row in rows.values() if row["headline"])


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def shape_name(results: dict[str, Any], size: str) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, results["shapes"][size]))


def summary(results: dict[str, Any]) -> str:
    rows = [
        [shape_name(results, size), *(f"{headline(calls, r):.2f}" for r in (*RIVALS, "control"))]
        for size, calls in results["calls"].items()
    ]
    return table(["Times faster than", *RIVALS, "itself (control)"], rows)


def call_table(calls: dict[str, Any], small: bool) -> str:
    unit, scale = ("µs", 1e6) if small else ("ms", 1e3)
    rows = []
    for name, row in calls.items():
        seconds = row["seconds"]
        cells = [
            f"`{name}`" + ("" if row["headline"] else " †"),
            np.format_float_positional(seconds["jtensor"] * scale, 3, fractional=False, trim="-"),
        ]
        cells += [f"{(seconds['jtensor'] - seconds['floor']) * scale:.1f}"] if small else []
        rows.append(cells + [f"{speedup(row, rival):.2f}" for rival in (*RIVALS, "control")])
    return table(["Call", unit, *["above floor"] * small, *RIVALS, "control"], rows)


def memory_table(results: dict[str, Any]) -> str:
    operand, libraries = 4 * math.prod(results["shapes"]["largest"]), ("jtensor", *RIVALS)
    rows = [
        [f"`{name}`", *(f"{row['bytes'][each] / operand:.1f}" for each in libraries)]
        for name, row in results["calls"]["largest"].items()
        if row["bytes"]["jtensor"] is not None
    ]
    return table(["Call", *libraries], rows)


def step_table(steps: dict[str, Any]) -> str:
    rows = [
        [label, f"{times[ours] * 1e3:,.1f}", f"{times[ours] / times['jax.numpy']:.2f}"]
        for label, times, ours in [
            ("The demo's training step", steps["training_step"], "jtensor"),
            ("The same under `checked`", steps["training_step"], "checked"),
            ("Tracing and compiling it", steps["trace_and_compile"], "jtensor"),
            ("50,000 one-row `index_add`s in `scan`", steps["row_writes"], "jtensor"),
        ]
    ]
    rows.append(["`import jtensor` after `import jax`", f"{steps['import'] * 1e3:.0f}", ""])
    return table(["Measure", "ms", "Cost over jax.numpy"], rows)


def batch_tables(batches: dict[str, Any]) -> str:
    scale, epochs = batches["scale"], batches["epochs"]
    rows = [["Compilations to build and unbuild batches", str(batches["compilations"])]]
    rows += [
        [
            f"`pad_stack` of {count} {form}, times faster than `pad_sequence` with its mask",
            f"{times['PyTorch'] / times[key]:.2f}",
        ]
        for count, times in batches["pad_stack"].items()
        for form, key in [("arrays", "jtensor"), ("tensors", "jtensor, from tensors")]
    ]
    rows += [
        ["Slots that `pack` fills, on Python's docs at length 512", f"{batches['fill']:.2%}"],
        ["`pack` of a million sequences", f"{scale['million']:.2f} s"],
        ["The same over 100,000", f"{scale['million'] / scale['hundred_thousand']:.1f}"],
        ["Its peak memory over its output, at most", f"{scale['memory_over_output']:.1f}"],
        ["`choose_buckets`, 8 sizes for a million lengths", f"{scale['choose_buckets']:.2f} s"],
    ]
    labels = {
        "padded_with_jnp": "`jnp.pad` and `jnp.stack`",
        "padded_to_longest": "`pad_stack` to the longest",
        "packed": "`pack`",
    }

    def cost(name: str, epoch: str) -> str:
        seconds = epochs[name][epoch]
        return f"{seconds:.1f} s ({seconds / epochs['packed'][epoch]:.1f})"

    by_epoch = [
        [label, str(epochs[name]["compilations"]), cost(name, "first"), cost(name, "warm")]
        for name, label in labels.items()
    ]
    header = ["256 paragraphs", "Compilations", "First epoch (over `pack`)", "Warm epoch"]
    return f"{table(['Measure', 'Result'], rows)}\n\n{table(header, by_epoch)}"


def markdown(results: dict[str, Any]) -> str:
    sections = {
        "Eager calls": f"Measured on {results['machine']}.\n\n{summary(results)}",
        "Inside `jit`": step_table(results["steps"]),
        "Batches": batch_tables(results["batches"]),
    }
    legend = (
        "jtensor's time, then how many times faster it is than each; † is outside the headline."
    )
    for size, calls in results["calls"].items():
        title = f"Each call at {shape_name(results, size)}"
        sections[title] = f"{legend}\n\n{call_table(calls, size == 'small')}"
    sections["Peak memory"] = (
        f"What one call adds to resident memory, in operands of {shape_name(results, 'largest')}, "
        f"its result included.\n\n{memory_table(results)}"
    )
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items()) + "\n"


def plot(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(8, 7.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, size in zip(panels, ("small", "large"), strict=True):
        calls = results["calls"][size]
        for rival, marker in zip(RIVALS[:2], "oD", strict=True):
            ratios = [speedup(row, rival) for row in calls.values()]
            axes.plot(ratios, list(calls), marker, markersize=5, label=f"than {rival}")
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", title=shape_name(results, size), xlabel="times faster")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def main() -> None:
    results = load()
    RESULTS.with_suffix(".md").write_text(markdown(results), "utf-8")
    plot(results).savefig(RESULTS.with_suffix(".png"))
    print(summary(results))


if __name__ == "__main__":
    main()
