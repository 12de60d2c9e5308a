"""The ``ranges`` of ``slice`` and ``slice_assign``."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import Data, Tracer
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.shapes import Shape, Size, as_int, at_least, index_dtype, is_symbolic

_EXPECTED = "a (start, stop) pair, a range or a slice"


class Window(NamedTuple):
    """The static part of a selection. Where it starts is a run-time argument."""

    spans: Shape
    """From the lowest to the highest selected position, on every axis."""
    steps: tuple[int, ...]
    """Empty if every step is 1."""

    @property
    def shape(self) -> Shape:
        pairs = zip(self.spans, self.steps, strict=False)
        strided = tuple(-(-span // abs(step)) for span, step in pairs)
        return strided + self.spans[len(strided) :]


def as_window(ranges: Any, shape: Shape) -> tuple[Data | None, Window]:
    if not isinstance(ranges, list | tuple):
        raise wrong_type("ranges", f"a list that has, for each leading axis, {_EXPECTED}", ranges)
    if len(ranges) > len(shape):
        message = f"ranges must have at most one entry for each axis of shape {shape}"
        raise error(ValueError, f"{message}, got {len(ranges)}")
    if not ranges:
        return None, Window(shape, ())
    starts, spans, steps = zip(*map(_as_span, ranges, shape, range(len(ranges))), strict=True)
    starts += (0,) * (len(shape) - len(ranges))
    window = Window(spans + shape[len(ranges) :], () if set(steps) == {1} else steps)
    if any(map(is_symbolic, shape + starts)):
        return jnp.array(starts), window
    return np.array(starts, index_dtype(max(shape))), window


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
    # Walking backwards from a position is walking forwards up to the one after it.
    shift = int(step < 0)
    first, last = (stop, start) if shift else (start, stop)
    low = 0 if first is None else _as_position(first, size) + shift
    high = size if last is None else _as_position(last, size) + shift
    if not (
        at_least(low, shift * (first is not None)) and at_least(size, high) and at_least(high, 0)
    ):
        message = f"ranges must stay within size {size} on axis {axis}, got {show(entry)}"
        raise error(IndexError, message)
    if not at_least(high, low):
        kind = ValueError if at_least(size, low) else IndexError
        message = f"ranges must run from start towards stop within size {size} on axis {axis}"
        raise error(kind, f"{message}, got {show(entry)}")
    return low, high - low, step


def _as_position(position: Any, size: Size) -> Size:
    if type(position) is not int:
        if isinstance(position, Tracer):
            message = "ranges must be known before tracing, got a traced value"
            raise error(TypeError, f"{message}; read with narrow, or write with index_add")
        position = as_int(position, "each position in ranges")
    return position if at_least(position, 0) else position + size
