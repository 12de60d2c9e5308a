"""Means and variances that stay accurate far from zero, and finite whenever the result is."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import widened
from jtensor._arguments.dtypes import FLOAT32, INTEGER, KIND, working_dtype
from jtensor._arguments.shapes import is_symbolic
from jtensor._cpu.choosing import is_large_and_unsharded, on_cpu, with_shortcut
from jtensor._numerics.elementwise import Axes, masked, true_divide
from jtensor._numerics.softmax import subtract_max

Moments = tuple[jax.Array, jax.Array, jax.Array]
"""The variance, a pivot near the data, and the mean's offset from that pivot."""

# No array has so many elements that a sum overflows after this scaling.
_SCALE = 2.0**-40
# float64 adds up this many equal 32-bit values without rounding.
_EXACT_IN_FLOAT64 = 2**22


def average(
    add_up: Callable[..., jax.Array],
    values: jax.Array,
    count: jax.Array,
    *positions: jax.Array,
    fuse: bool = False,
) -> jax.Array:
    """``add_up(values, *positions) / count`` in the working dtype, for a count of at least 1.

    On CPU, ``fuse`` adds up in float64, which cannot overflow. That takes twice as long as a
    float32 sum and a branch, but XLA fuses it with the operations around it, as in a norm.
    """
    return _average(add_up, fuse, values, count, *positions)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _average(add_up: Callable[..., jax.Array], fuse: bool, *operands: jax.Array) -> jax.Array:
    def plain(values: jax.Array, count: jax.Array, *positions: jax.Array) -> jax.Array:
        return _divide(add_up(widened(values), *positions), count)

    def in_float64(values: jax.Array, count: jax.Array, *positions: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            total = add_up(values.astype(np.float64), *positions)
            return (total / _broadcast_like(count, total)).astype(FLOAT32)

    def rescale_overflows(means: jax.Array, values: jax.Array, *rest: jax.Array) -> jax.Array:
        rescaled = plain(widened(values) * _SCALE, *rest) * (1 / _SCALE)
        return jnp.where(jnp.isfinite(means), means, rescaled)

    def in_working_dtype(*operands: jax.Array) -> jax.Array:
        means = plain(*operands)
        if not is_large_and_unsharded(operands[0]):
            return rescale_overflows(means, *operands)
        finite = jnp.isfinite(means)
        return with_shortcut(finite, lambda means, *_: means, rescale_overflows, means, *operands)

    dtype = operands[0].dtype
    if dtype == np.float16:
        return plain(*operands)
    return on_cpu(fuse and working_dtype(dtype) == FLOAT32, in_float64, in_working_dtype, *operands)


@_average.defjvp
def _average_jvp(
    add_up: Callable[..., jax.Array], fuse: bool, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    _, count, *positions = primals
    total = add_up(widened(tangents[0]), *positions)
    return _average(add_up, fuse, *primals), total / _broadcast_like(count, total)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def moments(
    axes: Axes,
    fuse: bool,
    x: jax.Array,
    mask: jax.Array | None,
    count: jax.Array,
    divisor: jax.Array,
) -> Moments:
    """Moments of real values in ``divisor``'s dtype. ``fuse`` is as for `average`."""

    def in_float64(x: jax.Array, *rest: Any) -> Moments:
        with jax.enable_x64(True):
            variance, mean = _two_pass_variance(axes, x.astype(np.float64), *rest)
            pivot = mean.astype(FLOAT32)
            offset = mean - pivot.astype(np.float64)
            return variance.astype(FLOAT32), pivot, offset.astype(FLOAT32)

    size = math.prod(x.shape[axis] for axis in axes)
    can_widen = x.itemsize <= 4 and not is_symbolic(size) and size <= _EXACT_IN_FLOAT64
    accurate = functools.partial(on_cpu, can_widen, in_float64, functools.partial(_shifted, axes))
    if fuse or size < 128:  # In short rows, the test below costs as much as it saves.
        return accurate(x, mask, count, divisor)

    variance, mean = _two_pass_variance(axes, x.astype(divisor.dtype), mask, count, divisor)
    # The plain variance is accurate if the mean's rounding error is small beside the deviations.
    applies = jnp.isfinite(variance) & (jnp.sqrt(variance) >= jnp.abs(mean) * 2**-9)
    if KIND[x.dtype] == INTEGER:  # No integer may have been rounded either.
        applies &= jnp.abs(mean) + jnp.sqrt(variance * _broadcast_like(divisor, mean)) < 2**23
    plain = variance, mean, jnp.zeros_like(mean)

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
        d_variance = (deviations * dx).sum(axes, keepdims=True)
        d_variance *= _broadcast_like(2 / divisor, variance)
        d_pivot = dx.sum(axes, keepdims=True) / _broadcast_like(count, variance)
    if not isinstance(d_divisor, SymbolicZero):
        d_variance -= variance * _broadcast_like(d_divisor / divisor, variance)
    return result, (d_variance, d_pivot, jnp.zeros_like(offset))


moments.defjvp(_moments_jvp, symbolic_zeros=True)


def _two_pass_variance(
    axes: Axes, x: jax.Array, mask: jax.Array | None, count: jax.Array, divisor: jax.Array
) -> tuple[jax.Array, jax.Array]:
    mean = _divide(masked_after_counting(x, mask, count).sum(axes, keepdims=True), count)
    return _divide(lax.square(masked(x - mean, mask)).sum(axes, keepdims=True), divisor), mean


def _shifted(
    axes: Axes, x: jax.Array, mask: jax.Array | None, count: jax.Array, divisor: jax.Array
) -> Moments:
    """The shifted-data algorithm: differences from the largest element are exact when small."""
    if KIND[x.dtype] == INTEGER:
        shifted, pivot = subtract_max(x, mask, axes)
        shifted = shifted.astype(divisor.dtype) * _SCALE
    else:
        x, lowest = widened(x), jnp.finfo(x.dtype).min.astype(float)
        pivot = masked(x, mask, lowest).max(axes, keepdims=True, initial=lowest)
        shifted = x * _SCALE - pivot * _SCALE
    offset = _divide(masked(shifted, mask).sum(axes, keepdims=True), count)
    # No deviation exceeds count * |offset|, so in this unit their squares cannot overflow.
    unit = jnp.maximum(-offset * 2.0**-24, _SCALE)
    squares = lax.square(masked(shifted - offset, mask) * (1 / unit)).sum(axes, keepdims=True)
    unit *= 1 / _SCALE
    return _divide(squares, divisor) * unit * unit, pivot.astype(unit.dtype), offset * (1 / _SCALE)


def masked_after_counting(x: jax.Array, mask: jax.Array | None, count: jax.Array) -> jax.Array:
    """`masked`, made to depend on ``count`` so that XLA reuses the temporary that counting took."""
    if mask is None:
        return x
    return jnp.where(mask, widened(x), (0 * count).astype(working_dtype(x.dtype)))


def _divide(total: jax.Array, count: jax.Array) -> jax.Array:
    return true_divide(total, _broadcast_like(count, total))


def _broadcast_like(count: jax.Array, total: jax.Array) -> jax.Array:
    return jnp.broadcast_to(count.astype(total.dtype), total.shape)
