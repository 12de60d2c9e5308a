"""Integer overflow is a bad value.

A kernel of integer arithmetic returns its result, which wraps, and which elements of it are exact.
`require_no_overflow` checks that pair.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import FLOAT32, INTEGER_RANGE, X64_HINT
from jtensor._arguments.types import Data
from jtensor._arguments.views import host_view
from jtensor._checking.require import Verdict, require
from jtensor._cpu.reducing import reduce_together

Wrapped = tuple[jax.Array, jax.Array | None]
"""A result, and where it did not overflow. None says that it cannot have."""


def with_estimate(operation: Callable[..., jax.Array], *operands: jax.Array) -> Wrapped:
    """Apply an elementwise operation to integers, and again in float32 to see if it wrapped."""
    result = operation(*operands)
    return result, is_near(result, operation(*(each.astype(FLOAT32) for each in operands)))


def is_near(wrapped: jax.Array, estimate: jax.Array) -> jax.Array:
    """Wrapping moves a value by the dtype's whole range, so a rough estimate shows it."""
    return jnp.abs(estimate - wrapped.astype(FLOAT32)) < 2.0 ** (8 * wrapped.dtype.itemsize - 1)


def largest_magnitude(x: jax.Array) -> jax.Array:
    """A float32 bound on integers, with which a CPU shows cheaply that nothing can overflow."""
    # For a negative integer, ~x is its magnitude less 1.
    sides = [x, ~x if x.dtype.kind == "i" else x]
    ends = reduce_together([each.ravel() for each in sides], 0, lax.max, (0,))
    return jnp.maximum(*ends)[0].astype(FLOAT32) + 1


def surely_fits(bound: jax.Array, dtype: np.dtype) -> jax.Array:
    """Whether a float32 bound on magnitudes, itself rounded, rules out overflow in ``dtype``."""
    return bound < 0.999 * INTEGER_RANGE[dtype][1]


def require_no_overflow(
    wrapped: Wrapped, found: str = "a sum beyond that", *operands: Data
) -> Verdict:
    """In the error, ``found`` says what did not fit, with ``{0}`` and ``{1}`` for the operands."""
    result, fits = wrapped
    if fits is None or is_all_true(fits):
        return None
    message = _message(result.dtype, found, jax.enable_x64.value)
    return require(_last_operand, [*operands, fits], ValueError, message)


def is_all_true(fits: jax.Array) -> bool:
    """On CPU, NumPy reads flags in place several times faster than XLA reduces them."""
    host = host_view(fits)
    return host is not None and bool(host.all())


def _last_operand(*operands: Any) -> Any:
    return operands[-1]


@functools.cache
def _message(dtype: np.dtype, found: str, x64: bool) -> str:
    low, high = INTEGER_RANGE[dtype]
    hint = "cast to a wider dtype with astype, or wrap on purpose with JAX's operators"
    if dtype.itemsize == 4 and not x64:
        hint += f"; {X64_HINT}"
    return f"the result must fit {dtype} (whole numbers from {low} to {high}), got {found}; {hint}"
