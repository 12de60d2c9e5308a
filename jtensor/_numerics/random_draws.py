"""``jax.random``'s bits, uniform and normal draws, in forms that every backend runs well."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.random_keys import typed_key
from jtensor._arguments.shapes import require_allocatable
from jtensor._arguments.types import Shape
from jtensor._cpu.choosing import on_cpu
from jtensor._cpu.threefry import has_unrolled_bits, unrolled_bits


def random_bits(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    """As many random bits for each element as the float dtype has."""
    key, unsigned = typed_key(key), np.dtype(f"uint{8 * dtype.itemsize}")
    require_allocatable(shape, dtype)
    return on_cpu(
        has_unrolled_bits(key, shape),
        lambda key: unrolled_bits(key, shape, unsigned),
        lambda key: jax.random.bits(key, shape, unsigned),
        key,
    )


def uniform(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    """``jax.random.uniform``'s values, without its bitcast, which TPUs refuse at 64 bits."""
    info = jnp.finfo(dtype)
    leading = (random_bits(key, shape, dtype) >> info.bits - info.nmant).astype(f"int{info.bits}")
    return leading.astype(dtype) * float(info.eps)


def normal(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    """``jax.random.normal``'s values."""
    above_minus_one = np.nextafter(dtype.type(-1), dtype.type(0))
    return math.sqrt(2) * lax.erf_inv(uniform(key, shape, dtype) * 2 + above_minus_one)
