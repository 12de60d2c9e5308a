"""Where JAX or Flax renames something that `checked` relies on, it says so."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import primitives
from meshes import each_axis_type, make_mesh

import jtensor as jt
from jtensor._checking import internals


@pytest.fixture
def rename(monkeypatch):
    """A monkeypatch under which `checked` examines JAX afresh."""

    def forget():
        internals.require_strict_support.cache_clear()
        internals.warn_if_stacks_are_unreadable.cache_clear()

    forget()
    yield monkeypatch.setattr
    forget()


@pytest.mark.parametrize(("function", "read"), list(internals._READERS.items()))
def test_a_renamed_reader_stops_strict_but_not_the_other_checks(rename, function, read):
    readers = dict(internals._READERS)
    readers[f"former_{function}"] = readers.pop(function)
    rename(internals, "_READERS", readers)
    with pytest.raises(RuntimeError, match=f"does not recognize {read} in jax {jax.__version__}"):
        jt.checked(lambda x: x[3], strict=True)(jnp.ones(3))
    with pytest.raises(IndexError):
        jt.checked(lambda x, i: jt.index_select(x, i, 0))(jnp.ones(3), 3)


def test_a_renamed_construct_stops_strict_and_is_refused_around_a_check(rename):
    def function(x, ids):
        return jax.lax.map(lambda i: jt.index_select(x, i, 0), ids)

    rename(primitives.scan_p, "name", "loop")
    with pytest.raises(RuntimeError, match="does not recognize loop"):
        jt.checked(function, strict=True)(jnp.ones(3), jnp.array([3]))
    with pytest.raises(TypeError, match="must stay outside loop"):
        jt.checked(function)(jnp.ones(3), jnp.array([3]))


@each_axis_type
def test_the_first_call_may_be_under_any_setting(rename, axis_type):
    with jax.set_mesh(make_mesh(axis_type)), jax.disable_jit(), pytest.raises(IndexError):
        jt.checked(lambda x: x[3], strict=True)(jnp.ones(3))


def test_unreadable_call_stacks_give_a_warning(rename):
    caller = internals.Frame(internals._sample_constructs.__code__, 0)
    rename(internals, "frames_of", lambda path: [caller])
    with pytest.warns(UserWarning, match="may show the wrong lines"):
        assert jt.checked(lambda x: x + 1)(1) == 2


def test_an_nnx_jit_that_bypasses_the_checks_is_refused(nnx, monkeypatch):
    monkeypatch.setattr(type(nnx.jit(abs)), "__call__", lambda self, *args: self.fun(*args))
    with pytest.raises(RuntimeError, match="does not recognize the jax.jit inside nnx.jit"):
        jt.checked(abs, jit=nnx.jit)


@pytest.mark.slow
def test_a_decorator_starts_no_backend():
    """`jax.distributed.initialize` must come first, and decorators run at import."""
    program = (
        "import jax, jtensor as jt; jt.checked(abs, strict=True); "
        "jax.config.update('jax_num_cpu_devices', 2); assert jax.device_count('cpu') == 2"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
