"""The kernels as compiled for an H100. Nothing is executed."""

import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jtensor as jt

pytestmark = pytest.mark.usefixtures("has_mosaic")
flash = functools.partial(jt.attention, causal=True, implementation="hopper")


def with_gradients(attend):
    def step(query, key, value, segments):
        output, pull_back = jax.vjp(lambda *qkv: attend(*qkv, segments), query, key, value)
        return pull_back(output)

    return step


def kernel_results(program):
    """The shape of each kernel's first result."""
    calls = re.findall(r"= \(?\w+\[([\d,]+)\].*custom_call_target=\"mosaic_gpu", program.hlo)
    return sorted(tuple(map(int, shape.split(","))) for shape in calls)


@pytest.fixture
def reports(tmp_path, monkeypatch):
    """What Mosaic GPU writes of each kernel that it compiles, by the files' suffix."""
    monkeypatch.setenv("MOSAIC_GPU_DUMP_TO", str(tmp_path))
    return lambda suffix: [path.read_text() for path in tmp_path.glob(f"*.{suffix}")]


def assert_fit_the_card(reports, spilled_bytes=0):
    assert len(reports("ptx")) == len(reports("ptxas")) == 3
    assert all("wgmma.mma_async" in ptx for ptx in reports("ptx"))
    for log in reports("ptxas"):
        assert max(map(int, re.findall(r"(\d+) bytes spill", log))) <= spilled_bytes
        # With fewer at the start, the computing warpgroups would wait for their share forever.
        assert "Used 168 registers" in log
        assert "Performance Loss" not in log  # As ptxas says when it serializes wgmma.


def test_causal_rows_of_8192(h100, reports):
    x = h100.array((8, 8192, 16, 128), "bfloat16")
    program = h100.compile(with_gradients(flash), x, x, x, h100.array((8, 8192), "int32"))
    assert_fit_the_card(reports)
    assert program.temporary_bytes < 1.5e9


@pytest.mark.parametrize(("width", "value_width"), [(128, 128), (64, 128)])
def test_every_keyword(h100, reports, x64, width, value_width):
    def loss(floats, integers):
        output, logsumexp = flash(**floats, **integers, return_logsumexp=True)
        return output.astype("float32").sum() + logsumexp.sum()

    floats = {
        "query": h100.array((2, 1000, 6, width), "float16"),
        "key": h100.array((2, 3001, 2, width), "float16"),
        "value": h100.array((2, 3001, 2, value_width), "float16"),
        "scale": h100.array(()),
        "soft_cap": h100.array(()),
        "sinks": h100.array((6,)),
    }
    shapes = {"segments": (2, 1000), "key_segments": (2, 3001), "offset": (2,), "window": ()}
    integers = {name: h100.array(shape, "int64") for name, shape in shapes.items()}
    h100.compile(jax.grad(loss), floats, integers)
    assert_fit_the_card(reports, spilled_bytes=32)  # With a cap, JAX 0.11.2 is two registers short.


def test_vmap_adds_rows_and_remat_keeps_what_is_named(h100):
    x, ids = h100.array((3, 2, 256, 2, 64), "bfloat16"), h100.array((3, 2, 256), "int32")
    named = jax.checkpoint_policies.save_only_these_names("attention")
    for policy, kernels in [(None, 4), (named, 3)]:
        attend = jax.checkpoint(jax.vmap(flash), policy=policy)
        program = h100.compile(with_gradients(attend), x, x, x, ids)
        assert kernel_results(program) == [(6, 256, 2, 64)] * kernels


def test_frozen_keys_and_values_cost_no_kernel(h100):
    x = h100.array((6, 256, 2, 64), "bfloat16")
    gradient = jax.grad(lambda *qkv: flash(*qkv).astype("float32").sum())
    assert len(kernel_results(h100.compile(gradient, x, x, x))) == 2


def test_export(h100):
    x = h100.array((6, 256, 2, 64), "bfloat16")
    exported = jax.export.export(jax.jit(flash), platforms=["cuda"])(x, x, x)
    assert kernel_results(h100.compile(exported.call, x, x, x)) == [x.shape]


BY_ROW_AND_HEAD = P("rows", None, "heads")


def in_shard_map(**keywords):
    specs = BY_ROW_AND_HEAD if not keywords else P("rows")
    return jax.shard_map(flash, in_specs=(*[specs] * 3, P("rows")), out_specs=specs, **keywords)


@pytest.mark.parametrize(
    ("axis_type", "key_heads", "attend"),
    [
        pytest.param(AxisType.Auto, 4, lambda: flash, id="Auto"),
        pytest.param(AxisType.Explicit, 4, lambda: flash, id="Explicit"),
        pytest.param(AxisType.Auto, 1, lambda: flash, id="one key head"),
        pytest.param(AxisType.Explicit, 4, in_shard_map, id="shard_map"),
        pytest.param(
            AxisType.Auto, 4, lambda: in_shard_map(axis_names={"rows"}), id="partly manual"
        ),
    ],
)
def test_rows_and_heads_stay_sharded(h100, axis_type, key_heads, attend):
    mesh = Mesh(np.reshape(h100.devices, (2, 2)), ("rows", "heads"), (axis_type,) * 2)

    def array(shape, dtype, spec):
        return h100.array(shape, dtype, NamedSharding(mesh, spec))

    query = array((6, 256, 4, 64), "bfloat16", BY_ROW_AND_HEAD)
    key = query if key_heads == 4 else array((6, 256, 1, 64), "bfloat16", P("rows"))
    with jax.set_mesh(mesh):
        step = with_gradients(attend())
        program = h100.compile(step, query, key, key, array((6, 256), "int32", P("rows")))
    own = [(3, 256, min(key_heads, 2), 64), (3, 256, 2, 64), (3, 256, 2, 64)]
    assert kernel_results(program) == own
    assert not re.findall("all-gather|all-to-all|collective-permute", program.hlo)
