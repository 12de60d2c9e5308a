"""Sums and moments, and the frame that all reductions share."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array, as_mask
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import (
    COMPLEX,
    FLOAT32,
    KIND,
    inexact_dtype,
    sum_dtype,
    working_dtype,
)
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import MAX_RANK, as_axes, as_axis, index_dtype
from jtensor._arguments.types import ArrayLike, Data
from jtensor._checking.poison import poisoned
from jtensor._checking.require import require
from jtensor._checking.storing import storable_scalar
from jtensor._kernels import Kernel, Spec, kernel, like_operands
from jtensor._ops.masks import full_size
from jtensor._ops.numerics import masked, true_divide

Axes = tuple[int, ...]
_ALL_AXES = [tuple(range(rank)) for rank in range(MAX_RANK + 1)]


def sum(
    x: ArrayLike, axis: Any = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> jax.Array:
    r"""Add up elements. Half precision accumulates in float32, and small integers widen.

    .. math:: y = \sum_i m_i \, x_i

    Args:
        x: An array.
        axis: An axis, a tuple of axes, or None for all.
        keepdims: Whether reduced axes stay, with size 1.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape.

    Raises:
        ValueError: An axis is out of range or repeated, or ``where`` does not broadcast.
        TypeError: ``where`` is not bool.

    Gradient:
        1 for selected elements; masked ones get 0, even where they hold NaN.

    Example:
        >>> jt.sum(jnp.array([1.0, 2.0, jnp.nan]), where=jnp.array([True, True, False]))
        Array(3., dtype=float32)
    """
    return _sum(*reduction_arguments(x, axis, keepdims, where))


def mean(
    x: ArrayLike, axis: Any = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> jax.Array:
    r"""Average elements. With nothing selected the result is 0.

    .. math:: y = \frac{\sum_i m_i \, x_i}{\max(\sum_i m_i,\ 1)}

    Args:
        x: An array. Integers give floats.
        axis: An axis, a tuple of axes, or None for all.
        keepdims: Whether reduced axes stay, with size 1.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape.

    Raises:
        ValueError: An axis is out of range or repeated, or ``where`` does not broadcast.
        TypeError: ``where`` is not bool.

    Gradient:
        One over the count for selected elements; masked ones get 0, even where they hold NaN.

    Example:
        >>> jt.mean(jnp.array([[1, 3], [5, 7]]), 1, where=jnp.array([[True], [False]]))
        Array([2., 0.], dtype=float32)
    """
    return _mean(*reduction_arguments(x, axis, keepdims, where))


def var(
    x: ArrayLike,
    axis: Any = None,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    correction: Any = 0,
) -> jax.Array:
    r"""Take the variance: 0 with nothing selected, NaN where ``0 < count <= correction``.

    .. math:: y = \frac{\sum_i m_i \, |x_i - \bar{x}|^2}{\sum_i m_i - \mathit{correction}}

    Args:
        x: An array. Integers give floats.
        axis: An axis, a tuple of axes, or None for all.
        keepdims: Whether reduced axes stay, with size 1.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape.
        correction: Subtracted from the count; 1 gives the unbiased estimate.

    Raises:
        ValueError: An axis is out of range or repeated, or ``correction`` is negative.
        TypeError: ``where`` is not bool.

    Gradient:
        Reaches selected elements; masked ones get 0, even where they hold NaN.

    Example:
        >>> jt.var(jnp.array([1.0, 3.0]), correction=1)
        Array(2., dtype=float32)
    """
    arguments = reduction_arguments(x, axis, keepdims, where)
    amount, fits = storable_scalar(correction, FLOAT32, "correction")
    if type(correction) in (int, float) and correction >= 0:
        return _var(*arguments, amount)
    valid = require(_is_count, [amount], ValueError, "correction must be 0 or more, got {0}")
    return poisoned(_var(*arguments, amount), fits, valid)


def cumsum(x: ArrayLike, axis: Any) -> jax.Array:
    r"""Take running sums. Half precision accumulates in float32, and small integers widen.

    .. math:: y_i = \sum_{j \le i} x_j

    Args:
        x: An array.
        axis: The axis to sum along.

    Raises:
        ValueError: The axis is out of range.

    Gradient:
        The running sum of the result's gradient, taken from the end.

    Example:
        >>> jt.cumsum(jnp.array([1, 2, 3]), 0)
        Array([1, 3, 6], dtype=int32)
    """
    x = as_array(x, "x")
    return _cumsum(x, as_axis(axis, x.ndim))


def reduction_arguments(
    x: ArrayLike, axis: Any, keepdims: bool, where: ArrayLike | None
) -> tuple[Data, Data | None, Axes, bool]:
    x = as_array(x, "x")
    if type(axis) is int:
        axes: Axes = (as_axis(axis, x.ndim),)
    else:
        axes = _ALL_AXES[x.ndim] if axis is None else as_axes(axis, x.ndim)
    mask = None if where is None else as_mask(where, "where")
    return x, mask, axes, keepdims is not False and as_flag(keepdims, "keepdims")


def _reduced_layout(x: Any, mask: Any, axes: Axes, keepdims: bool, *_: Any) -> list[Spec]:
    specs = [(None,) * (x.ndim - len(spec)) + spec for spec in like_operands(x, mask)]
    if keepdims:
        return [tuple(None if i in axes else on for i, on in enumerate(spec)) for spec in specs]
    return [tuple(on for i, on in enumerate(spec) if i not in axes) for spec in specs]


def reduction_kernel(reduce: Callable[..., Any]) -> Kernel:
    """Make a kernel of ``reduce(x, full-size mask, axes, ...)``, which keeps the reduced axes."""

    def body(x: jax.Array, mask: jax.Array | None, axes: Axes, keepdims: bool, *rest: Any) -> Any:
        results = reduce(x, full_size(mask, x), axes, *rest)
        return results if keepdims else jax.tree.map(lambda r: lax.squeeze(r, axes), results)

    body.__name__ = body.__qualname__ = reduce.__name__
    return kernel("axes", "keepdims", layout=_reduced_layout)(body)


def _is_count(correction: Any) -> Any:
    return correction >= 0


def _count(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    """How many elements each result stands for, in the real counterpart of ``x``'s dtype."""
    dtype = jnp.finfo(x.dtype).dtype
    size = math.prod(x.shape[axis] for axis in axes)
    if mask is None:
        return jnp.asarray(size, dtype)
    return mask.sum(axes, keepdims=True, dtype=index_dtype(size)).astype(dtype)


