"""The ``ranges`` of ``slice`` and ``slice_assign``."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import Tracer
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.shapes import as_int, at_least, index_dtype
from jtensor._arguments.types import Data, IntLike, Shape, Size

_EXPECTED = "a (start, stop) pair, a range or a slice"

Ranges: TypeAlias = Sequence[tuple[IntLike | None, IntLike | None] | list[int] | range | slice]

Window = tuple[Shape, tuple[int, ...]]
"""The static part of a selection, whose starts are a run-time argument: its span on every axis,
from the lowest to the highest position, and its steps up to the last that is not 1."""


def selected_shape(window: Window) -> Shape:
    spans, steps = window
    strided = tuple(-(-span // abs(step)) for span, step in zip(spans, steps, strict=False))
    return strided + spans[len(steps) :]


def as_window(ranges: Any, shape: Shape) -> tuple[Data, Window]:
    if not isinstance(ranges, (list, tuple)):
        raise wrong_type("ranges", f"a list that has, for each leading axis, {_EXPECTED}", ranges)
    if len(ranges) > len(shape):
        message = f"ranges must have at most one entry for each axis of shape {shape}"
        raise error(ValueError, f"{message}, got {len(ranges)}")
    starts, spans, small = [], list(shape), True
    steps: list[int] = []
    for axis, entry in enumerate(ranges):
        size = shape[axis]
        start, stop = entry if type(entry) is tuple and len(entry) == 2 else (None, None)
        if type(start) is type(stop) is type(size) is int and 0 <= start <= stop <= size < 2**31:
            spans[axis] = stop - start
        else:
            start, spans[axis], step = _as_span(entry, size, axis)
            small = small and type(start) is type(size) is int and size < 2**31
            if step != 1:
                steps += [1] * (axis - len(steps)) + [step]
        starts.append(start)
    window = (tuple(spans), tuple(steps))
    if small:
        return np.array(starts, np.int32), window
    return jnp.array(starts, max(map(index_dtype, shape))), window


def _as_span(entry: Any, size: Size, axis: int) -> tuple[Size, Size, int]:
    if isinstance(entry, tuple | list) and len(entry) == 2:
        (start, stop), step = entry, 1
    elif isinstance(entry, range | slice):
        start, stop = entry.start, entry.stop
        step = 1 if entry.step is None else as_int(entry.step, "each step")
    else:
        raise wrong_type("each of ranges", _EXPECTED, entry)
    if step == 0:
        raise error(ValueError, f"each step must not be 0, got {show(entry)} for axis {axis}")
    backwards = step < 0
    if backwards and isinstance(entry, range) and stop == -1 and start >= 0:
        stop = None  # The only way for a range to count down to 0.
    # Walking backwards from a position covers the span that ends just after it.
    shift = int(backwards)
    edges = [None if each is None else _as_position(each, size) for each in (start, stop)]
    for edge in edges:
        if edge is not None and not (at_least(edge, 0) and at_least(size, edge + shift)):
            message = f"ranges must stay within size {size} on axis {axis}, got {show(entry)}"
            raise error(IndexError, message)
    first, last = reversed(edges) if backwards else edges
    low = 0 if first is None else first + shift
    high = size if last is None else last + shift
    if not at_least(high, low):
        message = f"ranges must run from start towards stop, got {show(entry)} for axis {axis}"
        raise error(ValueError, message)
    return low, high - low, step


def _as_position(position: Any, size: Size) -> Size:
    if type(position) is not int:
        if isinstance(position, Tracer):
            message = "ranges must be known before tracing, got a traced value"
            raise error(TypeError, f"{message}; read with narrow, or write with narrow_assign")
        position = as_int(position, "each position in ranges")
    return position if at_least(position, 0) else position + size
