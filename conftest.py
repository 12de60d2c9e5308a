"""Settings shared by the tests, the docstring examples and the README's examples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True)
def _documented_setting(request, doctest_namespace):
    """Examples show what a user with JAX's default settings sees."""
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jt=jt)
    doctest_namespace.update(float_ops=jt.float_ops, interop=jt.interop)
    with jax.enable_x64(False):
        yield
