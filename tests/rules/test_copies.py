"""The gradients of an element's copies add up in float32."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient

import jtensor as jt


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize(
    "copy",
    [
        lambda x: jt.gather(x, np.zeros(1000, "int32"), 0),
        lambda x: jt.index_select(x, np.zeros(1000, "int32"), 0),
        lambda x: jt.tile(x, 1000, 0),
        lambda x: jt.pad(x, [(999, 0)], mode="edge"),
        lambda x: jt.pad(jnp.ones(5000, x.dtype), [(1000, 0)], x[0]),
        lambda x: jt.fill([1000], x[0]),
        lambda x: jt.add(x, jnp.ones(1000, x.dtype)),
    ],
)
def test_gradients_of_copies(copy):
    assert gradient(copy, array([1], "bfloat16")).tolist() == [1000]
