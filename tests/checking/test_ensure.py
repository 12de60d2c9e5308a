"""A check of the user's own."""

import re

import jax
import numpy as np
import pytest
from outcomes import assert_gives, assert_refused

import jtensor as jt

X = np.array([1, -2, 3], "float32")


def test_a_true_condition_changes_nothing():
    assert_gives([1, -2, 3], lambda x: jt.ensure(x, x < 9, "small"), X, dtype="float32")
    assert_gives([1, -2, 3], lambda x: jt.ensure(x, X[:0] > 0, "empty"), X)
    assert jax.jit(jax.grad(lambda x: jt.ensure(x, x < 9, "small").sum()))(X).tolist() == [1, 1, 1]


def test_a_number_is_taken_eagerly_as_it_is_under_jit():
    def positive(rate):
        return jt.ensure(rate, rate > 0, "positive")

    assert positive(0.5) == jax.jit(positive)(0.5) == 0.5
    with pytest.raises(ValueError, match="ensure: positive"):
        positive(-0.5)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("message", ["positive", "{0} {name} {} %s }{ \\n", ""])
def test_a_false_anywhere_is_a_bad_value(message, dtype):
    def function(x):
        return jt.ensure(x[:1], x > 0, message)

    assert_refused(ValueError, f"^ensure: {re.escape(message)}$", function, X.astype(dtype))


def test_poison_reaches_every_leaf_and_gradient_of_the_bad_example():
    def total(x):
        return sum(jax.tree.leaves(jt.ensure({"a": x, "b": [x]}, x > 0, "positive")))

    for result in jax.vmap(jax.value_and_grad(total))(X):
        assert np.isnan(result).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "arguments", [(X, X, "float"), (X, True, 3), ("text", True, "x"), (None, True, "x")]
)
def test_wrong_arguments(arguments):
    with pytest.raises(TypeError, match="ensure: "):
        jt.ensure(*arguments)
