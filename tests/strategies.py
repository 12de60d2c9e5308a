"""Generated numbers and arrays, and exact arithmetic that says what each dtype makes of them.

HYPOTHESIS_PROFILE=long tries many more.
"""

import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


FLOATS = ["bfloat16", "float16", "float32", "float64"]


DTYPES = INTEGERS + FLOATS


@st.composite
def near_a_boundary(draw):
    """A number beside a power of two, or beside a tie between two floats of some dtype."""
    exponent = draw(st.sampled_from([0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127, 128, -14, -126]))
    number = Fraction(2) ** exponent
    for places in ([8, 9, 11, 12, 24, 25, 53], [26, 30, 40, 52, 60]):
        number += draw(st.integers(-1, 1)) * Fraction(2) ** (
            exponent - draw(st.sampled_from(places))
        )
    number = (number + draw(st.integers(-1, 1))) * draw(st.sampled_from([1, -1]))
    return int(number) if number.denominator == 1 and draw(st.booleans()) else float(number)


numbers = near_a_boundary() | st.integers() | st.floats() | st.booleans()


small_arrays = hnp.arrays(
    "float64", hnp.array_shapes(max_dims=3, min_side=0, max_side=4), elements=st.integers(-9, 9)
)


def rounded(number, dtype):
    """Round to nearest, ties to even, in exact arithmetic; infinity on overflow."""
    if number == 0 or number != number or abs(number) == math.inf:
        return float(number)
    info, exact = jnp.finfo(dtype), Fraction(number)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    quantum = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(exact / quantum) * quantum
    return (
        float(nearest) if abs(nearest) <= float(info.max) else math.inf * (1 if exact > 0 else -1)
    )


def limits(dtype):
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def stored(number, dtype):
    """What the dtype must hold for a number, or None if it must refuse."""
    if dtype in FLOATS:
        nearest = rounded(number, dtype)
        return None if math.isinf(nearest) and abs(number) != math.inf else nearest
    low, high = limits(dtype)
    return int(number) if low <= number <= high and number == int(number) else None


def held_by(dtype):
    """Values of a dtype, without the subnormals that XLA reads as zero."""
    if dtype in FLOATS:
        tiny = float(jnp.finfo("float32").tiny)
        return numbers.map(lambda n: rounded(n, dtype)).map(lambda n: 0.0 if abs(n) < tiny else n)
    low, high = limits(dtype)
    whole = numbers.filter(lambda n: abs(n) < math.inf)
    return whole.map(lambda n: min(max(int(n), low), high))


def same(a, b):
    return a == b or (a != a and b != b)
