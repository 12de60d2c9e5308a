"""Python numbers as arguments."""

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt


def test_a_much_used_scalar_suits_every_caller():
    x = jnp.ones(2, "float32")
    for value in (0.0, -0.0, 0.25):
        with jax.default_device(jax.devices("cpu")[1]):
            results = [jt.full_like(x, value) for _ in range(40)]
        results += [jax.jit(lambda x, v=value: jt.full_like(x, v))(x), jt.full_like(x, value)]
        assert {np.asarray(each).tobytes() for each in results} == {
            np.float32([value] * 2).tobytes()
        }
        assert len({each.unsafe_buffer_pointer() for each in results}) == len(results)
        assert jt.full(2, value).device == x.device
