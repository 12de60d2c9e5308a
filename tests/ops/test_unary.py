"""Functions of one element."""

import jax
import numpy as np
import pytest
from harness import array, gradient

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_abs_has_no_slope_at_zero():
    assert gradient(jt.abs, array([0, -1])).tolist() == [0, -1]


@pytest.mark.parametrize("outlier", [-0.0, 3e4, 1e30, np.inf, np.nan])
def test_sine_and_cosine_stay_accurate_at_their_zeros_and_far_out(outlier):
    rng = np.random.default_rng(0)
    x = np.concatenate([[outlier], np.arange(7600) * np.pi / 2, rng.normal(0, 9, 60_000)])
    x = x.astype("float32")
    with np.errstate(invalid="ignore"):
        sin, cos = np.sin(x.astype("float64")), np.cos(x.astype("float64"))
    for function, wanted in [(jt.sin, [sin, cos]), (jt.cos, [cos, -sin])]:
        result, pull_back = jax.vjp(function, x)
        np.testing.assert_allclose([result, *pull_back(np.ones_like(x))], wanted, rtol=4e-7)
    assert outlier or np.signbit(jt.sin(x)[0])
