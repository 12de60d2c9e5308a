"""JAX's default random generator, Threefry, with its rounds unrolled."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Shape

_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_THREEFRY_PARITY = np.uint32(0x1BD11BDA)


def has_unrolled_bits(key: jax.Array, shape: Shape) -> bool:
    size = math.prod(shape)
    is_threefry = jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value
    return is_threefry and not is_symbolic(size) and size < 2**32


def unrolled_bits(key: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    """``jax.random.bits`` in uint32 or uint64, with Threefry's rounds fused into one pass.

    On CPU JAX keeps the rounds in a loop, which writes the whole state to memory five times.
    """
    first, second = jax.random.key_data(key)
    schedule = (first, second, first ^ second ^ _THREEFRY_PARITY)
    counter = jnp.zeros(shape, np.uint32)
    for axis, size in enumerate(shape):
        counter = counter * np.uint32(size) + lax.broadcasted_iota(np.uint32, shape, axis)
    left, right = jnp.broadcast_to(first, shape), counter + second
    for group in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            left += right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left += schedule[group % 3]
        right += schedule[(group + 1) % 3] + np.uint32(group)
    return left ^ right if dtype == np.uint32 else left.astype(dtype) << 32 | right.astype(dtype)
