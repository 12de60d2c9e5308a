"""Softmax and its logarithms, safe for rows with nothing selected."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import inexact_dtype, require_real, working_dtype
from jtensor._arguments.types import ArrayLike
from jtensor._kernels import kernel
from jtensor._ops.masks import full_size
from jtensor._ops.numerics import masked
from jtensor._ops.reductions import Axes, reduction_arguments, reduction_kernel


def softmax(x: ArrayLike, axis: Any = -1, *, where: ArrayLike | None = None) -> jax.Array:
    r"""Turn scores into probabilities.

    .. math:: y_i = \frac{m_i \, e^{x_i}}{\sum_j m_j \, e^{x_j}}

    A row with nothing selected, or with only ``-inf``, gives zeros.

    Args:
        x: A real array.
        axis: The axis, or axes, to normalise over.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape.

    Raises:
        ValueError: The axis is out of range, or ``where`` does not broadcast.
        TypeError: ``where`` is not bool, or ``x`` is complex.

    Gradient:
        :math:`y_i (g_i - \sum_j y_j g_j)`; masked elements get 0, even where they hold NaN.

    Example:
        >>> jt.softmax(jnp.zeros((2, 2)), where=jnp.array([[True, True], [False, False]]))
        Array([[0.5, 0.5],
               [0. , 0. ]], dtype=float32)
    """
    return _softmax(*reduction_arguments(x, axis, False, where)[:3])


def log_softmax(x: ArrayLike, axis: Any = -1, *, where: ArrayLike | None = None) -> jax.Array:
    r"""Turn scores into log-probabilities.

    .. math:: y_i = x_i - \ln \sum_j m_j \, e^{x_j}

    Masked elements, and rows with only ``-inf``, give ``-inf``.

    Args:
        x: A real array.
        axis: The axis, or axes, to normalise over.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape.

    Raises:
        ValueError: The axis is out of range, or ``where`` does not broadcast.
        TypeError: ``where`` is not bool, or ``x`` is complex.

    Gradient:
        :math:`g_i - e^{y_i} \sum_j g_j` over the selected elements; masked ones get 0.

    Example:
        >>> jt.log_softmax(jnp.array([3.0, 4.0]), where=jnp.array([True, False]))
        Array([  0., -inf], dtype=float32)
    """
    return _log_softmax(*reduction_arguments(x, axis, False, where)[:3])


def logsumexp(
    x: ArrayLike, axis: Any = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> jax.Array:
    r"""Take the logarithm of a sum of exponentials, without overflow.

    .. math:: y = \ln \sum_i m_i \, e^{x_i}

    With nothing selected the result is ``-inf``.

    Args:
        x: A real array.
        axis: An axis, a tuple of axes, or None for all.
        keepdims: Whether reduced axes stay, with size 1.
        where: A bool mask :math:`m` that broadcasts to ``x``'s shape.

    Raises:
        ValueError: An axis is out of range or repeated, or ``where`` does not broadcast.
        TypeError: ``where`` is not bool, or ``x`` is complex.

    Gradient:
        The softmax of ``x``; masked elements get 0, even where they hold NaN.

    Example:
        >>> jt.logsumexp(jnp.array([1000.0, -jnp.inf]))
        Array(1000., dtype=float32)
    """
    return _logsumexp(*reduction_arguments(x, axis, keepdims, where))


def _scores(x: jax.Array) -> jax.Array:
    require_real(x.dtype, "x")
    return convert(x, working_dtype(inexact_dtype(x.dtype)))


def _peak(scores: jax.Array, axes: Axes) -> jax.Array:
    """What to subtract before ``exp``. It may overlook NaN, which ``exp`` passes on anyway."""
    peak = jnp.max(lax.stop_gradient(scores), axes, keepdims=True, initial=-np.inf)
    return jnp.where(peak == -np.inf, 0, peak)


def _nonzero(total: jax.Array) -> jax.Array:
    return jnp.where(total == 0, 1, total)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _probabilities(scores: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    scores = masked(scores, mask, -np.inf)
    weights = jnp.exp(scores - _peak(scores, axes))
    return masked(weights / _nonzero(weights.sum(axes, keepdims=True)), mask)


@_probabilities.defjvp
def _probabilities_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    scores, mask = primals
    result = _probabilities(scores, mask, axes)
    tangent = masked(tangents[0], mask)
    return result, masked(result * (tangent - (result * tangent).sum(axes, keepdims=True)), mask)


@kernel("axes")
def _softmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    return convert(_probabilities(_scores(x), full_size(mask, x), axes), inexact_dtype(x.dtype))


@kernel("axes")
def _log_softmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    mask = full_size(mask, x)
    scores = masked(_scores(x), mask, -np.inf)
    shifted = scores - _peak(scores, axes)
    result = shifted - jnp.log(_nonzero(jnp.exp(shifted).sum(axes, keepdims=True)))
    return convert(masked(result, mask, -np.inf), inexact_dtype(x.dtype))


@reduction_kernel
def _logsumexp(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    scores = masked(_scores(x), mask, -np.inf)
    peak = _peak(scores, axes)
    peak = jnp.where(peak == np.inf, 0, peak)
    total = jnp.exp(scores - peak).sum(axes, keepdims=True)
    result = jnp.where(total == 0, -np.inf, jnp.log(_nonzero(total)) + peak)
    return convert(result, inexact_dtype(x.dtype))
