"""Linear functions can be transposed, as JAX's iterative solvers need."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

PLACES = np.arange(2048) % 2
LINEAR = {
    "mul": lambda x: jt.mul(x, 3),
    "sum": jt.sum,
    "cumsum": lambda x: jt.cumsum(x, 0),
    "matmul": lambda x: jt.matmul(x, jnp.ones((len(x), 2), x.dtype)),
    "index_add": lambda x: jt.index_add(jnp.zeros(9999, x.dtype), PLACES, x, 0),
    "pool": lambda x: jt.pool(x, PLACES + 1, 2, how="sum"),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", LINEAR)
def test_the_transpose_is_the_gradient(name, dtype):
    x = jnp.ones(len(PLACES), dtype)
    result, pull_back = jax.vjp(LINEAR[name], x)
    (transposed,) = jax.linear_transpose(LINEAR[name], x)(result)
    np.testing.assert_array_equal(transposed, pull_back(result)[0])
