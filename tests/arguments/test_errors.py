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
