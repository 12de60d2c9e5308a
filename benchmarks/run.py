"""Run every benchmark, and write results.json and a page of tables for each beside this file."""

import argparse
import importlib
import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import jax
import plots

RESULTS = Path(__file__).with_name("results.json")
# Each module has measure(), and tables() to turn its results into Markdown.
SECTIONS = {
    "training": "training",
    "checking": "checking",
    "batches": "batching",
    "ranking": "ranking",
    "overheads": "overheads",
    "calls": "eager_calls",
    "sweep": "sweep",
}


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    cpu = f"{os.cpu_count()} cores of {models[0] if models else platform.processor()}"
    device = "" if jax.default_backend() == "cpu" else f", {jax.devices()[0].device_kind}"
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "torch", "numpy"))
    return f"{cpu}{device}; Python {platform.python_version()}, {versions}"


def rounded(text: str) -> float:
    return float(f"{float(text):.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="keep the other results")
    only = parser.parse_args().only
    results = {} if only is None else json.loads(RESULTS.read_text())
    if results.setdefault("machine", machine()) != machine():
        parser.error("the other sections were measured on another machine; run without --only")
    pages = RESULTS.with_suffix("")
    pages.mkdir(exist_ok=True)
    for name in only or SECTIONS:
        module = importlib.import_module(SECTIONS[name])
        results[name] = json.loads(json.dumps(module.measure()), parse_float=rounded)
        RESULTS.write_text(json.dumps(results) + "\n")
        tables = module.tables(results[name]).strip()
        (pages / f"{name}.md").write_text(tables + "\n", "utf-8")
        plots.draw({name: results[name]})
        print(f"## {name}\n\n{tables}\n", flush=True)


if __name__ == "__main__":
    main()
