"""Means and variances that stay accurate far from zero, and finite whenever the result is."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import widened
from jtensor._cpu.branching import can_branch, rarely
from jtensor._cpu.choosing import is_large_and_whole, on_cpu
from jtensor._numerics.elementwise import masked, true_divide

Axes = tuple[int, ...]
Moments = tuple[jax.Array, jax.Array, jax.Array]
"""The variance, and the mean as the sum of a large part and a small one."""

# No array has so many elements that a sum overflows after this.
_SHRINK = 2.0**-40


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def average(
    add_up: Callable[..., jax.Array], values: jax.Array, count: jax.Array, *places: jax.Array
) -> jax.Array:
    """``add_up(values, *places) / count`` in the working dtype, where ``count`` is at least 1."""

    def rescued(means: jax.Array, values: jax.Array, count: jax.Array, *places: Any) -> jax.Array:
        shrunk = _divided(add_up(widened(values) * _SHRINK, *places), count)
        return jnp.where(jnp.isfinite(means), means, shrunk * (1 / _SHRINK))

    def if_overflowed(means: jax.Array, *rest: jax.Array) -> jax.Array:
        return rarely(~jnp.isfinite(means), rescued, lambda means, *_: means, means, *rest)

    means = _divided(add_up(widened(values), *places), count)
    if values.dtype == np.float16:
        return means
    operands = means, values, count, *places
    return on_cpu(is_large_and_whole(values), if_overflowed, rescued, *operands)


@average.defjvp
def _average_jvp(
    add_up: Callable[..., jax.Array], primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    _, count, *places = primals
    total = add_up(widened(tangents[0]), *places)
    return average(add_up, *primals), total / _spread(count, total)


def variance(
    x: jax.Array, mask: jax.Array | None, axes: Axes, count: jax.Array, divisor: jax.Array
) -> jax.Array:
    """The sum of squared deviations of real floats over ``divisor``, in the working dtype."""
    return _moments(axes, x, mask, count, divisor)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moments(
    axes: Axes, x: jax.Array, mask: jax.Array | None, count: jax.Array, divisor: jax.Array
) -> Moments:
    def careful(x: jax.Array, *rest: Any) -> Moments:
        """Differences from an element are exact where the mean's rounding would swamp them."""
        x, lowest = widened(x), jnp.finfo(x.dtype).min.astype(float)
        pivot = masked(x, rest[0], lowest).max(axes, keepdims=True, initial=lowest)
        plain = _two_passes(axes, x - pivot, *rest)
        shrunk = _two_passes(axes, x * _SHRINK - pivot * _SHRINK, *rest)
        spread, offset = (
            jnp.where(jnp.isfinite(plain[0]), first, second * _SHRINK**-power)
            for first, second, power in zip(plain, shrunk, (2, 1), strict=True)
        )
        return spread, pivot, offset

    def careful_if_needed(x: jax.Array, *rest: Any) -> Moments:
        spread, mean = _two_passes(axes, widened(x), *rest)
        quick = spread, mean, jnp.zeros_like(mean)
        needed = ~(jnp.isfinite(spread) & (jnp.sqrt(spread) >= jnp.abs(mean) * 2**-9))

        def mended(*operands: Any) -> Moments:
            return jax.tree.map(functools.partial(jnp.where, needed), careful(*operands), quick)

        return rarely(needed, mended, lambda *_: quick, x, *rest)

    return on_cpu(can_branch(x), careful_if_needed, careful, x, mask, count, divisor)


def _moments_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Moments, Moments]:
    x, mask, count, divisor = primals
    spread, pivot, offset = moments = _moments(axes, *primals)
    dx, d_divisor = tangents[0], tangents[3]
    d_spread = d_pivot = jnp.zeros_like(spread)
    if not isinstance(dx, SymbolicZero):
        dx = masked(widened(dx), mask)
        deviations = masked(widened(x) - pivot - offset, mask)
        d_spread = (deviations * dx).sum(axes, keepdims=True) * _spread(2 / divisor, spread)
        d_pivot = dx.sum(axes, keepdims=True) / _spread(count, spread)
    if not isinstance(d_divisor, SymbolicZero):
        d_spread -= spread * _spread(d_divisor / divisor, spread)
    return moments, (d_spread, d_pivot, jnp.zeros_like(offset))


_moments.defjvp(_moments_jvp, symbolic_zeros=True)


def _two_passes(
    axes: Axes, x: jax.Array, mask: jax.Array | None, count: jax.Array, divisor: jax.Array
) -> tuple[jax.Array, jax.Array]:
    mean = _divided(selected(x, mask, count).sum(axes, keepdims=True), count)
    return _divided(lax.square(masked(x - mean, mask)).sum(axes, keepdims=True), divisor), mean


def selected(x: jax.Array, mask: jax.Array | None, count: jax.Array) -> jax.Array:
    """Zeros made from the count order the two passes, so that they share one temporary."""
    return x if mask is None else jnp.where(mask, x, (0 * count).astype(x.dtype))


def _divided(total: jax.Array, count: jax.Array) -> jax.Array:
    return true_divide(total, _spread(count, total))


def _spread(count: jax.Array, total: jax.Array) -> jax.Array:
    return jnp.broadcast_to(count.astype(total.dtype), total.shape)
