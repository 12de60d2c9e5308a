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
from jtensor._cpu.choosing import on_cpu, with_shortcut
from jtensor._numerics.overflow import Wrapped, is_near, largest_magnitude, surely_fits
from jtensor._numerics.wide_integers import DoubleWord

# A backend may add up a whole row one term after another. Longer rows go in chunks.
_LONG_ROW, _CHUNK = 2**17, 2**11


def float_product(x: jax.Array, y: jax.Array, precision: Any) -> jax.Array:
    """The product in the working dtype. It serves bools too."""
    options = {"precision": precision, "preferred_element_type": working_dtype(x.dtype)}
    length = x.shape[-1]
    if not _is_chunked(x, y):
        return jnp.matmul(x, y, **options)
    left, right = _as_matrices(x, y)
    shape = jax.eval_shape(jnp.matmul, x, y).shape
    if right.shape[-1] == 1:  # A sum takes care of its own accuracy.
        return (widened(left) * widened(right.mT)).sum(-1).reshape(shape)
    whole = length - length % _CHUNK
    chunks = jnp.einsum(
        "...ipk,...pkj->...pij",
        left[..., :whole].reshape(*left.shape[:-1], whole // _CHUNK, _CHUNK),
        right[..., :whole, :].reshape(*right.shape[:-2], whole // _CHUNK, _CHUNK, right.shape[-1]),
        **options,
    )
    rest = jnp.matmul(left[..., whole:], right[..., whole:, :], **options)
    return (chunks.sum(-3) + rest).reshape(shape)


def full_width_product(x: jax.Array, y: jax.Array) -> jax.Array:
    """A product at the highest precision, unless the user has set a default."""
    precision = lax.Precision.HIGHEST if jax.default_matmul_precision.value is None else None
    default, highest = (functools.partial(float_product, precision=p) for p in (None, precision))
    # A CPU always multiplies in full. Asking for it makes JAX 0.12 far slower beside a vector.
    has_vector = min(x.ndim, y.ndim) == 1 or 1 in (*x.shape[-2:], y.shape[-1])
    return on_cpu(has_vector, default, highest, x, y)


def integer_product(x: jax.Array, y: jax.Array) -> Wrapped:
    """Three ever costlier tests show it exact: a bound, an estimate, and a sum in three words."""
    dtype, length = x.dtype, x.shape[-1]
    word = np.dtype(f"{dtype.name.rstrip('0123456789')}{max(8 * dtype.itemsize, 32)}")
    smallest, largest = INTEGER_RANGE[dtype]
    x, y = x.astype(word), y.astype(word)
    product = jnp.matmul(x, y)
    fits = product.astype(dtype).astype(word) == product
    if is_symbolic(length) or length * max(-smallest, largest) ** 2 > INTEGER_RANGE[word][1]:
        bound = largest_magnitude(x) * largest_magnitude(y) * jnp.asarray(length, FLOAT32)
        small, all_exact = surely_fits(bound, word), lambda *_: jnp.ones(product.shape, bool)
        fits &= with_shortcut(small, all_exact, _is_exact, product, x, y)
    return product.astype(dtype), fits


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


def _is_chunked(x: jax.Array, y: jax.Array) -> bool:
    """The chunks' products must take less memory than the operands."""
    sizes = x.shape[-1], x.shape[-2] if x.ndim > 1 else 1, y.shape[-1] if y.ndim > 1 else 1
    if x.dtype == bool or any(map(is_symbolic, sizes)):
        return False
    return sizes[0] >= _LONG_ROW and min(sizes[1:]) <= _CHUNK // 32


def _as_matrices(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y


def _is_exact(product: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """A float32 estimate decides, unless its error could reach the distance that wrapping moves.

    Only then does the loop make any steps. It adds up the terms exactly, one at a time.
    """
    x_float, y_float = x.astype(FLOAT32), y.astype(FLOAT32)
    estimate = float_product(x_float, y_float, lax.Precision.HIGHEST)
    bound = jnp.abs(x_float).sum(-1).max(initial=0) * jnp.abs(y_float).max(initial=0)
    roundings = _CHUNK + 64 if _is_chunked(x, y) else x.shape[-1] + 2
    error = bound * jnp.minimum(jnp.asarray(roundings, FLOAT32) * 2.0**-23, 1)
    decided = error < 2.0 ** (8 * product.dtype.itemsize - 2)
    left, right = _as_matrices(x, y)

    def add_term(k: jax.Array, total: tuple[DoubleWord, jax.Array]) -> tuple[DoubleWord, jax.Array]:
        """The sum has three words: the upper two as one integer, and the lowest."""
        column = lax.dynamic_slice_in_dim(left, k, 1, -1, allow_negative_indices=False)
        row = lax.dynamic_slice_in_dim(right, k, 1, -2, allow_negative_indices=False)
        term = DoubleWord.product(*jnp.broadcast_arrays(column, row))
        high, low = (each.reshape(product.shape) for each in term)
        low += total[1]
        carry = (low < total[1]).astype(low.dtype)
        return total[0].plus(DoubleWord.of((high + carry).astype(x.dtype))), low

    zero = DoubleWord.of(product * 0)
    upper, _ = lax.fori_loop(0, jnp.where(decided, 0, x.shape[-1]), add_term, (zero, zero.low))
    sign = DoubleWord.of(product).high
    exact = (upper.low == sign) & (upper.high == sign)
    return jnp.where(decided, is_near(product, estimate), exact)
