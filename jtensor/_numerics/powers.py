"""Powers of integers and of floats, for operands of one shape."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.dtypes import INTEGER_RANGE
from jtensor._numerics.addressing import read_across
from jtensor._numerics.overflow import Wrapped


def integer_power(base: jax.Array, exponent: jax.Array) -> Wrapped:
    """A negative exponent counts as a result that does not fit."""
    bits = 8 * base.dtype.itemsize
    # Beyond this exponent only 0, 1 and -1 have powers that fit, and its parity decides them.
    bounded = jnp.minimum(exponent, bits - 2 + (exponent & 1))
    power, square = jnp.ones_like(base), base
    for bit in range((bits - 1).bit_length()):
        power, square = jnp.where(bounded & 1 << bit == 0, power, power * square), square * square
    # For a negative base, ~base is its magnitude less 1, which always fits.
    is_negative = base < 0
    entry = 2 * jnp.clip(exponent, 0, bits).astype(np.int32) + is_negative.astype(np.int32)
    limit = read_across(jnp.asarray(_base_limits(base.dtype)), entry, 0)
    return power, (jnp.where(is_negative, ~base, base) <= limit) & (exponent >= 0)


def _base_limits(dtype: np.dtype) -> np.ndarray:
    """For each exponent up to the dtype's width, the largest ``base`` and ``~base`` that fit."""

    def root(value: int, degree: int) -> int:
        nearest = round(value ** (1 / degree))
        return nearest if nearest**degree <= value else nearest - 1

    high = INTEGER_RANGE[dtype][1]
    limits = [high] * 4
    for degree in range(2, 8 * dtype.itemsize + 1):
        limits += [root(high, degree), root(high + degree % 2, degree) - 1]
    return np.array(limits, dtype)


@jax.custom_jvp
def float_power(base: jax.Array, exponent: jax.Array, odd: jax.Array | None) -> jax.Array:
    """``odd`` is the parity of a whole exponent, which rounding it to a float may have lost."""
    if odd is None:
        return lax.pow(base, exponent)
    magnitude = lax.pow(jnp.abs(base), exponent)
    return jnp.where(odd & jnp.signbit(base), -magnitude, magnitude)


def _float_power_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Written with `float_power` itself, so that every order of derivative has the guards."""
    (base, exponent, odd), (d_base, d_exponent, _) = primals, tangents
    power = float_power(*primals)
    terms = []
    if not isinstance(d_base, SymbolicZero):
        # x ** 0 has slope 0 everywhere, even where the formula gives 0 * inf.
        flat = (exponent == 0) & ~(jnp.isfinite(base) & jnp.isfinite(1 / base))
        lower = float_power(jnp.where(flat, 1, base), exponent - 1, None if odd is None else ~odd)
        terms.append(jnp.where(flat, 0, d_base * (exponent * lower)))
    if not isinstance(d_exponent, SymbolicZero):
        flat = (base == 0) & (exponent.real >= 0)
        terms.append(d_exponent * (power * jnp.log(jnp.where(flat, 1, base))))
    return power, sum(terms[1:], terms[0])


float_power.defjvp(_float_power_jvp, symbolic_zeros=True)
