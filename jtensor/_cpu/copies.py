"""Copying elements."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Size

# Each copy is an operand, and more would take long to compile.
_MAX_JOINED = 64


def on_bits(copy: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Apply ``copy``, which only moves elements. XLA would move bfloat16 by way of float32."""
    if x.dtype != jnp.bfloat16:
        return copy(x)
    return lax.bitcast_convert_type(copy(lax.bitcast_convert_type(x, np.uint16)), x.dtype)


def tiles_by_joining(times: Size, axis: int) -> bool:
    """A broadcast along an inner axis divides to find each element, where a join copies runs."""
    return axis > 0 and not is_symbolic(times) and 1 < times <= _MAX_JOINED


def joined_copies(x: jax.Array, times: int, axis: int) -> jax.Array:
    return on_bits(lambda each: lax.concatenate([each] * times, axis), x)
