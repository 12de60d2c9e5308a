"""Scatters and the gradients of reads, when many values meet in one place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import P
from jax.sharding import AxisType, NamedSharding
from meshes import make_mesh

import jtensor as jt

pytestmark = pytest.mark.usefixtures("x32")
SIZE = 100_003
PLACES = [3, pytest.param(50_000, marks=pytest.mark.slow), 150_000]
STEPS = np.arange(SIZE, dtype="int32")


def added(places, indices, values):
    return jt.index_add(jnp.zeros(places), indices, values, 0, mode="drop")


def added_along_rows(places, indices, values):
    rows = jnp.stack([jnp.zeros_like(indices), indices], 1)
    return jt.scatter_add(jnp.zeros((places, 2)), rows, values[:, None], 0, mode="drop")[:, 1]


def gradient_of(read):
    def pulled_back(places, indices, values):
        return jax.vjp(lambda x: read(x, indices, 0, mode="fill"), jnp.zeros(places))[1](values)[0]

    return pulled_back


def mapped(places, indices, values):
    return jax.vmap(added, (None, 0, None))(places, jnp.stack([STEPS, indices]), values)[1]


WAYS = {
    "index_add": added,
    "scatter_add": added_along_rows,
    "index_select": gradient_of(jt.index_select),
    "gather": gradient_of(jt.gather),
    "vmap": mapped,
}
COMPILED = {name: jax.jit(way, static_argnums=0) for name, way in WAYS.items()}


@pytest.mark.parametrize("places", PLACES)
@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=settings.default.max_examples // 4)
@given(
    period=st.sampled_from([1, 2, 3, 16, 64, 1000]),
    stop=st.sampled_from([0, 8000, SIZE]),
    value=st.sampled_from([0.1, 1.0, 201.0, 1e30]),
    first=st.sampled_from([1, 2**24]),
)
def test_sums_against_float64(way, places, period, stop, value, first):
    indices = np.random.default_rng(0).integers(-2, places + 2, SIZE, "int32")
    indices[:stop:period] = 1
    values = np.full(SIZE, value, "float32")
    values[0] *= first
    inside = (indices >= 0) & (indices < places)
    wanted = np.bincount(indices[inside], values[inside], places)
    np.testing.assert_allclose(COMPILED[way](places, indices, values), wanted, rtol=1e-4)


@pytest.mark.once
def test_more_ones_than_float32_can_count():
    assert jt.index_add(jnp.zeros(1), np.zeros(2 * 10**7, "int32"), 1, 0).item() == 2e7


@pytest.mark.parametrize("places", PLACES)
def test_a_crowded_scatter_and_read_are_still_linear_maps(places):
    indices, x = STEPS % 2, jnp.arange(1.0, places + 1)
    values = jnp.ones(SIZE)
    np.testing.assert_array_equal(
        jax.grad(lambda v: added(places, indices, v) @ x)(values), x[indices]
    )
    np.testing.assert_array_equal(
        jax.jvp(lambda x: jt.gather(x, indices, 0), (x,), (x,))[1], x[indices]
    )
    transposed = jax.linear_transpose(lambda x: jt.index_select(x, indices, 0), x)(values)[0]
    assert transposed[:3].tolist() == [50_002, 50_001, 0]


@pytest.mark.parametrize("read", [jt.index_select, jt.gather])
def test_the_gradient_of_a_mapped_read(read):
    """Each example has few indices, but with a shared table they all meet in one gradient."""
    indices, tables = np.zeros((500, 200), "int32"), jnp.zeros((500, 3))
    indices[7, 0] = 2

    def gradient(in_axes, x, indices):
        mapped = jax.vmap(lambda x, indices: read(x, indices, 0), in_axes)
        return jax.grad(lambda x: 0.1 * mapped(x, indices).sum())(x)

    counts = np.stack([np.bincount(row, minlength=3) for row in indices])
    for in_axes, operands, wanted in [
        ((None, 1), (tables[0], indices.T), counts.sum(0)),
        ((1, 0), (tables.T, indices), counts.T),
        ((0, None), (tables, indices[7]), counts[[7] * 500]),
    ]:
        found = jax.jit(gradient, static_argnums=0)(in_axes, *operands)
        np.testing.assert_allclose(found, 0.1 * wanted, rtol=1e-4)


def test_an_eager_gradient_compiles_once():
    gradient = jax.grad(lambda x: jt.gather(x, STEPS[:2000], 0).sum())
    gradient(table := jnp.zeros(5000))
    with compilations() as compiled:
        assert gradient(table).tolist() == [1] * 2000 + [0] * 3000
    assert compiled == []


@pytest.mark.parametrize(("length", "width"), [(5000, 32), (1999, 512)])
def test_the_gradient_of_a_wide_embedding_with_frequent_tokens(length, width):
    rng = np.random.default_rng(0)
    tokens = np.minimum(rng.zipf(1.5, (4, length)) - 1, 3999).astype("int32")
    slopes = np.float32(0.1) * np.arange(1, width + 1, dtype="float32")
    found = jax.grad(lambda x: (jt.index_select(x, tokens, 0) @ slopes).sum())(
        jnp.zeros((4000, width))
    )
    wanted = np.bincount(tokens.ravel(), minlength=4000)[:, None] * np.float64(slopes)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("places", PLACES)
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map", "vmap"])
def test_an_embedding_gradient_gathers_no_rows(kind, places):
    mesh = make_mesh(AxisType.Auto if kind == "Auto" else AxisType.Explicit)
    tokens = jax.device_put(STEPS[:100_000].reshape(4, -1) % 2, NamedSharding(mesh, P("d")))

    def look_up(table, tokens):
        return jt.index_select(table, tokens, 0)

    if kind == "shard_map":
        look_up = jax.shard_map(look_up, mesh=mesh, in_specs=(P(), P("d")), out_specs=P("d"))
    if kind == "vmap":
        look_up = jax.vmap(look_up, (None, 0))
    gradient = jax.jit(jax.grad(lambda *arguments: 0.1 * look_up(*arguments).sum()))
    with jax.set_mesh(mesh):
        program = gradient.lower(jnp.zeros((places, 2)), tokens).compile()
        found = program(jnp.zeros((places, 2)), tokens)
    np.testing.assert_allclose(np.asarray(found)[:3, 0], [5000, 5000, 0], rtol=1e-4)
    assert "all-gather" not in program.as_text()


@pytest.mark.slow
def test_a_symbolic_number_of_values():
    (size,) = jax.export.symbolic_shape("n")
    specs = jax.ShapeDtypeStruct((size,), "int32"), jax.ShapeDtypeStruct((size,), "float32")
    exported = jax.export.export(jax.jit(lambda i, v: added(2, i, v)))(*specs)
    found = exported.call(STEPS * 0, np.full(SIZE, 0.1, "float32"))
    np.testing.assert_allclose(found, [SIZE / 10, 0], rtol=1e-4)
