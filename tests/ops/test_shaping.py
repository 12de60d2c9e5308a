"""Reshaping, joining and tiling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations, gradient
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


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize(("times", "axis"), [(3, 0), (3, 1), (64, 2), (65, 2)])
def test_large_tiles(dtype, times, axis):
    x = np.random.default_rng(0).integers(-9, 9, (40, 30, 20)).astype(jnp.dtype(dtype))
    np.testing.assert_array_equal(jt.tile(x, times, axis), np.concatenate([x] * times, axis))
    if dtype != "int8":
        assert (np.asarray(gradient(lambda x: jt.tile(x, times, axis), x)) == times).all()


def test_an_eager_gradient_of_a_cpu_form_compiles_once():
    x = jnp.ones((300, 300))
    gradient(lambda x: jt.tile(x, 3, 1), x)
    with compilations() as compiled:
        gradient(lambda x: jt.tile(x, 3, 1), x)
    assert compiled == []
