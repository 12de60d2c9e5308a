"""Largest and smallest elements, and their positions."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
from numpy import inf, nan

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_gradients_at_ties():
    ties = array([3, 1, 3])
    assert gradient(jt.max, ties).tolist() == [0.5, 0, 0.5]
    assert gradient(lambda x: jt.max_with_indices(x, 0)[0], ties).tolist() == [1, 0, 0]
    assert gradient(jt.float_ops.float_max, ties).tolist() == [1, 0, 0]


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(8,), (8192,), (300, 700), (2, 5000), (5000, 2)])
def test_nan_propagates_through_extremes(shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype("float32")
    x.flat[[1, 2]], x.flat[[5, x.size // 2, x.size - 2]] = [inf, -inf], nan
    on_device = jnp.asarray(x, dtype)
    for axis in (None, *range(x.ndim)):
        for name in ("max", "min", "argmax", "argmin"):
            result = getattr(jt, name)(on_device, axis)
            np.testing.assert_array_equal(result.tolist(), getattr(np, name)(x, axis))
    assert np.isnan(jt.pool(on_device.ravel(), np.ones(x.size, "int32"), 1, how="max").item())


@pytest.mark.parametrize("shape", [(300, 320), (257, 331), (3, 50_257), (70_001,), (2, 300, 151)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_the_first_extreme_is_found(shape, dtype):
    rng = np.random.default_rng(0)
    lowest = np.full(shape, -np.inf if dtype == "float32" else -128).astype(dtype)
    for x in (rng.integers(-99, 99, shape).astype(dtype), lowest):
        for axis in (None, *range(x.ndim)):
            np.testing.assert_array_equal(jt.argmax(x, axis), x.argmax(axis))
        np.testing.assert_array_equal(jt.min_with_indices(x, -1), [x.min(-1), x.argmin(-1)])


def test_short_rows_of_large_integers():
    x = np.random.default_rng(0).integers(2**31 - 99, 2**31, (4000, 20)).astype("int32")
    for rows in (x, ~x, x.astype("uint32") * np.uint32(2)):
        np.testing.assert_array_equal(jt.max(rows, 1), rows.max(1))
        np.testing.assert_array_equal(jt.argmin(rows, 1), rows.argmin(1))
