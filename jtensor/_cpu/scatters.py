"""Scatters."""

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.types import Shape


def flat_positions_along(shape: Shape, indices: jax.Array, axis: int) -> jax.Array:
    """Row-major positions for indices along an axis: a 1-D scatter does less arithmetic."""
    positions = jnp.zeros_like(indices)
    for other, size in enumerate(shape):
        own = (
            indices if other == axis else lax.broadcasted_iota(indices.dtype, indices.shape, other)
        )
        positions = positions * size + own
    return jnp.where((indices >= 0) & (indices < shape[axis]), positions, -1)
