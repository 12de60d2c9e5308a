"""Softmax and its logarithms, safe for rows with nothing selected.

Empty rows are handled with arithmetic and not with selects, which would split XLA's CPU kernels.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import (
    INTEGER,
    INTEGER_RANGE,
    KIND,
    inexact_dtype,
    require_real,
)
from jtensor._arguments.types import ArrayLike, IntsLike
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import distance, integer_ends, masked
from jtensor._ops.extremes import comparable
from jtensor._ops.masks import full_size
from jtensor._ops.reductions import Axes, Mask, reduction_arguments, reduction_kernel

# Nothing beside a sum of weights, which is at least 1 unless the row is empty.
_TINY = 2.0**-100


def softmax(x: ArrayLike, axis: IntsLike | None = -1, *, where: Mask | None = None) -> jax.Array:
    r"""Turn real scores into probabilities along an axis, or several.

    .. math:: y_i = \frac{m_i \, e^{x_i}}{\sum_j m_j \, e^{x_j}}

    The result has ``x``'s shape and float dtype; integers give floats. ``where`` is a mask
    :math:`m`, as for :func:`sum`. A row with nothing selected, or with only ``-inf``, gives zeros.

    Example:
        >>> jt.softmax(jnp.zeros((2, 2)), where=jnp.array([[True, True], [False, False]]))
        Array([[0.5, 0.5],
               [0. , 0. ]], dtype=float32)
    """
    return _softmax(*reduction_arguments(x, axis, False, where)[:3])


def log_softmax(
    x: ArrayLike, axis: IntsLike | None = -1, *, where: Mask | None = None
) -> jax.Array:
    r"""Turn real scores into log-probabilities along an axis, or several.

    .. math:: y_i = x_i - \ln \sum_j m_j \, e^{x_j}

    The result's shape and dtype are as for :func:`softmax`. Masked elements, and rows with only
    ``-inf``, give ``-inf``.

    Example:
        >>> jt.log_softmax(jnp.array([3.0, 4.0]), where=jnp.array([True, False]))
        Array([  0., -inf], dtype=float32)
    """
    return _log_softmax(*reduction_arguments(x, axis, False, where)[:3])


def logsumexp(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Take the logarithm of a sum of exponentials, without overflow.

    .. math:: y = \ln \sum_i m_i \, e^{x_i}

    The arguments and the result's shape and dtype are as for :func:`mean`, but ``x`` is real. With
    nothing selected the result is ``-inf``.

    Example:
        >>> jt.logsumexp(jnp.array([1000.0, -jnp.inf]))
        Array(1000., dtype=float32)
    """
    return _logsumexp(*reduction_arguments(x, axis, keepdims, where))


def _below_peak(
    x: jax.Array, mask: jax.Array | None, axes: Axes, finite: bool = False
) -> tuple[jax.Array, jax.Array]:
    """The scores less their peak, and that peak, which is a constant to gradients."""
    require_real(x.dtype, "x")
    dtype = inexact_dtype(x.dtype)
    if KIND[x.dtype] == INTEGER:
        lowest = INTEGER_RANGE[x.dtype][0]
        peak = integer_ends(masked(x, mask, lowest), axes)[1]
        return masked(-distance(x, peak, dtype), mask, -np.inf), peak.astype(dtype)
    scores = masked(comparable(convert(x, dtype)), mask, -np.inf)
    largest = float(jnp.finfo(scores.dtype).max)
    # It may overlook NaN, which exp passes on anyway.
    peak = jnp.max(lax.stop_gradient(scores), axes, keepdims=True, initial=-largest)
    peak = widened(jnp.minimum(peak, largest) if finite else peak)
    return widened(scores) - peak, peak


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _probabilities(scores: jax.Array, axes: Axes) -> jax.Array:
    weights = jnp.exp(scores)
    return weights * (1 / (weights.sum(axes, keepdims=True) + _TINY))


@_probabilities.defjvp
def _probabilities_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    result, tangent = _probabilities(primals[0], axes), tangents[0]
    return result, result * (tangent - (result * tangent).sum(axes, keepdims=True))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _log_total(scores: jax.Array, axes: Axes, floor: float) -> jax.Array:
    return jnp.log(jnp.exp(scores).sum(axes, keepdims=True) + floor)


@_log_total.defjvp
def _log_total_jvp(
    axes: Axes, floor: float, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    slope = (_probabilities(primals[0], axes) * tangents[0]).sum(axes, keepdims=True)
    return _log_total(primals[0], axes, floor), slope


@kernel("axes")
def _softmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    mask = full_size(mask, x)
    result = _probabilities(_below_peak(x, mask, axes)[0], axes)
    return convert(masked(result, mask), inexact_dtype(x.dtype))


@kernel("axes")
def _log_softmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    mask = full_size(mask, x)
    scores = _below_peak(x, mask, axes)[0]
    result = scores - _log_total(scores, axes, _TINY)
    return convert(masked(result, mask, -np.inf), inexact_dtype(x.dtype))


@reduction_kernel
def _logsumexp(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    scores, peak = _below_peak(x, mask, axes, finite=True)
    return convert(_log_total(scores, axes, 0.0) + peak, inexact_dtype(x.dtype))
