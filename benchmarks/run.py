"""Run every benchmark, and write results.json and results.md beside this file."""

import argparse
import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import batching
import compiled_steps
import eager_calls
import jax
import report
import torch


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    cpu = f"{os.cpu_count()} cores of {models[0] if models else platform.processor()}"
    device = "" if jax.default_backend() == "cpu" else f", {jax.devices()[0].device_kind}"
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "torch", "numpy"))
    return (
        f"{cpu}{device}; Python {platform.python_version()}, {versions}; "
        f"JAX on {jax.default_backend()}, PyTorch on {torch.get_default_device().type}"
    )


SECTIONS = {
    "calls": lambda: {size: eager_calls.measure(size) for size in eager_calls.SHAPES},
    "steps": compiled_steps.measure,
    "batches": batching.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, help="keep the other sections' results")
    only = parser.parse_args().only
    results = {} if only is None else report.load()
    for name in SECTIONS if only is None else [only]:
        results[name] = SECTIONS[name]()
    if results.setdefault("machine", machine()) != machine():
        parser.error("the other sections were measured on another machine; run without --only")
    results["shapes"] = eager_calls.SHAPES
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    report.RESULTS.write_text(json.dumps(rounded) + "\n")
    report.main()


if __name__ == "__main__":
    main()
