"""A check that was traced is carried out, or the program is refused."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from failures import failure
from jax import lax
from jax.extend import core
from jax.interpreters import mlir

import jtensor as jt
from jtensor._checking import internals

TABLE = np.arange(1, 4, dtype="float32")
GOOD, BAD = np.int32(1), np.int32(7)


def read(table, index):
    return jt.index_select(table, index, 0)


def by_custom_root(table, index):
    def solve(_, guess):
        return read(lax.stop_gradient(table), index)

    return lax.custom_root(lambda x: x - read(table, index), table[0], solve, lambda _, y: y)


def by_linear_solve(table, index):
    return lax.custom_linear_solve(
        lambda x: x / read(table, index),
        jnp.float32(1),
        lambda _, b: b * read(table, index),
        symmetric=True,
    )


def by_custom_vjp(table, index):
    function = jax.custom_vjp(read)
    function.defvjp(
        lambda t, i: (read(t, i), i), lambda i, g: (jnp.zeros(3, g.dtype).at[i].add(g), None)
    )
    return function(table, index)


def by_custom_jvp(table, index):
    function = jax.custom_jvp(read)
    function.defjvp(lambda primals, tangents: (read(*primals), tangents[0][primals[1]]))
    return function(table, index)


def by_custom_vmap(table, index):
    function = jax.custom_batching.custom_vmap(lambda index: read(TABLE, index))
    function.def_vmap(lambda _size, _mapped, index: (read(TABLE, index), True))
    return function(index) + 0 * table[0]


def by_scan(table, index):
    return lax.map(lambda i: read(table, i), index[None])[0]


def by_platform(table, index):
    return lax.platform_dependent(table, index, tpu=lambda t, _: t[0], default=read)


def unused(table, index):
    read(table, index)
    return table[1]


CONSTRUCTS = [
    by_custom_root,
    by_linear_solve,
    by_custom_vjp,
    by_custom_jvp,
    by_custom_vmap,
    by_scan,
    by_platform,
    unused,
]
UPGRADES = [
    flag
    for flag in ("jax_remat3", "jax_scan3", "jax_custom_vjp3", "jax_custom_jvp3")
    if flag in jax.config.values
]


@contextlib.contextmanager
def upgraded(flag):
    was = jax.config.values[flag]
    jax.config.update(flag, True)
    jax.clear_caches()
    try:
        yield
    finally:
        jax.config.update(flag, was)
        jax.clear_caches()


def assert_checked(function):
    guarded = jt.checked(function)
    np.testing.assert_allclose(guarded(TABLE, GOOD), jax.jit(function)(TABLE, GOOD))
    assert "got 7" in str(failure(IndexError, guarded, TABLE, BAD))


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_checks_inside_each_construct(construct):
    assert jt.checked(construct)(TABLE, GOOD) == 2
    assert_checked(construct)
    assert_checked(jax.grad(jax.checkpoint(lambda *arguments: construct(*arguments))))


def test_an_unused_check_survives_the_gradient_of_a_scan():
    def loss(table, index):
        return lax.scan(lambda total, _: (total * unused(table, index), None), table[0], length=2)[
            0
        ]

    assert_checked(jax.grad(jax.jit(loss)))


@pytest.mark.slow
@pytest.mark.parametrize("flag", UPGRADES)
def test_checks_under_each_upgrade_flag(flag):
    with upgraded(flag):
        internals.require_strict_support.__wrapped__()  # Its result under other flags is cached.
        for construct in (read, by_custom_vjp, by_custom_jvp, by_scan, unused):
            assert_checked(construct)
            assert_checked(jax.checkpoint(construct))
            if (flag, construct) == ("jax_scan3", by_scan):
                continue  # JAX cannot differentiate that scan yet.
            assert_checked(jax.grad(construct))
            assert_checked(jax.grad(jax.checkpoint(construct)))


def test_platforms_stay_apart():
    elsewhere = core.Primitive("only_elsewhere")
    elsewhere.def_abstract_eval(lambda x: x)

    def function(table, index):
        return lax.platform_dependent(
            tpu=lambda: elsewhere.bind(table[0]), default=lambda: read(table, index)
        )

    assert_checked(function)


def test_a_check_in_a_reducer_is_refused():
    def total(ids):
        return lax.reduce(
            ids, np.int32(0), lambda a, b: a + jt.astype(b, "int8").astype(a.dtype), (0,)
        )

    with pytest.raises(TypeError, match="checked: .*reduce.*astype"):
        jt.checked(total)(np.array([1, 300], "int32"))


def test_a_check_that_a_primitive_hides_is_refused():
    hiding = core.Primitive("hiding")
    hiding.def_abstract_eval(lambda table, index, body: body().out_avals[0])
    mlir.register_lowering(
        hiding,
        mlir.lower_fun(lambda *xs, body: core.jaxpr_as_fun(body())(*xs)[0], multiple_results=False),
    )

    def function(*arguments):
        body = jax.make_jaxpr(lambda *xs: read(*xs))(*arguments)
        return hiding.bind(*arguments, body=lambda: body)

    assert jax.jit(function)(TABLE, GOOD) == 2
    with pytest.raises(TypeError, match="checked: .*cannot look into.*index_select"):
        jt.checked(function)(TABLE, GOOD)
