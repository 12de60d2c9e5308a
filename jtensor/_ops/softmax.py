"""Softmax and its logarithms."""

import jax
import numpy as np

from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import inexact_dtype, require_real
from jtensor._arguments.types import ArrayLike, IntsLike
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import Axes, broadcast_mask, masked
from jtensor._numerics.softmax import TINY, log_normalizer, probabilities, subtract_max
from jtensor._ops.reductions import Mask, reduction_arguments, reduction_kernel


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


@kernel("axes")
def _softmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    require_real(x.dtype, "x")
    mask = broadcast_mask(mask, x)
    result = probabilities(subtract_max(x, mask, axes)[0], axes)
    return masked(convert(result, inexact_dtype(x.dtype)), mask)


@kernel("axes")
def _log_softmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    require_real(x.dtype, "x")
    mask = broadcast_mask(mask, x)
    shifted = subtract_max(x, mask, axes)[0]
    result = shifted - log_normalizer(shifted, axes, TINY)
    return convert(masked(result, mask, -np.inf), inexact_dtype(x.dtype))


@reduction_kernel
def _logsumexp(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    require_real(x.dtype, "x")
    shifted, row_max = subtract_max(x, mask, axes, finite=True)
    return convert(log_normalizer(shifted, axes, 0.0) + row_max, inexact_dtype(x.dtype))
