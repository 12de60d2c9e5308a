"""Random arrays. Half precision is drawn in float32 and rounded once."""

from collections.abc import Callable
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import Cast, convert, fits, namespace, widened
from jtensor._arguments.dtypes import BOOL, FLOAT, KIND, as_dtype, default_dtype, working_dtype
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.placement import build_on
from jtensor._arguments.random_keys import as_key, typed_key
from jtensor._arguments.shapes import as_shape, require_broadcasts_to
from jtensor._arguments.types import Data, DeviceLike, DTypeLike, IntsLike, KeyLike, Operand, Shape
from jtensor._checking.poison import poisoned
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import broadcast_as
from jtensor._numerics.random_draws import normal, random_bits, uniform

# From this many times eps upwards, a uniform draw matches a probability to 1 part in 8,192.
_SMALL_IN_STEPS = 2**13


def rand(
    key: KeyLike,
    shape: IntsLike,
    *,
    low: Operand = 0.0,
    high: Operand = 1.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> jax.Array:
    r"""Draw uniformly from ``[low, high)``. Rounding never reaches ``high``.

    .. math:: y_i \sim \mathcal{U}[\mathit{low}, \mathit{high})

    The result has the given ``shape`` and ``dtype``.

    Args:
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
    plain = (
        _is_small_number(low)
        and _is_small_number(high)
        and high - low >= 0.01
        and (low <= 0 <= high or dtype.itemsize >= 4)
    )
    message = "low must be below high and both finite in {dtype}, got {{0}} and {{1}}"
    bounds = {"low": low, "high": high}
    inputs, verdicts = _parameters(bounds, dtype, shape, None if plain else _is_interval, message)
    draws = build_on(device, shape, _rand, as_key(key), *inputs, shape, dtype)
    return poisoned(draws, *verdicts)


def randn(
    key: KeyLike,
    shape: IntsLike,
    *,
    mean: Operand = 0.0,
    std: Operand = 1.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> jax.Array:
    r"""Draw from a normal distribution.

    .. math:: y_i = \mathit{mean} + \mathit{std} \cdot z_i \qquad z_i \sim \mathcal{N}(0, 1)

    The result has the given ``shape`` and ``dtype``.

    Args:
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
    plain = _is_small_number(mean) and _is_small_number(std) and std >= 0
    message = "mean and std must be finite in {dtype} and std not negative, got {{0}} and {{1}}"
    moments = {"mean": mean, "std": std}
    inputs, verdicts = _parameters(
        moments, dtype, shape, None if plain else _is_mean_and_std, message
    )
    draws = build_on(device, shape, _randn, as_key(key), *inputs, shape, dtype)
    return poisoned(draws, *verdicts)


def bernoulli(
    key: KeyLike,
    shape: IntsLike,
    *,
    p: Operand = 0.5,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> jax.Array:
    r"""Draw ones with probability ``p`` and zeros otherwise.

    .. math:: y_i = [u_i < p] \qquad u_i \sim \mathcal{U}[0, 1)

    The result has the given ``shape`` and ``dtype``. The draws are those of
    ``jax.random.bernoulli``, except that a ``p`` too small for the steps of :math:`u_i` is met with
    further bits, down to about :math:`10^{-16}`.

    Args:
        p: A scalar, or an array that broadcasts to ``shape``.
        dtype: Any dtype; by default bool, which makes the result a mask.
        device: A device, a sharding or a name. The draws do not depend on it.

    Raises:
        ValueError: ``p`` is not from 0 to 1.

    Example:
        >>> jt.bernoulli(jax.random.key(0), (2,), p=1.0)
        Array([ True,  True], dtype=bool)
    """
    dtype = default_dtype(BOOL) if dtype is None else as_dtype(dtype)
    shape = as_shape(shape, "shape")
    test = None if _is_small_number(p) and 0 <= p <= 1 else _is_probability
    message = "p must be from 0 to 1, got {{0}}"
    inputs, verdicts = _parameters({"p": p}, default_dtype(FLOAT), shape, test, message)
    draws = build_on(device, shape, _bernoulli, as_key(key), *inputs, shape, dtype)
    return poisoned(draws, *verdicts)


def _float_dtype(dtype: DTypeLike | None) -> np.dtype:
    dtype = default_dtype(FLOAT) if dtype is None else as_dtype(dtype)
    if KIND[dtype] != FLOAT:
        raise error(ArgumentTypeError, f"dtype must be a float dtype, got {dtype}")
    return dtype


def _is_small_number(value: Any) -> TypeGuard[float]:
    """True for a Python number that every float dtype holds, which needs no further check."""
    return type(value) in (int, float) and -256 <= value <= 256


def _parameters(
    given: dict[str, Operand],
    dtype: np.dtype,
    shape: Shape,
    test: Callable[..., Any] | None,
    message: str,
) -> tuple[list[Data], list[Verdict]]:
    """Bring a distribution's parameters to the working dtype, and check them with ``test``."""
    working, inputs, verdicts = working_dtype(dtype), [], []
    for name, value in given.items():
        converted, verdict = storable(value, working, name)
        if test is not None:
            require_broadcasts_to(converted.shape, shape, name)
            converted = convert(converted, working)
        inputs.append(converted)
        verdicts.append(verdict)
    if test is not None:
        verdicts.append(require(test, inputs, ValueError, message.format(dtype=dtype), dtype))
    return inputs, verdicts


def _is_finite(values: Any, dtype: np.dtype) -> Any:
    return namespace(values).isfinite(values) & fits(values, dtype, Cast.ROUND)


def _is_interval(low: Any, high: Any, dtype: np.dtype) -> Any:
    return (
        _is_finite(low, dtype)
        & _is_finite(high, dtype)
        & (convert(low, dtype) < convert(high, dtype))
    )


def _is_mean_and_std(mean: Any, std: Any, dtype: np.dtype) -> Any:
    return _is_finite(mean, dtype) & _is_finite(std, dtype) & (std >= 0)


def _is_probability(p: Any, _dtype: np.dtype) -> Any:
    return (p >= 0) & (p <= 1)


def _next_toward(values: jax.Array, sign: int) -> jax.Array:
    """The neighbouring float, skipping the subnormals that XLA would flush back to zero."""
    info = jnp.finfo(values.dtype)
    if info.bits == 64:
        # nextafter would bitcast. A step of just over half a spacing rounds to the neighbour.
        neighbour = values + sign * jnp.abs(values) * float(info.eps / 2 * (1 + info.eps))
    else:
        neighbour = lax.nextafter(values, jnp.full_like(values, sign * float(info.max)))
    return jnp.where(neighbour == values, values + sign * float(info.tiny), neighbour)


@kernel("shape", "dtype")
def _rand(
    key: jax.Array, low: jax.Array, high: jax.Array, shape: Shape, dtype: np.dtype
) -> jax.Array:
    start, end = (broadcast_as(bound, low.dtype, shape) for bound in (low, high))
    # The bounds are halved so that high - low cannot overflow.
    halves = start / 2 + uniform(key, shape, low.dtype) * (end / 2 - start / 2)
    draws = convert(halves * 2, dtype)
    low, high = lax.stop_gradient((low, high))
    first = convert(low, dtype)
    first = jnp.where(widened(first) < low, _next_toward(first, 1), first)
    last = _next_toward(convert(high, dtype), -1)
    return jnp.minimum(
        jnp.maximum(draws, broadcast_as(first, dtype, shape)), broadcast_as(last, dtype, shape)
    )


@kernel("shape", "dtype")
def _randn(
    key: jax.Array, mean: jax.Array, std: jax.Array, shape: Shape, dtype: np.dtype
) -> jax.Array:
    mean, std = (broadcast_as(parameter, mean.dtype, shape) for parameter in (mean, std))
    return convert(mean + std * normal(key, shape, mean.dtype), dtype)


@kernel("shape", "dtype")
def _bernoulli(key: jax.Array, p: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    info, p = jnp.finfo(p.dtype), lax.stop_gradient(p)
    # A uniform draw is a multiple of eps, which is too coarse for a small p. So a small p is
    # compared with all the random bits, and its threshold is rounded stochastically.
    is_small = p < _SMALL_IN_STEPS * float(info.eps)
    steps = jnp.where(is_small, p, 0) * 2.0**info.bits
    extra_draw = uniform(jax.random.fold_in(typed_key(key), 1), (), p.dtype)
    rounds_up = extra_draw < steps - jnp.floor(steps)
    ordinary_steps = jnp.ceil(p / float(info.eps))
    bits = random_bits(key, shape, p.dtype)
    threshold = jnp.where(is_small, jnp.floor(steps) + rounds_up.astype(p.dtype), ordinary_steps)
    unused_bits = jnp.where(is_small, 0, info.bits - info.nmant)
    shift, threshold = (
        jnp.broadcast_to(each.astype(bits.dtype), shape) for each in (unused_bits, threshold)
    )
    return (bits >> shift < threshold).astype(dtype)
