"""Drawing real outputs for the guides."""

from collections.abc import Callable
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import HTML
from matplotlib.colors import ListedColormap

PALETTE = ListedColormap(
    ["#f1f3f5", *plt.get_cmap("Set3").colors[:8], *plt.get_cmap("Set3").colors[9:]]
)


def grids(panels: dict[str, tuple[Any, Any]], cell: float = 0.4) -> None:
    """Draw 2-D arrays side by side. A panel is its labels, or None, and its colour numbers."""
    heights, widths = zip(*(np.shape(colours) for _, colours in panels.values()), strict=True)
    size = (cell * sum(widths) + 0.4 * len(panels), cell * max(heights) + 0.5)
    figure, row = plt.subplots(
        1,
        len(panels),
        figsize=size,
        width_ratios=widths,
        squeeze=False,
        dpi=110,
        layout="constrained",
    )
    figure.get_layout_engine().set(w_pad=0.12)
    for axes, (title, (labels, colours)) in zip(row[0], panels.items(), strict=True):
        axes.pcolormesh(
            np.asarray(colours, int), cmap=PALETTE, vmin=0, vmax=PALETTE.N, edgecolors="white"
        )
        for (y, x), label in np.ndenumerate([] if labels is None else np.asarray(labels)):
            axes.text(x + 0.5, y + 0.5, f"{label:g}", ha="center", va="center", fontsize=9)
        axes.set(aspect="equal", anchor="N")
        axes.set_title(title, fontsize=10)
        axes.invert_yaxis()
        axes.set_axis_off()
    plt.show()


def _outcome(call: Callable[[], Any]) -> str:
    try:
        return str(call())
    except (TypeError, ValueError, IndexError) as error:
        return f"{type(error).__name__}: {error}"


def side_by_side(namespace: dict[str, Any], *pairs: tuple[str, str]) -> HTML:
    """A table of ``jax.numpy`` and jtensor expressions, each above what it gives when run."""

    def cell(source: str) -> str:
        outcome = _outcome(lambda: eval(source, namespace))
        return f"<td><code>{escape(source)}</code><samp>{escape(outcome)}</samp></td>"

    rows = "".join(f"<tr>{cell(theirs)}{cell(ours)}</tr>" for theirs, ours in pairs)
    return HTML(f'<table class="versus"><tr><th>jax.numpy</th><th>jtensor</th></tr>{rows}</table>')
