"""The reference, the docstrings and the table of cases cover the public names; guides run."""

import ast
import collections
import doctest
import inspect
import itertools
import re
import shlex
import symtable
import sys
import tomllib
from pathlib import Path

import pytest
from cases import CASES

import jtensor as jt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
REFERENCE = DOCS / "reference"
EXECUTED_PAGES = [
    page
    for page in sorted([DOCS / "index.md", *DOCS.glob("guides/*.md"), *DOCS.glob("specs/*.md")])
    if "{code-cell}" in page.read_text("utf-8")
]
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
    quoted = re.findall(
        r"^\| .*\d\N{MULTIPLICATION SIGN} \|$", (ROOT / "README.md").read_text(), re.M
    )
    assert quoted
    assert set(quoted) <= set((ROOT / "benchmarks/results/training.md").read_text().splitlines())


def code_cells(page):
    """Each executed cell's code, and whether the reader sees it."""
    cells = re.findall(r"^```{code-cell}\n(:tags:[^\n]*\n)?(.*?)^```", page, re.M | re.DOTALL)
    return [(code, "remove-input" not in tags) for tags, code in cells]


def installed_by(requirement):
    """The names of the packages that an argument of ``pip install`` asks for."""
    name, extras = re.match(r"(\w+|\.)[^\[]*(?:\[(.*)\])?", requirement).groups("")
    if name not in ("jtensor", "."):
        return {name}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = [project["optional-dependencies"][extra] for extra in extras.split(",") if extra]
    return {name}.union(*map(installed_by, itertools.chain(project["dependencies"], *optional)))


def imported_by(code):
    nodes = list(ast.walk(ast.parse(code)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def globals_read(scope):
    own = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(globals_read, scope.get_children()))


@pytest.mark.parametrize("path", EXECUTED_PAGES, ids=lambda path: path.stem)
def test_visible_code_needs_only_the_packages_that_its_page_names(path):
    """Building the site runs the cells, but with every package and with the hidden cells too."""
    page = path.read_text("utf-8")
    requirements = shlex.split(" ".join(re.findall(r"pip install ([^`\n]+)", page)))
    available = sys.stdlib_module_names.union(*map(installed_by, ["jtensor", *requirements]))
    set_out_of_sight = set()
    for code, is_visible in code_cells(page):
        scope = symtable.symtable(code, path.name, "exec")
        assigned = {s.get_name() for s in scope.get_symbols() if s.is_assigned() or s.is_imported()}
        if is_visible:
            set_out_of_sight -= assigned
            assert imported_by(code) <= available
            assert not globals_read(scope) & set_out_of_sight, code
        else:
            set_out_of_sight |= assigned


def test_no_two_pages_share_a_title():
    pages = [page.read_text("utf-8") for page in DOCS.glob("[!_]*/*.md")]
    titles = collections.Counter(re.search(r"^# (.*)", page, re.M)[1] for page in pages)
    assert [title for title, count in titles.items() if count > 1] == []


@pytest.mark.once
def test_moving_a_model_changes_no_loss(nnx, promoting, capsys):
    """Undo the guide's changes one at a time, back to a program that has no jtensor in it."""
    page = (DOCS / "guides/your-model.md").read_text("utf-8")
    program = code_cells(page)[0][0]

    def losses():
        exec(program, {"__name__": "guide"})
        return [float(each) for each in capsys.readouterr().out.split()]

    moved = losses()
    assert moved[-1] < moved[0]
    for section in reversed(re.findall(r"^## \d\..*?(?=^## )", page, re.M | re.DOTALL)):
        for diff in re.findall(r"^```diff\n(.*?)^```", section, re.M | re.DOTALL):
            lines = diff.splitlines(keepends=True)
            before, after = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
            assert program.count(after) == 1, after
            program = program.replace(after, before)
        assert losses() == pytest.approx(moved, abs=0.002), section
    assert "jt." not in program
