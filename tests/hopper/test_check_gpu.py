"""The logic of ``make check-gpu``, on CPU and at tiny sizes."""

import contextlib
import importlib
import importlib.util
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def check_gpu(monkeypatch, promoting):
    if jax.default_backend() != "cpu":
        pytest.skip("on a GPU, the check is what runs these tests")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return importlib.import_module("check_gpu")


def test_prints_a_time_for_every_contender_that_can_run(check_gpu, capsys):
    has_hopper, has_torch = check_gpu.can_run_hopper(), bool(importlib.util.find_spec("torch"))
    if not (has_hopper or has_torch):
        pytest.skip("the other environments run all that this one can")
    assert check_gpu.main(["--tiny", "--tests"]) == 0
    printed = capsys.readouterr().out
    assert f"cpu, JAX {jax.__version__}" in printed
    rows = [line.split("|")[2:6] for line in printed.splitlines() if line.startswith("|")][2:]
    timed = [[cell.endswith("ms ") for cell in row] for row in rows]
    assert timed == [[has_hopper, True, True, has_torch]] * 4 + [[False, True, True, has_torch]] * 2


def test_a_wrong_result_or_an_error_of_ours_fails_the_check(check_gpu, monkeypatch, capsys):
    def giving(value):
        return lambda: lambda: [jnp.ones(3), jnp.full(3, value)]

    workloads = {
        "Wrong": lambda: {"hopper": giving(2.0), "auto": giving(1.0), "JAX": giving(1.0)},
        "NaN": lambda: {"hopper": giving(jnp.nan), "auto": giving(1.0)},
        "Raises": lambda: {"auto": lambda: 1 / 0},
        "Theirs": lambda: {"auto": giving(1.0), "JAX": lambda: 1 / 0},
    }
    monkeypatch.setattr(check_gpu, "workloads", lambda sizes: workloads)
    monkeypatch.setattr(check_gpu, "can_run_hopper", lambda: True)
    monkeypatch.setattr(check_gpu, "interpreted_on_cpu", contextlib.nullcontext)
    assert check_gpu.main(["--tiny", "--tests"]) == 1
    failed = re.findall("^FAILED (.*?):", capsys.readouterr().out, re.MULTILINE)
    assert failed == ["Wrong, hopper", "NaN, hopper", "Raises, auto"]


def test_reports_tests_that_fail_or_hang(check_gpu, tmp_path):
    tests = tmp_path / "test_planted.py"
    tests.write_text("def test_passes(): pass\ndef test_fails(): assert False\n")
    assert check_gpu.run_tests([f"{tests}::test_passes"], 200) is None
    assert check_gpu.run_tests([str(tests)], 200) == "pytest ended with status 1"
    assert "did not end" in check_gpu.run_tests([str(tests)], 0)


def test_asks_for_a_gpu(check_gpu, capsys):
    with pytest.raises(SystemExit):
        check_gpu.main([])
    assert "finds no GPU" in capsys.readouterr().err
