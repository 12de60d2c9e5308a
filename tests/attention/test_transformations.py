"""The tiled back end under JAX's transformations, on meshes and through export."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from attention_cases import BANDED, CASES, KEYS, PACKED, Setup, normal, runs
from harness import compilations
from jax import P
from jax.sharding import AxisType, NamedSharding
from meshes import each_axis_type, make_mesh
from processes import run_together

import jtensor as jt

pytestmark = pytest.mark.slow
TILED = Setup("tiled", tolerance=5e-5)
Q, K, V, COTANGENT, _ = TILED.operands(CASES["packed"])
SLOPES = np.float32([0.02, 0.005])


def assert_close(found, wanted):
    TILED.assert_close(*jax.device_get((found, wanted)))


def layer(q, k, v, slopes, ids, implementation="tiled", **options):
    """With a trained bias function and a mask function."""
    return jt.attention(
        q, k, v, ids, causal=True, implementation=implementation,
        bias=lambda row, head, i, j: slopes[head] * (j - i).astype(slopes.dtype),
        mask=lambda row, head, i, j: (i + j) % 5 != 0, **options,
    )  # fmt: skip


def with_gradients(function, *arrays, cotangent=COTANGENT):
    result, pull_back = jax.vjp(function, *arrays)
    return result, *pull_back(cotangent)


def step(function, **options):
    def run(q, k, v, slopes, ids, cotangent):
        attend = functools.partial(function, ids=ids, **options)
        return with_gradients(attend, q, k, v, slopes, cotangent=cotangent)

    return run


ARGUMENTS = Q, K, V, SLOPES, PACKED, COTANGENT


@functools.cache
def reference():
    return jax.jit(step(layer, implementation="dense"))(*ARGUMENTS)


def mapped(q, k, v, slopes, ids):
    return jax.vmap(layer, (0, 0, 0, None, 0))(q, k, v, slopes, ids)


def in_layers(q, k, v, slopes, ids):
    """Two halves, with windows that hide nothing."""

    def half(total, window):
        return total + jax.checkpoint(layer)(q, k, v, slopes, ids, window=window) / 2, None

    return jax.lax.scan(half, jnp.zeros_like(COTANGENT), jnp.array([KEYS, 2**30]))[0]


@pytest.mark.parametrize("function", [mapped, in_layers])
def test_inside_transformations(function):
    assert_close(jt.checked(step(function))(*ARGUMENTS), reference())


def test_gradients_for_each_example_of_what_the_examples_share():
    def each(implementation):
        def one(q, slopes, cotangent):
            def attend(q, k, v, table):
                def bias(row, head, i, j):
                    return table[j % 7] * slopes[head]

                return jt.attention(q, k, v, mask=BANDED, bias=bias, implementation=implementation)

            return with_gradients(attend, q, K[0], V[0], normal(7), cotangent=cotangent)

        return jax.jit(jax.vmap(one))(Q, normal(2, 2), COTANGENT)

    assert_close(each("tiled"), each("dense"))


def test_eager_calls_compile_nothing_for_new_values_or_functions():
    def call(slopes, *arguments, **options):
        return step(layer, **options)(Q, K, V, jnp.asarray(slopes), *arguments)

    call(2 * SLOPES, PACKED[::-1], COTANGENT, window=3, offset=1, scale=1)
    with compilations() as compiled:
        found = call(SLOPES, PACKED, COTANGENT, window=999, offset=0, scale=8**-0.5)
    assert compiled == []
    assert_close(found, reference())


def test_other_derivatives_are_right_or_raise():
    def gradient(implementation):
        def loss(q):
            return (jt.attention(q, K, V, causal=True, implementation=implementation) ** 2).sum()

        return jax.jit(jax.grad(loss))

    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda q: jt.attention(q, K, V), (Q,), (Q,))
    with pytest.raises((ValueError, NotImplementedError)):
        jax.grad(lambda q: gradient("tiled")(q).sum())(Q)
    assert_close(*(jax.jvp(gradient(each), (Q,), (Q,)) for each in ("tiled", "dense")))


def test_a_remat_policy_that_saves_the_name_spares_the_forward_loop():
    def exponentials(*saved):
        policy = jax.checkpoint_policies.save_only_these_names(*saved)
        attend = jax.checkpoint(lambda q: jt.attention(q, K, V, causal=True), policy=policy)
        lowered = jax.jit(jax.value_and_grad(lambda q: (attend(q) ** 2).sum())).lower(Q)
        return lowered.compile().as_text().count(" exponential(")

    assert exponentials("attention") < exponentials()


@pytest.mark.parametrize("name", ["mask", "bias"])
def test_checks_in_a_function_reach_checked_and_see_no_made_up_index(name):
    def loss(q, table):
        def function(row, head, i, j):
            found = jt.index_select(table, i, 0) + jt.index_select(table, j, 0)
            return found > -9 if name == "mask" else found

        return jt.attention(q, K, V, **{name: function}).sum()

    checked = jt.checked(jax.value_and_grad(loss, (0, 1)))
    assert np.isfinite(checked(Q, normal(KEYS))[0])
    with pytest.raises(IndexError, match="index_select: .*got 300"):
        checked(Q, normal(KEYS - 1))


@each_axis_type
@pytest.mark.parametrize("way", ["jit", "vmap", "shard_map"])
def test_rows_and_heads_stay_sharded(axis_type, way):
    mesh, by_head = make_mesh(axis_type, (2, 2), ("d", "e")), P("d", None, "e")
    specs = [*[by_head] * 3, P("e") if way == "shard_map" else P(), P("d"), by_head]
    arguments = jax.device_put(list(ARGUMENTS), [NamedSharding(mesh, each) for each in specs])
    in_shards = jax.shard_map(layer, mesh=mesh, in_specs=(*specs[:5],), out_specs=by_head)
    function = {
        "jit": layer,
        "vmap": mapped,
        "shard_map": lambda *arrays, ids: in_shards(*arrays, ids),
    }[way]
    with jax.set_mesh(mesh):
        program = jax.jit(step(function)).lower(*arguments).compile()
    found = program(*arguments)
    assert_close(found, reference())
    assert "all-gather" not in program.as_text()
    assert "all-to-all" not in program.as_text()
    assert found[0].sharding.is_equivalent_to(arguments[0].sharding, 4)


@each_axis_type
def test_a_function_may_read_sharded_rows_and_dropout_ignores_the_mesh(axis_type):
    def attend(q, is_prompt, implementation):
        def mask(row, head, i, j):
            flat = jax.sharding.reshard(is_prompt, P()) if is_explicit else is_prompt
            return (j <= i) | flat[row, j]

        options = {"dropout_rate": 0.2, "dropout_rng": jax.random.key(0), "mask": mask}
        return jt.attention(q, q, q, implementation=implementation, **options)

    is_explicit = False
    wanted = attend(Q, jnp.asarray(PACKED % 2 == 1), "dense")
    is_explicit, mesh = axis_type == AxisType.Explicit, make_mesh(axis_type, (2, 2), ("d", "e"))
    arguments = jax.device_put((Q, PACKED % 2 == 1), NamedSharding(mesh, P("d")))
    with jax.set_mesh(mesh):
        assert_close(
            jt.checked(functools.partial(attend, implementation="tiled"))(*arguments), wanted
        )


@pytest.mark.parametrize("on_mesh", [False, True])
def test_the_work_follows_the_live_tiles(on_mesh):
    """A bias function counts the steps of the forward loop."""
    steps = []

    def bias(row, head, i, j):
        jax.debug.callback(lambda: steps.append(None))
        return 0.0

    def count(ids, **options):
        x = np.zeros((*ids.shape, 1, 1), "float32")
        if on_mesh:
            x = jax.device_put(x, NamedSharding(make_mesh(AxisType.Auto), P("d")))
        steps.clear()
        jt.attention(x, x, x, bias=bias, causal=True, **options).block_until_ready()
        jax.effects_barrier()
        return len(steps)

    short = np.stack([runs(*enumerate([200] * 41))[:8192] + 1] * 4)
    one_long = short.copy()
    one_long[0, :2048] = 99
    plain = count(short, segments=short)
    assert plain < count(one_long, segments=one_long) <= 1.6 * plain
    assert count(short, mask=lambda row, head, i, j: i // 200 == j // 200) == plain


@pytest.mark.parametrize("shape", ["rows, 301", "2, length"])
def test_export_with_symbolic_sizes(shape):
    sizes = jax.export.symbolic_shape(shape)
    specs = [
        jax.ShapeDtypeStruct((*sizes, *x.shape[2:]) if x.ndim > 1 else x.shape, x.dtype)
        for x in ARGUMENTS
    ]
    exported = jax.export.export(jax.jit(step(layer)), platforms=["cpu", "cuda", "tpu"])(*specs)
    assert_close(jax.export.deserialize(exported.serialize()).call(*ARGUMENTS), reference())


def test_memory_is_linear_in_the_length():
    def temporaries(length):
        q = jax.ShapeDtypeStruct((1, length, 2, 8), "float32")
        ids = jax.ShapeDtypeStruct((1, length), "int32")

        def alibi(q, k, v, slopes, ids):
            return jt.attention(q, k, v, ids, bias=lambda row, head, i, j: slopes[head])

        lowered = jax.jit(step(alibi)).lower(q, q, q, SLOPES, ids, q)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporaries(40_960) <= 10 * temporaries(4096)


ON_ONE_DEVICE = """
import jax, numpy as np, jtensor as jt

