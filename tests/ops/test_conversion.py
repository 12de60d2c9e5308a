"""Casts, and what is differentiated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from numpy import inf, nan
from outcomes import assert_gives, assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_casts():
    x = array([nan, inf, 2.0**31, 1.9])
    assert_refused(ValueError, "nan", lambda x: jt.astype(x, "int32"), x, poisoned=[1, 1, 1, 0])
    assert_refused(ValueError, "300", lambda x: jt.astype(x, "uint8"), array([300], "int32"))
    assert_refused(ValueError, "1j", lambda x: jt.astype(x, float), array([1j], "complex64"))
    assert_gives([0, 255], lambda x: jt.astype(x, "uint8"), array([-0.9, 255.9]))
    assert_gives([inf], lambda x: jt.astype(x, "float16"), array([1e6]))


@pytest.mark.usefixtures("x32")
def test_a_check_on_a_large_array_names_the_first_culprit():
    x = np.zeros((100, 100), "float32")
    x[50, 70], x[60, 1] = 300, 400
    call = lambda x: jt.astype(x, "uint8")  # noqa: E731
    assert_refused(ValueError, "got 300.0", call, jnp.asarray(x), poisoned=x > 0)


@pytest.mark.usefixtures("x32")
def test_is_require_grad_sees_through_jit():
    probe = jax.jit(lambda x, y: jnp.where(jt.float_ops.float_is_require_grad(x), y, 0))
    assert probe(2.0, 5.0) == 0
    assert jax.value_and_grad(probe, 0)(2.0, 5.0)[0] == 5
    assert jax.value_and_grad(probe, 1)(2.0, 5.0)[0] == 0
