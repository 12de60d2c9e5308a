"""The three outcomes of a bad value: an exception, the same one under `checked`, or poison."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt


def is_poison(array):
    array = np.asarray(array)
    if jnp.issubdtype(array.dtype, jnp.inexact):
        return array != array
    if array.dtype == bool:
        return array
    info = np.iinfo(array.dtype)
    return array == (info.min or info.max)


def assert_refused(kind, match, function, *arguments, poisoned=True):
    """``poisoned`` marks the elements that plain ``jit`` must poison, and no others."""
    with pytest.raises(kind, match=match) as eager:
        function(*arguments)
    with pytest.raises(kind) as checked:
        jt.checked(function)(*arguments)
    assert type(checked.value) is type(eager.value) is kind
    assert str(checked.value) == str(eager.value)
    result = jax.tree.leaves(jax.jit(function)(*arguments))[0]
    np.testing.assert_array_equal(is_poison(result), np.broadcast_to(poisoned, result.shape))


def assert_gives(wanted, function, *arguments, dtype=None):
    """Eagerly, under ``jit`` with traced arguments, and under ``jit`` with constant ones."""
    constant = jax.jit(lambda: function(*arguments))
    for result in (function(*arguments), jax.jit(function)(*arguments), constant()):
        np.testing.assert_array_equal(np.asarray(result).tolist(), wanted)
        assert result.shape == np.shape(wanted)
        assert dtype is None or result.dtype == jnp.dtype(dtype)