def loss(x, table, ids, implementation):
    for _ in range(3):
        bias = lambda row, head, i, j: table[(i - j) % 5, head]
        x += jt.attention(x, x, x, ids, causal=True, bias=bias, implementation=implementation)
    return (x**2).mean()

rng, ids = np.random.default_rng(0), np.arange(1100) // 300
arrays = [rng.normal(0, 0.3, shape).astype("float32") for shape in [(1100, 2, 8), (5, 2)]]
step = jax.jit(jax.grad(loss, (0, 1)), static_argnums=3)
for found, wanted in zip(step(*arrays, ids, "tiled"), step(*arrays, ids, "dense")):
    np.testing.assert_allclose(found, wanted, 0, 1e-3 * abs(wanted).max())
"""


def test_layers_that_share_their_loops_in_a_process_with_one_device():
    """Only there is XLA asked to inline them late, and these tests run with four."""
    run_together(["-c", ON_ONE_DEVICE], devices=1)


@pytest.mark.parametrize("default_backend", ["cpu", "gpu"])
@pytest.mark.parametrize("twice", [False, True])
def test_each_platform_gets_its_own_tiles(default_backend, twice, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: default_backend)
    jax.clear_caches()
    gradient = jax.grad(lambda x, ids: jt.attention(x, x, x, ids).sum())

    def second_order(x, ids):
        return jax.jvp(lambda x: gradient(x, ids), [x], [x])

    traced = jax.jit(second_order if twice else gradient).trace(
        normal(512, 1, 8), np.ones(512, "int32")
    )
    for platform, tile, other in [("cpu", "64x64x", "256x256x"), ("tpu", "256x256x", "64x64x")]:
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert tile in text
        assert other not in text
    jax.clear_caches()
