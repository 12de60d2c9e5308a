"""A rounding to half precision passes through JAX's transformations. tests/gpu has its purpose."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import P
from jax.sharding import AxisType
from meshes import make_mesh

import jtensor as jt

X = np.float32([1 / 3, 2 / 3, 0.1, 7])
ROUNDED = X.astype(jnp.bfloat16).astype("float32").tolist()


def there_and_back(x):
    return jt.astype(jt.astype(x, "bfloat16"), "float32")


def test_transformations():
    assert jax.jit(jax.vmap(there_and_back))(X).tolist() == ROUNDED
    assert jax.jvp(there_and_back, [X], [X])[1].tolist() == ROUNDED
    assert jax.linear_transpose(there_and_back, X)(X)[0].tolist() == ROUNDED
    assert jt.checked(jax.checkpoint(there_and_back))(X).tolist() == ROUNDED
    with jax.disable_jit():
        assert there_and_back(X).tolist() == ROUNDED


def test_meshes():
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        x = jax.device_put(X, P("d"))
        for function in (there_and_back, jax.shard_map(there_and_back, out_specs=P("d"))):
            assert function(x).tolist() == ROUNDED
            assert jax.vmap(there_and_back)(x).sharding == x.sharding
            assert jax.jit(lambda x, f=function: jax.vjp(f, x)[1](x)[0])(x).tolist() == ROUNDED


def test_an_export_for_several_platforms():
    exported = jax.export.export(jax.jit(there_and_back), platforms=["cpu", "cuda", "tpu"])(X)
    assert "reduce_precision" in exported.mlir_module()
    assert exported.call(X).tolist() == ROUNDED
