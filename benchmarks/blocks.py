"""Pieces of a model composed of jtensor's functions, compiled whole, against ``jax.numpy``.

Where ``jax.numpy`` would add up in bfloat16, the baseline widens to float32 too.

    python benchmarks/blocks.py [BLOCK ...]
"""

import argparse
import functools
import statistics
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from comparing import compile_each, require_agreement
from tables import mean_median_worst, table, times
from timing import duel

import jtensor as jt

TOKENS, WIDTH, VOCABULARY, EXPERTS, SEQUENCES = 4096, 512, 16_000, 64, 32
DTYPES, MODES = ("float32", "bfloat16"), ("value", "gradient")
EPSILON = 1e-6

Row = dict[str, Any]


class Block(NamedTuple):
    ours: Callable[..., jax.Array]
    plain: Callable[..., jax.Array]
    inputs: tuple[np.ndarray, ...]


def wide(x: jax.Array) -> jax.Array:
    return x.astype("float32")


def rms_norm(xp: Any, x: jax.Array, gain: jax.Array) -> jax.Array:
    rsqrt = jt.rsqrt if xp is jt else jax.lax.rsqrt
    return x * rsqrt(xp.mean(x * x, -1, keepdims=True) + EPSILON) * gain


def layer_norm(xp: Any, x: jax.Array, gain: jax.Array) -> jax.Array:
    rsqrt = jt.rsqrt if xp is jt else jax.lax.rsqrt
    centred = x - xp.mean(x, -1, keepdims=True)
    return centred * rsqrt(xp.var(x, -1, keepdims=True) + EPSILON) * gain


def our_router(x: jax.Array, weight: jax.Array) -> jax.Array:
    shares, _ = jt.top_k(jt.softmax(jt.matmul(x, weight)), 2)
    return jt.div(shares, jt.sum(shares, -1, keepdims=True))


def plain_router(x: jax.Array, weight: jax.Array) -> jax.Array:
    # On CPU, top_k is far faster in float32 than in bfloat16.
    shares, _ = jax.lax.top_k(jax.nn.softmax(wide(x @ weight)), 2)
    return (shares / shares.sum(-1, keepdims=True)).astype(x.dtype)


def plain_pool(x: jax.Array, segments: jax.Array) -> jax.Array:
    sums, counts = (
        jnp.zeros((SEQUENCES, each.shape[-1])).at[segments - 1].add(each)
        for each in (wide(x), jnp.ones((*segments.shape, 1)))
    )
    return (sums / jnp.maximum(counts, 1)).astype(x.dtype)


def our_gated_mlp(x: jax.Array, gate: jax.Array, up: jax.Array) -> jax.Array:
    opened = jt.matmul(x, gate)
    silu = jt.div(opened, jt.add(jt.exp(jt.neg(opened)), 1))
    return jt.matmul(jt.mul(silu, jt.matmul(x, up)), jt.swap_axes(up, 0, 1))


