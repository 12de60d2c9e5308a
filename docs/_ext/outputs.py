"""Tidies what executed cells print."""

import re

from docutils import nodes
from sphinx.application import Sphinx

CELL_FILE = re.compile(r'[^\s"]*ipykernel_\d+/\d+\.py')
PACKAGES = re.compile(r'[^\s"]*/site-packages/')


def shorten_paths(_app: Sphinx, document: nodes.document) -> None:
    """A traceback has the paths of the machine that built the site, which no reader needs."""
    for block in document.findall(nodes.literal_block):
        text = PACKAGES.sub("", CELL_FILE.sub("<cell>", block.astext()))
        if text != block.astext():
            block.rawsource = text
            block[:] = [nodes.Text(text)]


def setup(app: Sphinx) -> dict:
    app.connect("doctree-read", shorten_paths)
    return {"parallel_read_safe": True}
