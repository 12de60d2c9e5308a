"""What a checked write costs in a loop, and what importing jtensor costs."""

import functools
import os
import subprocess
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tables import times
from timing import race

import jtensor as jt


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
    return {"row_writes": row_writes_in_scan(), "import": import_seconds()}


def tables(results: dict[str, Any]) -> str:
    writes = results["row_writes"]
    cost = times(writes["jtensor"] / writes["jax.numpy"])
    return (
        f"50,000 one-row `index_add`s in a `scan` take {cost} the time of `jax.numpy`'s. "
        f"After `import jax`, `import jtensor` takes {results['import'] * 1e3:.0f} ms."
    )
