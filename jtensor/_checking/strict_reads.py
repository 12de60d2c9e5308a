"""The reads that ``strict=True`` checks: ``x[i]``, ``jnp.take``, ``take_along_axis`` and Refs.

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

from jtensor._checking.internals import (
    REF_INDEXING,
    EquationPath,
    Frame,
    default_read,
    indices_of,
)
from jtensor._checking.reports import Check, in_device_memory, recorded
from jtensor._checking.sources import jtensor_function, user_frames
from jtensor._kernels import kernel


def user_read(path: EquationPath) -> str | None:
    """The name of the user's read that made this equation, unless a mode was chosen for it."""
    name = default_read(path)
    if not name or jtensor_function(path) or any(map(_passes_mode, user_frames(path)[:1])):
        return None
    return name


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
    """A record for each axis that the read indexes."""
    for start, width, size in indices_of(equation, operands):
        limits = np.int64(size), np.int64(size - width)
        passed, index = _in_range(in_device_memory(start), *limits, wrapped=name != REF_INDEXING)
        last = size - width + 1
        message = f"the index must be in [-{size}, {last}) for an axis of size {size}, got {{0}}"
        yield recorded(passed, [index], IndexError, name, message)


@kernel()
def _in_range(
    start: jax.Array, size: jax.Array, last: jax.Array, *, wrapped: bool
) -> tuple[jax.Array, jax.Array]:
    """The verdict, and the user's index. If ``wrapped``, JAX added the size to a negative one."""
    if jnp.issubdtype(start.dtype, jnp.unsignedinteger):
        wide = f"uint{8 * max(start.dtype.itemsize, last.dtype.itemsize)}"
        return start.astype(wide) <= last.astype(wide), start
    start = start.astype(last.dtype)
    if wrapped:
        return (start >= 0) & (start <= last), jnp.where(start < 0, start - size, start)
    return (start >= -size) & (jnp.where(start < 0, start + size, start) <= last), start
