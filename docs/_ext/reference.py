"""Sphinx directives for the reference: families of functions, and the table of Burn's methods."""

import re

from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from jtensor import float_ops

IMPORTS = {"jax": "jax", "jnp": "jax.numpy as jnp", "np": "numpy as np", "jt": "jtensor as jt"}


class Family(SphinxDirective):
    """A summary table and full entries for the listed names of a module."""

    required_arguments = 1
    has_content = True

    def run(self) -> list:
        names = " ".join(self.content).split()
        lines = [
            f".. currentmodule:: {self.arguments[0]}",
            ".. autosummary::",
            "   :nosignatures:",
            "",
        ]
        lines += [f"   {name}" for name in names]
        for name in names:
            is_class = name[0].isupper()
            lines += ["", f".. auto{'class' if is_class else 'function'}:: {name}"]
            lines += ["   :members: mask"] * (name == "Batch")
        return self.parse_text_to_nodes("\n".join(["```{eval-rst}", *lines, "```"]))


class Families(SphinxDirective):
    """A table of the listed pages with the names on each, which also go into the sidebar."""

    has_content = True

    def run(self) -> list:
        pages, rows = " ".join(self.content).split(), ["| Family | Names |", "| --- | --- |"]
        for page in pages:
            path = self.env.srcdir / f"reference/{page}.md"
            self.env.note_dependency(path)
            module, names = re.findall(r"{family} (\S+)\n([^`]*)", path.read_text("utf-8"))[0]
            links = ", ".join(f"{{py:obj}}`~{module}.{name}`" for name in names.split())
            if page == "float_ops":
                links = "The [83 methods](../specs/burn.md) of Burn's `FloatTensorOps`"
            rows.append(f"| []({page}.md) | {links} |")
        tree = ["```{toctree}", ":hidden:", "", *pages, "```"]
        return self.parse_text_to_nodes("\n".join([*rows, "", *tree]))


class BurnTable(SphinxDirective):
    """Each of Burn's methods beside the jtensor functions that its docstring lists after "See"."""

    def run(self) -> list:
        rows = ["| Burn | Behind it |", "| --- | --- |"]
        for name in float_ops.__all__:
            if name.startswith("float_"):
                see = getattr(float_ops, name).__doc__.partition("See :func:")[2]
                targets = re.findall(r"`(jtensor\.\w+)`", see)
                behind = ", ".join(f"{{func}}`~{target}`" for target in targets) or "its own code"
                rows.append(f"| {{func}}`~jtensor.float_ops.{name}` | {behind} |")
        return self.parse_text_to_nodes("\n".join(rows))


def format_sections(
    _app: Sphinx, _kind: str, _name: str, _obj: object, _options: object, lines: list[str]
) -> None:
    """Show a docstring's gradient as a field, beside its parameters and errors."""
    lines[:] = [":Gradient:" if line == "Gradient:" else line for line in lines]


def add_imports(
    _app: Sphinx, _kind: str, _name: str, _obj: object, _options: object, lines: list[str]
) -> None:
    """Start each example with its imports, for a reader who arrives from search or copies it."""
    code = [at for at, line in enumerate(lines) if line.lstrip().startswith((">>> ", "... "))]
    if not code:
        return
    used = set(re.findall(r"(?<![\w.])(\w+)\.", " ".join(lines[at] for at in code)))
    statements = [
        f"from jtensor import {name}" for name in ("float_ops", "interop") if name in used
    ]
    if modules := [module for name, module in IMPORTS.items() if name in used]:
        statements.insert(0, f"import {', '.join(modules)}")
    indent = lines[code[0]].partition(">>>")[0]
    lines[code[0] : code[0]] = [f"{indent}>>> {statement}" for statement in statements]


def setup(app: Sphinx) -> dict:
    app.add_directive("family", Family)
    app.add_directive("families", Families)
    app.add_directive("burn-table", BurnTable)
    app.connect("autodoc-process-docstring", format_sections, priority=600)
    app.connect("autodoc-process-docstring", add_imports, priority=600)
    return {"parallel_read_safe": True}
