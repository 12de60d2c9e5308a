"""Hostile arguments end in a quick error of the usual form, and never abort the process."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jtensor as jt


@pytest.mark.slow
@pytest.mark.parametrize(
    "module", ["jtensor", "interop", pytest.param("float_ops", marks=pytest.mark.once)]
)
def test_hostile_arguments(module):
    command = [sys.executable, "-Werror", Path(__file__).with_name("hostile.py"), module]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.stdout.splitlines() == ["done"], run.stderr[-2000:]


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize(
    "call", [jt.argmax, lambda x: jt.gather(x, [0], 0), lambda x: jt.narrow(x, 0, 1, 0)]
)
def test_positions_beyond_the_index_dtype_are_refused(call):
    with pytest.raises(ValueError, match="positions must fit int32"):
        jax.eval_shape(call, jax.ShapeDtypeStruct((2**31 + 1,), "int8"))


def test_a_product_of_empty_matrices_cannot_be_huge():
    with pytest.raises(ValueError, match="matmul: the result must take"):
        jt.matmul(jt.zeros((2**40, 0)), jt.zeros((0, 2**40)))
