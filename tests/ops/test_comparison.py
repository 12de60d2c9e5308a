"""Comparisons are exact across dtypes."""

import jax
import numpy as np
import pytest
from cases.comparison import RELATIONS
from harness import array
from hypothesis import assume, given
from hypothesis import strategies as st
from outcomes import assert_gives
from strategies import DTYPES, FLOATS, held_by, numbers, rounded, stored

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
def test_comparisons_are_exact():
    assert_gives([True, True], jt.less, array([0, 200], "uint8"), 256)
    assert_gives([True], jt.greater, array([3e9], "uint32"), array([1], "int32"))
    assert_gives([True, False], jt.less, array([2, -2], "int8"), array([2.5, -2.5]))
    assert_gives([True], jt.greater, array([16777217], "int32"), 16777216.0)
    assert_gives([False], jt.equal, array([16777217], "int32"), array([16777216]))
    assert_gives([True], lambda x: jt.less(x, np.int64(2**40)), array([1], "int32"))


@pytest.mark.usefixtures("x32", "promoting")
def test_a_scalar_is_rounded_to_the_float_array():
    for dtype in ("float32", "float16", "bfloat16"):
        assert_gives([True], jt.equal, array([0.1], dtype), 0.1)
        assert_gives([True], jt.less_equal, 0.1, array([0.1], dtype))


@jax.jit
def all_relations(x, y):
    return [getattr(jt, name)(x, y) for name in RELATIONS]


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("left", DTYPES)
@given(data=st.data())
def test_comparisons_are_exact_for_every_pair_of_dtypes(left, data):
    a = data.draw(held_by(left))
    for right in DTYPES:
        twin = stored(a, right)
        others = [data.draw(held_by(right)), twin if twin and abs(twin) > 1e-37 else 0]
        results = all_relations(array([a], left), array(others, right))
        assert [r.tolist() for r in results] == [
            [f(a, b) for b in others] for f in RELATIONS.values()
        ]


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", DTYPES)
@given(data=st.data(), number=numbers, name=st.sampled_from(sorted(RELATIONS)))
def test_comparisons_with_a_scalar(dtype, data, number, name):
    meant = rounded(number, dtype) if dtype in FLOATS else number
    assume(not 0 < abs(meant) < 1e-37)
    values = [data.draw(held_by(dtype)), stored(number, dtype) or 0]
    x, relation = array(values, dtype), RELATIONS[name]
    assert getattr(jt, name)(x, number).tolist() == [relation(v, meant) for v in values]
    assert getattr(jt, name)(number, x).tolist() == [relation(meant, v) for v in values]


@pytest.mark.usefixtures("x32")
def test_wide_host_floats_are_compared_before_they_narrow():
    early, late = 1_700_000_001, np.array([1_700_000_030.0])
    for earlier in (np.array([early]), np.array([early], float), array([early], "int32"), early):
        assert jt.less(earlier, late).tolist() == jt.greater(late, earlier).tolist() == [True]
        assert jt.greater_equal(earlier, late).tolist() == [False]
    assert_gives([True], lambda x: jt.less(x, late), array([early], "int32"))
    assert jt.equal(array([0.1]), np.array([0.1])).tolist() == [True]


@pytest.mark.parametrize("beyond", [1000, 1e30, np.inf])
def test_a_scalar_beyond_a_float_that_has_no_infinity(beyond):
    x = array([1, 448], "float8_e4m3fn")
    assert_gives([True, True], jt.less, x, beyond)
    assert_gives([True, True], jt.less, -beyond, x)
    assert_gives([False, False], jt.equal, x, beyond)
