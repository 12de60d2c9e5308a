"""The ``ranges`` of ``slice`` and ``slice_assign``."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import Tracer
from jtensor._arguments.constants import constant
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.shapes import as_int, at_least, index_dtype
from jtensor._arguments.types import Data, IntLike, Shape, Size

_INT32 = np.dtype("int32")
_EXPECTED = "a (start, stop) pair, a range or a slice"

Ranges: TypeAlias = Sequence[tuple[IntLike | None, IntLike | None] | list[int] | range | slice]


def as_window(ranges: Any, shape: Shape) -> tuple[Data, Shape, tuple[int, ...]]:
    """The lowest position in each range, and for every axis the span from there and the step.

    The first is a run-time argument of the kernels, so that moving a window compiles nothing.
    """
    if not isinstance(ranges, (list, tuple)):
        raise wrong_type("ranges", f"a list that has, for each leading axis, {_EXPECTED}", ranges)
    if len(ranges) > len(shape):
        message = f"ranges must have at most one entry for each axis of shape {shape}"
        raise error(ValueError, f"{message}, got {len(ranges)}")
    starts, spans, steps, are_small = [], list(shape), [1] * len(shape), True
    for axis, entry in enumerate(ranges):
        size = shape[axis]
        start, stop = entry if type(entry) is tuple and len(entry) == 2 else (None, None)
        if type(start) is type(stop) is type(size) is int and 0 <= start <= stop <= size < 2**31:
            spans[axis] = stop - start
        else:
            start, spans[axis], steps[axis] = _as_span(entry, size, axis)
            are_small = are_small and type(start) is type(size) is int and size < 2**31
        starts.append(start)
    if are_small:
        return constant(tuple(starts), _INT32), tuple(spans), tuple(steps)
    return jnp.array(starts, max(map(index_dtype, shape))), tuple(spans), tuple(steps)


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
