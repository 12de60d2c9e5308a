"""A valid call makes no NaN on its way, so ``jax.debug_nans`` stops only at the user's own."""

import jax
import pytest
from cases import CORE
from harness import assert_matches, each_case, expected, make_inputs


@pytest.mark.once
@each_case(CORE)
def test_operation_by_operation(case):
    inputs = make_inputs(case)
    with jax.debug_nans(True), jax.disable_jit():
        results = case.call(*inputs)
    assert_matches(case, results, expected(case, inputs))
