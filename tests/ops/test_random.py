"""Random draws."""

import jax
import numpy as np
import pytest
from outcomes import assert_refused

import jtensor as jt

KEY = np.array([0, 7], "uint32")


@pytest.mark.usefixtures("x32")
def test_parameters_out_of_range_are_refused():
    assert_refused(ValueError, "5.0 and 1.0", lambda a, b: jt.rand(KEY, 2, low=a, high=b), 5, 1)
    assert_refused(ValueError, "-1.0", lambda std: jt.randn(KEY, 2, std=std), -1.0)
    assert_refused(ValueError, "1.5", lambda p: jt.bernoulli(KEY, 2, p=p, dtype=float), 1.5)


@pytest.mark.usefixtures("x32")
def test_normal_draws_keep_their_tails():
    draws = np.asarray(jt.randn(KEY, 10**6, dtype="bfloat16"), float)
    assert len(np.unique(draws)) > 2000
    assert draws.max() > 4
    assert draws.std() == pytest.approx(1, abs=0.01)


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("low", "high"), [(1000, 1008), (0, 1), (-1, 0), (-6e4, 6e4)])
def test_uniform_draws_stay_in_their_interval(dtype, low, high):
    draws = np.asarray(jt.rand(KEY, 10**6, low=low, high=high, dtype=dtype), float)
    assert low <= draws.min() < draws.max() < high
    assert draws.mean() == pytest.approx((low + high) / 2, abs=(high - low) / 7)


@pytest.mark.usefixtures("x32")
def test_extreme_uniform_intervals():
    assert jt.rand(KEY, 10**6, low=1000, high=1001).max() < 1001
    draws = np.asarray(jt.rand(KEY, 1000, low=-3e38, high=3e38), float)
    assert 400 < (draws < 0).sum() < 600


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("partitionable", [True, False])
def test_draws_are_those_of_jax(impl, partitionable):
    key, shape = jax.random.key(2**31 - 5, impl=impl), (30, 7, 50)
    with jax.threefry_partitionable(partitionable):
        wanted = jax.random.uniform(key, shape, "float32")
        np.testing.assert_array_equal(jt.rand(key, shape, dtype="float32"), wanted)
        wanted = jax.random.normal(key, shape, "float32")
        np.testing.assert_allclose(jt.randn(key, shape, dtype="float32"), wanted, rtol=1e-6)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_float64_draws_are_those_of_jax(impl):
    key, shape = jax.random.key(3, impl=impl), (70, 50)
    np.testing.assert_array_equal(jt.rand(key, shape), jax.random.uniform(key, shape))
    np.testing.assert_allclose(jt.randn(key, shape), jax.random.normal(key, shape), rtol=1e-14)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("high", [1.0, -1.0, 1.5, 3.0, -2 + 2**-52, 2.0**900, 1e-200])
def test_a_float64_interval_of_two_values_gives_both(high):
    last = np.nextafter(high, -np.inf)
    first = np.nextafter(last, -np.inf)
    assert np.unique(jt.rand(KEY, 99, low=first, high=high)).tolist() == [first, last]


@pytest.mark.parametrize("p", [0.0, 0.001, 0.3, 0.5, 1 - 2**-24, 1.0])
def test_an_ordinary_probability_keeps_the_draws_of_jax(p):
    np.testing.assert_array_equal(
        jt.bernoulli(KEY, 10**5, p=p), jax.random.bernoulli(KEY, p, (10**5,))
    )


@pytest.mark.slow
@pytest.mark.usefixtures("x32")
def test_a_tiny_probability_is_not_rounded_up_to_a_step_of_the_draws():
    def count(p):
        return jt.bernoulli(jax.random.key(0), 6 * 10**7, p=p).sum()

    assert count(1e-12) == 0
    assert count(1e-4) == pytest.approx(6000, abs=300)


@pytest.mark.usefixtures("x32")
def test_a_probability_between_two_steps_of_the_bits_is_met_in_proportion():
    """With p a quarter of a step above an element's own bits, it is 1 for a quarter of the keys."""

    def at_the_least_bits(key):
        bits = jax.random.bits(key, (4096,), "uint32")
        p = (bits.min().astype("float32") + 0.25) / 2.0**32
        return jt.bernoulli(key, 4096, p=p)[bits.argmin()], bits.min() < 2**21

    ones, exact = jax.jit(jax.vmap(at_the_least_bits))(jax.random.split(jax.random.key(0), 1000))
    assert np.asarray(ones)[exact].mean() == pytest.approx(0.25, abs=0.05)
