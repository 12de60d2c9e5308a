"""Arrays made from data or from one value."""

import numpy as np
import pytest
from harness import array, gradient
from outcomes import assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
def test_negative_zero_and_subnormals_are_stored():
    assert np.signbit(jt.full((), -0.0)) and not np.signbit(jt.full((), 0.0))
    assert jt.into_data(jt.full((), 1e-44)) == np.float32(1e-44)


@pytest.mark.usefixtures("x32")
def test_a_shape_that_would_abort_the_process():
    with pytest.raises(ValueError, match="zeros: .*bytes"):
        jt.zeros((2**40, 2**40))


@pytest.mark.usefixtures("x32")
def test_requires_grad():
    x = array([1, 2, 3])
    assert gradient(lambda v: jt.full_like(x, v), 2.0) == 0
    assert gradient(lambda v: jt.full_like(x, v, requires_grad=True), 2.0) == 3
    assert gradient(lambda x: jt.from_data(x, requires_grad=False), x).tolist() == [0] * 3
    assert gradient(lambda x: jt.from_data([x[0], 1.0, x[0]]), x).tolist() == [2, 0, 0]
    with pytest.raises(ValueError, match="requires_grad=True needs a float"):
        jt.zeros(2, "int32", None, True)


@pytest.mark.usefixtures("x32")
def test_dims_must_fit_the_largest_shape():
    lengths = array([1, 4], "int32")
    assert_refused(ValueError, "got 4", lambda d: jt.fill_padded(d, 1.0, (3, 3)), lengths)
