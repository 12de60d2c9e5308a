"""Run the benchmarks, and write results.json and a page of tables for each beside this file.

Each section runs in a fresh process, on the newest JAX among this Python and ``OTHER_PYTHONS``.
Its module has ``measure()``, whose results must be JSON, and ``tables(results)``, which makes
Markdown of them. A module that also has ``measure_on_oldest()`` is repeated on the oldest JAX.
"""

import argparse
import importlib
import json
import os
import platform
import re
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from workers import Worker, pythons, worker_with

RESULTS = Path(__file__).with_name("results.json")
MODULES = {
    "training": "training",
    "attention": "attention",
    "losses": "losses",
    "blocks": "blocks",
    "checking": "checking",
    "batches": "batching",
    "ranking": "ranking",
    "overheads": "overheads",
    "calls": "eager_calls",
    "sweep": "sweep",
}


def machine() -> str:
    import jax

    cpu_info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    cpu = f"{os.cpu_count()} cores of {models[0] if models else platform.processor()}"
    device = "" if jax.default_backend() == "cpu" else f", {jax.devices()[0].device_kind}"
    return f"{cpu}{device}; Python {platform.python_version()}, jax {jax.__version__}"


def torch_version() -> str:
    return version("torch")


def rounded(text: str) -> float:
    return float(f"{float(text):.4g}")


def measure_section(name: str, on_oldest: bool) -> tuple[Any, str] | None:
    """The results and their tables, or None for a section that is not repeated."""
    module = importlib.import_module(MODULES[name])
    if on_oldest and not hasattr(module, "measure_on_oldest"):
        return None
    measured = module.measure_on_oldest() if on_oldest else module.measure()
    results = json.loads(json.dumps(measured), parse_float=rounded)
    return results, module.tables(results).strip()


def run_section(name: str, repeat: bool) -> tuple[dict[str, Any], str]:
    """The results for each version of JAX, and the section's page."""
    versions = pythons()
    newest, oldest = next(iter(versions)), next(reversed(versions))
    with Worker(newest) as worker:
        measured, page = worker.run(measure_section, name, False)
    results = {versions[newest]: measured}
    if repeat and versions[oldest] != versions[newest]:
        with Worker(oldest) as worker:
            if again := worker.run(measure_section, name, True):
                results[versions[oldest]], tables = again
                page += f"\n\n### The same on JAX {versions[oldest]}\n\n{tables}"
    return results, page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=MODULES, help="keep the other results")
    parser.add_argument("--newest", action="store_true", help="repeat nothing on the oldest JAX")
    parser.add_argument("--no-save", action="store_true", help="only print the tables")
    options = parser.parse_args()
    if not options.no_save:
        import plots

        with Worker(next(iter(pythons()))) as worker:
            here = f"{worker.run(machine)}, torch {worker_with('torch').run(torch_version)}"
        results = json.loads(RESULTS.read_text()) if options.only and RESULTS.exists() else {}
        if results.setdefault("machine", here) != here:
            parser.error(
                f"the other sections were measured on {results['machine']}; "
                f"run without --only, or delete {RESULTS.name} to start afresh"
            )
    for name in options.only or MODULES:
        start = time.perf_counter()
        measured, page = run_section(name, not options.newest)
        print(f"## {name} ({time.perf_counter() - start:.0f} s)\n\n{page}\n", flush=True)
        if not options.no_save:
            results[name] = measured
            RESULTS.write_text(json.dumps(results) + "\n")
            (RESULTS.with_suffix("") / f"{name}.md").write_text(page + "\n", "utf-8")
            plots.draw({name: measured})


if __name__ == "__main__":
    main()
