"""Means and variances that stay accurate far from zero, and finite whenever the result is.

Both have a form without branches or selects, which XLA's CPU backend fuses with the operations
around it, as in a norm. ``fuse`` asks for that form. Alone, a plain sum and a branch are faster.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import widened
from jtensor._arguments.dtypes import FLOAT, INTEGER, KIND, NARROW_FLOATS
from jtensor._arguments.shapes import is_symbolic
from jtensor._cpu.choosing import on_cpu, with_shortcut
from jtensor._numerics.elementwise import Axes, masked, reduced_size, true_divide
from jtensor._numerics.softmax import subtract_max

AddUp = Callable[..., jax.Array]
Moments = tuple[jax.Array, jax.Array, jax.Array]
"""The variance, a pivot, and the mean's offset from that pivot."""

# No array has so many elements that a sum overflows after this scaling.
_SCALE = 2.0**-40
# float32 adds up this many equal values exactly if they have few digits, as half precision and
# the rounding error of a mean do.
_SHORT = 2**13


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def average(add_up: AddUp, fuse: bool, *operands: jax.Array) -> jax.Array:
    """``add_up(values, *positions) / count`` for the operands ``values, count, *positions``.

    The count is at least 1, and the result has the working dtype. With ``fuse``, the sums must
    broadcast against the values.
    """

    def plain(values: jax.Array, count: jax.Array, *positions: jax.Array) -> jax.Array:
        return _divide(add_up(widened(values), *positions), count)

    def scale_first(values: jax.Array, count: jax.Array) -> jax.Array:
        scale = _safe_scale(add_up(lax.square(widened(values))))
        return plain(widened(values) * scale, count * scale)

    def redo_overflows(means: jax.Array, values: jax.Array, *rest: jax.Array) -> jax.Array:
        rescaled = plain(widened(values) * _SCALE, *rest) * (1 / _SCALE)
        return jnp.where(jnp.isfinite(means), means, rescaled)

    dtype = operands[0].dtype
    if dtype == jnp.float16:  # Its sum cannot overflow float32.
        return plain(*operands)
    if fuse and KIND[dtype] == FLOAT:
        return on_cpu(True, scale_first, lambda *xs: redo_overflows(plain(*xs), *xs), *operands)
    means = plain(*operands)
    finite = jnp.isfinite(means)
    return with_shortcut(finite, lambda means, *_: means, redo_overflows, means, *operands)