def average(total: jax.Array, count: jax.Array) -> jax.Array:
    """Divide by a count, and leave the 0 of an empty sum as it is."""
    count = jnp.maximum(count, 1).astype(total.dtype)
    return true_divide(total, jnp.broadcast_to(count, total.shape))


def _mean_of(x: jax.Array, mask: jax.Array | None, axes: Axes, count: jax.Array) -> jax.Array:
    if mask is not None:
        # Zeros made from the count order the two passes, so that they share one temporary.
        x = jnp.where(mask, x, (0 * count).astype(x.dtype))
    return average(x.sum(axes, keepdims=True), count)


@reduction_kernel
def _sum(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    dtype = sum_dtype(x.dtype)
    return convert(masked(convert(x, working_dtype(dtype)), mask).sum(axes, keepdims=True), dtype)


@reduction_kernel
def _mean(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    dtype = inexact_dtype(x.dtype)
    x = convert(x, working_dtype(dtype))
    return convert(_mean_of(x, mask, axes, _count(x, mask, axes)), dtype)


@reduction_kernel
def _var(x: jax.Array, mask: jax.Array | None, axes: Axes, correction: jax.Array) -> jax.Array:
    dtype = inexact_dtype(x.dtype)
    x = convert(x, working_dtype(dtype))
    count = _count(x, mask, axes)
    deviation = masked(x - _mean_of(x, mask, axes, count), mask)
    squares = (deviation * deviation.conj()).real if KIND[dtype] == COMPLEX else deviation**2
    total = squares.sum(axes, keepdims=True)
    freedom = jnp.broadcast_to(count - convert(correction, count.dtype), total.shape)
    variance = true_divide(total, jnp.where(freedom > 0, freedom, 1))
    undefined = (freedom <= 0) & (count > 0)
    return convert(jnp.where(undefined, np.nan, variance), np.dtype(jnp.finfo(dtype).dtype))


@kernel("axis")
def _cumsum(x: jax.Array, axis: int) -> jax.Array:
    dtype = sum_dtype(x.dtype)
    return convert(lax.cumsum(convert(x, working_dtype(dtype)), axis), dtype)
