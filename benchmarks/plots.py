"""Draw results.json as the pictures in results/. Each is narrow enough to read on a phone."""

import json
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from comparing import best_of_each
from matplotlib.figure import Figure

RESULTS = Path(__file__).with_name("results.json")
WIDTH = 4.2
COLOURS = {"jtensor": "#0a58ca", "plain JAX": "#e8890c", "PyTorch": "#8a939b"}
# Text stays text, and the same results give the same file.
STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "jtensor", "font.size": 10}


def bars(steps: dict[str, Any], quantity: str, title: str, unit: str, scale: float) -> Figure:
    """A group of bars for each training step, with its name above it, and a column a dtype."""
    figure = Figure(figsize=(WIDTH, 4.4), layout="constrained")
    figure.suptitle(title, weight="bold", fontsize=11)
    figure.supxlabel(f"{unit}; shorter is better", fontsize=10)
    names = [*steps["float32"]]
    figures = {
        name: {dtype: best_of_each(rows[name][quantity]) for dtype, rows in steps.items()}
        for name in names
    }
    longest = max(max(each.values()) for row in figures.values() for each in row.values())
    for part, name in zip(figure.subfigures(len(names)), names, strict=True):
        part.suptitle(name, fontsize=10)
        panels = part.subplots(1, len(steps), sharey=True)
        for axes, (dtype, values) in zip(panels, figures[name].items(), strict=True):
            lengths, colours = np.array([*values.values()]) * scale, [*map(COLOURS.get, values)]
            axes.bar_label(axes.barh([*values], lengths, color=colours), fmt="{:.2f}", padding=3)
            axes.set_title(dtype, loc="left", fontsize=9, pad=2)
            axes.set(xlim=(0, 1.35 * longest * scale), ylim=(len(values) - 0.5, -0.5))
            axes.tick_params(length=0, labelbottom=False)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def eager_calls(calls: dict[str, Any], title: str) -> Figure:
    figure = Figure(figsize=(WIDTH, 7), layout="constrained")
    figure.suptitle(title, weight="bold", fontsize=11)
    figure.supxlabel("jtensor is this many times faster; right is better", fontsize=10)
    axes = figure.subplots()
    for rival, marker, colour in [
        ("jitted jax.numpy", "o", COLOURS["plain JAX"]),
        ("PyTorch", "D", COLOURS["PyTorch"]),
    ]:
        ratios = [row["seconds"][rival] / row["seconds"]["jtensor"] for row in calls.values()]
        axes.plot(ratios, [*calls], marker, color=colour, markersize=5, label=f"than {rival}")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.margins(y=0.02)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return figure


@mpl.rc_context(STYLE)
def draw(results: dict[str, Any]) -> None:
    """Write the pictures of the sections that have been measured."""
    figures = {}
    # Each section has results for one or more versions of JAX, of which the first is the newest.
    results = {
        name: next(iter(results[name].values())) for name in results.keys() & {"training", "calls"}
    }
    if "training" in results:
        steps = results["training"]["steps"]
        figures["step-time"] = bars(steps, "seconds", "Time of a training step", "Seconds", 1)
        figures["step-memory"] = bars(steps, "bytes", "Temporary memory of a step", "GB", 1e-9)
    for size in results.get("calls", {}).keys() & {"small", "large"}:
        title = f"Eager calls on {size} arrays"
        figures[f"calls-{size}"] = eager_calls(results["calls"][size], title)
    for name, figure in figures.items():
        figure.savefig(RESULTS.with_suffix("") / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    draw(json.loads(RESULTS.read_text()))
