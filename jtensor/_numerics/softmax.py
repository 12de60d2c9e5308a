"""The steps of a softmax, safe for rows with nothing selected.

Empty rows are handled with arithmetic and not with selects, which would split XLA's CPU kernels.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import INTEGER, INTEGER_RANGE, KIND, inexact_dtype
from jtensor._numerics.elementwise import Axes, masked, widened_if_float8
from jtensor._numerics.extremes import reduce_extreme

TINY = 2.0**-100
"""Keeps an empty row's sum of weights above 0. Every other row's is at least 1."""


def subtract_max(
    x: jax.Array, mask: jax.Array | None, axes: Axes, finite: bool = False
) -> tuple[jax.Array, jax.Array]:
    """Real scores less their maximum, or ``-inf`` where masked, and that maximum.

    Both are in the working dtype. The maximum is a constant to gradients, and with ``finite`` it
    is never ``inf``. Integers are subtracted before they are rounded.
    """
    dtype = inexact_dtype(x.dtype)
    if KIND[x.dtype] == INTEGER:
        row_max = reduce_extreme(masked(x, mask, INTEGER_RANGE[x.dtype][0]), axes, largest=True)
        distance = (row_max - x).astype(f"uint{8 * x.dtype.itemsize}")
        return masked(-distance.astype(dtype), mask, -np.inf), row_max.astype(dtype)
    scores = masked(widened_if_float8(convert(x, dtype)), mask, -np.inf)
    largest = float(jnp.finfo(scores.dtype).max)
    # The finite initial value serves empty rows. NaN may be overlooked, but exp passes it on.
    row_max = jnp.max(lax.stop_gradient(scores), axes, keepdims=True, initial=-largest)
    row_max = widened(jnp.minimum(row_max, largest) if finite else row_max)
    return widened(scores) - row_max, row_max


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def probabilities(shifted: jax.Array, axes: Axes) -> jax.Array:
    """The softmax of scores from `subtract_max`."""
    weights = jnp.exp(shifted)
    return weights * (1 / (weights.sum(axes, keepdims=True) + TINY))


@probabilities.defjvp
def _probabilities_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    result, tangent = probabilities(primals[0], axes), tangents[0]
    return result, result * (tangent - (result * tangent).sum(axes, keepdims=True))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def log_normalizer(shifted: jax.Array, axes: Axes, floor: float) -> jax.Array:
    """The log-sum-exp of scores from `subtract_max`. An empty row gives ``log(floor)``."""
    return jnp.log(jnp.exp(shifted).sum(axes, keepdims=True) + floor)


@log_normalizer.defjvp
def _log_normalizer_jvp(
    axes: Axes, floor: float, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    slope = (probabilities(primals[0], axes) * tangents[0]).sum(axes, keepdims=True)
    return log_normalizer(primals[0], axes, floor), slope
