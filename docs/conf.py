"""Sphinx settings. The build runs every example, and the site loads nothing from the network."""

import json
import os
import sys
from pathlib import Path

import jtensor

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS / "_ext"))
# For the kernels that run the pages.
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [DOCS / "_ext", DOCS.parent]))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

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
    "downloads",
    "formulas",
    "outputs",
    "reference",
]
exclude_patterns = ["_build", "_*.md"]

myst_enable_extensions = ["attrs_inline", "colon_fence", "dollarmath", "substitution"]
myst_heading_anchors = 3
# The training benchmark's first table sums it up, and opens the performance page.
summary, details = (
    (DOCS.parent / "benchmarks/results/training.md").read_text("utf-8").split("\n\n", 1)
)
myst_substitutions = {
    "machine": json.loads((DOCS.parent / "benchmarks/results.json").read_text())["machine"],
    "training_summary": summary,
    "training_details": details,
}
nb_execution_mode = "force"
nb_execution_timeout = 300
nb_execution_raise_on_error = True
nb_output_stderr = "remove"
nb_merge_streams = True

autodoc_typehints = "none"
autosummary_generate = False
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_use_rtype = False
# Of an example with prompts, only the code is copied. Outputs and diffs have no button.
copybutton_prompt_text = r">>> |\.\.\.(?: |$)"
copybutton_prompt_is_regexp = True
copybutton_selector = "div:not(.output, .highlight-diff) > div.highlight > pre"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_js_files = ["site.js"]
html_copy_source = False
html_theme_options = {"top_of_page_buttons": []}
html_favicon = "_static/favicon.svg"
html_show_copyright = False
