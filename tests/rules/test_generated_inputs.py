"""The table of cases on generated inputs: special values, and second derivatives."""

import functools
import math

import jax
import jax.numpy as jnp
import pytest
from cases import CORE
from harness import (
    as_tuple,
    assert_close,
    is_inexact,
    make_inputs,
    widen,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads

SPECIAL = [0.0, -0.0, 1.0, math.inf, -math.inf, math.nan, 1e30]


_jitted = {}


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@given(case=st.sampled_from(CORE), seed=st.integers(0, 999), special=st.sampled_from(SPECIAL))
def test_eager_equals_transformed_on_special_values(case, seed, special):
    inputs = make_inputs(case, seed=seed)
    if is_inexact(inputs[0]) and inputs[0].ndim and case.label != "int8":
        inputs[0].flat[[seed % 5, seed % 7]] = special
    jitted, mapped = _jitted.setdefault(case.id, (jax.jit(case.call), jax.jit(jax.vmap(case.call))))
    results = case.call(*inputs), jitted(*inputs), mapped(*(x[None] for x in inputs))
    for eager, under_jit, under_vmap in zip(*map(as_tuple, results), strict=True):
        assert_close(under_jit, widen(eager))
        assert_close(under_vmap[0], widen(eager))


SMOOTH = [
    c
    for c in CORE
    if not (c.constant or c.reverse_only) and c.dtypes.startswith(("same", "inexact"))
]


@functools.cache
def finite_part(case):
    @jax.jit
    def function(others, floats):
        result = as_tuple(case.call(*(others | floats).values()))[0]
        return jnp.where(jnp.isinf(result), 0, result)

    return function


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@settings(max_examples=settings.default.max_examples // 4)
@given(case=st.sampled_from(SMOOTH), seed=st.integers(0, 999))
def test_two_orders_of_gradients_against_finite_differences(case, seed):
    inputs = dict(enumerate(make_inputs(case, "float64", seed=seed)))
    floats = {i: x for i, x in inputs.items() if is_inexact(x)}
    function = functools.partial(finite_part(case), inputs)
    check_grads(function, (floats,), order=2, eps=1e-5, atol=1e-4, rtol=1e-4)
