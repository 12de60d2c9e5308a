"""Reshaping, joining and tiling."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import small_arrays

import jtensor as jt


def test_large_arrays_join():
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=(rows, 300)).astype("float32") for rows in (300, 257)]
    result, pull_back = jax.vjp(jt.cat, parts)
    np.testing.assert_array_equal(result, np.concatenate(parts))
    np.testing.assert_array_equal(pull_back(result)[0][1], parts[1])


@pytest.mark.usefixtures("x64")
@given(x=small_arrays, chunks=st.integers(1, 6), data=st.data())
def test_cat_undoes_chunk(x, chunks, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    pieces = jt.chunk(x, chunks, axis)
    assert len(pieces) <= chunks
    np.testing.assert_array_equal(jt.cat(pieces, axis), x)
