"""How a pass is split over a mesh. Plain JAX stands in for the kernels, to run on CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from meshes import make_mesh

from jtensor._attention.hopper.layout import Operands, Results
from jtensor._attention.hopper.sharding import on_each_device


def stand_in(operands):
    def attend(key):
        output = jax.nn.dot_product_attention(operands.query, key, operands.value)
        return output * operands.scale[:, None, None, None]

    output, pull_back = jax.vjp(attend, operands.key)
    return Results(output=output, d_key=pull_back(output)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key_heads", "of_rows", "of_heads", "own_shape"),
    [
        (4, "b", "a", (2, 5, 6, 8)),
        (4, None, ("b", "a"), (4, 5, 3, 8)),
        (1, "a", "b", (2, 5, 6, 8)),
        (2, None, ("a", "b"), (4, 5, 3, 8)),
        (3, None, ("b", "a"), (4, 5, 3, 8)),
    ],
)
def test_gives_the_one_device_result(
    has_mosaic, promoting, key_heads, of_rows, of_heads, own_shape
):
    """Heads are cut from one sharded axis, as in a model, so keys may use part of a mesh axis."""
    seen = []

    def own_part(operands):
        seen.append(operands.query.shape)
        return stand_in(operands)

    def run(call, *projected):
        query, key, value = (each.reshape(4, 5, -1, 8) for each in projected)
        return call(Operands(query, key, value, jnp.arange(4, dtype="float32"), *[None] * 5))

    def on_mesh(operands):
        return on_each_device(own_part, Results(output=True, d_key=True), operands)

    rng = np.random.default_rng(0)
    projected = [rng.standard_normal((4, 5, 8 * n), "float32") for n in (12, key_heads, key_heads)]
    mesh = make_mesh(AxisType.Auto, (2, 2), ("a", "b"))
    sharded = jax.device_put(projected, NamedSharding(mesh, P(of_rows, None, of_heads)))
    compiled = jax.jit(run, static_argnums=0)
    with jax.default_matmul_precision("highest"):
        got, expected = compiled(on_mesh, *sharded), compiled(stand_in, *projected)
    assert seen[-1] == own_shape
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), got, expected)
