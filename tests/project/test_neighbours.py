"""jtensor inside the libraries and JAX features that its users work with."""

import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jtensor as jt

pytestmark = pytest.mark.usefixtures("promoting")
IDS, ROW_COUNTS = np.array([2, 2, 0]), [[1, 1], [0, 0], [2, 2]]


def test_optax_update():
    table, optimizer = jt.zeros((3, 2)), optax.sgd(1.0)
    gradient = jax.grad(lambda t: jt.sum(jt.index_select(t, IDS, 0)))(table)
    updates, _ = optimizer.update(gradient, optimizer.init(table))
    assert jt.neg(optax.apply_updates(table, updates)).tolist() == ROW_COUNTS


@pytest.mark.filterwarnings("ignore::DeprecationWarning:flax")
def test_flax_nnx_module(nnx):
    class Lookup(nnx.Module):
        def __init__(self):
            self.table = nnx.Param(jt.ones((3, 2)))

        def __call__(self, ids):
            return jt.sum(jt.index_select(self.table[...], ids, 0))

    gradient = nnx.jit(nnx.grad(Lookup.__call__))(Lookup(), IDS)
    assert gradient["table"][...].tolist() == ROW_COUNTS


def test_equinox_module():
    class Lookup(eqx.Module):
        table: jax.Array

        def __call__(self, ids):
            return jt.sum(jt.index_select(self.table, ids, 0))

    gradient = eqx.filter_jit(eqx.filter_grad(Lookup.__call__))(Lookup(jt.ones((3, 2))), IDS)
    assert gradient.table.tolist() == ROW_COUNTS


def test_donation_consumes_only_the_donated_result():
    update = jax.jit(lambda table, ids: jt.index_add(table, ids, 1, 0), donate_argnums=0)
    first, second = jt.zeros((3, 2)), jt.zeros((3, 2))
    assert update(first, jnp.asarray(IDS)).tolist() == ROW_COUNTS
    assert first.is_deleted()
    assert second.tolist() == jt.zeros((3, 2)).tolist() == [[0, 0]] * 3


CACHED_PROGRAM = """
import sys, jax, numpy as np, jtensor as jt
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
try:
    jt.checked(lambda x, i: jt.gather(x, i, 0))(jt.ones(3), np.array([7]))
except IndexError as error:
    print("got 7" in str(error), events.count("/jax/compilation_cache/cache_hits"))
"""


@pytest.mark.slow
def test_persistent_compilation_cache(tmp_path):
    command = [sys.executable, "-c", CACHED_PROGRAM, tmp_path]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(2)]
    assert runs == [["True", "0"], ["True", "2"]]
