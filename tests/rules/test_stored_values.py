"""Every function that stores a value keeps it exactly or refuses it."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, compilations
from numpy import nan
from outcomes import assert_gives, assert_refused

import jtensor as jt

KEY = np.array([0, 7], "uint32")


STORERS = {
    "full": lambda x, v: jt.full((3,), v, x.dtype),
    "fill": lambda x, v: jt.fill([3], v, x.dtype),
    "full_like": jt.full_like,
    "from_data": lambda x, v: jt.from_data(v, x.dtype),
    "fill_padded": lambda x, v: jt.fill_padded([1], x[0], (3,), v)[0],
    "pad": lambda x, v: jt.pad(x, [(1, 1)], v),
    "pad_to": lambda x, v: jt.pad_to(x, (5,), v),
    "pad_to_multiple": lambda x, v: jt.pad_to_multiple(x, 2, v, axis=0),
    "pad_constant_like": lambda x, v: jt.pad_constant_like(x, x[:1], v),
    "mask_fill": lambda x, v: jt.mask_fill(x, x > 1, v),
    "where": lambda x, v: jt.where(x > 1, v, x),
    "gather": lambda x, v: jt.gather(x, [9], 0, mode="fill", fill_value=v),
    "index_select": lambda x, v: jt.index_select(x, [9], 0, mode="fill", fill_value=v),
    "slice_assign": lambda x, v: jt.slice_assign(x, [(0, 1)], v),
    "scatter_add": lambda x, v: jt.scatter_add(x, [0], v, 0),
    "index_add": lambda x, v: jt.index_add(x, [0], v, 0),
    "float_mask_fill": lambda x, v: jt.float_ops.float_mask_fill(x, x > 1, v),
}


@pytest.mark.usefixtures("x32", "promoting")
@pytest.mark.parametrize("name", STORERS)
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", 300), ("uint8", -100), ("int32", 2.7), ("int32", nan), ("float16", -1e9)],
)
def test_a_value_that_does_not_fit_is_refused(name, dtype, value):
    x = array([1, 2, 3], dtype)
    assert_refused(ValueError, f"^{name}: .*{dtype}.*got {value};", STORERS[name], x, value)


@pytest.mark.usefixtures("x32", "promoting")
@pytest.mark.parametrize("name", sorted(STORERS.keys() - {"where"}))
def test_whoever_brings_the_scalar(name):
    for value in (np.int64(300), np.array(300.0), jnp.int16(300), jnp.asarray(300), 10**30):
        with pytest.raises(ValueError, match="uint8"):
            STORERS[name](array([1, 2, 3], "uint8"), value)


@pytest.mark.usefixtures("x32", "promoting")
def test_a_value_is_not_narrowed_on_its_way():
    assert_gives([2.0**40], lambda: jt.full(1, np.int64(2**40), "float32"))
    assert_gives([3e9], lambda: jt.full_like(array([0], "uint32"), 3e9))
    assert_gives([2**40], lambda: jt.astype(np.array([2**40]), "float32"))
    assert_gives([0], lambda: jt.zeros_like(np.array([2**40])), dtype="int32")


@pytest.mark.usefixtures("x32", "promoting")
def test_integers_become_floats_only_exactly():
    big, half = array([16777217], "int32"), array([1], "float16")
    for join in (jt.cat, jt.stack):
        assert_refused(ValueError, "16777217", join, [big, half])
    assert_gives([2048, 1], jt.cat, [array([2048], "int32"), half], dtype="float16")
    single = array([1])
    assert_refused(ValueError, "16777217", jt.where, array([1], bool), big, single)
    assert_gives([1], jt.where, array([0], bool), big, single)
    assert_refused(ValueError, "16777217", lambda v: jt.slice_assign(single, [], v), big)
    assert_refused(ValueError, "16777217", lambda v: jt.index_add(single, [0], v, 0), big)
    assert_refused(ValueError, "16777217", lambda v: jt.mask_fill(single, True, v), big)


@pytest.mark.usefixtures("x32", "promoting")
def test_new_scalars_compile_nothing():
    x, small = array([1, 2, 3]), array([1, 2, 3], "uint8")

    def calls(number, count):
        for store in STORERS.values():
            store(x, number)
        for operation in (jt.add, jt.div, jt.pow, jt.less, jt.clamp, jt.maximum):
            operation(x, number)
        jt.less(small, number), jt.clamp(small, 0, 100 * count + 99)
        (
            jt.var(x, correction=count),
            jt.narrow(x, count, 1, 0),
            jt.slice(x, [(count, count + 1)]),
        )
        jt.randn(KEY, 3, mean=number), jt.arange(count, count + 5)

    calls(1.5, 0)
    with compilations() as compiled:
        calls(-0.0, 1), calls(300, 2), calls(2**70, 1)
    assert compiled == []