@average.defjvp
def _average_jvp(
    add_up: AddUp, fuse: bool, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    _, count, *positions = primals
    total = add_up(widened(tangents[0]), *positions)
    return average(add_up, fuse, *primals), total / _broadcast_like(count, total)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def moments(
    axes: Axes,
    fuse: bool,
    x: jax.Array,
    mask: jax.Array | None,
    count: jax.Array,
    divisor: jax.Array,
) -> Moments:
    """Moments of real values in ``divisor``'s dtype."""
    # Shifting by the mean gives equal values a variance of 0 only if division is exact.
    size = reduced_size(x, axes)
    by_mean, by_max = (functools.partial(_shifted_data, axes, flag) for flag in (True, False))
    accurate = functools.partial(on_cpu, not is_symbolic(size) and size <= _SHORT, by_mean, by_max)
    # For short rows of half precision, the test below costs more than it saves.
    if fuse or (x.dtype in NARROW_FLOATS and size <= 256):
        return accurate(x, mask, count, divisor)

    floats = masked(x.astype(divisor.dtype), mask)
    mean = floats.sum(axes, keepdims=True) / count
    squares = lax.square(masked(floats - mean, mask)).sum(axes, keepdims=True)
    plain = squares / divisor, mean, jnp.zeros_like(mean)
    # The plain variance is accurate if the mean's rounding error is small beside the deviations.
    applies = jnp.isfinite(squares) & (jnp.sqrt(plain[0]) >= jnp.abs(mean) * 2**-9)
    if KIND[x.dtype] == INTEGER:  # No integer may have been rounded either.
        applies &= jnp.abs(mean) + jnp.sqrt(squares) < 2**23

    def repair(*operands: Any) -> Moments:
        return jax.tree.map(functools.partial(jnp.where, applies), plain, accurate(*operands))

    def try_plain(*operands: Any) -> Moments:
        return with_shortcut(applies, lambda *_: plain, repair, *operands)

    return on_cpu(True, try_plain, accurate, x, mask, count, divisor)


def _moments_jvp(axes: Axes, fuse: bool, primals: Any, tangents: Any) -> tuple[Moments, Moments]:
    x, mask, count, divisor = primals
    variance, pivot, offset = result = moments(axes, fuse, *primals)
    dx, d_divisor = tangents[0], tangents[3]
    d_variance = d_pivot = jnp.zeros_like(variance)
    if not isinstance(dx, SymbolicZero):
        dx = masked(widened(dx), mask)
        deviations = masked(widened(x) - pivot - offset, mask)
        d_variance = (deviations * dx).sum(axes, keepdims=True) * (2 / divisor)
        d_pivot = dx.sum(axes, keepdims=True) / count
    if not isinstance(d_divisor, SymbolicZero):
        d_variance -= variance * (d_divisor / divisor)
    return result, (d_variance, d_pivot, jnp.zeros_like(offset))


moments.defjvp(_moments_jvp, symbolic_zeros=True)


def _shifted_data(
    axes: Axes,
    by_mean: bool,
    x: jax.Array,
    mask: jax.Array | None,
    count: jax.Array,
    divisor: jax.Array,
) -> Moments:
    """The shifted-data algorithm: differences from a pivot among the data are exact when small.

    The pivot is the largest value or, with ``by_mean``, the rounded mean, which a norm has anyway.
    """

    def total(values: jax.Array) -> jax.Array:
        return masked(values, mask).sum(axes, keepdims=True)

    # Integers have no gradient, which alone needs the true pivot.
    values = subtract_max(x, mask, axes)[0] if KIND[x.dtype] == INTEGER else x
    values = values.astype(divisor.dtype)
    scale = _safe_scale(total(lax.square(values)))
    if by_mean:
        pivot = _divide(total(values * scale), count * scale)
    else:
        lowest = jnp.finfo(values.dtype).min
        pivot = masked(values, mask, lowest).max(axes, keepdims=True, initial=lowest)
    deviations, offset = values * scale - pivot * scale, jnp.zeros_like(pivot)
    if not (by_mean and x.dtype in NARROW_FLOATS):  # Else the mean is accurate enough already.
        offset = _divide(total(deviations), count * scale)
        deviations -= offset * scale
    return total(lax.square(deviations)) * (1 / scale) / (divisor * scale), pivot, offset


def _safe_scale(squares: jax.Array) -> jax.Array:
    """1, or a small power of two where this sum of squares is near overflow."""
    exponent = jnp.finfo(squares.dtype).maxexp
    headroom = 2.0 ** (exponent - 8) - squares  # Floats this large differ by far more than 1.
    # XLA would merge a minimum and a maximum into a clamp, which it does not fuse with sums.
    return -jnp.minimum(-jnp.minimum(headroom, 1), -(2.0 ** (-exponent * 21 // 32)))


def _divide(total: jax.Array, count: jax.Array) -> jax.Array:
    # With axes of size 1, JAX 0.10 would reshape inside a fused norm, which slows it.
    ones = tuple(axis for axis, size in enumerate(total.shape) if size == 1)
    quotient = true_divide(total.squeeze(ones), _broadcast_like(count, total).squeeze(ones))
    return jnp.expand_dims(quotient, ones)


def _broadcast_like(count: jax.Array, total: jax.Array) -> jax.Array:
    return jnp.broadcast_to(count.astype(total.dtype), total.shape)
