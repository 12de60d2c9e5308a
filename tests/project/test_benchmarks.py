"""The sweep times every function, against a baseline that computes the same thing."""

import jax
import numpy as np
import pytest
from cases import CORE, SHAPE
from harness import each_case, widen

TIMED = [case for case in CORE if case.plain]


def test_no_function_escapes_the_sweep():
    assert {case.name for case in CORE} == {case.name for case in TIMED}


@pytest.mark.once
@pytest.mark.usefixtures("promoting")
@each_case(TIMED)
def test_the_baseline_gives_the_same_values(case):
    rng = np.random.default_rng(0)
    # Another width than the other tests use, since the sweep needs any.
    shape = (SHAPE[0], 14)
    inputs = [make(rng, shape, np.dtype("float32")) for make in case.timed_inputs or case.inputs]
    results = jax.jit(lambda *inputs: (case.call(*inputs), case.plain(*inputs)))(*inputs)
    for ours, plain in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(widen(ours), widen(plain), rtol=1e-4, atol=1e-5)
        assert ours.shape == plain.shape
