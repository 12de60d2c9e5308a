"""Matrix products along long axes, and their gradients."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import gradient

import jtensor as jt


@pytest.mark.parametrize(("left", "right"), [((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2,))])
def test_accuracy_does_not_fall_with_length(left, right):
    rng, length = np.random.default_rng(0), 300_007
    x = np.float32(rng.uniform(size=(*left, 1))).repeat(length, -1)
    y = np.float32(rng.uniform(size=(1, *right))).repeat(length, 0)
    np.testing.assert_allclose(jt.matmul(x, y), x.astype(float) @ y.astype(float), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(2000, 2), (2000, 1, 2), (2000, 1)])
def test_half_precision_gradients_add_up_in_float32(shape, dtype):
    x, weights = jnp.full(shape, 3, dtype), jnp.ones((shape[-1], 2), dtype)
    for y in (weights, weights[:, 0], weights[None]):
        assert (gradient(lambda y: jt.matmul(x, y), y) == y.dtype.type(6000)).all()
