"""Calling a checked function: its arguments, its state and its stages."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from failures import failure
from harness import compilations
from jax.experimental import io_callback

import jtensor as jt

TABLE = np.arange(1, 4, dtype="float32")
GOOD, BAD = np.array([1], "int32"), np.array([7], "int32")


def update(table, ids):
    return jt.index_add(table, ids, 1, 0)


def fresh():
    return jnp.array(TABLE) + 0


@pytest.mark.parametrize(
    "wide",
    [
        np.array([2**32 + 1]),
        np.int64(2**32 + 1),
        2**32 + 1,
        np.array([2**63], "uint64"),
        np.array(1e300),
        1e300,
    ],
)
def test_an_argument_is_not_narrowed(wide, x32):
    function = jt.checked(lambda tree: tree["wide"])
    with pytest.raises(ValueError, match="checked: each argument"):
        function({"wide": wide})
    with pytest.raises(ValueError, match="checked: each argument"):
        function.lower({"wide": wide * 0}).compile()({"wide": wide})
    assert function({"wide": wide * 0}) == 0


@pytest.mark.parametrize("option", [{"static_argnums": 1}, {"static_argnames": "seed"}])
def test_a_static_argument_may_be_wide(option, x32):
    function = jt.checked(lambda x, seed: x + seed % 3, **option)
    assert function(1, 2**40) == function(1, seed=2**40) == 2


@pytest.mark.parametrize("options", [{}, {"donate_argnums": 0}, {"strict": True}])
def test_a_compiled_function_raises_too(options):
    compiled = jt.checked(update, **options).lower(TABLE, GOOD).compile()
    table = fresh()
    assert "got 7" in str(failure(IndexError, compiled, table, BAD))
    assert compiled(table, GOOD).tolist() == [1, 3, 3]
    donates = "donate_argnums" in options
    assert table.is_deleted() == donates == (compiled.memory_analysis().alias_size_in_bytes > 0)


def test_shapes_can_be_evaluated():
    function = jt.checked(update, strict=True)
    for result in (jax.eval_shape(function, TABLE, BAD), function.eval_shape(TABLE, BAD)):
        assert (result.shape, result.dtype) == (TABLE.shape, TABLE.dtype)


def test_an_inner_strict_function_needs_a_strict_outer_one():
    inner = jt.checked(jnp.log, strict=True)
    with pytest.raises(TypeError, match="strict=True must be given to the outermost"):
        jt.checked(inner)(TABLE)
    failure(FloatingPointError, jt.checked(inner, strict=True), -TABLE)


def test_a_method_can_be_checked():
    class Reader:
        @jt.checked(static_argnums=0, compiler_options={})
        def read(self, ids):
            return jt.index_select(TABLE, ids, 0)

    assert Reader().read(GOOD).tolist() == [2]
    failure(IndexError, Reader().read, BAD)


def test_checks_run_when_jit_is_disabled():
    with jax.disable_jit():
        assert jt.checked(update)(TABLE, GOOD).tolist() == [1, 3, 3]
        failure(IndexError, jt.checked(update), TABLE, BAD)


@pytest.mark.parametrize("options", [{}, {"donate_argnums": 1}, {"strict": True}])
def test_a_failed_call_leaves_refs_as_they_were(options):
    calls, table = jax.new_ref(jnp.zeros((), "int32")), jax.new_ref(fresh())

    @jt.checked(**options)
    def step(table, ids):
        calls[...] += 1
        table[...] = update(table[...], ids)
        return ids

    failure(IndexError, step, table, jnp.array(BAD))
    assert (calls[...], table[...].tolist()) == (0, [1, 2, 3])
    step(table, jnp.array(GOOD))
    assert (calls[...], table[...].tolist()) == (1, [1, 3, 3])


def test_a_nan_does_not_stay_in_a_ref():
    table = jax.new_ref(fresh())

    @jt.checked(strict=True)
    def step(table):
        table[...] = jnp.log(table[...] - 2)

    assert "log" in str(failure(FloatingPointError, step, table))
    assert table[...].tolist() == [1, 2, 3]


def test_printing_keeps_donation_and_other_effects_happen_once():
    seen = []

    def noisy(tell):
        def step(table, ids):
            jax.jit(lambda ids: tell(lambda ids: seen.append(ids.item()), ids))(ids)
            return update(table, ids)

        table = fresh()
        assert jt.checked(step, donate_argnums=0)(table, GOOD).tolist() == [1, 3, 3]
        jax.effects_barrier()
        return table.is_deleted()

    assert noisy(jax.debug.callback)
    assert not noisy(lambda callback, ids: io_callback(callback, None, ids))
    assert seen == [1, 1]


@pytest.mark.parametrize("options", [{}, {"donate_argnums": [0]}, {"strict": True}])
def test_checking_a_function_again_compiles_nothing(options):
    def function(table, ids):
        return update(table, ids)

    jt.checked(function, **options)(fresh(), GOOD)
    with compilations() as compiled:
        for _ in range(2):
            assert jt.checked(function, **options)(fresh(), GOOD).tolist() == [1, 3, 3]
    assert compiled == []
    failure(IndexError, jt.checked(function, **options), fresh(), BAD)


def test_other_options_get_their_own_programs():
    def function(x):
        return jnp.log(x)

    assert np.isnan(jt.checked(function)(-TABLE)).all()
    failure(FloatingPointError, jt.checked(function, strict=True), -TABLE)


def test_a_function_lives_only_as_long_as_its_checked_forms():
    def function(table, ids):
        return update(table, ids)

    alive, guarded = weakref.ref(function), jt.checked(function)
    del function
    gc.collect()
    assert guarded(TABLE, GOOD).tolist() == [1, 3, 3]
    del guarded
    gc.collect()
    assert alive() is None


def test_jax_own_errors_name_the_function():
    def branch(x):
        return x if x > 0 else -x

    with pytest.raises(jax.errors.TracerBoolConversionError, match=r"branch at .*test_running"):
        jt.checked(branch)(1.0)
