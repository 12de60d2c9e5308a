"""``device=``, `to_device` and what ``*_like`` inherits."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType, NamedSharding
from meshes import each_axis_type, four_devices, make_mesh
from processes import free_address, run_together

import jtensor as jt

SHAPE = (8, 256)
HOST = np.arange(8 * 256, dtype="float32").reshape(SHAPE)
KEY = np.array([0, 3], "uint32")
CREATORS = {
    "zeros": lambda device: jt.zeros(SHAPE, device=device),
    "fill": lambda device: jt.fill(SHAPE, jnp.float32(2), device=device),
    "ones_like": lambda device: jt.ones_like(jnp.asarray(HOST), device=device),
    "arange": lambda device: jt.arange(0, 1024, 0.5, device=device),
    "rand": lambda device: jt.rand(KEY, SHAPE, device=device),
    "randn": lambda device: jt.randn(KEY, SHAPE, device=device),
    "bernoulli": lambda device: jt.bernoulli(KEY, SHAPE, device=device),
    "float_full": lambda device: jt.float_ops.float_full(SHAPE, 3, device),
}
MOVERS = {
    "from_data": lambda device: jt.from_data(HOST, device=device),
    "from_jax": lambda device: jt.from_data(jnp.asarray(HOST), "bfloat16", device),
    "pad_stack": lambda device: jt.pad_stack(list(HOST), device=device).segments,
    "pack": lambda device: jt.pack(list(HOST), 300, device=device).data,
    "to_device": lambda device: jt.to_device(HOST, device or jax.devices()[0]),
    "float_to_device": lambda device: jt.float_ops.float_to_device(
        HOST, device or jax.devices()[0]
    ),
}
LIKES = [
    jt.zeros_like,
    lambda x: jt.full_like(x, 3, "int8"),
    lambda x: jt.pad_constant_like(x, HOST[:2]),
]


def assert_on(array, sharding):
    assert array.sharding.is_equivalent_to(sharding, array.ndim)


@pytest.mark.parametrize("name", CREATORS | MOVERS)
def test_one_device(name):
    create, device = (CREATORS | MOVERS)[name], jax.devices("cpu")[2]
    for result in (create("cpu:2"), create(device), jax.jit(lambda: create(device))()):
        assert jt.device_of(result) == jt.float_ops.float_device(result) == device
        np.testing.assert_allclose(result.tolist(), create(None).tolist(), atol=1e-5)


@pytest.mark.slow
@each_axis_type
@pytest.mark.parametrize("in_context", [False, True])
@pytest.mark.parametrize("name", CREATORS | MOVERS)
def test_a_sharding_gives_the_same_values(name, axis_type, in_context):
    create, mesh = (CREATORS | MOVERS)[name], make_mesh(axis_type)
    sharding, wanted = NamedSharding(mesh, P("d")), create(None).tolist()
    with jax.set_mesh(mesh if in_context else None):
        for result in (create(sharding), jax.jit(lambda: create(sharding))()):
            assert_on(result, sharding)
            np.testing.assert_allclose(result.tolist(), wanted, atol=1e-5)


@each_axis_type
@pytest.mark.parametrize("name", sorted(CREATORS.keys() - {"ones_like"}))
def test_each_shard_is_built_in_place(name, axis_type):
    sharding = NamedSharding(make_mesh(axis_type), P("d"))
    program = jax.jit(lambda: CREATORS[name](sharding)).lower().compile().as_text()
    assert "[2,256]" in program or "[512]" in program
    assert "[8,256]" not in program
    assert "[2048]" not in program


@each_axis_type
@pytest.mark.parametrize("like", LIKES)
def test_like_inherits_placement(like, axis_type):
    sharding = NamedSharding(make_mesh(axis_type, (2, 2), ("d", "e")), P("e", "d"))
    for x in (jax.device_put(HOST, sharding), jax.device_put(HOST, four_devices()[3])):
        assert_on(like(x), x.sharding)
        assert_on(jax.jit(like)(x), x.sharding)


def test_like_varies_inside_shard_map():
    def running_total(x):
        return jax.lax.scan(lambda total, row: (total + row, None), jt.zeros_like(x[0]), x)[0]

    mesh = make_mesh(AxisType.Auto)
    mapped = jax.shard_map(running_total, mesh=mesh, in_specs=P(None, "d"), out_specs=P("d"))
    np.testing.assert_array_equal(mapped(HOST), HOST.sum(0))


@each_axis_type
def test_to_device_under_transformations(axis_type):
    mesh = make_mesh(axis_type)
    sharding = NamedSharding(mesh, P("d"))

    def move(x):
        return jt.to_device(x, sharding)

    assert_on(jax.jit(move)(HOST), sharding)
    assert_on(jax.jvp(move, (HOST,), (HOST,))[1], sharding)
    assert_on(jax.vmap(move)(np.stack([HOST] * 3)), NamedSharding(mesh, P(None, "d")))
    assert jt.device_of(move(HOST)) == sharding


@pytest.mark.parametrize("name", ["randn", "from_jax"])
def test_a_mesh_with_both_kinds_of_axis(name):
    kinds = (AxisType.Auto, AxisType.Explicit)
    sharding = NamedSharding(
        jax.make_mesh((2, 2), ("d", "e"), kinds, devices=four_devices()), P("d", "e")
    )
    create = (CREATORS | MOVERS)[name]
    assert_on(create(sharding), sharding)
    assert_on(jax.jit(lambda: create(sharding))(), sharding)


def test_one_device_inside_a_mesh_context():
    with jax.set_mesh(make_mesh(AxisType.Explicit)):
        assert jt.device_of(jt.zeros(3, device="cpu:1")) == jax.devices("cpu")[1]


def test_a_move_to_the_same_place_is_still_a_copy():
    x = jnp.ones(3)
    jt.to_device(x, x.device).delete()
    assert x.tolist() == [1, 1, 1]


def test_features_of_a_batch_can_be_sharded():
    sharding = NamedSharding(make_mesh(AxisType.Auto, (2, 2), ("d", "e")), P("d", None, "e"))
    batch = jt.pad_stack([HOST, HOST[:1]], device=sharding)
    assert_on(batch.data, sharding)
    assert_on(batch.segments, sharding.update(spec=P("d")))


def test_errors_say_what_is_there_and_what_to_do():
    for name in ("cpu:9", "cuda:99", "abacus", "cpu:-1"):
        with pytest.raises(ValueError, match="zeros: device must be one of .*'cpu:3'"):
            jt.zeros(2, device=name)
    sharding = NamedSharding(make_mesh(AxisType.Auto), P("d"))
    with pytest.raises(ValueError, match="4 devices .* size 3 .*rows="):
        jt.pad_stack([[1]] * 3, device=sharding)
    with pytest.raises(ValueError, match="shorten the PartitionSpec"):
        jt.zeros((), device=sharding)
    with pytest.raises(TypeError, match="device_of: x must be concrete"):
        jax.jit(jt.device_of)(1.0)


@each_axis_type
@pytest.mark.parametrize("name", ["zeros", "rand", "from_data", "from_jax", "to_device"])
def test_pinned_host_memory_is_kept(name, axis_type):
    create = (CREATORS | MOVERS)[name]
    on_mesh = NamedSharding(make_mesh(axis_type), P("d"), memory_kind="pinned_host")
    alone = jax.sharding.make_single_device_sharding(four_devices()[1], memory_kind="pinned_host")
    for sharding in (on_mesh, alone):
        for result in (create(sharding), jax.jit(lambda to=sharding: create(to))()):
            assert_on(result, sharding)
            assert result.sharding.memory_kind == "pinned_host"
            np.testing.assert_allclose(result.tolist(), create(None).tolist(), atol=1e-5)


def test_pinned_host_memory_is_inherited_poisoned_and_left():
    usual = NamedSharding(make_mesh(AxisType.Auto), P("d"))
    pinned = usual.with_memory_kind("pinned_host")
    x = jt.to_device(HOST, pinned)
    assert jt.zeros_like(x).sharding.memory_kind == "pinned_host"
    misfit = jax.jit(lambda value: jt.full(4, value, "int8", device=pinned))(300)
    assert (misfit.sharding.memory_kind, misfit.tolist()) == ("pinned_host", [-128] * 4)
    assert jax.jit(lambda x: jt.to_device(x, usual))(x).sharding.memory_kind == "device"


def test_an_absent_device_is_explained_without_a_cpu_backend(monkeypatch):
    cards = four_devices()[:2]

    def local_devices(backend):
        if backend != "gpu":
            raise RuntimeError(f"Unknown backend {backend}")
        return cards

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", local_devices)
    with pytest.raises(ValueError, match="one of 'gpu:0', 'gpu:1', got 'tpu'"):
        jt.zeros(2, device="tpu")


def test_a_tensorflow_template_is_not_read(tensorflow, monkeypatch):
    template = tensorflow.ones((2, 3), "int16")
    monkeypatch.delattr(type(template).__mro__[1], "numpy")
    result = jt.zeros_like(template)
    assert (result.shape, result.dtype) == ((2, 3), "int16")


@pytest.mark.slow
def test_a_sharding_over_two_processes():
    script, address = Path(__file__).with_name("two_processes.py"), free_address()
    run_together([script, address, 0], [script, address, 1], devices=2)
