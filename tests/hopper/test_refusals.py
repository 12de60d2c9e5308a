"""A call that the kernel cannot serve gets an error that names the cause."""

import importlib.metadata
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import jtensor as jt

HALF = jax.ShapeDtypeStruct((8, 2, 64), jnp.bfloat16)


def flash(query, key=None, value=None, **keywords):
    key, value = (query if each is None else each for each in (key, value))
    return jt.attention(query, key, value, **keywords, implementation="hopper")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: flash(x.astype("float32")), "bfloat16 or float16, got float32"),
        (lambda x: flash(x, x.astype("float32")), "one dtype"),
        (lambda x: flash(x[..., :32]), "width of 64 or 128, got 32"),
        (lambda x: flash(x, x, jnp.tile(x, 4)), "width of 64 or 128, got 256"),
        (lambda x: flash(x, mask=jnp.ones((8, 8), bool)), "takes no mask"),
        (lambda x: flash(x, bias=lambda row, head, i, j: jnp.float32(1)), "takes no bias"),
        (lambda x: flash(x, dropout_rate=0.1, dropout_rng=jax.random.key(0)), "no dropout_rate"),
    ],
)
def test_arguments(promoting, call, cause):
    with pytest.raises(ValueError, match=f"attention: implementation='hopper' .*{cause}"):
        jax.eval_shape(call, HALF)


def test_symbolic_shapes():
    shape = jax.export.symbolic_shape("n, 2, 64")
    with pytest.raises(ValueError, match="takes no symbolic shapes"):
        jax.export.export(jax.jit(flash), platforms=["cuda"])(HALF.update(shape=shape))


def test_an_old_jax(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", min(jax.__version_info__, (0, 11, 1)))
    with pytest.raises(ValueError, match="needs JAX 0.11.2 or later"):
        jax.eval_shape(flash, HALF.update(shape=(9, 2, 64)))


def test_other_platforms(has_mosaic):
    x = jnp.zeros(HALF.shape, HALF.dtype, device=jax.devices("cpu")[0])
    gradient = jax.grad(lambda x: flash(x, segments=jnp.ones(8, "int32")).astype("float32").sum())
    for call in [flash, jax.jit(flash), jax.disable_jit()(flash), jt.checked(gradient)]:
        with pytest.raises(ValueError, match="needs Hopper GPUs .* got cpu"):
            call(x)
    with pytest.raises(ValueError, match="needs Hopper GPUs .* got tpu"):
        jax.export.export(jax.jit(flash), platforms=["tpu"])(HALF)


@pytest.mark.parametrize(("version", "is_refused"), [("12.8.93", True), ("12.9.86", False)])
def test_a_cuda_that_miscompiles(has_mosaic, monkeypatch, version, is_refused):
    from jtensor._attention.hopper.running import _unsupported_target

    packages = [SimpleNamespace(version=version)]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: packages)
    backend = SimpleNamespace(devices=list, platform_version="PJRT C API\ncuda 12090")
    assert ("12.9.1" in str(_unsupported_target(("cuda",), backend))) == is_refused


@pytest.mark.parametrize(("name", "major"), [("A100", 8), ("B200", 10)])
def test_other_gpus(has_mosaic, h100, name, major):
    """Were the kernel compiled for one, XLA would end the process. So this only lowers it."""
    card = jax.sharding.make_single_device_sharding(h100.other_card(name, major))
    with pytest.raises(ValueError, match=f"needs Hopper GPUs .* got {name} of {major}.0"):
        jax.jit(flash).lower(HALF.update(sharding=card))


@pytest.mark.slow
def test_other_back_ends_do_not_import_pallas():
    program = (
        "import sys, jax.numpy as jnp, jtensor as jt; x = jnp.ones((200, 1, 64), 'bfloat16');"
        "jt.attention(x, x, x); assert 'jax.experimental.pallas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
