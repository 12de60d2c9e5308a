"""Steps that several kernels share, where the plain XLA operation would lose accuracy."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import FLOAT, KIND, NARROW_FLOATS
from jtensor._arguments.placement import in_working_memory
from jtensor._arguments.shapes import broadcast_shape, require_allocatable, require_broadcasts_to
from jtensor._arguments.types import Shape, Size
from jtensor._cpu.choosing import on_cpu

Axes = tuple[int, ...]
# On CPU these releases remove an optimization barrier before they fuse, so it costs nothing.
_BARRIERS_FUSE = jax.__version_info__ < (0, 11)


def reduced_size(x: jax.Array, axes: Axes) -> Size:
    return math.prod(x.shape[axis] for axis in axes)


def broadcast_together(dtype: np.dtype, **operands: jax.Array) -> list[jax.Array]:
    shape = broadcast_shape(**{name: operand.shape for name, operand in operands.items()})
    return [broadcast_as(operand, dtype, shape) for operand in operands.values()]


def broadcast_as(values: jax.Array, dtype: np.dtype, shape: Shape) -> jax.Array:
    """Convert to ``dtype`` and broadcast to ``shape``."""
    values = convert(values, dtype)
    if values.shape == shape:
        return values
    require_allocatable(shape, dtype)
    return with_float32_gradient(lambda each: jnp.broadcast_to(each, shape), values)


def with_float32_gradient(copy: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
    """Apply ``copy``, which may repeat elements, so that their gradients add up in float32."""
    if values.dtype not in NARROW_FLOATS:
        return copy(values)
    differentiable = jax.custom_jvp(copy)
    differentiable.defjvps(lambda tangent, *_: copy(widened(tangent)).astype(tangent.dtype))
    return differentiable(values)


@in_working_memory
def placed_like(template: jax.Array, values: jax.Array) -> jax.Array:
    """Tie values to the template's device, sharding and varying axes, without reading it."""
    return jnp.where(True, values, convert(lax.stop_gradient(template), values.dtype))


def broadcast_mask(mask: jax.Array | None, x: jax.Array) -> jax.Array | None:
    """Broadcast a ``where`` mask to its operand, which it must not enlarge."""
    if mask is None:
        return None
    require_broadcasts_to(mask.shape, x.shape, "where")
    return jnp.broadcast_to(mask, x.shape)


def masked(values: jax.Array, mask: jax.Array | None, fill: Any = 0) -> jax.Array:
    """Replace what a full-size mask leaves out; a select, so NaN there reaches no gradient."""
    return values if mask is None else jnp.where(mask, values, np.array(fill, values.dtype))


def widened_if_float8(x: jax.Array) -> jax.Array:
    """Half precision compares exactly as it is, but a float8 may have no infinity to start from."""
    return widened(x) if x.dtype.itemsize == 1 else x


def multiply(x: jax.Array, y: jax.Array) -> jax.Array:
    """XLA would turn a product with converted bools into a select, which hides NaN."""
    if KIND[x.dtype] < FLOAT:
        return x * y
    return on_cpu(
        _BARRIERS_FUSE,
        lambda x, y: lax.optimization_barrier(x) * lax.optimization_barrier(y),
        lambda x, y: negate_verbatim(x) * negate_verbatim(y),
        x,
        y,
    )


def negate_verbatim(x: jax.Array) -> jax.Array:
    """``-x``, in a form that XLA does not simplify."""
    return -0.0 - x


@jax.custom_jvp
def true_divide(x: jax.Array, y: jax.Array) -> jax.Array:
    """Divide arrays of one shape and dtype, correctly rounded on CPU.

    XLA's own division is approximate on accelerators, so there is nothing to preserve there.
    """
    return on_cpu(True, _divide_as_written, lax.div, x, y)


def _divide_as_written(x: jax.Array, y: jax.Array) -> jax.Array:
    """Hide the operands from XLA's rewrites, in the cheapest form that each release allows.

    XLA would multiply by the reciprocal of a constant or a square root. Before JAX 0.12.2 it would
    do so for a broadcast divisor too, and merge ``(a / b) / c``.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return x / (y - lax.optimization_barrier(np.float32(0)).astype(y.dtype))
    if _BARRIERS_FUSE:
        # The select makes vmap broadcast y before the barrier.
        return lax.div(*lax.optimization_barrier((x, jnp.where(True, y, x))))
    # Swapping the operands where x is NaN changes no result. The test on the row never holds, and
    # keeps the selects for a constant x. The minus sign keeps them for x / x.
    row = lax.broadcasted_iota(np.int32, x.shape, 0) if x.ndim else np.int32(0)
    swap = (x != x) | (row == lax.optimization_barrier(np.int32(-1)))
    return jnp.where(swap, y, x) / jnp.where(swap, -x, y)


def _true_divide_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = primals, tangents
    quotient = true_divide(x, y)
    if isinstance(dy, SymbolicZero):
        return quotient, dx / y
    by_divisor = -dy * (quotient / y)
    return quotient, by_divisor if isinstance(dx, SymbolicZero) else dx / y + by_divisor


true_divide.defjvp(_true_divide_jvp, symbolic_zeros=True)
