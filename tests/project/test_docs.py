"""The reference and the docstrings cover the public names."""

import inspect
import re
from pathlib import Path

import pytest

import jtensor as jt

REFERENCE = Path(__file__).parents[2] / "docs/reference"
MODULES = [jt, jt.float_ops, jt.interop]


def public(module):
    return [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_reference_has_one_entry_for_each_public_name(module):
    text = "".join(page.read_text() for page in REFERENCE.glob("*.md"))
    families = re.findall(rf"```{{family}} {re.escape(module.__name__)}\n(.*?)```", text, re.DOTALL)
    assert sorted(" ".join(families).split()) == sorted(public(module))


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_docstrings_give_a_meaning_and_an_example(module):
    for name in public(module):
        function = getattr(module, name)
        # A Burn method may link to the function that it forwards to, in place of a formula.
        meaning = (
            r":(func|class|attr):`|https:|:math:|\.\. math::"
            if module is jt.float_ops
            else r":math:|\.\. math::"
        )
        parts = [r"^\s*\S", ">>> ", meaning]
        assert [part for part in parts if not re.search(part, function.__doc__)] == [], name


def test_the_readme_quotes_the_measured_figures():
    root = REFERENCE.parents[1]
    quoted = re.findall(
        r"^\| .*\d\N{MULTIPLICATION SIGN} \|$", (root / "README.md").read_text(), re.M
    )
    assert quoted
    assert set(quoted) <= set((root / "benchmarks/results/training.md").read_text().splitlines())
