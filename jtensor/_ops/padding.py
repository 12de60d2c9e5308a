"""Growing an array at its edges."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.arrays import as_array, as_template
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import FLOAT, KIND
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import (
    as_axes,
    as_shape,
    as_size,
    at_least,
    index_dtype,
    is_symbolic,
    replace_size,
    require_allocatable,
)
from jtensor._arguments.types import ArrayLike, Data, IntLike, IntsLike, Operand, Shape, Size
from jtensor._checking.poison import poisoned
from jtensor._checking.storing import storable_scalar
from jtensor._cpu.copies import copy_bits
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import broadcast_as, placed_like, with_float32_gradient

Widths = tuple[tuple[Size, Size], ...]
Side: TypeAlias = Literal["right", "left"]
PadMode: TypeAlias = Literal["constant", "edge", "reflect", "wrap"]
SIDES, _MODES = get_args(Side), get_args(PadMode)


def pad_constant_like(
    x: ArrayLike, y: ArrayLike, pad_value: Operand = 0.0, name: str | None = None
) -> jax.Array:
    r"""Pad ``y`` at the end of each axis until it has the shape of ``x``.

    .. math:: z_{i_1, \ldots, i_n} = \begin{cases} y_{i_1, \ldots, i_n} &
        i_k < y.\mathrm{shape}_k \text{ for all } k \\ \mathit{pad\_value} & \text{otherwise}
        \end{cases}

    The result has ``x``'s shape and ``y``'s dtype.

    Args:
        x: Gives the result its shape and placement. Its values are not read.
        y: Gives the values and the dtype. Same rank as ``x``, and on no axis larger.
        pad_value: The scalar that fills the rest.
        name: A label for the operation in profiles.

    Raises:
        ValueError: The ranks differ, ``y`` is larger, or its dtype cannot hold ``pad_value``.

    Gradient:
        Reaches ``y`` and ``pad_value``, never ``x``.

    Example:
        >>> jt.pad_constant_like(jnp.zeros((2, 3)), jnp.array([[1, 2]]), pad_value=-1)
        Array([[ 1,  2, -1],
               [-1, -1, -1]], dtype=int32)
    """
    x = as_template(x, "x")
    y = as_array(y, "y")
    if name is not None and not isinstance(name, str):
        raise wrong_type("name", "a string or None", name)
    value, verdict = storable_scalar(pad_value, y.dtype, "pad_value")
    if type(x) is jax.ShapeDtypeStruct:
        return poisoned(_pad_constant_like(None, y, value, x.shape, name), verdict)
    return poisoned(_pad_constant_like(x, y, value, (), name), verdict)


def pad(
    x: ArrayLike,
    widths: Sequence[Sequence[IntLike]] | ArrayLike,
    value: Operand = 0,
    *,
    mode: PadMode = "constant",
) -> jax.Array:
    r"""Add elements before and after each axis.

    .. math:: y_i = \begin{cases} x_{i - b} & 0 \le i - b < n \\
        \mathit{value} \text{, or the element that } \mathit{mode} \text{ picks} & \text{otherwise}
        \end{cases}

    The result has ``x``'s dtype, and size :math:`b + n + a` on an axis of size :math:`n` with
    widths :math:`(b, a)`.

    Args:
        widths: One ``(before, after)`` pair for each axis, none negative.
        value: The scalar that ``"constant"`` pads with.
        mode: ``"constant"``, ``"edge"``, ``"reflect"`` or ``"wrap"``, as in NumPy.

    Raises:
        ValueError: The widths do not match the rank, ``x``'s dtype cannot hold ``value``, or a
            mode that copies elements meets an empty axis.

    Gradient:
        Each element of ``x``, and ``value``, gets the sum over its copies.

    Example:
        >>> jt.pad(jnp.array([1, 2, 3]), [(2, 1)], mode="reflect")
        Array([3, 2, 1, 2, 3, 2], dtype=int32)
    """
    x = as_array(x, "x")
    widths = _as_widths(widths, x.ndim)
    if as_choice(mode, _MODES, "mode") != "constant":
        return _pad_with_copies(x, widths, mode)
    return _pad_with_value(x, widths, value)


def pad_to(x: ArrayLike, shape: IntsLike, value: Operand = 0, *, side: Side = "right") -> jax.Array:
    r"""Pad an array to a given shape.

    .. math:: (\mathit{before}_k, \mathit{after}_k) = \begin{cases}
        (0,\ \mathit{shape}_k - n_k) & \text{right} \\ (\mathit{shape}_k - n_k,\ 0) & \text{left}
        \end{cases}

    The result has ``x``'s dtype.

    Args:
        shape: The result's shape: of ``x``'s rank, and on no axis smaller.
        side: ``"right"`` pads after the data, ``"left"`` before it.

    Raises:
        ValueError: ``x`` does not fit in ``shape``, or its dtype cannot hold ``value``.

    Example:
        >>> jt.pad_to(jnp.array([1, 2]), (4,), side="left")
        Array([0, 0, 1, 2], dtype=int32)
    """
    x = as_array(x, "x")
    widths = _widths_to(x.shape, as_shape(shape, "shape"), as_choice(side, SIDES, "side"), "x")
    return _pad_with_value(x, widths, value)


def pad_to_multiple(
    x: ArrayLike, multiple: IntLike, value: Operand = 0, *, axis: IntsLike, side: Side = "right"
) -> jax.Array:
    r"""Pad an axis to the next multiple of a size.

    .. math:: n' = \lceil n / \mathit{multiple} \rceil \cdot \mathit{multiple}

    The result has ``x``'s dtype, and size :math:`n'` on each padded axis.

    Args:
        axis: The axis, or a tuple of axes.
        side: ``"right"`` pads after the data, ``"left"`` before it.

    Raises:
        ValueError: ``multiple`` is not positive, or ``x``'s dtype cannot hold ``value``.

    Example:
        >>> jt.pad_to_multiple(jnp.array([1, 2, 3]), 2, axis=0)
        Array([1, 2, 3, 0], dtype=int32)
    """
    x = as_array(x, "x")
    multiple, axes = as_size(multiple, "multiple", 1), as_axes(axis, x.ndim)
    extra = [-size % multiple if i in axes else 0 for i, size in enumerate(x.shape)]
    return _pad_with_value(x, _on_side(extra, as_choice(side, SIDES, "side")), value)


def _as_widths(widths: Any, rank: int) -> Widths:
    expected = f"one (before, after) pair for each of {rank} axes"
    if not isinstance(widths, list | tuple) and getattr(widths, "ndim", None) != 2:
        raise wrong_type("widths", expected, widths)
    if len(widths) == rank:
        pairs: Any = tuple([as_shape(pair, "widths") for pair in widths])
        if all(len(pair) == 2 for pair in pairs):
            return pairs
    raise error(ValueError, f"widths must be {expected}, got {show(widths)}")


def _widths_to(shape: Shape, target: Shape, side: str, name: str) -> Widths:
    if len(shape) != len(target):
        message = f"{name} must have the rank of the target shape {target}, got shape {shape}"
        raise error(ValueError, message)
    for axis, (size, full) in enumerate(zip(shape, target, strict=True)):
        if not at_least(full, size):
            raise error(
                ValueError,
                f"{name} must fit in the target shape {target}, got shape {shape}, which is "
                f"larger on axis {axis}; crop it first with slice",
            )
    return _on_side([full - size for size, full in zip(shape, target, strict=True)], side)


def _on_side(extra: list[Size], side: str) -> Widths:
    return tuple([(0, width) if side == "right" else (width, 0) for width in extra])


def _pad_with_value(x: Data, widths: Widths, value: Operand) -> jax.Array:
    value, verdict = storable_scalar(value, x.dtype, "value")
    return poisoned(_pad(x, value, widths), verdict)


def _require_allocatable(x: jax.Array, widths: Widths) -> None:
    require_allocatable(tuple(n + sum(w) for n, w in zip(x.shape, widths, strict=True)), x.dtype)


@kernel("widths")
def _pad(x: jax.Array, value: jax.Array, widths: Widths) -> jax.Array:
    _require_allocatable(x, widths)
    pad = _pad_constant if KIND[x.dtype] >= FLOAT else lax.pad
    return pad(x, convert(value, x.dtype), tuple((*pair, 0) for pair in widths))


_pad_constant = jax.custom_jvp(lax.pad, nondiff_argnums=(2,))


@functools.partial(_pad_constant.defjvp, symbolic_zeros=True)
def _pad_constant_jvp(config: Any, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """``lax.pad`` would find the value's gradient as a difference of two sums, which cancels."""
    (x, value), (dx, d_value) = primals, tangents
    dx = jnp.zeros_like(x) if isinstance(dx, SymbolicZero) else dx
    tangent = lax.pad(dx, np.zeros((), x.dtype), config)
    if not isinstance(d_value, SymbolicZero):
        inside = lax.pad(jnp.ones(x.shape, bool), False, config)
        tangent = jnp.where(inside, tangent, broadcast_as(d_value, x.dtype, tangent.shape))
    return _pad_constant(x, value, config), tangent


@kernel("shape", "name")
def _pad_constant_like(
    x: jax.Array | None, y: jax.Array, value: jax.Array, shape: Shape, name: str | None
) -> jax.Array:
    with jax.named_scope(name) if name else contextlib.nullcontext():
        padded = _pad(y, value, _widths_to(y.shape, shape if x is None else x.shape, "right", "y"))
        return padded if x is None else placed_like(x, padded)


@kernel("widths", "mode")
def _pad_with_copies(x: jax.Array, widths: Widths, mode: str) -> jax.Array:
    _require_allocatable(x, widths)

    def copy(x: jax.Array) -> jax.Array:
        for axis, pair in enumerate(widths):
            x = x if pair == (0, 0) else _pad_axis(x, axis, *pair, mode)
        return x

    return with_float32_gradient(functools.partial(copy_bits, copy), x)


def _pad_axis(x: jax.Array, axis: int, before: Size, after: Size, mode: str) -> jax.Array:
    size = x.shape[axis]
    if not at_least(size, 1):
        message = f"axis {axis} must have elements for mode {mode!r} to copy, got {x.shape}"
        raise error(ValueError, message)
    # jnp.pad needs known sizes, and compiles a slice for each time that a margin repeats the axis.
    is_known = not any(map(is_symbolic, (*x.shape, before, after)))
    if is_known and (mode == "edge" or max(before, after) < size):
        return jnp.pad(x, replace_size(((0, 0),) * x.ndim, axis, (before, after)), mode)

    def margin(start: Size, width: Size) -> jax.Array:
        positions = lax.iota(index_dtype(size + width), width) + start
        return jnp.take(x, _sources(positions, size, mode), axis, mode="clip")

    return lax.concatenate([margin(-before, before), x, margin(size, after)], axis)


def _sources(positions: jax.Array, size: Size, mode: str) -> jax.Array:
    """Which element each position copies. Reads clamp, which is all that "edge" needs."""
    if mode == "wrap":
        return positions % size
    if mode == "edge":
        return positions
    period = jnp.maximum(2 * size - 2, 1)
    return jnp.minimum(positions % period, -positions % period)
