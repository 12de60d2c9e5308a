"""The package as users install it: outside the checkout, by the commands that the site gives."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import jtensor as jt

ROOT = Path(__file__).parents[2]
HOME, START = (ROOT / "docs" / name for name in ("index.md", "guides/getting-started.md"))


def blocks(page, language):
    """The blocks of a page that its reader sees."""
    found = re.findall(rf"^```{re.escape(language)}\n(.*?)^```", page.read_text(), re.S | re.M)
    return [block for block in found if "remove-input" not in block]


def test_the_docs_name_this_version():
    for page in (HOME, START):
        assert set(re.findall(r"jtensor-(\d+\.\d+\.\d+)", page.read_text())) == {jt.__version__}
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == jt.__version__


@pytest.mark.once
def test_a_clean_environment_runs_the_home_page_a_notebook_and_the_demo(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "XLA_FLAGS")}
    environment["PATH"] = os.pathsep.join([str(tmp_path / "env/bin"), environment["PATH"]])

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    (install,) = blocks(HOME, "sh")
    run(*shlex.split(install), "--no-compile")
    assert list((tmp_path / "env").rglob("jtensor/py.typed"))

    training, failing, _ = (run("python", "-c", block) for block in blocks(HOME, "{code-cell}"))
    first, *_, last = map(float, re.findall(r"loss (.*)", training))
    assert last < first / 2
    assert re.search(r"got 7.*line \d+, in lookup", failing, re.S)
    shutil.copy(ROOT / "README.md", tmp_path)
    run("python", "-m", "doctest", "-o", "ELLIPSIS", "README.md")

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run("pip", "install", "--no-compile", f"{next(tmp_path.glob('*.whl'))}[examples]")
    output = run("python", "examples/train_text.py", "--steps", "3")
    assert "compilations of the training step: 1" in output

    (install,) = (block for block in blocks(START, "sh") if "[notebooks]" in block)
    run(*shlex.split(install), "--no-compile")
    notebook = Path(shutil.copy(ROOT / "notebooks/4-a-training-loop.ipynb", tmp_path))
    run("jupyter", "execute", "--inplace", notebook)
    assert float(re.findall(r"held-out loss: (\d\S+)", notebook.read_text())[0]) < 3

    run("pip", "install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    run("python", "-m", "doctest", "-o", "ELLIPSIS", "README.md")
