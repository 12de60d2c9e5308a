"""Sums and moments, and the arguments and kernel wrapper that all reductions share."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array, as_mask
from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import (
    COMPLEX,
    FLOAT,
    FLOAT32,
    INTEGER,
    KIND,
    inexact_dtype,
    sum_dtype,
    working_dtype,
)
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import MAX_RANK, as_axes, as_axis, index_dtype, is_symbolic
from jtensor._arguments.types import ArrayLike, Data, IntLike, IntsLike, Operand
from jtensor._checking.poison import inherited, poisoned
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable_scalar
from jtensor._cpu.choosing import is_large_and_unsharded, with_shortcut
from jtensor._cpu.reducing import reduce_integers
from jtensor._kernels import Kernel, Spec, kernel, like_operands
from jtensor._numerics.elementwise import Axes, broadcast_mask, masked, reduced_size
from jtensor._numerics.moments import average, moments
from jtensor._numerics.overflow import Wrapped, require_no_overflow
from jtensor._numerics.wide_integers import exact_mean, exact_sum, exact_total, sum_always_fits

Mask = ArrayLike | bool
_ALL_AXES = [tuple(range(rank)) for rank in range(MAX_RANK + 1)]


def sum(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Add up elements.

    .. math:: y = \sum_i m_i \, x_i

    The result has ``x``'s shape without the reduced axes. Floats keep their dtype, and half
    precision adds up in float32. Bools and integers widen to 32 bits, or to 64 with x64 on.

    Args:
        axis: An axis, several, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape. What it leaves out reaches
            no result and gets gradient 0, even if it is NaN.

    Raises:
        ValueError: An integer result does not fit. Partial sums need not.

    Example:
        >>> jt.sum(jnp.array([1.0, 2.0, jnp.nan]), where=jnp.array([True, True, False]))
        Array(3., dtype=float32)
    """
    arguments = reduction_arguments(x, axis, keepdims, where)
    if KIND[arguments[0].dtype] >= FLOAT:
        return _float_sum(*arguments)
    wrapped = _integer_sum(*arguments)
    return poisoned(wrapped[0], require_no_overflow(wrapped), _inherited_verdict(*arguments))


