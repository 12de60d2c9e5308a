"""Shapes that are values."""

import pytest
from harness import array
from outcomes import assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_dims_must_fit_the_largest_shape():
    lengths = array([1, 4], "int32")
    assert_refused(ValueError, "got 4", lambda d: jt.fill_padded(d, 1.0, (3, 3)), lengths)
