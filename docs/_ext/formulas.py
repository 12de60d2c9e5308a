r"""Lets a displayed formula wrap at each ``\qquad``, since MathJax breaks no lines itself."""

import re

from docutils import nodes
from sphinx.application import Sphinx

OPENING, CLOSING = re.compile(r"\{|\\begin\b|\\left\b"), re.compile(r"\}|\\end\b|\\right\b")


def parts_of(formula: str) -> list[str]:
    r"""Split at each ``\qquad`` that is not inside a group."""
    parts: list[str] = []
    for piece in formula.split(r"\qquad"):
        if parts and len(OPENING.findall(parts[-1])) != len(CLOSING.findall(parts[-1])):
            parts[-1] += r"\qquad" + piece
        else:
            parts.append(piece)
    return [part.strip() for part in parts]


def split_formulas(_app: Sphinx, document: nodes.document) -> None:
    for block in list(document.findall(nodes.math_block)):
        parts = parts_of(block.astext())
        if len(parts) > 1:
            blocks = [nodes.math_block(part, part, **block.attributes) for part in parts]
            block.replace_self(nodes.container("", *blocks, classes=["formulas"]))


def setup(app: Sphinx) -> dict:
    app.connect("doctree-read", split_formulas)
    return {"parallel_read_safe": True}
