"""Random arrays. Half precision is drawn in float32 and rounded once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import Data
from jtensor._arguments.casts import Cast, convert, fits, namespace, widened
from jtensor._arguments.dtypes import (
    BOOL,
    FLOAT,
    KIND,
    DTypeLike,
    as_dtype,
    default_dtype,
    working_dtype,
)
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.placement import DeviceLike
from jtensor._arguments.random_keys import as_key
from jtensor._arguments.shapes import Shape, as_shape, require_broadcasts_to
from jtensor._checking.poison import poisoned
from jtensor._checking.require import require
from jtensor._checking.storing import storable
from jtensor._kernels import build_on, kernel
from jtensor._ops.numerics import spread


def rand(
    key: Any,
    shape: Any,
    *,
    low: Any = 0.0,
    high: Any = 1.0,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> jax.Array:
    r"""Draw uniformly from ``[low, high)``. Rounding never reaches ``high``.

    .. math:: y_i \sim \mathcal{U}[\mathit{low}, \mathit{high})

    Args:
        key: A JAX random key.
        shape: The result's shape.
        low: The lower bound: a scalar, or an array that broadcasts to ``shape``.
        high: The upper bound, likewise.
        dtype: A float dtype; by default JAX's default.
        device: A device, a sharding or a name. The draws do not depend on it.

    Raises:
        ValueError: The bounds are not finite with ``low < high`` in ``dtype``.

    Gradient:
        Reaches ``low`` and ``high``, with the draws held fixed.

    Example:
        >>> draws = jt.rand(jax.random.key(0), (10**6,), low=1000, high=1001)
        >>> bool(draws.max() < 1001)
        True
    """
    dtype, shape = _float_dtype(dtype), as_shape(shape, "shape")
    low, low_fits = _parameter(low, dtype, shape, "low")
    high, high_fits = _parameter(high, dtype, shape, "high")
    message = f"low must be below high and both finite in {dtype}, got {{0}} and {{1}}"
    ordered = require(_is_interval, [low, high], ValueError, message, dtype)
    draws = build_on(device, shape, _rand, as_key(key), low, high, shape, dtype)
    return poisoned(draws, low_fits, high_fits, ordered)


def randn(
    key: Any,
    shape: Any,
    *,
    mean: Any = 0.0,
    std: Any = 1.0,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> jax.Array:
    r"""Draw from a normal distribution.

    .. math:: y_i = \mathit{mean} + \mathit{std} \cdot z_i \qquad z_i \sim \mathcal{N}(0, 1)

    Args:
        key: A JAX random key.
        shape: The result's shape.
        mean: A scalar, or an array that broadcasts to ``shape``.
        std: The standard deviation, likewise.
        dtype: A float dtype; by default JAX's default.
        device: A device, a sharding or a name. The draws do not depend on it.

    Raises:
        ValueError: ``std`` is negative, or a parameter is not finite in ``dtype``.

    Gradient:
        Reaches ``mean`` and ``std``, with the draws held fixed.

    Example:
        >>> draws = jt.randn(jax.random.key(0), (10**5,), mean=3, std=0.1)
        >>> round(draws.mean().item(), 2)
        3.0
    """
    dtype, shape = _float_dtype(dtype), as_shape(shape, "shape")
    mean, mean_fits = _parameter(mean, dtype, shape, "mean")
    std, std_fits = _parameter(std, dtype, shape, "std")
    message = f"mean and std must be finite in {dtype} and std not negative, got {{0}} and {{1}}"
    valid = require(_is_normal, [mean, std], ValueError, message, dtype)
    draws = build_on(device, shape, _randn, as_key(key), mean, std, shape, dtype)
    return poisoned(draws, mean_fits, std_fits, valid)


def bernoulli(
    key: Any, shape: Any, *, p: Any = 0.5, dtype: DTypeLike = None, device: DeviceLike = None
) -> jax.Array:
    r"""Draw ones with probability ``p`` and zeros otherwise.

    .. math:: y_i = [u_i < p] \qquad u_i \sim \mathcal{U}[0, 1)

    Args:
        key: A JAX random key.
        shape: The result's shape.
        p: A scalar, or an array that broadcasts to ``shape``.
        dtype: Any dtype; by default bool, which makes the result a mask.
        device: A device, a sharding or a name. The draws do not depend on it.

    Raises:
        ValueError: ``p`` is not from 0 to 1.

    Gradient:
        Zero.

    Example:
        >>> jt.bernoulli(jax.random.key(0), (2,), p=1.0)
        Array([ True,  True], dtype=bool)
    """
    dtype = default_dtype(BOOL) if dtype is None else as_dtype(dtype)
    shape = as_shape(shape, "shape")
    p, p_fits = _parameter(p, default_dtype(FLOAT), shape, "p")
    valid = require(_is_probability, [p], ValueError, "p must be from 0 to 1, got {0}")
    return poisoned(
        build_on(device, shape, _bernoulli, as_key(key), p, shape, dtype), p_fits, valid
    )


def _float_dtype(dtype: DTypeLike) -> np.dtype:
    dtype = default_dtype(FLOAT) if dtype is None else as_dtype(dtype)
    if KIND[dtype] != FLOAT:
        raise error(ArgumentTypeError, f"dtype must be a float dtype, got {dtype}")
    return dtype


def _parameter(value: Any, dtype: np.dtype, shape: Shape, name: str) -> tuple[Data, Any]:
    working = working_dtype(dtype)
    value, verdict = storable(value, working, name)
    if value.ndim:
        require_broadcasts_to(value.shape, shape, name)
    return convert(value, working), verdict


def _is_finite(values: Any, dtype: np.dtype) -> Any:
    return namespace(values).isfinite(values) & fits(values, dtype, Cast.ROUND)


def _is_interval(low: Any, high: Any, dtype: np.dtype) -> Any:
    return (
        _is_finite(low, dtype)
        & _is_finite(high, dtype)
        & (convert(low, dtype) < convert(high, dtype))
    )


def _is_normal(mean: Any, std: Any, dtype: np.dtype) -> Any:
    return _is_finite(mean, dtype) & _is_finite(std, dtype) & (std >= 0)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _next_toward(values: jax.Array, sign: int) -> jax.Array:
    """The neighbouring float, skipping the subnormals that XLA would flush back to zero."""
    info = jnp.finfo(values.dtype)
    neighbour = lax.nextafter(values, jnp.full_like(values, sign * float(info.max)))
    return jnp.where(neighbour == values, values + sign * float(info.tiny), neighbour)


@kernel("shape", "dtype")
def _rand(key: jax.Array, low: jax.Array, high: jax.Array, shape: Shape, dtype: np.dtype) -> Any:
    start, end = (spread(bound, low.dtype, shape) for bound in (low, high))
    # Halved, so that the width of the widest interval does not overflow.
    halves = start / 2 + jax.random.uniform(key, shape, low.dtype) * (end / 2 - start / 2)
    draws = convert(halves * 2, dtype)
    low, high = lax.stop_gradient((low, high))
    first = convert(low, dtype)
    first = jnp.where(widened(first) < low, _next_toward(first, 1), first)
    last = _next_toward(convert(high, dtype), -1)
    return jnp.minimum(jnp.maximum(draws, spread(first, dtype, shape)), spread(last, dtype, shape))


@kernel("shape", "dtype")
def _randn(key: jax.Array, mean: jax.Array, std: jax.Array, shape: Shape, dtype: np.dtype) -> Any:
    mean, std = (spread(parameter, mean.dtype, shape) for parameter in (mean, std))
    return convert(mean + std * jax.random.normal(key, shape, mean.dtype), dtype)


@kernel("shape", "dtype")
def _bernoulli(key: jax.Array, p: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    return (jax.random.uniform(key, shape, p.dtype) < jnp.broadcast_to(p, shape)).astype(dtype)
