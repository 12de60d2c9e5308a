"""Rectangular parts of an array."""

import builtins

import jax
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import saturate, widened
from jtensor._arguments.dtypes import NARROW_FLOATS
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.shapes import (
    as_axis,
    as_size,
    at_least,
    index_dtype,
    is_symbolic,
    replace_size,
    require_broadcasts_to,
)
from jtensor._arguments.types import ArrayLike, Data, IntLike, Operand, Shape, Size
from jtensor._arguments.windows import Ranges, as_window
from jtensor._checking.indices import index_input, require_below
from jtensor._checking.poison import poisoned
from jtensor._checking.poison_write import poisoned_write
from jtensor._checking.require import Verdict
from jtensor._checking.storing import movable
from jtensor._kernels import kernel, like_first
from jtensor._numerics.elementwise import broadcast_as

# Each piece is an output of the compiled program, and far more would compile for hours.
_MAX_PIECES = 2**14


def slice(x: ArrayLike, ranges: Ranges) -> jax.Array:
    r"""Copy a rectangular part of an array. Moving the window compiles nothing new.

    .. math:: y_{i_1, \ldots, i_n} = x_{s_1 + i_1, \ldots, s_n + i_n}

    The result has ``x``'s dtype and rank, and each range's length as its size on that axis.

    Args:
        ranges: A ``(start, stop)``, ``range`` or ``slice`` for each leading axis. Negative
            positions count from the end. For a traced start use :func:`narrow`.

    Raises:
        IndexError: A range leaves the array, where Python would shorten it.
        ValueError: A range runs against its step, or there are more ranges than axes.

    Example:
        >>> jt.slice(jnp.arange(6).reshape(2, 3), [(0, 1), (-2, 3)])
        Array([[1, 2]], dtype=int32)
    """
    x = as_array(x, "x")
    return _slice(x, *as_window(ranges, x.shape))


def slice_assign(x: ArrayLike, ranges: Ranges, values: Operand) -> jax.Array:
    r"""Replace a rectangular part of an array.

    .. math:: y_i = \begin{cases} \mathit{values}_{i - s} & i \text{ in the window} \\
        x_i & \text{otherwise} \end{cases}

    The result has ``x``'s shape and dtype.

    Args:
        ranges: The window, as in :func:`slice`. For a traced start use :func:`narrow_assign`.
        values: A scalar, or an array that broadcasts to the window's shape.

    Raises:
        IndexError: A range leaves the array.
        ValueError: ``values`` does not broadcast, or ``x``'s dtype cannot hold a value.

    Example:
        >>> jt.slice_assign(jnp.zeros(4), [(1, 3)], jnp.array([5.0, 6.0]))
        Array([0., 5., 6., 0.], dtype=float32)
    """
    x = as_array(x, "x")
    window = as_window(ranges, x.shape)
    values, verdict = movable(values, x.dtype, "values")
    return poisoned_write(_slice_assign(x, values, *window), verdict)


def narrow(x: ArrayLike, start: ArrayLike | int, length: IntLike, axis: IntLike) -> jax.Array:
    r"""Copy ``length`` consecutive slices along one axis, from a start that may be traced.

    .. math:: y_i = x_{\mathit{start} + i} \qquad 0 \le i < \mathit{length}

    The result has ``x``'s dtype and shape, but for size ``length`` along ``axis``. Write the same
    window with :func:`narrow_assign`.

    Args:
        start: An integer scalar, not negative.

    Raises:
        IndexError: The window leaves the array, where ``lax.dynamic_slice`` would move it.

    Example:
        >>> jt.narrow(jnp.arange(5), 2, 3, 0)
        Array([2, 3, 4], dtype=int32)
    """
    x = as_array(x, "x")
    axis, length = as_axis(axis, x.ndim), as_size(length, "length")
    start, inside = _checked_start(start, length, x.shape, axis, "length")
    if inside is None or x.dtype not in NARROW_FLOATS:
        return poisoned(_narrow(x, start, length, axis), inside)
    return _narrow_half_precision(x, start, inside, length, axis)


def narrow_assign(
    x: ArrayLike, start: ArrayLike | int, values: ArrayLike, axis: IntLike
) -> jax.Array:
    r"""Replace consecutive slices along one axis, from a start that may be traced.

    .. math:: y_i = \begin{cases} \mathit{values}_{i - \mathit{start}} &
        0 \le i - \mathit{start} < \mathit{length} \\ x_i & \text{otherwise} \end{cases}

    The result has ``x``'s shape and dtype. Inside a compiled loop, or with ``x`` donated, the write
    is in place, as a decoder's cache needs.

    Args:
        start: An integer scalar, not negative.
        values: An array of ``x``'s rank. Its size along ``axis`` is the window's length, and its
            other axes broadcast to ``x``'s.

    Raises:
        IndexError: The window leaves the array, where ``lax.dynamic_update_slice`` would move it.
        ValueError: ``values`` has the wrong shape, or ``x``'s dtype cannot hold a value.

    Example:
        >>> jt.narrow_assign(jnp.zeros(4), 1, jnp.array([5.0, 6.0]), 0)
        Array([0., 5., 6., 0.], dtype=float32)
    """
    x = as_array(x, "x")
    axis = as_axis(axis, x.ndim)
    values, fit = movable(values, x.dtype, "values")
    if values.ndim != x.ndim:
        raise error(
            ValueError,
            f"values must have the rank of x {x.shape}, got shape {values.shape}; "
            f"to write one slice, give it an axis {axis} of size 1",
        )
    start, inside = _checked_start(start, values.shape[axis], x.shape, axis, "the size of values")
    return poisoned_write(_narrow_assign(x, start, values, axis), inside, fit)


