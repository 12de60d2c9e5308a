"""Padding."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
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


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_large_arrays_pad_with_copies(mode, dtype):
    x = np.random.default_rng(0).integers(-99, 99, (9, 8000)).astype(jnp.dtype(dtype))
    widths = [(8, 9), (0, 5)]
    sources = np.pad(np.arange(x.size).reshape(x.shape), widths, mode)
    np.testing.assert_array_equal(jt.pad(x, widths, mode=mode), x.flat[sources])
    counts = gradient(lambda x: jt.pad(x, widths, mode=mode), x)
    np.testing.assert_array_equal(np.ravel(counts), np.bincount(sources.ravel()))
