"""An exception from `checked` says which line failed, and where."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from failures import failure, marked_lines, notes, position
from jax import lax

import jtensor as jt

TABLE = np.arange(1, 4, dtype="float32")
GOOD, BAD = np.array([[0, 1], [2, 0]], "int32"), np.array([[0, 1], [7, 9]], "int32")


@jax.jit
def lookup(table, ids):
    return jt.index_select(table, ids, 0).sum()  # lookup


def model(table, first, second, third):
    total = lookup(table, first)  # first
    total += lookup(table, second)  # second

    def step(total, ids):
        return total + lookup(table, ids), None  # step

    return lax.scan(step, total, third[None])[0]  # scan


@pytest.mark.parametrize("wrap", [lambda f: f, jax.grad, lambda f: jax.grad(jax.checkpoint(f))])
def test_each_of_three_lookups_is_told_apart(wrap):
    function = jt.checked(wrap(model))
    wanted = (["first", "lookup"], ["second", "lookup"], ["scan", "step", "lookup"])
    for which, lines in enumerate(wanted):
        ids = [BAD if index == which else GOOD for index in range(3)]
        error = failure(IndexError, function, TABLE, *ids)
        assert (marked_lines(error), position(error)) == (lines, (1, 0))
        assert f'File "{__file__}", line ' in notes(error)


def test_mapped_axes_lead_the_position():
    ids = np.zeros((4, 2, 3), "int32")
    ids[3, 1, 2] = 5
    mapped = jax.vmap(jax.vmap(lookup, (None, 0)), (None, 2))
    assert position(failure(IndexError, jt.checked(mapped), TABLE, ids)) == (2, 3, 1)


def test_the_line_is_shown_under_debug_nans():
    def root(x):
        return jnp.sqrt(x)  # root

    with jax.debug_nans(True):
        assert jt.checked(lookup)(TABLE, GOOD) == 7
        assert marked_lines(failure(IndexError, jt.checked(lookup), TABLE, BAD)) == ["lookup"]
        assert marked_lines(failure(FloatingPointError, jt.checked(root), -TABLE)) == ["root"]


def test_a_jtensor_function_keeps_its_own_name():
    function = jt.checked(jt.index_select, static_argnums=2)
    assert str(failure(IndexError, function, TABLE, BAD, 0)).startswith("index_select: ")
    assert str(failure(ValueError, function, TABLE, GOOD, 4)).startswith("index_select: ")
