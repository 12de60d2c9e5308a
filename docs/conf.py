"""Sphinx settings. The build runs every example, and the site loads nothing from the network."""

import os
import shutil
import sys
from pathlib import Path

import jtensor

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS / "_ext"))
# For the kernels that run the pages.
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [DOCS / "_ext", DOCS.parent / "benchmarks"]))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
shutil.copytree(
    DOCS.parent / "notebooks",
    DOCS / "tutorials",
    ignore=shutil.ignore_patterns(".*"),
    dirs_exist_ok=True,
)

project = html_title = "jtensor"
release = jtensor.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.doctest",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_copybutton",
    "sphinx-mathjax-offline",
    "reference",
]
exclude_patterns = ["_build"]

myst_enable_extensions = ["dollarmath", "colon_fence"]
myst_heading_anchors = 2
nb_execution_mode = "force"
nb_execution_timeout = 120
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
nb_merge_streams = True

autodoc_typehints = "none"
autosummary_generate = False
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_use_rtype = False
doctest_global_setup = """
import jax, jax.numpy as jnp, numpy as np, jtensor as jt
from jtensor import float_ops, interop
"""
copybutton_exclude = ".linenos, .gp, .go"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_favicon = "_static/favicon.svg"
html_show_copyright = False
