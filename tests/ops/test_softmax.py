"""``softmax``, ``log_softmax`` and ``logsumexp``."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
from numpy import inf
from outcomes import assert_gives

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_half_precision_sums_in_float32():
    ones = jnp.ones(70_000, "float16")
    assert np.asarray(jt.softmax(ones), float).sum() == pytest.approx(1, abs=2e-3)
    assert jt.logsumexp(ones).item() == pytest.approx(1 + np.log(70_000), rel=1e-3)


@pytest.mark.usefixtures("x32")
def test_infinite_scores():
    row = array([-inf, -inf])
    for function, value in [(jt.softmax, [0, 0]), (jt.log_softmax, row), (jt.logsumexp, -inf)]:
        assert_gives(value, function, row)
        assert np.isfinite(gradient(function, row)).all()
    assert_gives(inf, jt.logsumexp, array([inf, 200]))
    assert_gives(1, lambda x: jt.argmax(x, where=np.array([False, True])), row)


def test_large_integers_keep_their_differences():
    x = array([1_700_000_000, 1_700_000_001, -(2**31)], "int32")
    np.testing.assert_allclose(jt.softmax(x), [1 / (1 + np.e), np.e / (1 + np.e), 0], rtol=1e-6)


def test_empty_rows_whose_reduction_xla_simplifies_away():
    empty = jnp.full(3, -inf, "float32")
    for function, wanted in [(jt.softmax, 0), (jt.log_softmax, -inf), (jt.logsumexp, -inf)]:
        assert (function(empty[None], 0) == wanted).all()
        stacked = jax.jit(lambda a, b, function=function: function(jnp.stack([a, b]), 0))
        assert (stacked(empty, empty) == wanted).all()
