"""The reads that ``strict=True`` checks: ``x[i]``, ``jnp.take`` and ``take_along_axis``.

JAX and jtensor read out of range on purpose, and a traced program does not say who chose a mode.
So the call stack decides which reads are the user's.
"""

import ast
import functools
import linecache
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._checking.poison import poison_value
from jtensor._checking.reports import Check, recorded
from jtensor._checking.sources import JAX, JTENSOR, Frame, Nesting, frames_of
from jtensor._kernels import kernel

_READERS = {"rewriting_take": "indexing", "_take": "take", "take_along_axis": "take_along_axis"}
# Where JAX's own array functions are, apart from the two modules that lead to the readers.
_LIBRARIES = {"numpy", "scipy", "nn", "random", "ops", "image", "sparse", "third_party", "linalg"}
_READING_MODULES = ("indexing", "array_methods")


def default_read(nesting: Nesting) -> str | None:
    """The name of the user's read that made this equation, unless a mode was chosen for it."""
    equation = nesting[-1]
    if equation.primitive.name not in ("gather", "dynamic_slice"):
        return None
    name, sliced = None, False
    for frame in frames_of(nesting):
        if not frame.file.is_relative_to(JAX):
            if _is_jtensor_function(frame) or _passes_mode(frame):
                return None
            break
        if name and _is_jax_function(frame):
            return None
        name = name or _READERS.get(frame.code.co_name)
        sliced |= frame.code.co_name == "dynamic_slice"  # vmap makes it a gather that clips.
    return name if sliced or not _has_chosen_mode(equation) else None


def _is_jax_function(frame: Frame) -> bool:
    path = frame.file.relative_to(JAX).with_suffix("")
    return path.name not in _READING_MODULES and not _LIBRARIES.isdisjoint(path.parts)


def _is_jtensor_function(frame: Frame) -> bool:
    # What running.py calls is the user's function, which may be jnp.take itself.
    return frame.file.is_relative_to(JTENSOR) and frame.file.name != "running.py"


def _has_chosen_mode(equation: Any) -> bool:
    mode, dtype = equation.params.get("mode"), equation.outvars[0].aval.dtype
    if mode != lax.GatherScatterMode.FILL_OR_DROP:
        return mode == lax.GatherScatterMode.CLIP
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        return False
    # JAX's default fill is jtensor's poison.
    fill, default = equation.params["fill_value"], poison_value(dtype)
    return not (fill != fill or fill == default)


def _passes_mode(caller: Frame) -> bool:
    """``mode="fill"`` traces exactly as the default does, so only the source tells them apart."""
    _, last_line, _, last_column = caller.span
    names = _keywords_by_call("".join(linecache.getlines(caller.code.co_filename)))
    return not {"mode", "fill_value"}.isdisjoint(names.get((last_line, last_column), ()))


@functools.lru_cache(maxsize=16)
def _keywords_by_call(source: str) -> dict[tuple[int | None, int | None], list[str | None]]:
    """For each call, by where it ends, the keywords that are given and not plainly None."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # The file has changed, or is a template.
        return {}
    return {
        (call.end_lineno, call.end_col_offset): [
            each.arg for each in call.keywords if ast.unparse(each.value) != "None"
        ]
        for call in nodes
        if isinstance(call, ast.Call)
    }


def read_records(
    equation: Any, operands: Sequence[Any], name: str
) -> Iterator[tuple[jax.Array, Check]]:
    """A record for each axis that a ``gather`` or ``dynamic_slice`` indexes."""
    shape, window = equation.invars[0].aval.shape, equation.params["slice_sizes"]
    starts = operands[1:]
    if equation.primitive.name == "gather":
        axes = equation.params["dimension_numbers"].start_index_map
        starts = jnp.unstack(jnp.asarray(operands[1]), axis=-1)
    else:
        axes = range(len(shape))
    for axis, start in zip(axes, starts, strict=True):
        size = shape[axis]
        passed, index = _in_range(start, np.int64(size), np.int64(size - window[axis]))
        message = f"the index must be in [-{size}, {size}) for an axis of size {size}, got {{0}}"
        yield recorded(passed, [index], IndexError, name, message)


@kernel()
def _in_range(start: jax.Array, size: jax.Array, last: jax.Array) -> tuple[jax.Array, jax.Array]:
    if jnp.issubdtype(start.dtype, jnp.unsignedinteger):
        wide = f"uint{8 * max(start.dtype.itemsize, last.dtype.itemsize)}"
        return start.astype(wide) <= last.astype(wide), start
    start = start.astype(last.dtype)
    # JAX has added the size to a negative index.
    return (start >= 0) & (start <= last), jnp.where(start < 0, start - size, start)
