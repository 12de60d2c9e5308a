"""Sorting and sampling on a batch of logits, compiled, against the fastest plain JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from tables import mean_median_worst, shape_name, table, times
from timing import race

import jtensor as jt

SHAPE = (32, 50_257)
K, P = 50, 0.9


def with_top_p(key: jax.Array, logits: jax.Array) -> jax.Array:
    """The usual way: sort, add up, and mask what is below the last class kept."""
    ranked = jnp.sort(logits, descending=True, stable=False)
    shares = jax.nn.softmax(ranked)
    kept = jnp.cumsum(shares, -1) - shares < P
    least = jnp.min(ranked, -1, keepdims=True, where=kept, initial=np.inf)
    return jax.random.categorical(key, jnp.where(logits >= least, logits, -np.inf))


def with_top_k(key: jax.Array, logits: jax.Array) -> jax.Array:
    best, classes = lax.top_k(logits, K)
    return jnp.take_along_axis(classes, jax.random.categorical(key, best)[:, None], 1)[:, 0]


def through_float32(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Exact for bfloat16, though not for int32."""
    values, indices = lax.top_k(x.astype("float32"), K)
    return values.astype(x.dtype), indices


def compare(ours: Callable[..., Any], plain: list[Callable[..., Any]], *arguments: Any) -> dict:
    calls = [functools.partial(jax.jit(each), *arguments) for each in (ours, *plain)]
    for call in calls[1:]:
        for found, wanted in zip(*map(jax.tree.leaves, (calls[0](), call())), strict=True):
            np.testing.assert_array_equal(found, wanted)
    own, *others = race({str(n): call for n, call in enumerate(calls)}, 5, pause=0).values()
    return {"jtensor": own, "plain JAX": min(others)}


def measure() -> dict[str, Any]:
    logits = jnp.asarray(3 * np.random.default_rng(0).normal(size=SHAPE), "float32")
    key, half, whole = jax.random.key(0), logits.astype("bfloat16"), (logits * 1e8).astype("int32")
    ours, plain = functools.partial(jt.top_k, k=K), functools.partial(lax.top_k, k=K)
    sorts = [jnp.sort, functools.partial(jnp.sort, stable=False)]
    return {
        "`sort`": compare(jt.sort, sorts, logits),
        "`argsort`": compare(jt.argsort, [jnp.argsort], logits),
        "`top_k`": compare(ours, [plain], logits),
        "`top_k`, bfloat16": compare(ours, [through_float32], half),
        "`top_k`, int32": compare(ours, [plain], whole),
        "`categorical`": compare(jt.categorical, [jax.random.categorical], key, logits),
        "`categorical`, `top_k`": compare(
            functools.partial(jt.categorical, top_k=K), [with_top_k], key, logits
        ),
        "`categorical`, `top_p`": compare(
            functools.partial(jt.categorical, top_p=P), [with_top_p], key, logits
        ),
    }


def tables(results: dict[str, Any]) -> str:
    ratios = [each["plain JAX"] / each["jtensor"] for each in results.values()]
    rows = [
        [name, *(f"{seconds * 1e3:.1f}" for seconds in each.values()), times(ratio)]
        for (name, each), ratio in zip(results.items(), ratios, strict=True)
    ]
    mean, median, worst = mean_median_worst(ratios)
    return (
        f"Compiled calls on {shape_name(SHAPE)} logits, in float32 unless stated, with `top_k={K}` "
        f"and `top_p={P}`. Both sides give the same results. Over all {len(ratios)} calls the "
        f"geometric mean is {mean}, the median {median} and the worst {worst}.\n\n"
        + table(["Call", "jtensor (ms)", "Plain JAX (ms)", "Times faster"], rows)
    )
