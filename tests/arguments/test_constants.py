"""Python numbers as arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from jax.sharding import Mesh

import jtensor as jt
from jtensor._arguments.constants import _Constant


def test_a_much_used_scalar_suits_every_caller():
    x = jnp.ones(2, "float32")
    for value in (0.0, -0.0, 0.25):
        with jax.default_device(jax.devices("cpu")[1]):
            results = [jt.full_like(x, value) for _ in range(40)]
        results += [jax.jit(lambda x, v=value: jt.full_like(x, v))(x), jt.full_like(x, value)]
        assert {np.asarray(each).tobytes() for each in results} == {
            np.float32([value] * 2).tobytes()
        }
        assert len({each.unsafe_buffer_pointer() for each in results}) == len(results)
        assert jt.full(2, value).device == x.device


@pytest.fixture
def one_device(monkeypatch):
    """Numbers stay on the device only in a process that has no other."""
    devices = jax.devices()
    monkeypatch.setattr(jax, "devices", lambda backend=None: devices if backend else devices[:1])
    _Constant.cache_clear()
    yield
    _Constant.cache_clear()


def repeated(call):
    """The bytes that a call gives, which must be the same before and after its number is kept."""
    (result,) = {np.asarray(call()).tobytes() for _ in range(20)}
    return result


@pytest.mark.usefixtures("one_device")
def test_a_kept_number_needs_no_transfer_and_no_compilation():
    x = jnp.arange(4, dtype="float32")

    def calls():
        return jt.slice(jt.clamp(jt.div(x, 2), 0.75, 9), [(1, 3)])

    calls()
    with compilations() as compiled:
        assert repeated(calls) == np.float32([0.75, 1]).tobytes()
    assert compiled == []
    with jax.transfer_guard_host_to_device("disallow"):
        calls()
        with pytest.raises(jax.errors.JaxRuntimeError, match="transfer"):
            jt.div(x, 7)
    assert jax.make_jaxpr(lambda x: jt.div(x, 2))(x).consts == []


@pytest.mark.usefixtures("one_device")
def test_equal_numbers_are_kept_apart():
    for value in (0.0, -0.0, 0, np.nan, 1, True, 1.0):
        wanted = np.asarray(value, jax.dtypes.result_type(value)).tobytes()
        assert repeated(lambda value=value: jt.full((), value)) == wanted
    for x64, dtype in ((True, "float64"), (False, "float32"), (True, "float64")):
        with jax.enable_x64(x64):
            assert repeated(lambda: jt.full((), 0.1)) == np.asarray(0.1, dtype).tobytes()


@pytest.mark.usefixtures("one_device")
def test_a_kept_number_survives_deletion_and_donation():
    others = jax.live_arrays()
    wanted = repeated(lambda: jt.full((), 2.5))
    (kept,) = (each for each in jax.live_arrays() if not any(each is o for o in others))
    kept.delete()
    consume = jax.jit(lambda x: x, donate_argnums=0)
    assert repeated(lambda: consume(jt.full((), 2.5))) == wanted


@pytest.mark.usefixtures("one_device")
def test_results_made_without_jit_can_be_deleted_one_by_one():
    with jax.disable_jit():
        *_, first, second = (jt.full((), 2.5) for _ in range(20))
    first.delete()
    assert second.item() == 2.5


@pytest.mark.usefixtures("one_device")
def test_a_number_that_was_used_elsewhere_does_not_move_a_result():
    first, second = jax.devices("cpu")[:2]
    for place, where in ((jax.set_mesh, Mesh([first], "d")), (jax.default_device, second)):
        _Constant.cache_clear()
        with place(where):
            repeated(lambda: jt.full(4, 2.5))
        result = jt.full(4, 2.5)
        assert (result.sharding, result.committed) == (jnp.ones(4).sharding, False)
