"""``clamp``."""

import math

import numpy as np
import pytest
from harness import array, gradient
from hypothesis import given
from hypothesis import strategies as st
from numpy import inf
from outcomes import assert_gives, assert_refused
from strategies import INTEGERS, held_by, numbers, stored

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
def test_integer_clamp():
    x = array([10, 200], "uint8")
    assert_gives([10, 200], jt.clamp, x, 0, 256, dtype="uint8")
    assert_gives([20, 200], jt.clamp, x, 20.0, inf, dtype="uint8")
    assert_gives([5, 3e9], jt.clamp, array([0, 3e9], "uint32"), array([5, -1], "int32"))
    assert_gives([10, 300], jt.clamp, x, array([-1, 300], "int32"))
    assert_refused(ValueError, "2.5", jt.clamp, x, 2.5)
    assert_refused(ValueError, "300", jt.clamp, x, 300)
    assert_refused(ValueError, "-1", lambda x, high: jt.clamp(x, max=high), x, -1)


@pytest.mark.usefixtures("x64")
@given(data=st.data(), dtype=st.sampled_from(INTEGERS), bounds=st.tuples(numbers, numbers))
def test_integer_clamp_is_exact_or_refused(data, dtype, bounds):
    low, high = bounds
    value = data.draw(held_by(dtype))
    whole = all(abs(b) == math.inf or (b == b and b == int(b)) for b in bounds)
    wanted = stored(min(max(value, low), high), dtype) if whole and low <= high else None
    if wanted is None:
        with pytest.raises(ValueError, match="^clamp: "):
            jt.clamp(array(value, dtype), low, high)
    else:
        assert jt.clamp(array(value, dtype), low, high).item() == wanted


@pytest.mark.usefixtures("x32")
def test_bounds_must_be_ordered():
    assert_refused(ValueError, "clamp: .*3 and 1", jt.clamp, array([2]), 3, 1)


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("limit", [jt.clamp, jt.maximum])
def test_a_limited_element_gets_zero_not_nan(limit):
    assert gradient(lambda x: jt.sqrt(limit(x, 0)), array([-1, 4])).tolist() == [0, 0.25]


@pytest.mark.usefixtures("x32")
def test_an_element_on_a_bound_keeps_its_gradient():
    assert gradient(lambda x: jt.clamp(x, 0, 1), array([0, 1, 2])).tolist() == [1, 1, 0]


@pytest.mark.usefixtures("x32")
def test_bounds_are_not_rounded_or_lost_on_their_way():
    assert_gives([1, 448], jt.clamp, array([1, 448], "float8_e4m3fn"), -np.inf, 1000)
    late = np.array([1_700_000_030.0])
    assert_gives([1_700_000_030], lambda x: jt.clamp(x, late), array([0], "int32"))
