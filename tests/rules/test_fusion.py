"""Special values survive when XLA fuses a function into the sum that follows it.

On CPU, such a fusion of large arrays runs in a vector library with its own rules for NaN.
"""

import jax
import numpy as np
import pytest
from cases import CORE, WIDTH

pytestmark = pytest.mark.slow
ROWS = 2**15
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -3.0, 100.0, -100.0, 1e-20, 1e15]


def one_row(case):
    rng = np.random.default_rng(0)
    return [make(rng, (1, WIDTH), "float32") for make in case.inputs]


def is_row(array):
    return array.shape[:1] == (1,)


def takes_float_rows(case):
    arrays = one_row(case)
    return case.rowwise and any(is_row(each) and each.dtype == "float32" for each in arrays)


@pytest.mark.parametrize("case", [*filter(takes_float_rows, CORE)], ids=lambda case: case.id)
def test_the_mean_of_equal_rows_is_the_result_for_one(case):
    alone = jax.jit(lambda *arrays: jax.tree.leaves(case.call(*arrays))[0])
    fused = jax.jit(lambda *arrays: alone(*arrays).astype("float32").sum(0) / ROWS)
    for which, operand in enumerate(one_row(case)):
        if operand.dtype != "float32":
            continue
        for special in SPECIALS:
            arrays = one_row(case)
            arrays[which].flat[0] = special
            tall = [each.repeat(ROWS, 0) if is_row(each) else each for each in arrays]
            wanted = np.asarray(alone(*arrays)[0], "float32")
            np.testing.assert_allclose(
                fused(*tall), wanted, rtol=2e-3, atol=1e-30, err_msg=f"operand {which}: {special}"
            )
