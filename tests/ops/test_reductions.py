"""Sums, means and variances."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from numpy import nan
from outcomes import assert_gives, assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_half_precision_sums_in_float32():
    ones = jnp.ones(70_000, "float16")
    assert_gives(1, jt.mean, ones)
    assert_gives(0, jt.var, ones)
    assert_gives(4096, lambda x: jt.cumsum(x, 0)[4095], ones.astype("bfloat16"))


@pytest.mark.usefixtures("x32")
def test_a_negative_correction_is_refused():
    assert_refused(ValueError, "-1", lambda c: jt.var(array([1, 2]), correction=c), -1.0)


@pytest.mark.usefixtures("x32")
def test_variance_needs_more_elements_than_the_correction():
    mask = np.tri(3, 2, -1, bool)
    x = array([[1, 3]] * 3)
    assert_gives([0, nan, 2], lambda x: jt.var(x, 1, where=mask, correction=1), x)
