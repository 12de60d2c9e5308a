"""The benchmarks time every function, against baselines that compute the same thing."""

import importlib
from pathlib import Path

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


@pytest.fixture
def benchmark(monkeypatch, promoting):
    """Imports a module of the benchmarks, which then use only this Python."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.delenv("OTHER_PYTHONS", raising=False)
    return importlib.import_module


def test_contenders_that_disagree_are_not_timed(benchmark):
    compare, x = benchmark("comparing").compare, np.ones(3, "float32")
    for other in (1.01 * x, np.nan * x):
        with pytest.raises(AssertionError, match="a peer disagrees"):
            compare({"jtensor": abs}, (x,), {"a peer": lambda other=other: other})


def test_a_rival_counts_with_its_best_spelling(benchmark):
    rows = {
        "both": {"seconds": {"jtensor": 2, "PyTorch, eager": 8, "PyTorch, compiled": 3}},
        "neither": {"seconds": {"jtensor": 2}},
    }
    assert benchmark("comparing").gains(rows, "PyTorch") == [1.5]


@pytest.mark.once
@pytest.mark.usefixtures("torch")
def test_attentions_variants_and_the_step_agree_with_pytorch_in_another_process(benchmark):
    """Each row is measured only once its contenders have given the same loss and gradients."""
    attention, training = benchmark("attention"), benchmark("training")
    rows = [
        attention.time_attention(2, 48, variant, median=12, width=8, rounds=1)
        for variant in attention.VARIANTS.values()
    ]
    rows.append(training.time_step(training.Step(1, 32, 16, 0.5), "float32", ["PyTorch, eager"], 1))
    assert [len(row["seconds"]) for row in rows] == [3] * 6
