"""Vectorised float32 sine and cosine, for the JAX releases whose CPU backend has none.

Over every float32 that the series takes, its error is below 2.5 units in the last place.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.dtypes import FLOAT32
from jtensor._ops.cpu_forms import is_large_and_whole, on_cpu

_GENERAL = (lax.sin, lax.cos)
_CPU_SINE_IS_SCALAR = jax.__version_info__ < (0, 12, 1)
# Up to this angle a count of quarter turns has 13 bits, so its products with the first three parts
# of pi / 2, which have at most 11, are exact.
_LARGEST_ANGLE = 12_000
_QUARTER_TURN = (201 * 2.0**-7, 2029 * 2.0**-22, 1297 * 2.0**-34, 2.5633441515945188e-12)


def sine(x: jax.Array, quarter_turns: int) -> jax.Array:
    """``sin(x + quarter_turns * pi / 2)``: the sine for 0, and the cosine for 1."""
    worthwhile = _CPU_SINE_IS_SCALAR and x.dtype == FLOAT32 and is_large_and_whole(x)
    return on_cpu(worthwhile, lambda x: _vectorised(x, quarter_turns), _GENERAL[quarter_turns], x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _vectorised(x: jax.Array, quarter_turns: int) -> jax.Array:
    series = functools.partial(_series, quarter_turns=quarter_turns)
    return lax.cond((jnp.abs(x) <= _LARGEST_ANGLE).all(), series, _GENERAL[quarter_turns], x)


@_vectorised.defjvp
def _vectorised_jvp(quarter_turns: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    slope = -_vectorised(*primals, 0) if quarter_turns else _vectorised(*primals, 1)
    return _vectorised(*primals, quarter_turns), slope * tangents[0]


def _series(x: jax.Array, quarter_turns: int) -> jax.Array:
    """Reduce to within pi / 4 of 0 as Cody and Waite do, and sum the Taylor series there."""
    turns = jnp.floor(x * (2 / math.pi) + 0.5)
    angle = functools.reduce(lambda rest, part: rest - turns * part, _QUARTER_TURN, x)
    square, quadrant = angle * angle, turns.astype("int32") + quarter_turns

    def tail(*degrees: int) -> Any:
        terms = ((-1) ** (degree // 2) / math.factorial(degree) for degree in degrees)
        return square * functools.reduce(lambda total, term: total * square + term, terms)

    # The sum would lose the sign of a zero.
    odd = jnp.where(square == 0, angle, angle + angle * tail(9, 7, 5, 3))
    value = jnp.where(quadrant & 1 == 0, odd, 1 + tail(10, 8, 6, 4, 2))
    return jnp.where(quadrant & 2 == 0, value, -value)
