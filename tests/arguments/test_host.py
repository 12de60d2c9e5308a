"""Reading an array whose allocation failed raises XLA's error, and neither hangs nor aborts."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import resource

resource.setrlimit(resource.RLIMIT_AS, (2**35, 2**35))
import jax, jax.numpy as jnp, numpy as np
import jtensor as jt

HUGE = (2**18, 2**18)
x, ids = jnp.ones(9), jnp.zeros(3, "int32")
# Waiting for a slow input makes JAX return before it tries to allocate.
slow = jax.jit(lambda: jax.lax.fori_loop(0, 10**6, lambda _, x: jnp.sin(x), 1.0))


def failed(shape, dtype="int32"):
    both = jax.jit(lambda one: (jnp.full(shape, one, dtype), jnp.full(HUGE, one)))
    both.lower(slow()).compile()
    return both(slow())[0]


def too_large(ids, one):
    return jnp.full(HUGE, one), jt.index_select(x, ids, 0)


CALLS = [
    lambda: jt.into_data(failed((3,))),
    lambda: jt.interop.convert_like(failed((3,)), np.ones(1)),
    lambda: jt.interop.full_like(np.ones(1), failed(())),
    lambda: jt.index_select(x, failed((3,)), 0),
    lambda: jt.index_select(x, failed((9999,), "uint8"), 0),
    lambda: jt.astype(failed((3,), "float32"), "int8"),
    lambda: jt.astype(failed((9999,), "float32"), "int8"),
    lambda: jt.add(failed((3,)), ids),
    lambda: jt.ensure(x, failed((), "bool"), "true"),
    lambda: jt.zeros(failed(())),
    lambda: jt.zeros(failed((2,))),
    lambda: jt.arange(failed(())),
    lambda: jt.from_data([failed((3,)), ids]),
    lambda: jt.pad_stack([failed((3,)), ids]),
    lambda: jt.pack([failed((3,))], 4),
    lambda: jt.unpad(failed((1, 3)), np.ones((1, 3), "int32")),
    lambda: jt.pool(x[None, :3], failed((1, 3)), 1),
    lambda: jt.choose_buckets(failed((3,)), 2),
    lambda: jt.checked(too_large)(ids, slow()),
    lambda: jt.checked(too_large, strict=True)(ids, slow()),
    lambda: jt.checked(lambda one: jnp.full(HUGE, one))(slow()),
]
for number, call in enumerate(CALLS):
    print(number, flush=True)
    try:
        call()
    except jax.errors.JaxRuntimeError as error:
        assert "memory" in str(error), error
    else:
        raise SystemExit(f"call {number} raised nothing")
assert jt.sum(x) == 9
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_out_of_memory_ends_in_an_exception():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stdout + run.stderr
