"""Makes a case's inputs, and holds results to its oracle."""

import contextlib
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import BURN, SHAPE

DTYPES = {
    "f": ["float32", "float16", "bfloat16"],
    "i": ["int32", "int8"],
    "b": ["bool"],
    "c": ["complex64"],
}


def each_case(cases, burn=()):
    """``burn`` marks the cases of float_ops, which only forwards its arguments."""
    marked = [pytest.param(c, id=c.id, marks=burn if c in BURN else ()) for c in cases]
    return pytest.mark.parametrize("case", marked)


def dtypes_of(case):
    names = [name for kind in case.kinds for name in DTYPES[kind]]
    return names + ["float64"] * jax.enable_x64.value


def make_inputs(case, dtype="float32", shape=SHAPE, seed=0):
    rng = np.random.default_rng([zlib.crc32(case.id.encode()), seed])
    return [np.asarray(make(rng, shape, jnp.dtype(dtype))) for make in case.inputs]


def array(values, dtype="float32"):
    return jnp.asarray(np.array(values, jnp.dtype(dtype)))


def gradient(function, x):
    return jax.grad(lambda x: function(x).astype("float32").sum())(x)


def is_inexact(values):
    return jnp.issubdtype(values.dtype, jnp.inexact)


def widen(values):
    values = np.asarray(values)
    if values.dtype == bool:
        return values
    return values.astype(
        complex if np.iscomplexobj(values) else float if is_inexact(values) else int
    )


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def expected(case, inputs):
    with np.errstate(all="ignore"):
        return tuple(map(np.asarray, as_tuple(case.oracle(*map(widen, inputs)))))


def expected_dtype(rule, dtype):
    dtype, default = jnp.dtype(dtype), jax.dtypes.canonicalize_dtype
    inexact = dtype if jnp.issubdtype(dtype, jnp.inexact) else np.dtype("float32")
    rules = {
        "same": dtype,
        "inexact": inexact,
        "real": "float32" if dtype.kind == "c" else dtype,
        "inexact-real": jnp.finfo(inexact).dtype,
        "sum": dtype if dtype == inexact else default(int),
        "index": default(int),
        "float": default(float),
        "full": dtype if dtype.itemsize > 4 else "float32",
    }
    return jnp.dtype(rules.get(rule, rule))


def assert_close(actual, wanted):
    """Exact for integers; one rounding for half precision; a few for wider floats."""
    assert actual.shape == wanted.shape
    if not is_inexact(actual):
        np.testing.assert_array_equal(actual, wanted)
        return
    eps = float(jnp.finfo(actual.dtype).eps)
    rtol, atol = (0.51 * eps, 1e-5) if eps > 1e-6 else (16 * eps, 32 * eps)
    np.testing.assert_allclose(widen(actual), wanted, rtol=rtol, atol=atol)


def assert_matches(case, results, wanted, dtype="float32"):
    results, rules = as_tuple(results), case.dtypes.split()
    assert len(results) == len(wanted)
    for index, (result, target) in enumerate(zip(results, wanted, strict=True)):
        assert isinstance(result, jax.Array)
        assert not result.weak_type
        assert result.dtype == expected_dtype(rules[min(index, len(rules) - 1)], dtype)
        assert_close(result, target)


@contextlib.contextmanager
def compilations():
    """Collect the name of each program that XLA is asked to compile."""
    names = []

    def listen(event, _seconds, fun_name="", **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
