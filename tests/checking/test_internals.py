"""Where JAX or Flax renames something that `checked` relies on, it says so."""

import runpy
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


@pytest.mark.usefixtures("rename")
def test_jax_is_examined_even_under_compile_time_evaluation():
    with jax.ensure_compile_time_eval(), pytest.raises(IndexError):
        jt.checked(lambda x, i: x[i], strict=True)(jnp.ones(3), 3)


def test_a_renamed_loop_is_still_checked(rename):
    def function(x, ids):
        return jax.lax.map(lambda i: jt.index_select(x, i[0], 0) + x[i[1]], ids)

    rename(primitives.scan_p, "name", "loop")
    for ids in ([[3, 0]], [[0, 3]]):
        with pytest.raises(IndexError):
            jt.checked(function, strict=True)(jnp.ones(3), jnp.array(ids))


def test_a_renamed_call_is_refused_around_a_check_and_reported_around_a_read(rename):
    rename(primitives.remat_p, "name", "recompute")
    with pytest.raises(TypeError, match="must stay outside recompute"):
        jt.checked(jax.checkpoint(lambda x, i: jt.index_select(x, i, 0)))(jnp.ones(3), 3)
    with pytest.warns(UserWarning, match="cannot check reads inside recompute"):
        jt.checked(jax.checkpoint(lambda x, i: x[i]), strict=True)(jnp.ones(3), 3)


def test_a_construct_that_hides_its_body_stops_strict(rename):
    rename(jax, "checkpoint", lambda function: function)
    with pytest.raises(RuntimeError, match="does not recognize neg"):
        jt.checked(abs, strict=True)(jnp.ones(3))


def test_the_samples_can_be_traced_inside_any_transformation():
    """The module is first imported by a user's call."""

    def load(x):
        with jax.disable_jit(), jax.debug_nans(True), jax.ensure_compile_time_eval():
            fresh = runpy.run_path(internals.__file__)
        for name in ("SHARD_MAP", "PVARY", "PSUM", "RESHARD", "PRINTS"):
            assert fresh[name] == getattr(internals, name)
        return x

    mesh = make_mesh(jax.sharding.AxisType.Auto)
    for check_vma in (True, False):
        specs = {"in_specs": jax.P("d"), "out_specs": jax.P("d"), "check_vma": check_vma}
        jax.eval_shape(
            jax.shard_map(jax.vmap(load, axis_name="i"), mesh=mesh, **specs), jnp.ones(4)
        )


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