def our_rotary(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    left, right = jt.chunk(x, 2, -1)
    first = jt.sub(jt.mul(left, cos), jt.mul(right, sin))
    return jt.cat([first, jt.add(jt.mul(right, cos), jt.mul(left, sin))], -1)


def plain_rotary(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    left, right = jnp.split(x, 2, -1)
    cos, sin = (jnp.broadcast_to(wide(each), left.shape).astype(x.dtype) for each in (cos, sin))
    return jnp.concatenate([left * cos - right * sin, right * cos + left * sin], -1)


def blocks() -> dict[str, Block]:
    rng = np.random.default_rng(0)

    def normal(*shape: int, std: float = 1.0) -> np.ndarray:
        return std * rng.standard_normal(shape, np.float32)

    x, gain, vocabulary = normal(TOKENS, WIDTH), normal(WIDTH), normal(VOCABULARY, WIDTH // 2)
    rows = x.reshape(8, -1, WIDTH)
    ranks = 1 / np.arange(1, VOCABULARY + 1)
    zipf = rng.choice(VOCABULARY, (8, TOKENS // 2), p=ranks / ranks.sum())
    uniform = rng.integers(VOCABULARY, size=(8, TOKENS // 4))
    real = np.arange(rows.shape[1]) < rng.integers(100, rows.shape[1], (8, 1))
    segments = np.sort(rng.integers(1, 5, rows.shape[:2])) + 4 * np.arange(8)[:, None]
    weights = [normal(WIDTH, WIDTH, std=0.04) for _ in range(2)]
    angles = normal(rows.shape[1], 1, 32)

    def embedding(ids: np.ndarray) -> Block:
        return Block(
            lambda table, ids: jt.index_select(table, ids, 0),
            lambda table, ids: wide(table)[ids].astype(table.dtype),
            (vocabulary, ids),
        )

    return {
        "RMS norm": Block(*(functools.partial(rms_norm, xp) for xp in (jt, jnp)), (x, gain)),
        "layer norm": Block(*(functools.partial(layer_norm, xp) for xp in (jt, jnp)), (x, gain)),
        "unit vectors": Block(
            lambda x: jt.div(x, jt.sqrt(jt.sum(x * x, -1, keepdims=True))),
            lambda x: x / jnp.sqrt(jnp.sum(x * x, -1, keepdims=True)),
            (x,),
        ),
        "embedding, Zipf": embedding(zipf),
        "embedding, uniform": embedding(uniform),
        "router": Block(our_router, plain_router, (x, normal(WIDTH, EXPERTS, std=0.04))),
        "masked mean": Block(
            lambda x, real: jt.mean(jt.tanh(x), 1, where=real[..., None]),
            lambda x, real: jnp.mean(jnp.tanh(x), 1, where=real[..., None]),
            (rows, real),
        ),
        "packed mean": Block(
            lambda x, segments: jt.pool(x, segments, SEQUENCES), plain_pool, (rows, segments)
        ),
        "gated MLP": Block(
            our_gated_mlp,
            lambda x, gate, up: (jax.nn.silu(x @ gate) * (x @ up)) @ up.T,
            (x[:1024], *weights),
        ),
        "rotary positions": Block(
            our_rotary, plain_rotary, (x.reshape(8, -1, 8, 64), np.cos(angles), np.sin(angles))
        ),
        "capped softmax": Block(
            lambda x, real: jt.softmax(jt.mul(jt.tanh(jt.div(x, 30)), 30), where=real[:, None]),
            lambda x, real: jax.nn.softmax(
                wide(jnp.where(real[:, None], jnp.tanh(x / 30) * 30, -np.inf))
            ).astype(x.dtype),
            (rows, real),
        ),
        "label's log-probability": Block(
            lambda x, labels: jt.gather(jt.log_softmax(x), labels, 1),
            lambda x, labels: jnp.take_along_axis(jax.nn.log_softmax(wide(x)), labels, 1).astype(
                x.dtype
            ),
            (x, rng.integers(WIDTH, size=(TOKENS, 1))),
        ),
    }


def with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """From the first result's cotangent and the arguments, the float arguments' gradients."""

    def gradient(cotangent: jax.Array, *inputs: jax.Array) -> Any:
        def first(floats: dict[int, jax.Array]) -> jax.Array:
            result = function(*(dict(enumerate(inputs)) | floats).values())
            return jax.tree.leaves(result)[0].astype(cotangent.dtype)

        return jax.vjp(first, {i: x for i, x in enumerate(inputs) if is_float(x)})[1](cotangent)

    return gradient


def is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def time_block(name: str, block: Block) -> Iterator[Row]:
    for dtype in DTYPES:
        inputs = [jnp.asarray(x, dtype if is_float(x) else None) for x in block.inputs]
        functions = {"jtensor": block.ours, "jax.numpy": block.plain}
        for mode in MODES:
            ours, plain = compile_each(functions, tuple(inputs)).values()
            calls = [functools.partial(each.compiled, *inputs) for each in (ours, plain)]
            # In bfloat16 a near tie may send a token to another expert.
            tolerance = 1e-4 if dtype == "float32" else 0.3
            require_agreement({"jax.numpy": calls[1], name: calls[0]}, tolerance)
            seconds, plain_seconds = duel(*calls)
            row = {"block": name, "dtype": dtype, "mode": mode, "seconds": seconds}
            yield row | {
                "speed": plain_seconds / seconds,
                "compile cost": ours.seconds_to_compile / plain.seconds_to_compile,
            }
            if mode == "value":
                cotangent = np.random.default_rng(1).standard_normal(calls[0]().shape, np.float32)
                inputs = [jnp.asarray(cotangent, dtype), *inputs]
                functions = {key: with_gradient(each) for key, each in functions.items()}


def measure(names: Collection[str] = ()) -> list[Row]:
    jnp.exp(jnp.ones(3))  # The first compilation also starts the compiler.
    chosen = {name: block for name, block in blocks().items() if not names or name in names}
    return [row for name, block in chosen.items() for row in time_block(name, block)]


measure_on_oldest = measure


def tables(rows: list[Row]) -> str:
    names = dict.fromkeys(row["block"] for row in rows)
    columns = [f"{dtype} {mode}" for dtype in DTYPES for mode in MODES]

    def of_each_block(field: str) -> list[list[str]]:
        return [[name, *(times(r[field]) for r in rows if r["block"] == name)] for name in names]

    mean, median, worst = mean_median_worst([row["speed"] for row in rows])
    costs = [row["compile cost"] for row in rows]
    return "\n\n".join(
        [
            f"Each block is compiled whole, and takes about {TOKENS:,} tokens of width {WIDTH}; "
            f"the embeddings look up 16,384 and 8,192 tokens in {VOCABULARY:,} rows of "
            f"{WIDTH // 2}. Over all {len(rows)} cases below, jtensor runs {mean} as fast as "
            f"`jax.numpy` in the geometric mean, with a median of {median} and a worst of {worst}.",
            table(["Run time: times faster than `jax.numpy`", *columns], of_each_block("speed")),
            f"Tracing and compiling take {times(statistics.geometric_mean(costs))} as long in the "
            f"geometric mean, and {times(max(costs))} at most.",
            table(["Time to compile: times longer", *columns], of_each_block("compile cost")),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("blocks", nargs="*", help="names such as 'RMS norm'; default: all")
    names = parser.parse_args().blocks
    if unknown := set(names) - set(blocks()):
        parser.error(f"no block is named {', '.join(sorted(unknown))}")
    print(tables(measure(names)))


if __name__ == "__main__":
    main()
