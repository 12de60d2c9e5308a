"""A conversion rounds once, and refuses what its dtype cannot hold."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from hypothesis import given
from hypothesis import strategies as st
from outcomes import is_poison
from strategies import DTYPES, FLOATS, INTEGERS, held_by, limits, numbers, same, stored

import jtensor as jt


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", DTYPES)
@given(number=numbers)
def test_a_python_number_is_stored_exactly_or_refused(dtype, number):
    wanted = stored(number, dtype)
    if wanted is None:
        with pytest.raises(ValueError, match="must fit"):
            jt.full((), number, dtype)
    else:
        assert same(jt.full((), number, dtype).item(), wanted)


convert_traced = jax.jit(jt.from_data, static_argnums=1)


move_traced = jax.jit(
    lambda x, dtype: jt.slice_assign(jt.zeros(x.shape, dtype), [], x), static_argnums=1
)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("source", DTYPES)
@given(data=st.data())
def test_an_array_is_stored_exactly_or_refused(source, data):
    number = data.draw(held_by(source))
    x = array([number], source)
    for dtype in DTYPES:
        wanted = stored(number, dtype)
        if wanted is None:
            assert is_poison(convert_traced(x, dtype)).all()
            for origin in (x, np.asarray(x)):
                with pytest.raises(ValueError, match="must fit"):
                    jt.from_data(origin, dtype)
        else:
            assert same(jt.from_data(np.asarray(x), dtype).item(), wanted)
            assert same(convert_traced(x, dtype).item(), wanted)
        if source in INTEGERS and dtype in FLOATS:
            assert same(move_traced(x, dtype).item(), number if wanted == number else math.nan)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_numbers_beside_a_tie_or_the_overflow_threshold(dtype):
    """Random numbers seldom land where a second rounding, or a threshold, would show."""
    info = jnp.finfo(dtype)
    ties = [2**power + 2 ** (power - info.nmant - 1) for power in (25, 30, 45, 62)]
    threshold = float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2)
    integers = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    edges = [1 + float(info.eps) / 2, threshold]
    floats = [
        near for edge in edges for near in (math.nextafter(edge, 0), edge, edge * (1 + 2**-50))
    ]
    for number in integers + floats:
        wanted = stored(number, dtype)
        assert same(convert_traced(np.array([number]), dtype).item(), wanted or math.nan)
        assert wanted is None or jt.full((), number, dtype).item() == wanted


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_truncation_reaches_just_short_of_the_next_integer(source, dtype):
    low, high = limits(dtype)
    edges = np.array([float(low - 1), float(high + 1)], source)
    values = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    traced = jax.jit(jt.astype, static_argnums=1)(values, dtype)
    for value, result in zip(values, np.asarray(traced), strict=True):
        x = jnp.asarray(np.array([0, value], source))
        if low <= int(value) <= high:
            assert jt.astype(x, dtype).tolist() == [0, int(value)] == [0, result]
        else:
            assert is_poison(result)
            with pytest.raises(ValueError, match="must fit"):
                jt.astype(x, dtype)


@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("others", [[1, 0], [-1, -0.0], [-2, 3]])
@pytest.mark.parametrize("bad", [128, -160, math.nan, -math.nan, math.inf, -math.inf])
def test_one_value_beyond_an_integer_dtype_is_found_among_any_others(source, others, bad):
    assert jt.astype(array([-128, *others], source), "int8").tolist() == [-128, *others]
    with pytest.raises(ValueError, match="must fit int8"):
        jt.astype(array([*others, bad], source), "int8")


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn", "float8_e5m2"])
def test_a_rounding_keeps_the_subnormals_and_the_largest_value(dtype):
    info = jnp.finfo(dtype)
    x = np.float32([info.smallest_subnormal, info.max]) * np.float32(1.0001)
    there_and_back = jax.jit(lambda x: jt.astype(jt.astype(x, dtype), "float32"))
    assert there_and_back(x).tolist() == [float(info.smallest_subnormal), float(info.max)]
