"""Exact sums of integers, held in two words, since JAX may have no wider dtype."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.dtypes import INTEGER_RANGE, inexact_dtype, sum_dtype
from jtensor._arguments.shapes import index_dtype, is_symbolic
from jtensor._arguments.types import Size
from jtensor._numerics.elementwise import true_divide
from jtensor._numerics.overflow import Wrapped

AddUp = Callable[[list[jax.Array]], list[jax.Array]]
"""One reduction by addition, applied to each of several arrays."""


class DoubleWord(NamedTuple):
    """An integer in two's complement, as two unsigned words."""

    high: jax.Array
    low: jax.Array

    @staticmethod
    def of(word: jax.Array, shift: int = 0) -> "DoubleWord":
        """``word * 2 ** shift``."""
        high = word >> (_bits(word.dtype) - 1 - shift) >> 1
        return DoubleWord(_unsigned(high), _unsigned(word) << shift)

    @staticmethod
    def product(x: jax.Array, y: jax.Array) -> "DoubleWord":
        """By half words, because ``lax.mulhi`` does not compile on a mesh."""
        half = _bits(x.dtype) // 2
        (x_high, x_low), (y_high, y_low) = ((each >> half, each & 2**half - 1) for each in (x, y))
        outer = DoubleWord(_unsigned(x_high * y_high), _unsigned(x_low * y_low))
        return outer.plus(DoubleWord.of(x_high * y_low, half)).plus(
            DoubleWord.of(x_low * y_high, half)
        )

    def plus(self, other: "DoubleWord") -> "DoubleWord":
        low = self.low + other.low
        return DoubleWord(self.high + other.high + (low < other.low).astype(low.dtype), low)

    def minus(self, other: "DoubleWord") -> "DoubleWord":
        borrow = (self.low < other.low).astype(self.low.dtype)
        return DoubleWord(self.high - other.high - borrow, self.low - other.low)

    def narrowed(self, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
        """The value in ``dtype``, and where that is exact."""
        word = self.low.astype(f"{'uint' if dtype.kind == 'u' else 'int'}{_bits(self.low.dtype)}")
        low, high = INTEGER_RANGE[dtype]
        in_range = (word >= word.dtype.type(low)) & (word <= word.dtype.type(high))
        return word.astype(dtype), (self.high == DoubleWord.of(word).high) & in_range

    def as_float(self, dtype: np.dtype) -> jax.Array:
        # With the low word signed too, a small negative value is no difference of large ones.
        low = self.low.astype(f"int{_bits(self.low.dtype)}")
        high = (self.high - DoubleWord.of(low).high).astype(low.dtype)
        return high.astype(dtype) * 2.0 ** _bits(low.dtype) + low.astype(dtype)


def exact_total(add_up: AddUp, values: jax.Array, most: Size) -> DoubleWord:
    """Sums of at most ``most`` values each, by adding digits too short to overflow a word."""
    words = values.astype(sum_dtype(values.dtype))
    width = _digit_width(words.dtype, most)
    shifts = range(0, _bits(values.dtype), width)
    digit = np.array(2**width - 1, f"uint{_bits(words.dtype)}")
    lower = [_unsigned(words >> shift) & digit for shift in shifts[:-1]]
    sums = add_up([*lower, words >> shifts[-1]])
    return functools.reduce(DoubleWord.plus, map(DoubleWord.of, sums, shifts))


def exact_sum(add_up: AddUp, values: jax.Array, most: Size) -> Wrapped:
    dtype = sum_dtype(values.dtype)
    if sum_always_fits(values.dtype, most):
        return add_up([values.astype(dtype)])[0], None
    return exact_total(add_up, values, most).narrowed(dtype)


def sum_always_fits(dtype: np.dtype, most: Size) -> bool:
    return _bits(dtype) <= _digit_width(sum_dtype(dtype), most)


def exact_mean(total: DoubleWord, count: jax.Array, source: np.dtype) -> jax.Array:
    """Divide a sum of ``source`` values into a float: a whole part, and then the remainder."""
    count = jnp.broadcast_to(jnp.maximum(count, 1), total.low.shape)
    word, dtype = sum_dtype(source), inexact_dtype(source)
    whole = (total.as_float(dtype) / count.astype(dtype)).astype(word)
    remainder = total.minus(DoubleWord.product(whole, count.astype(word)))
    return whole.astype(dtype) + true_divide(remainder.as_float(dtype), count.astype(dtype))


def _digit_width(word: np.dtype, most: Size) -> int:
    largest = INTEGER_RANGE[index_dtype(most)][1]
    # No array has 2**56 elements, which leaves 64-bit words some room for an unknown size.
    return 8 * word.itemsize - (min(largest, 2**56) if is_symbolic(most) else most).bit_length()


def _bits(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def _unsigned(word: jax.Array) -> jax.Array:
    return word.astype(f"uint{_bits(word.dtype)}")
