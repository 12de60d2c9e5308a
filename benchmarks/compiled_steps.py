"""What jtensor's checks cost inside the user's own ``jit``, and what importing it costs."""

import functools
import os
import subprocess
import sys
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import transformer
from text_data import as_sequences, load_paragraphs
from timing import race
from train_text import ROWS

import jtensor as jt


def _positions(segments: jax.Array) -> jax.Array:
    steps = jnp.arange(len(segments))
    starts = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1), steps, 0))
    return jnp.where(segments > 0, steps - starts, 0)


def _attention_mask(segments: jax.Array, causal: bool) -> jax.Array:
    return jnp.tril((segments[:, None] == segments) & (segments > 0))[None]


def _next_token_targets(data: jax.Array, segments: jax.Array) -> tuple[jax.Array, jax.Array]:
    following = jnp.pad(segments[:, 1:], [(0, 0), (0, 1)])
    return jnp.roll(data, -1, 1), (segments == following) & (segments > 0)


# Stands in for jtensor in the demo's model, so that both steps are the same program.
PLAIN_JAX = SimpleNamespace(
    add=jnp.add,
    mul=jnp.multiply,
    neg=jnp.negative,
    rsqrt=jax.lax.rsqrt,
    mean=jnp.mean,
    matmul=jnp.matmul,
    reshape=jnp.reshape,
    swap_axes=jnp.swapaxes,
    chunk=jnp.split,
    clamp=lambda x, min: jax.nn.relu(x),
    softmax=jax.nn.softmax,
    log_softmax=jax.nn.log_softmax,
    index_select=lambda table, indices, _axis: table[indices],
    gather=jnp.take_along_axis,
    positions=_positions,
    attention_mask=_attention_mask,
    next_token_targets=_next_token_targets,
)


def _step_with(library: Any) -> Any:
    step = transformer.make_train_step(transformer.make_optimizer(1000))

    def traced(*arguments: Any) -> Any:
        with mock.patch.object(transformer, "jt", library):
            return step(*arguments)

    return traced


def _step_arguments() -> tuple[Any, ...]:
    params = transformer.init(jax.random.key(0))
    packed = jt.pack(as_sequences(load_paragraphs(None), transformer.LENGTH), transformer.LENGTH)
    rows = np.linspace(0, len(packed.data) - 1, ROWS).astype(int)
    batch = jt.Batch(*(array[rows] for array in packed))
    return params, transformer.make_optimizer(1000).init(params), batch


def training_step() -> dict[str, float]:
    arguments = _step_arguments()
    steps = {
        "jax.numpy": jax.jit(_step_with(PLAIN_JAX)),
        "jtensor": jax.jit(_step_with(jt)),
        "checked": jt.checked(_step_with(jt)),
    }
    np.testing.assert_allclose(
        [step(*arguments)[2] for step in steps.values()],
        steps["jax.numpy"](*arguments)[2],
        rtol=1e-5,
    )
    return race({name: functools.partial(step, *arguments) for name, step in steps.items()}, 61)


def trace_and_compile() -> dict[str, float]:
    arguments = _step_arguments()

    def from_cold(library: Any) -> None:
        jax.clear_caches()
        jax.jit(_step_with(library)).lower(*arguments).compile()

    return race({"jax.numpy": lambda: from_cold(PLAIN_JAX), "jtensor": lambda: from_cold(jt)}, 7)


def row_writes_in_scan() -> dict[str, float]:
    rows = jnp.array(np.random.default_rng(0).integers(50_000, size=(50_000, 1)))
    table, values = jnp.zeros((50_000, 128)), jnp.ones((1, 128))

    def scanned(write: Any) -> Any:
        def run(table: jax.Array, rows: jax.Array) -> jax.Array:
            return jax.lax.scan(lambda table, row: (write(table, row), None), table, rows)[0]

        return functools.partial(jax.jit(run), table, rows)

    plain = scanned(lambda table, row: table.at[row].add(values))
    ours = scanned(lambda table, row: jt.index_add(table, row, values, 0))
    np.testing.assert_array_equal(ours(), plain())
    return race({"jax.numpy": plain, "jtensor": ours}, 31)


def import_seconds() -> float:
    script = (
        "import jax, time; t = time.perf_counter(); import jtensor; print(time.perf_counter() - t)"
    )
    # An installed package has its bytecode.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in range(7)
    ]
    return float(np.median(list(map(float, runs))))


def measure() -> dict[str, Any]:
    return {
        "training_step": training_step(),
        "row_writes": row_writes_in_scan(),
        "trace_and_compile": trace_and_compile(),
        "import": import_seconds(),
    }
