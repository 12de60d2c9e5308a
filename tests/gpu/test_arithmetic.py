"""Arithmetic, sums and scatters, as compiled for a GPU."""

import jax
import pytest

import jtensor as jt

pytestmark = pytest.mark.usefixtures("x32")


def test_division_pays_for_nothing_but_itself(h100):
    x = h100.array((4096,))
    assert "select" not in h100.compile(jt.div, x, x).hlo


@pytest.mark.usefixtures("promoting")
def test_integers_that_meet_half_precision_are_multiplied_in_full(h100):
    x, y = h100.array((256, 256), "float16"), h100.array((256, 256), "int32")
    assert "highest" in h100.compile(jt.matmul, x, y).hlo.lower()


@pytest.mark.usefixtures("promoting")
def test_false_does_not_hide_nan(h100):
    x, mask = h100.array((4096,)), h100.array((4096,), "bool")
    hlo = h100.compile(jt.mul, x, mask).hlo
    assert "multiply" in hlo
    assert "select" not in hlo


def test_checks_and_accuracy_take_no_branch(h100):
    def step(table, tokens):
        def loss(table):
            x = jt.index_select(table, tokens, 0)
            return jt.mean(jt.var(x, -1)) + jt.sum(jt.pool(x, tokens, 4000))

        counts = jt.index_add(jt.zeros(len(table), "int32"), tokens, tokens, 0)
        return jax.value_and_grad(loss)(table), jt.cumsum(counts, 0)

    hlo = h100.compile(step, h100.array((32_000, 64)), h100.array((8192,), "int32")).hlo
    assert " conditional(" not in hlo
    assert " while(" not in hlo
