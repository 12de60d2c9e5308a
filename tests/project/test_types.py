"""The annotations, as a user's type checker reads them."""

import inspect
import re
import subprocess
import sys
import typing

import pytest

import jtensor as jt

ORDINARY = """
import jax, jax.numpy as jnp, numpy as np, jtensor as jt

x = jt.full((2, 3), 1.5, dtype="float32", device="cpu")
y: jax.Array = jt.add(x, 2) + jt.mul(np.ones(3), x) + jt.astype(x, jnp.bfloat16)
jt.sum(x, (0, 1), where=x > 0), jt.max(x, axis=-1, keepdims=True), jt.clamp(x, 0, max=1.0)
jt.gather(x, [[0], [2]], 1, mode="clip"), jt.pad(x, [(0, 1), (2, 0)], mode="edge")
jt.reshape(x, x.shape), jt.cat([x, x], 1), jt.from_data([[1, 2], [3, 4]], int)
jt.randn(jax.random.key(0), 4, std=0.1), jt.float_ops.float_add_scalar(x, 1)
for batch in jt.pack_batches([[1, 2], [3]], 4, rows=1):
    heads = jt.index_select(jt.ones((4, 2, 8)), batch.data, 0)
    jt.attention(heads, heads, heads, batch.segments, causal=True, window=2)
    jt.pool(heads, batch.segments, 2, how="last")
jt.cross_entropy(x, [0, -100], reduction="none", label_smoothing=0.1)

@jt.checked
def step(values: jax.Array, rate: float) -> jax.Array:
    return values * rate

z: jax.Array = step(x, rate=0.1)
"""
MISTAKES = [
    'jt.gather(x, [[0]], 1, mode="clamp")',
    'jt.sum(x, axis="0")',
    'jt.gather(x, [[0]], axis="0")',
    'jt.cross_entropy(x, [0, 1], reduction="avg")',
    "jt.exp([1.0])",
    'step(x, rate="fast")',
]


@pytest.mark.once
def test_mypy_accepts_ordinary_calls_and_rejects_each_mistake(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(ORDINARY + "\n".join(MISTAKES))
    command = [sys.executable, "-m", "mypy", program]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    lines = program.read_text().splitlines()
    rejected = {lines[int(number) - 1] for number in re.findall(r"program.py:(\d+): error", output)}
    assert rejected == set(MISTAKES), output


def test_few_public_parameters_are_any():
    modules = (jt, jt.float_ops, jt.interop)
    functions = [getattr(module, name) for module in modules for name in module.__all__]
    annotations = [
        parameter.annotation
        for function in filter(inspect.isfunction, functions)
        for parameter in inspect.signature(function).parameters.values()
    ]
    assert annotations.count(typing.Any) < len(annotations) / 20