def mean(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Average elements. With nothing selected the result is 0.

    .. math:: y = \frac{\sum_i m_i \, x_i}{\max(\sum_i m_i,\ 1)}

    The arguments and the result's shape are as for :func:`sum`. Floats keep their dtype. Integers
    are added exactly, and give float32, or float64 if they have 64 bits. To transpose it, use
    ``jax.vjp``; ``jax.linear_transpose`` cannot.

    Example:
        >>> jt.mean(jnp.array([[1, 3], [5, 7]]), 1, where=jnp.array([[True], [False]]))
        Array([2., 0.], dtype=float32)
    """
    arguments = reduction_arguments(x, axis, keepdims, where)
    return poisoned(_mean(*arguments), _inherited_verdict(*arguments))


def var(
    x: ArrayLike,
    axis: IntsLike | None = None,
    *,
    keepdims: bool = False,
    where: Mask | None = None,
    correction: Operand = 0,
) -> jax.Array:
    r"""Take the variance: 0 with nothing selected, NaN where ``0 < count <= correction``.

    .. math:: y = \frac{\sum_i m_i \, |x_i - \bar{x}|^2}{\sum_i m_i - \mathit{correction}}

    The result's shape and dtype are as for :func:`mean`, but complex numbers give reals. It stays
    accurate for data far from zero, such as timestamps.

    Args:
        correction: A scalar, 0 or more; 1 gives the unbiased estimate.

    Example:
        >>> jt.var(jnp.array([1.0, 3.0]), correction=1)
        Array(2., dtype=float32)
    """
    arguments = reduction_arguments(x, axis, keepdims, where)
    amount, fits = storable_scalar(correction, FLOAT32, "correction")
    valid = None
    if not (isinstance(correction, int | float) and correction >= 0):
        message = "correction must be 0 or more, got {0}"
        valid = require(operator.ge, [amount], ValueError, message, 0)
    return poisoned(_var(*arguments, amount), fits, valid, _inherited_verdict(*arguments))


def cumsum(x: ArrayLike, axis: IntLike) -> jax.Array:
    r"""Take running sums along an axis.

    .. math:: y_i = \sum_{j \le i} x_j

    The result has ``x``'s shape, and the dtype that :func:`sum` gives.

    Raises:
        ValueError: An element of an integer result does not fit.

    Example:
        >>> jt.cumsum(jnp.array([1, 2, 3]), 0)
        Array([1, 3, 6], dtype=int32)
    """
    x = as_array(x, "x")
    axis = as_axis(axis, x.ndim)
    wrapped = _cumsum(x, axis)
    if (earlier := inherited(x)) is not None:
        earlier = _cumulative_all(x, earlier, axis)
    return poisoned(wrapped[0], require_no_overflow(wrapped), earlier)


def reduction_arguments(
    x: ArrayLike, axis: IntsLike | None, keepdims: bool, where: Mask | None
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


def reduction_kernel(reduce: Callable[..., Any], **options: Any) -> Kernel:
    """Make a kernel of ``reduce(x, full-size mask, axes, ...)``, which keeps the reduced axes.

    If ``reduce`` has a parameter ``fuse``, that is true where a branch would cost more than it
    saves: for a small ``x``, and with ``keepdims``, which says that the result meets ``x`` again.
    """
    takes_fuse = "fuse" in inspect.signature(reduce).parameters

    def body(x: jax.Array, mask: jax.Array | None, axes: Axes, keepdims: bool, *rest: Any) -> Any:
        fuse = {"fuse": keepdims or not is_large_and_unsharded(x)} if takes_fuse else {}
        results = reduce(x, broadcast_mask(mask, x), axes, *rest, **options, **fuse)
        return results if keepdims else jax.tree.map(lambda r: lax.squeeze(r, axes), results)

    body.__name__ = body.__qualname__ = reduce.__name__
    return kernel("axes", "keepdims", layout=_reduced_layout)(body)


def _inherited_verdict(x: Data, mask: Data | None, axes: Axes, keepdims: bool) -> Verdict:
    verdict = inherited(x)
    return None if verdict is None else _all_selected(x, mask, axes, keepdims, verdict)


@reduction_kernel
def _all_selected(x: jax.Array, mask: jax.Array | None, axes: Axes, passed: jax.Array) -> jax.Array:
    return masked(jnp.broadcast_to(passed, x.shape), mask, True).all(axes, keepdims=True)


@kernel("axis")
def _cumulative_all(x: jax.Array, passed: jax.Array, axis: int) -> jax.Array:
    return lax.cummin(jnp.broadcast_to(passed, x.shape).astype(np.int8), axis) == 1


def _count(x: jax.Array, mask: jax.Array | None, axes: Axes, dtype: np.dtype) -> jax.Array:
    """How many elements each result stands for."""
    size = reduced_size(x, axes)
    if mask is None:
        return jnp.asarray(size, dtype)
    # float32 counts exactly this far, and XLA fuses a float sum with those beside it.
    counter = FLOAT32 if not is_symbolic(size) and size <= 2**24 else index_dtype(size)
    return mask.sum(axes, keepdims=True, dtype=counter).astype(dtype)


def _add_up(axes: Axes, arrays: list[jax.Array]) -> list[jax.Array]:
    return reduce_integers(arrays, 0, lax.add, axes)


@reduction_kernel
def _float_sum(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    return convert(masked(widened(x), mask).sum(axes, keepdims=True), x.dtype)


@reduction_kernel
def _integer_sum(x: jax.Array, mask: jax.Array | None, axes: Axes) -> Wrapped:
    return exact_sum(functools.partial(_add_up, axes), masked(x, mask), reduced_size(x, axes))


@reduction_kernel
def _mean(x: jax.Array, mask: jax.Array | None, axes: Axes, fuse: bool) -> jax.Array:
    if KIND[x.dtype] <= INTEGER:
        size = reduced_size(x, axes)
        total = exact_total(functools.partial(_add_up, axes), masked(x, mask), size)
        return exact_mean(total, _count(x, mask, axes, index_dtype(size)), x.dtype)
    count = jnp.maximum(_count(x, mask, axes, jnp.finfo(working_dtype(x.dtype)).dtype), 1)
    add_up = functools.partial(jnp.sum, axis=axes, keepdims=True)
    values = x if mask is None else masked(widened(x), mask)
    return convert(average(add_up, fuse, values, count), x.dtype)


@reduction_kernel
def _var(
    x: jax.Array, mask: jax.Array | None, axes: Axes, correction: jax.Array, fuse: bool
) -> jax.Array:
    dtype = np.dtype(jnp.finfo(inexact_dtype(x.dtype)).dtype)
    count = _count(x, mask, axes, working_dtype(dtype))
    degrees = count - convert(correction, count.dtype)
    counts = jnp.maximum(count, 1), jnp.where(degrees > 0, degrees, 1)
    parts = [x.real, x.imag] if KIND[x.dtype] == COMPLEX else [x]
    parts = [x.astype(np.uint8)] if x.dtype == bool else parts
    result = functools.reduce(jnp.add, (moments(axes, fuse, x, mask, *counts)[0] for x in parts))
    # A constant NaN would stop valid calls under jax.debug_nans.
    undefined = jnp.broadcast_to((degrees <= 0) & (count > 0), result.shape)
    return convert(jnp.where(undefined, jnp.sqrt(-undefined.astype(result.dtype)), result), dtype)


@kernel("axis")
def _cumsum(x: jax.Array, axis: int) -> Wrapped:
    dtype = sum_dtype(x.dtype)
    addends = convert(x, working_dtype(dtype))
    sums = lax.cumsum(addends, axis)
    if KIND[dtype] >= FLOAT or sum_always_fits(x.dtype, x.shape[axis]):
        return convert(sums, dtype), None

    def wraps(sums: jax.Array, addends: jax.Array) -> jax.Array:
        """1 where a step passed the top of the range, and -1 where it passed the bottom."""
        return (sums < sums - addends).astype(np.int32) - (addends < 0).astype(np.int32)

    def wraps_cancel(*operands: jax.Array) -> jax.Array:
        return lax.cumsum(wraps(*operands), axis) == 0

    never_wraps = wraps(sums, addends) == 0
    return sums, with_shortcut(
        never_wraps, lambda *_: jnp.ones(x.shape, bool), wraps_cancel, sums, addends
    )
