"""Which dtypes exist with x64 off, and how they combine."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array

import jtensor as jt


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("call", [jt.from_data, jt.exp, jt.sum, lambda x: jt.cat([x])])
@pytest.mark.parametrize("values", [[2**32 + 5], np.array([2**63], "uint64"), [1e39], [1e39j]])
def test_wide_values_that_do_not_survive_are_refused(call, values):
    with pytest.raises(ValueError, match=r"must fit \w+32|must fit complex64"):
        call(np.asarray(values))


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("dtype", ["int64", np.float64, jnp.uint64, "complex128"])
def test_asking_for_64_bits_names_the_switch(dtype):
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jt.zeros(2, dtype)


@pytest.mark.usefixtures("x32", "promoting")
@pytest.mark.parametrize(
    "call",
    [jt.add, jt.maximum, jt.matmul, lambda *xs: jt.cat(xs), lambda *xs: jt.where(True, *xs)],
)
def test_uint32_with_int32_has_no_common_type(call):
    with pytest.raises(TypeError, match="int32 and uint32.*jax_enable_x64"):
        call(array([3e9], "uint32"), array([1], "int32"))
