"""Arithmetic on two operands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
from outcomes import assert_gives, assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
@pytest.mark.parametrize("operation", [jt.add, jt.sub, jt.mul, jt.pow, jt.minimum])
def test_a_scalar_must_fit_the_integer_array(operation):
    assert_refused(ValueError, "300", operation, array([1], "uint8"), 300)
    assert_refused(ValueError, "-1", operation, -1, array([1], "uint8"))


@pytest.mark.usefixtures("x32", "promoting")
def test_division_is_true():
    assert_gives([1, 2], jt.div, array([41, 82]), 41)
    assert_gives([1], jt.div, array([41], "int32"), 41.0)
    assert_gives(1, jt.mean, array([1] * 41))
    assert_gives([1], lambda x: jt.pool(x, jnp.ones(41, "int32"), 1), array([1] * 41))
    assert_gives([1, 2], jax.vmap(jt.div, (0, None)), array([41, 82]), 41.0)
    assert_gives([1, 2], lambda y: jt.div(np.float32([41, 82]), y), 41.0)
    assert_gives([[1, 2]], jt.div, array([[41, 82]]), 41)
    assert_gives([1, 1], lambda y: jt.div(jt.full(2, y), y), 41.0)
    assert_gives([1, 1], lambda one: jt.mean(jt.full((2, 41), one), 1), 1.0)
    x = np.arange(1, 5000, dtype="float32")
    assert_gives(x / 41 / 7, lambda x: jt.div(jt.div(x, 41), 7), x)
    assert_gives(x / np.sqrt(x + 1), lambda x, y: jt.div(x, jt.sqrt(y)), x, x + 1)


def test_division_is_true_when_fused_with_a_sum():
    rows = np.zeros((999, 128), "float32")
    rows[:, 0] = np.arange(1, 1000)
    shares = jax.jit(lambda x: jt.div(x, jt.sum(x, 1, keepdims=True)))(rows)
    assert (shares[:, 0] == 1).all()


def test_a_square():
    x = array([-3, 0.5, np.inf], "bfloat16")
    assert_gives([9, 0.25, np.inf], lambda x: jt.mul(x, x), x, dtype="bfloat16")
    assert gradient(lambda x: jt.mul(x, x), x).tolist() == [-6, 1, np.inf]


@pytest.mark.usefixtures("x32", "promoting")
def test_integer_powers_use_the_whole_exponent():
    assert_gives([0, 1, 1], jt.pow, array([0, 1, -1], "int32"), 64)
    assert_gives([-1], jt.pow, array([-1]), array([2**24 + 1], "int32"))


@pytest.mark.usefixtures("x32")
def test_a_scalar_operand_of_half_precision_is_float32():
    assert_gives([100.0625, 0], jt.mul, array([0.001, 0], "float16"), 1e5, dtype="float16")


@pytest.mark.usefixtures("x32")
def test_negative_integer_powers():
    assert_refused(ValueError, "got -1", jt.pow, 3, array([-1, 2], "int32"), poisoned=[1, 0])


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("zero", [0.0, 0, np.zeros(3, "float32")])
def test_zeroth_power(zero):
    assert gradient(lambda x: jt.pow(x, zero), array([0, 2, -1])).tolist() == [0, 0, 0]


@pytest.mark.usefixtures("x32")
def test_a_tie_shares_the_gradient():
    assert gradient(lambda x: jt.maximum(x, 1), array([1])).tolist() == [0.5]


@pytest.mark.parametrize("odd", [2**24 + 1, -(2**24) - 1, 2**31 - 1])
def test_a_large_odd_exponent_keeps_the_sign(odd):
    x = array([-1, 1])
    assert_gives([-1, 1], jt.pow, x, odd)
    assert_gives([1, 1], jt.pow, x, odd - 1)
    assert jt.pow(x, float(odd)).tolist() == jt.pow(x, odd * 3**40).tolist() == [-1, 1]
    assert gradient(lambda x: jt.pow(x, odd), x).tolist() == [np.float32(odd)] * 2


@pytest.mark.usefixtures("promoting")
@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_false_does_not_hide_nan(junk):
    x, off = array([junk, 1]), np.zeros(2, bool)
    assert_gives([np.nan, 0], jt.mul, x, off)
    assert_gives([np.nan, 0], jt.mul, x, False)
    assert_gives([np.nan, 0], lambda x, m: jt.mul(m.astype(x.dtype), x), x, off)
    assert_gives(np.nan, jt.matmul, x, off)
    assert_gives([[np.nan] * 2, [0, 0]], jt.matmul, x[:, None], off[None])


@pytest.mark.usefixtures("promoting")
def test_a_product_with_a_mask_does_not_excuse_a_bad_index():
    def loss(x, i):
        return jt.sum(jt.mul(jt.index_select(x, i, 0), jt.greater_equal(i, 0)))

    value, slopes = jax.jit(jax.value_and_grad(loss))(array([1, 2, 3]), np.array([0, -100]))
    assert np.isnan(value)
    assert np.isnan(slopes).any()
