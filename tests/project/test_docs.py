"""The reference, the docstrings and the table of cases cover the public names."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import pytest
from cases import CASES

import jtensor as jt

REFERENCE = Path(__file__).parents[2] / "docs/reference"
MODULES = [jt, jt.float_ops, jt.interop]
# These take or give something other than device arrays, so the shared rules cannot run them.
WITHOUT_A_CASE = {
    *("to_device", "device_of", "float_to_device", "float_device", "float_shape"),
    *("into_data", "float_into_data", "float_to_data", "convert_like", "checked"),
    *("Batch", "pad_stack", "pack", "pack_batches", "unpad", "choose_buckets", "bucket_batches"),
    *("Default", "Uniform", "Bernoulli", "Normal"),
}


def public(module):
    return [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_reference_has_one_entry_for_each_public_name(module):
    text = "".join(page.read_text() for page in REFERENCE.glob("*.md"))
    families = re.findall(rf"```{{family}} {re.escape(module.__name__)}\n(.*?)```", text, re.DOTALL)
    assert sorted(" ".join(families).split()) == sorted(public(module))


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_each_docstring_has_an_example_that_uses_its_function(module):
    """The examples themselves run as doctests."""
    for name in public(module):
        function = getattr(module, name)
        examples = doctest.DocTestParser().get_examples(function.__doc__)
        nodes = ast.walk(ast.parse("".join(example.source for example in examples)))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert name in used or (examples and inspect.isclass(function)), name


def test_each_function_of_device_arrays_has_a_case_with_an_oracle():
    names = {name for module in MODULES for name in public(module)}
    assert names - {case.name for case in CASES} <= WITHOUT_A_CASE


def test_the_readme_quotes_the_measured_figures():
    root = REFERENCE.parents[1]
    quoted = re.findall(
        r"^\| .*\d\N{MULTIPLICATION SIGN} \|$", (root / "README.md").read_text(), re.M
    )
    assert quoted
    assert set(quoted) <= set((root / "benchmarks/results/training.md").read_text().splitlines())
