"""Matrix products of one dtype: accurate along long axes, and exact for integers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import FLOAT32, INTEGER_RANGE, working_dtype
from jtensor._arguments.shapes import is_symbolic
from jtensor._cpu.branching import can_branch, rarely
from jtensor._cpu.choosing import on_cpu
from jtensor._numerics.overflow import Wrapped, is_near, largest_magnitude, may_overflow
from jtensor._numerics.wide_integers import Wide

# A backend may add up a whole row one term after another. Longer rows go in pieces.
_LONG_ROW, _PIECE = 2**17, 2**11


def float_product(x: jax.Array, y: jax.Array, precision: Any) -> jax.Array:
    """The product in the working dtype. It serves bools too."""
    options = {"precision": precision, "preferred_element_type": working_dtype(x.dtype)}
    length = x.shape[-1]
    if not _goes_in_pieces(x, y):
        return jnp.matmul(x, y, **options)
    left, right = _as_matrices(x, y)
    shape = jax.eval_shape(jnp.matmul, x, y).shape
    if right.shape[-1] == 1:  # A sum takes care of its own accuracy.
        return (widened(left) * widened(right.mT)).sum(-1).reshape(shape)
    whole = length - length % _PIECE
    pieces = jnp.einsum(
        "...ipk,...pkj->...pij",
        left[..., :whole].reshape(*left.shape[:-1], whole // _PIECE, _PIECE),
        right[..., :whole, :].reshape(*right.shape[:-2], whole // _PIECE, _PIECE, right.shape[-1]),
        **options,
    )
    rest = jnp.matmul(left[..., whole:], right[..., whole:, :], **options)
    return (pieces.sum(-3) + rest).reshape(shape)


def full_precision() -> lax.Precision | None:
    """What full-width floats get, unless the user has set a default.

    A CPU gives it unasked, and asking makes JAX 0.12 multiply by a vector up to 20 times slower.
    """
    return lax.Precision.HIGHEST if jax.default_matmul_precision.value is None else None


def full_width_product(x: jax.Array, y: jax.Array) -> jax.Array:
    unasked, asked = (
        functools.partial(float_product, precision=each) for each in (None, full_precision())
    )
    has_vector = min(x.ndim, y.ndim) == 1 or 1 in (*x.shape[-2:], y.shape[-1])
    return on_cpu(has_vector, unasked, asked, x, y)


def integer_product(x: jax.Array, y: jax.Array) -> Wrapped:
    dtype, length = x.dtype, x.shape[-1]
    word = np.dtype(f"{dtype.name.rstrip('0123456789')}{max(8 * dtype.itemsize, 32)}")
    smallest, largest = INTEGER_RANGE[dtype]
    x, y = x.astype(word), y.astype(word)
    product = jnp.matmul(x, y)
    fits = (product >= word.type(smallest)) & (product <= word.type(largest))
    if not is_symbolic(length) and length * max(-smallest, largest) ** 2 <= INTEGER_RANGE[word][1]:
        return product.astype(dtype), fits

    def unless_small(product: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        large = may_overflow(largest_magnitude(x) * largest_magnitude(y) * float(length), word)
        return rarely(large, _is_exact, lambda *_: jnp.ones(product.shape, bool), product, x, y)

    exact = on_cpu(can_branch(x, y), unless_small, _is_exact, product, x, y)
    return product.astype(dtype), fits & exact


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def bfloat16_product(x: jax.Array, y: jax.Array, precision: Any) -> jax.Array:
    """Its gradients stay products of bfloat16 operands, which backends add up in float32."""
    return convert(float_product(x, y, precision), x.dtype)


def _bfloat16_product_jvp(
    precision: Any, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = primals, tangents
    with jax.numpy_rank_promotion("allow"):
        terms = [
            jnp.matmul(left, right, precision=precision)
            for left, right, tangent in ((dx, y, dx), (x, dy, dy))
            if not isinstance(tangent, SymbolicZero)
        ]
        return bfloat16_product(x, y, precision), functools.reduce(jnp.add, terms)


bfloat16_product.defjvp(_bfloat16_product_jvp, symbolic_zeros=True)


def _goes_in_pieces(x: jax.Array, y: jax.Array) -> bool:
    """The pieces' products must take less memory than the operands."""
    sizes = x.shape[-1], x.shape[-2] if x.ndim > 1 else 1, y.shape[-1] if y.ndim > 1 else 1
    if x.dtype == bool or any(map(is_symbolic, sizes)):
        return False
    return sizes[0] >= _LONG_ROW and min(sizes[1:]) <= _PIECE // 32


def _as_matrices(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y


def _is_exact(product: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """A float32 estimate decides, unless its error could reach the distance that wrapping moves."""
    left, right = x.astype(FLOAT32), y.astype(FLOAT32)
    estimate = float_product(left, right, lax.Precision.HIGHEST)
    # The estimate of a row's sum of magnitudes, times the number of roundings in it.
    bound = jnp.abs(left).sum(-1).max(initial=0) * jnp.abs(right).max(initial=0)
    roundings = _PIECE + 64 if _goes_in_pieces(x, y) else x.shape[-1] + 2
    error = bound * jnp.asarray(roundings, FLOAT32) * 2.0**-23
    half_range = 2.0 ** (8 * product.dtype.itemsize - 1)
    surely_wraps = jnp.abs(estimate) > 2 * error + 4 * half_range
    decided = (jnp.minimum(error, bound) < half_range / 2) | surely_wraps.all()
    exactly = _fits_term_by_term(product, x, y, jnp.where(decided, 0, x.shape[-1]))
    return jnp.where(decided, is_near(product, estimate), exactly)


def _fits_term_by_term(
    product: jax.Array, x: jax.Array, y: jax.Array, terms: jax.Array
) -> jax.Array:
    """Add up the low and the high words of ``terms`` products apart, each in two words."""
    left, right = _as_matrices(x, y)

    def add_term(k: jax.Array, totals: tuple[Wide, Wide]) -> tuple[Wide, Wide]:
        column = lax.dynamic_slice_in_dim(left, k, 1, -1, allow_negative_indices=False)
        row = lax.dynamic_slice_in_dim(right, k, 1, -2, allow_negative_indices=False)
        term = Wide.product(*jnp.broadcast_arrays(column, row))
        high, low = (each.reshape(product.shape) for each in term)
        return totals[0].plus(Wide.of(high.astype(x.dtype))), totals[1].plus(Wide.of(low))

    zero = Wide.of(product * 0)
    highs, lows = lax.fori_loop(0, terms, add_term, (zero, zero))
    excess = highs.plus(Wide.of(lows.high)).minus(Wide.of(Wide.of(product).high.astype(x.dtype)))
    return (excess.high == 0) & (excess.low == 0)