def chunk(x: ArrayLike, chunks: IntLike, axis: IntLike = 0) -> list[jax.Array]:
    r"""Split an array into pieces of equal size, except for a shorter last one.

    .. math:: y^{(k)}_i = x_{k c + i} \qquad c = \lceil n / \mathit{chunks} \rceil

    There may be fewer pieces than ``chunks``, as in PyTorch.

    Each piece has ``x``'s dtype, and its shape on the other axes.

    Example:
        >>> [piece.tolist() for piece in jt.chunk(jnp.arange(5), 3)]
        [[0, 1], [2, 3], [4]]
    """
    x = as_array(x, "x")
    return _chunk(x, as_size(chunks, "chunks", 1), as_axis(axis, x.ndim))


def _checked_start(
    start: ArrayLike | int, length: Size, shape: Shape, axis: int, length_name: str
) -> tuple[Data, Verdict]:
    """The start of a window along an axis, and whether the window stays inside."""
    start, size = as_integers(start, "start"), shape[axis]
    if start.ndim:
        message = f"start must be a scalar, got shape {start.shape}; use vmap for one start a row"
        raise error(ValueError, message)
    if not at_least(size, length):
        message = f"{length_name} must be at most {size} along axis {axis}, got {length}"
        raise error(IndexError, message)
    message = f"start must be in [0, {{1}}) for length {length} of {size}, got {{0}}"
    verdict = require_below(start, size - length + 1, IndexError, message)
    return index_input(start), verdict


def _start_indices(x: jax.Array, starts: jax.Array, spans: Shape) -> list[Data]:
    """Whole axes start at a constant 0, which lets them stay sharded."""
    zero = np.zeros((), starts.dtype)
    return [zero if span == x.shape[axis] else starts[axis] for axis, span in enumerate(spans)]


def _strides(steps: tuple[int, ...]) -> tuple[builtins.slice, ...]:
    return tuple(builtins.slice(None, None, step) for step in steps)


@kernel("spans", "steps", layout=like_first)
def _slice(x: jax.Array, starts: jax.Array, spans: Shape, steps: tuple[int, ...]) -> jax.Array:
    origin = _start_indices(x, starts, spans)
    return lax.dynamic_slice(x, origin, spans, allow_negative_indices=False)[_strides(steps)]


@kernel("spans", "steps", layout=like_first)
def _slice_assign(
    x: jax.Array, values: jax.Array, starts: jax.Array, spans: Shape, steps: tuple[int, ...]
) -> jax.Array:
    shape = tuple(-(-span // abs(step)) for span, step in zip(spans, steps, strict=True))
    require_broadcasts_to(values.shape, shape, "values")
    values, origin = broadcast_as(values, x.dtype, shape), _start_indices(x, starts, spans)
    if any(step != 1 for step in steps):
        values = lax.dynamic_slice(x, origin, spans).at[_strides(steps)].set(values)
    return lax.dynamic_update_slice(x, values, origin, allow_negative_indices=False)


@kernel("length", "axis", layout=like_first)
def _narrow(x: jax.Array, start: jax.Array, length: Size, axis: int) -> jax.Array:
    start = saturate(start, index_dtype(x.shape[axis]))
    return lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=False)


@kernel("length", "axis", layout=like_first)
def _narrow_half_precision(
    x: jax.Array, start: jax.Array, inside: jax.Array, length: Size, axis: int
) -> jax.Array:
    """Poison the gradient in float32, as a CPU takes up to ten times as long in bfloat16."""

    def read(x: jax.Array, start: jax.Array, inside: jax.Array) -> jax.Array:
        return poisoned(_narrow(x, start, length, axis), inside)

    def tangent(t: jax.Array, _out: jax.Array, x: jax.Array, *window: jax.Array) -> jax.Array:
        return jax.jvp(lambda x: read(x, *window), [widened(x)], [widened(t)])[1].astype(t.dtype)

    differentiable = jax.custom_jvp(read)
    differentiable.defjvps(tangent, None, None)
    return differentiable(x, start, inside)


@kernel("axis", layout=like_first)
def _narrow_assign(x: jax.Array, start: jax.Array, values: jax.Array, axis: int) -> jax.Array:
    shape = replace_size(x.shape, axis, values.shape[axis])
    require_broadcasts_to(values.shape, shape, "values")
    start = saturate(start, index_dtype(x.shape[axis]))
    values = broadcast_as(values, x.dtype, shape)
    return lax.dynamic_update_slice_in_dim(x, values, start, axis, allow_negative_indices=False)


@kernel("chunks", "axis")
def _chunk(x: jax.Array, chunks: int, axis: int) -> list[jax.Array]:
    size = x.shape[axis]
    piece = -(-size // chunks)
    if is_symbolic(size) and piece * chunks != size:
        message = f"a symbolic size must be a multiple of chunks ({chunks}), got {size}"
        raise error(ValueError, message)
    count = chunks if is_symbolic(size) or size == 0 else -(-size // piece)
    if count > _MAX_PIECES:
        message = f"chunks must give at most {_MAX_PIECES} pieces, got {count}; use reshape"
        raise error(ValueError, message)
    return list(lax.split(x, [piece] * (count - 1) + [size - piece * (count - 1)], axis))
