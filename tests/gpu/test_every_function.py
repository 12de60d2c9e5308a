"""Every function compiles for an H100 in every dtype, and so does its gradient."""

import itertools

import jax
import pytest
from cases import CORE
from harness import as_tuple, is_inexact, make_inputs

DTYPES = {
    "f": ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float64"],
    "i": ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"],
    "b": ["bool"],
    "c": ["complex64", "complex128"],
}
NEED_X64 = ["float64", "int64", "uint64", "complex128"]
GRADIENT_DTYPES = ["float32", "bfloat16"]
BY_FUNCTION = {
    name: list(group)
    for name, group in itertools.groupby(
        sorted(CORE, key=lambda case: case.name), lambda case: case.name
    )
}


def with_gradient(call):
    def both(*inputs):
        def first(floats):
            return as_tuple(call(*(dict(enumerate(inputs)) | floats).values()))[0]

        result, pull_back = jax.vjp(first, {i: x for i, x in enumerate(inputs) if is_inexact(x)})
        return result, pull_back(result) if is_inexact(result) else None

    return both


def compile_together(h100, calls):
    """One program for many calls, each with arguments of its own, keeps the time down."""
    arguments = [
        [h100.array(x.shape, x.dtype) for x in make_inputs(case, dtype)] for case, dtype in calls
    ]
    functions = [
        with_gradient(case.call) if dtype in GRADIENT_DTYPES else case.call for case, dtype in calls
    ]
    return h100.compile(
        lambda every: [f(*own) for f, own in zip(functions, every, strict=True)], arguments
    )


@pytest.mark.usefixtures("promoting")
@pytest.mark.parametrize("name", BY_FUNCTION)
def test_compiles_in_every_dtype(h100, name):
    calls = [
        (case, dtype) for case in BY_FUNCTION[name] for kind in case.kinds for dtype in DTYPES[kind]
    ]
    for x64 in (False, True):
        with jax.enable_x64(x64):
            own = [(case, d) for case, d in calls if (d in NEED_X64) == x64]
            program = compile_together(h100, own)
        assert "callback" not in program.hlo
