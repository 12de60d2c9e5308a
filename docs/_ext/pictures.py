"""Drawing real outputs for the guides, as HTML that follows the theme and wraps on a phone."""

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
from IPython.display import HTML, display

# The first is for padding, and whatever else is not selected.
COLOURS = ["#e9ecef", "#8dd3c7", "#ffed8f", "#bebada", "#fb9c92", "#80b1d3", "#fdb462", "#b3de69"]


def _show(panels: dict[str, str]) -> None:
    figures = "".join(
        f"<figure><figcaption>{escape(title)}</figcaption>{picture}</figure>"
        for title, picture in panels.items()
    )
    display(HTML(f'<div class="panels">{figures}</div>'))


def _grid(title: str, labels: Any, colours: Any) -> str:
    colours = np.asarray(colours, int)
    numbers = np.char.mod("%g", np.asarray(colours if labels is None else labels))
    cells = "".join(
        f'<span style="background:{COLOURS[colour]}">{"" if labels is None else number}</span>'
        for number, colour in zip(numbers.flat, colours.flat, strict=True)
    )
    spoken = escape(f"{title}, row by row: {'; '.join(map(' '.join, numbers))}")
    return (
        f'<div class="cells" style="--columns:{colours.shape[1]}" role="img" '
        f'aria-label="{spoken}">{cells}</div>'
    )


def grids(panels: dict[str, tuple[Any, Any]]) -> None:
    """Draw 2-D arrays side by side. A panel is its labels, or None, and its colour numbers."""
    _show({title: _grid(title, *panel) for title, panel in panels.items()})


def _tiles(
    lengths: list[int], size: int, corners: list[tuple[int, int]], tile: tuple[int, int]
) -> str:
    """A row's pairs, with the tiles at these (query, key) corners over each sequence's triangle."""
    ends = np.cumsum(lengths)
    shapes = [f'<rect class="skipped" width="{size}" height="{size}"/>']
    box = f'width="{tile[1]}" height="{tile[0]}"'
    shapes += [f'<rect class="computed" x="{x}" y="{y}" {box}/>' for y, x in corners]
    shapes += [
        f'<polygon class="visible" points="{a},{a} {a},{b} {b},{b}"/>'
        for a, b in zip(ends - lengths, ends, strict=True)
    ]
    shapes += [f'<rect class="edge" x="{x}" y="{y}" {box}/>' for y, x in corners]
    share = f"{len(corners) * tile[0] * tile[1] / size**2:.0%} of the pairs are computed"
    return (
        f'<svg class="tiles" viewBox="0 0 {size} {size}" role="img" aria-label="A square of '
        f'queries by keys, with tiles along its diagonal. {share}.">{"".join(shapes)}</svg>'
        f"<p>{share}.</p>"
    )


def attention_tiles(lengths: list[int], size: int, on_cpu: tuple[int, int], block: int) -> None:
    """Draw what each schedule of causal attention computes for a packed row of ``size``."""
    first = np.repeat(np.cumsum(lengths) - lengths, lengths)  # The first key that a query sees.
    queries, keys = on_cpu
    by_block = [
        (top, min(left, size - keys))
        for top in range(0, len(first), queries)
        for left in range(first[top], min(top + queries, len(first)), keys)
    ]
    reach = max(np.arange(len(first)) // block - first // block)
    by_diagonal = [
        (top, (top - back * block) % size)
        for top in range(0, size, block)
        for back in range(reach + 1)
    ]
    _show(
        {
            "On one CPU": _tiles(lengths, size, by_block, on_cpu),
            "On a GPU, a TPU or a mesh": _tiles(lengths, size, by_diagonal, (block, block)),
        }
    )


def _outcome(call: Callable[[], Any]) -> str:
    try:
        return str(call())
    except (TypeError, ValueError, IndexError) as error:
        return f"{type(error).__name__}: {error}"


def side_by_side(namespace: dict[str, Any], *pairs: tuple[str, str]) -> HTML:
    """A table of ``jax.numpy`` and jtensor expressions, each above what it gives when run."""

    def cell(library: str, source: str) -> str:
        outcome = _outcome(lambda: eval(source, namespace))
        return (
            f'<td data-library="{library}"><code>{escape(source)}</code>'
            f"<samp>{escape(outcome)}</samp></td>"
        )

    rows = "".join(
        f"<tr>{cell('jax.numpy', theirs)}{cell('jtensor', ours)}</tr>" for theirs, ours in pairs
    )
    return HTML(f'<table class="versus"><tr><th>jax.numpy</th><th>jtensor</th></tr>{rows}</table>')
