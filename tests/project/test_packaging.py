"""The package as users install it: outside the checkout, from a wheel and from git."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.once
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_readme_and_the_demo(source, tmp_path):
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
        location = next(tmp_path.glob("jtensor-*.whl")).as_uri()
    else:
        location = f"git+{ROOT.as_uri()}"
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    shutil.copy(ROOT / "README.md", tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    install = [python, "-m", "pip", "install", "--no-compile"]
    run(*install, location, cwd=tmp_path)
    run(python, "-m", "doctest", "-o", "ELLIPSIS", "README.md", cwd=tmp_path)
    assert list((tmp_path / "env").rglob("jtensor/py.typed"))
    run(*install, "jtensor[examples]", cwd=tmp_path)  # The extra of the copy just installed.
    output = run(python, "examples/train_text.py", "--steps", "3", cwd=tmp_path)
    assert "compilations of the training step: 1" in output
