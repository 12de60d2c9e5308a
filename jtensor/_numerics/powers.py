"""Powers of integers and of floats, for operands of one shape."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.dtypes import FLOAT32
from jtensor._numerics.overflow import Wrapped, is_near


def integer_power(base: jax.Array, exponent: jax.Array) -> Wrapped:
    """A negative exponent counts as a result that does not fit."""
    # Beyond this exponent only 0, 1 and -1 have powers that fit, and its parity decides them.
    limit = 8 * base.dtype.itemsize
    exponent = jnp.where(exponent < limit, exponent, limit + (exponent & 1))

    def square_and_multiply(base: jax.Array) -> jax.Array:
        power = jnp.ones_like(base)
        for bit in reversed(range(limit.bit_length())):
            power = power * power * jnp.where(exponent >> bit & 1 == 1, base, 1)
        return power

    power = square_and_multiply(base)
    return power, is_near(power, square_and_multiply(base.astype(FLOAT32))) & (exponent >= 0)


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
