"""Copying bfloat16."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._cpu.choosing import is_unsharded, on_cpu


def copy_bits(copy: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Apply ``copy``, which only moves elements. JAX 0.10 would move bfloat16 through float32."""

    def as_integers(x: jax.Array) -> jax.Array:
        return lax.bitcast_convert_type(copy(lax.bitcast_convert_type(x, np.uint16)), x.dtype)

    worthwhile = jax.__version_info__ < (0, 11) and x.dtype == jnp.bfloat16 and is_unsharded(x)
    return on_cpu(worthwhile, as_integers, copy, x)
