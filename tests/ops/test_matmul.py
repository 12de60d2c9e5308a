"""Matrix products along long axes."""

import numpy as np
import pytest

import jtensor as jt


@pytest.mark.parametrize(("left", "right"), [((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2,))])
def test_accuracy_does_not_fall_with_length(left, right):
    rng, length = np.random.default_rng(0), 300_007
    x = np.float32(rng.uniform(size=(*left, 1))).repeat(length, -1)
    y = np.float32(rng.uniform(size=(1, *right))).repeat(length, 0)
    np.testing.assert_allclose(jt.matmul(x, y), x.astype(float) @ y.astype(float), rtol=1e-4)
