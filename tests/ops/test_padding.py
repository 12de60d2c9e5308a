"""Padding."""

import numpy as np
import pytest
from harness import array
from hypothesis import assume, given
from hypothesis import strategies as st
from strategies import small_arrays

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_padding_never_crops():
    x = array([1, 2])
    for call in (lambda: jt.pad_constant_like(x[:1], x), lambda: jt.pad_to(x, [1])):
        with pytest.raises(ValueError, match="larger on axis 0"):
            call()
    with pytest.raises(ValueError, match="negative"):
        jt.pad(x, [(0, -1)])


@pytest.mark.usefixtures("x64")
@given(
    x=small_arrays, data=st.data(), mode=st.sampled_from(["constant", "edge", "reflect", "wrap"])
)
def test_pad_then_slice_is_the_identity(x, data, mode):
    assume(x.size or mode == "constant")
    widths = [data.draw(st.tuples(st.integers(0, 6), st.integers(0, 6))) for _ in x.shape]
    padded = jt.pad(x, widths, mode=mode)
    np.testing.assert_array_equal(padded, np.pad(x, widths, mode))
    ranges = [(before, before + n) for (before, _), n in zip(widths, x.shape, strict=True)]
    np.testing.assert_array_equal(jt.slice(padded, ranges), x)
