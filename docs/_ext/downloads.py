"""What the site offers for download: the package, and each tutorial's notebook."""

import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[2]
HOW_TO_RUN = (
    ":::{{tip}}\nTo run this tutorial, {{download}}`download its notebook <../../notebooks/{}>` "
    "and [install jtensor with the `notebooks` extra]"
    "(../guides/getting-started.md#run-the-tutorials).\n:::"
)


def build_package(folder: Path) -> None:
    """Write the wheel and the source archive."""
    shutil.rmtree(folder, ignore_errors=True)
    command = [sys.executable, "-m", "hatchling", "build", "--directory", str(folder)]
    subprocess.run(command, cwd=ROOT, check=True)


def copy_tutorials(folder: Path) -> None:
    """Copy each notebook, with a link to the original after its opening cell."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for original in (ROOT / "notebooks").glob("*.ipynb"):
        notebook = nbformat.read(original, as_version=4)
        notebook.cells.insert(1, nbformat.v4.new_markdown_cell(HOW_TO_RUN.format(original.name)))
        nbformat.write(notebook, folder / original.name)
        shutil.copystat(original, folder / original.name)  # Or each build would run it again.


def setup(app: Sphinx) -> dict:
    build_package(app.srcdir / "downloads")
    copy_tutorials(app.srcdir / "tutorials")
    return {"parallel_read_safe": True}
