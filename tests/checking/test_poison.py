"""A failed write poisons its whole result, in each backend's form."""

import jax
import numpy as np
import pytest
from outcomes import is_poison

import jtensor as jt
from jtensor._checking.poison_write import _FORMS


@pytest.mark.parametrize("platform", _FORMS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((), "float32"), ((0, 2), "int8"), ((3,), "bool"), ((17,), "bfloat16"), ((2, 3, 19), "uint8")],
)
def test_each_form_poisons_everything_or_nothing(platform, shape, dtype):
    form, zeros = jax.jit(_FORMS[platform]), np.zeros(shape, dtype)
    assert form(zeros, True).tolist() == zeros.tolist()
    assert is_poison(form(zeros, False)).all()


def write(x, start):
    return jt.narrow_assign(x * x, start, x[:1] * 3, 0)


def test_derivatives_of_any_order_and_direction():
    x = np.array([2, 5], "float32")
    hessians = [
        jax.jit(outer(inner(write)))
        for outer in (jax.jacfwd, jax.jacrev)
        for inner in (jax.jacfwd, jax.jacrev)
    ]
    for hessian in hessians:
        assert hessian(x, 1).tolist() == [[[2, 0], [0, 0]], [[0, 0], [0, 0]]]
        assert np.isnan(hessian(x, 2)[0, 0, 0])


def test_mapping_only_the_array_poisons_every_example():
    mapped, x = jax.jit(jax.vmap(write, (1, None), 1)), np.ones((2, 3), "float32")
    assert mapped(x, 1).tolist() == [[1] * 3, [3] * 3]
    assert np.isnan(mapped(x, 2)).all()
