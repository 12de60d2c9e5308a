"""An error starts with the name of what the user called."""

import jax
import numpy as np
import pytest

import jtensor as jt

NEGATIVE = jt.Batch(np.ones((1, 2)), np.array([[1, -1]], "int32"))


def test_a_property_is_named_with_its_class():
    with pytest.raises(ValueError, match="^Batch.mask: "):
        _ = NEGATIVE.mask
    with pytest.raises(ValueError, match="^Batch.mask: "):
        jt.checked(lambda batch: batch.mask)(NEGATIVE)


def test_a_generator_is_named_after_its_function():
    batches = jt.pack_batches([[1, 2, 3]], 2, rows=1)
    with pytest.raises(ValueError, match="^pack_batches: "):
        next(batches)


def test_a_call_from_the_users_generator_keeps_its_own_name():
    with pytest.raises(ValueError, match="^zeros: "):
        list(jt.pack_batches((jt.zeros(-1) for _ in range(1)), 2, rows=1))


def test_only_the_outermost_function_is_named():
    with pytest.raises(ValueError, match="^float_zeros: "):
        jax.tree.map(jt.float_ops.float_zeros, -1)


@pytest.mark.parametrize(
    ("call", "ending"),
    [
        (lambda n: jt.zeros((n,)), "use fill_padded"),
        (lambda n: jt.pool(np.ones(1), [1], n), "pass the largest that can occur"),
        (lambda n: jt.arange(n), "hide the rest with sequence_mask"),
        (lambda n: jt.reshape(np.ones(1), (n,)), "take it from an array's .shape"),
        (lambda n: jt.sum(np.ones(1), n), "mark it static"),
    ],
)
def test_the_advice_for_a_traced_size_fits_the_call(call, ending):
    with pytest.raises(TypeError, match="must be known before tracing") as raised:
        jax.eval_shape(call, 1)
    assert str(raised.value).endswith(ending)


def test_a_flax_variable_is_told_how_to_give_its_array(nnx):
    parameter = nnx.Param(jt.ones(2))
    for call in jt.exp, jt.from_data, jt.zeros_like, lambda x: jt.add(1, x):
        with pytest.raises(TypeError, match=r"got Param; add \[\.\.\.\]"):
            call(parameter)
