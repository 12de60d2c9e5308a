"""Run every benchmark, and write results.json and results.md beside this file."""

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


def main() -> None:
    results = {
        "calls": {size: eager_calls.measure(size) for size in eager_calls.SHAPES},
        "shapes": eager_calls.SHAPES,
        "steps": compiled_steps.measure(),
        "batches": batching.measure(),
        "machine": machine(),
    }
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    report.RESULTS.write_text(json.dumps(rounded) + "\n")
    report.main()


if __name__ == "__main__":
    main()
