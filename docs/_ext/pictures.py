"""Drawing real outputs for the guides, as HTML that follows the theme and wraps on a phone."""

from collections.abc import Callable
from html import escape
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from IPython.display import HTML, display

from jtensor._attention.schedule import Schedule, Tiling, cpu_tilings, parallel_tiling
from jtensor._attention.visibility import visibility_of

# The first is for padding, and whatever else is not selected.
COLOURS = ["#e9ecef", "#8dd3c7", "#ffed8f", "#bebada", "#fb9c92", "#80b1d3", "#fdb462", "#b3de69"]


def _show(panels: dict[str, str]) -> None:
    figures = "".join(
        f"<figure><figcaption>{escape(title)}</figcaption>{picture}</figure>"
        for title, picture in panels.items()
    )
    display(HTML(f'<div class="panels">{figures}</div>'))


def _grid(title: str, labels: Any, colours: Any, spoken: Any, style: str = "") -> str:
    cells = "".join(
        f'<span style="background:{colour}">{label}</span>'
        for label, colour in zip(labels.flat, colours.flat, strict=True)
    )
    description = escape(f"{title}, row by row: {'; '.join(map(' '.join, spoken))}")
    return (
        f'<div class="cells {style}" style="--columns:{colours.shape[1]}" role="img" '
        f'aria-label="{description}">{cells}</div>'
    )


def grids(panels: dict[str, tuple[Any, Any]]) -> None:
    """Draw 2-D arrays side by side. A panel is its labels, or None, and its colour numbers."""

    def grid(title: str, labels: Any, colours: Any) -> str:
        colours = np.asarray(colours, int)
        numbers = np.char.mod("%g", np.asarray(colours if labels is None else labels))
        shown = np.full(colours.shape, "") if labels is None else numbers
        return _grid(title, shown, np.array(COLOURS)[colours], numbers)

    _show({title: grid(title, *panel) for title, panel in panels.items()})


def _heat_map(title: str, values: Any, visible: Any, digits: int) -> str:
    """Larger values are darker."""
    lightness = np.interp(values, [values[visible].min(), values[visible].max()], [86, 62])
    colours = np.where(visible, np.char.mod("hsl(210 90%% %.0f%%)", lightness), COLOURS[0])
    numbers = np.char.mod("%g", values.round(digits) + 0.0)  # Adding 0 turns -0 into 0.
    labels, spoken = np.where(visible, numbers, ""), np.where(visible, numbers, "hidden")
    return _grid(title, labels, colours, spoken, "small")


def attention_weights(panels: dict[str, Any]) -> None:
    """Draw the first row and head of each result of attention on one-hot values."""
    heads = {title: np.asarray(weights)[0, :, 0] for title, weights in panels.items()}
    _show({title: _heat_map(title, head, head > 0, 2) for title, head in heads.items()})


def attention_bias(bias: Callable[..., Any], weights: Any) -> None:
    """Draw a bias function for the first row and head, on the pairs that have a weight."""
    visible = np.asarray(weights)[0, :, 0] > 0
    values = np.asarray(bias(0, 0, *np.indices(visible.shape)))
    _show({"Bias": _heat_map("Bias", values, visible, 1)})


def _live_corners(segments: Any, tiling: Tiling) -> list[tuple[int, int]]:
    """The first query and key of each tile that attention's own schedule lists for a causal row."""
    size = len(segments)

    @jax.jit
    def listed(ids: jax.Array) -> tuple[jax.Array, jax.Array]:
        visibility = visibility_of(size, size, ids, ids, jnp.int32(0), causal=True, window=None)
        return Schedule.of_ranges(visibility.narrowed_to_ids(), tiling).tiles(tiling)

    firsts, counts = jax.device_get(listed(segments))
    return [
        (block * tiling.queries, key_block * tiling.keys)
        for block, (first, count) in enumerate(zip(firsts, counts, strict=True))
        for key_block in range(first, first + count)
    ]


def _tiles(lengths: list[int], size: int, tiling: Tiling) -> str:
    """A row's pairs, with the live tiles over each sequence's triangle."""
    ends, ids = np.cumsum(lengths), np.repeat(np.arange(len(lengths)) + 1, lengths)
    corners = _live_corners(np.pad(ids, (0, size - len(ids))), tiling)
    shapes = [f'<rect class="skipped" width="{size}" height="{size}"/>']
    box = f'width="{tiling.keys}" height="{tiling.queries}"'
    shapes += [f'<rect class="computed" x="{x}" y="{y}" {box}/>' for y, x in corners]
    shapes += [
        f'<polygon class="visible" points="{a},{a} {a},{b} {b},{b}"/>'
        for a, b in zip(ends - lengths, ends, strict=True)
    ]
    shapes += [f'<rect class="edge" x="{x}" y="{y}" {box}/>' for y, x in corners]
    share = len(corners) * tiling.queries * tiling.keys / size**2
    caption = f"Tiles of {tiling.queries} by {tiling.keys} cover {share:.0%} of the pairs."
    return (
        f'<svg class="tiles" viewBox="0 0 {size} {size}" role="img" aria-label="A square of '
        f'queries by keys, with tiles along its diagonal. {caption}">{"".join(shapes)}</svg>'
        f"<p>{caption}</p>"
    )


def attention_tiles(lengths: list[int], size: int) -> None:
    """Draw what causal attention computes for a row of ``size`` that holds short sequences."""
    tilings = {
        "On one CPU": cpu_tilings((1,), size, size, key_heads=8, is_sparse=True)[0],
        "On a GPU, a TPU or a mesh": parallel_tiling((1,), size, size, heads=8, devices=1),
    }
    _show({title: _tiles(lengths, size, tiling) for title, tiling in tilings.items()})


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
