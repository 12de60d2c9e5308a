"""Joins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def join_two(first: jax.Array, second: jax.Array) -> jax.Array:
    """Join on axis 0 in a loop that all threads share; a bare concatenation copies on one."""
    others = [(0, 0)] * (first.ndim - 1)
    head, tail = (
        jnp.pad(first, [(0, len(second)), *others]),
        jnp.pad(second, [(len(first), 0), *others]),
    )
    return jnp.where(lax.broadcasted_iota(np.int32, head.shape, 0) < len(first), head, tail)
