"""Attention and its variants, against dense JAX and against PyTorch called for each sequence.

As a script, this times the cases whose names hold one of the given words, on this Python's JAX.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from comparing import OURS, Row, compare, gains, require_agreement, rows_table, summary_table
from tables import TIMES, times
from timing import race
from workers import Peer, Worker, worker_with
from workloads import HEADS, LAYERS, WIDTH, causal_mask, dense_attention, normal, packed_rows

import jtensor as jt

DENSE = "dense JAX"
SOFT_CAP, DROPOUT_RATE, BUCKETS = 5.0, 0.1, 32
MESH_DEVICES, MESH_ROWS = 4, 8


def _with_variant(
    variant: str | None, length: int, heads: int
) -> tuple[Callable[..., jax.Array], Callable[..., jax.Array], dict[str, Any]]:
    """Our call and the dense one, of the operands, ids and one more input; PyTorch's keywords."""
    slopes = 2 ** (-8 * np.arange(1, heads + 1, dtype="float32") / heads)
    buckets = None
    if variant == "table":
        from t5 import relative_buckets

        buckets = relative_buckets(-np.arange(length), BUCKETS, 128, bidirectional=False)

    def bias_function(operands: Any) -> Callable[..., jax.Array]:
        if variant == "alibi":
            return lambda row, head, i, j: jnp.asarray(slopes)[head] * (j - i)
        by_distance = operands[3][buckets].T
        return lambda row, head, i, j: by_distance[head, jnp.maximum(i - j, 0)]

    def ours(operands: Any, segments: Any, extra: Any) -> jax.Array:
        attend = functools.partial(jt.attention, *operands[:3], segments, causal=True)
        match variant:
            case "alibi" | "table":
                return attend(bias=bias_function(operands))
            case "cap":
                return attend(soft_cap=SOFT_CAP)
            case "dropout":
                return attend(dropout_rate=DROPOUT_RATE, dropout_rng=extra)
            case "mask":
                return jt.attention(*operands, mask=extra)
        return attend()

    def dense(operands: Any, segments: Any, extra: Any) -> jax.Array:
        visible = extra if variant == "mask" else causal_mask(length, segments)
        attend = functools.partial(dense_attention, *operands[:3], visible)
        match variant:
            case "alibi" | "table":
                indices = jnp.ix_(*map(jnp.arange, (1, heads, length, length)))
                return attend(lambda scores: scores + bias_function(operands)(*indices))
            case "cap":
                return attend(lambda scores: SOFT_CAP * jnp.tanh(scores / SOFT_CAP))
            case "dropout":
                kept = functools.partial(jax.random.bernoulli, extra, 1 - DROPOUT_RATE)
                return attend(on_weights=lambda w: w * kept(w.shape) / (1 - DROPOUT_RATE))
        return attend()

    in_pytorch = {
        "alibi": {"slopes": slopes},
        "table": {"buckets": buckets},
        "cap": {"soft_cap": SOFT_CAP},
        "dropout": {"dropout_rate": DROPOUT_RATE},
    }
    return ours, dense, in_pytorch.get(variant, {})


def time_attention(
    rows: int,
    length: int,
    variant: str | None = None,
    *,
    median: int | None = 170,
    heads: int = HEADS,
    width: int = 64,
    dtype: str = "float32",
    backward: bool = True,
    pytorch: bool = True,
    rounds: int = 5,
) -> Row:
    """Causal attention on rows packed with sequences of this median length, or on whole rows."""
    *qkv, weights = (normal(rows, length, heads, width, seed=seed) for seed in range(4))
    weights += qkv[2]  # So that the loss is far from 0, and its relative error is small.
    operands = [each.astype(jnp.dtype(dtype)) for each in qkv]
    segments, extra = None, None
    if median is not None:
        segments = packed_rows(rows, length, median)
        weights *= segments[..., None, None] > 0
    if variant == "table":
        operands.append(normal(BUCKETS, heads))
    elif variant == "dropout":
        extra = jax.random.key(0)
    elif variant == "mask":
        extra = causal_mask(length, segments)
    ours, dense, keywords = _with_variant(variant, length, heads)

    def timed(attend: Callable[..., jax.Array]) -> Callable[..., Any]:
        def loss(operands: Any, segments: Any, extra: Any, weights: jax.Array) -> jax.Array:
            return (attend(operands, segments, extra) * weights).sum()

        return jax.value_and_grad(loss) if backward else loss

    peers = {}
    if pytorch:
        make = "torch_workloads.attention"
        peers["PyTorch"] = Peer("torch", make, operands, segments, weights, keywords, backward)
    tolerance = None if variant == "dropout" else 2e-3 if dtype == "float32" else 0.05
    functions = {OURS: timed(ours), DENSE: timed(dense)}
    return compare(functions, (operands, segments, extra, weights), peers, rounds, tolerance)


def time_decoding(filled: int) -> Row:
    def dense(q: jax.Array, k: jax.Array, v: jax.Array, at: jax.Array) -> jax.Array:
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
        weights = jax.nn.softmax(jnp.where(jnp.arange(k.shape[1]) <= at, scores, -1e30))
        return jnp.einsum("bhqk,bkhd->bqhd", weights, v)

    def ours(q: jax.Array, k: jax.Array, v: jax.Array, at: jax.Array) -> jax.Array:
        return jt.attention(q, k, v, causal=True, offset=at)

    cache = (normal(4, 1024, 12, 64, seed=seed) for seed in range(2))
    return compare({OURS: ours, DENSE: dense}, (normal(4, 1, 12, 64), *cache, filled - 1), None, 15)


VARIANTS = {
    "ALiBi": "alibi",
    "A T5 table": "table",
    "A soft cap": "cap",
    "Dropout": "dropout",
    "A dense mask": "mask",
}
SHAPES: dict[str, dict[str, Any]] = {
    f"2{TIMES}2,048": {"rows": 2, "length": 2048},
    f"8{TIMES}512": {"rows": 8, "length": 512},
    f"64{TIMES}64, median length 30": {"rows": 64, "length": 64, "median": 30, "rounds": 15},
    "One sequence of 2,048": {"rows": 1, "length": 2048, "median": None},
    f"1{TIMES}4,096, median length 1,000": {"rows": 1, "length": 4096, "median": 1000},
    f"2{TIMES}2,048 in bfloat16": {"rows": 2, "length": 2048, "dtype": "bfloat16"},
    f"4{TIMES}1,024, 12 heads of 32": {"rows": 4, "length": 1024, "heads": 12, "width": 32},
    f"4{TIMES}1,024, 2 heads of 128": {"rows": 4, "length": 1024, "heads": 2, "width": 128},
    f"2{TIMES}2,048, forward only": {"rows": 2, "length": 2048, "backward": False},
}
DECODING = {"The cache is full": 1024, "The cache is an eighth full": 128}


def time_variants(pytorch: bool) -> dict[str, Row]:
    return {name: time_attention(2, 2048, each, pytorch=pytorch) for name, each in VARIANTS.items()}


def _step_on_ids(ids: Any, sharding: Any = None) -> Any:
    """The compiled gradient for ids of this shape, and an operand for it."""
    x = jax.device_put(normal(*ids.shape, HEADS, 64), sharding)
    step = jax.grad(lambda x, ids: jt.attention(x, x, x, ids, causal=True).sum())
    return jax.jit(step).lower(x, jax.device_put(ids, sharding)).compile(), x


def growth() -> dict[str, float]:
    """One row against the same sequences ten times over."""
    once, calls, sizes = packed_rows(1, 4096), {}, {}
    for copies in (1, 10):
        ids = jnp.hstack([once + copy * once.max() * (once > 0) for copy in range(copies)])
        program, x = _step_on_ids(ids)
        calls[str(copies)] = functools.partial(program, x, ids)
        sizes[copies] = program.memory_analysis().temp_size_in_bytes
    taken = race(calls, 3)
    return {"seconds": taken["10"] / taken["1"], "bytes": sizes[10] / sizes[1]}


def one_long_sequence(length: int = 2048, short: int = 200) -> dict[str, float]:
    """Rows of short sequences, sharded over all devices, and the same with one long sequence."""
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,))
    sharding = jax.NamedSharding(mesh, jax.P("rows"))
    ids = np.tile(np.arange(length, dtype="int32") // short + 1, (MESH_ROWS, 1))
    batches = {"without": ids, "with": np.vstack([np.ones_like(ids[:1]), ids[1:]])}
    program, x = _step_on_ids(ids, sharding)
    batches = jax.device_put(batches, sharding)
    return race({name: functools.partial(program, x, each) for name, each in batches.items()}, 5)


def on_a_mesh() -> dict[str, float]:
    with Worker(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(MESH_DEVICES)) as worker:
        return worker.run(one_long_sequence)


def flax_steps() -> dict[str, Any]:
    return worker_with("flax.nnx").run("flax_workloads.steps")


def t5_small() -> dict[str, float]:
    """Tokens a second, sources and targets together, through the loss and gradients."""
    import t5
    from pair_data import corrupted_spans, row_lengths
    from text_data import load_paragraphs

    config, weights, tokenizer = t5.load()
    pairs = corrupted_spans(load_paragraphs(None), tokenizer, t5.LENGTH)
    pairs.sort(key=lambda pair: len(pair["source"]))
    # Cut the sorted pairs into batches that hold as many tokens as a packed one, and so have next
    # to no padding. Both sides get the pairs of four batches from all over the range.
    totals = np.cumsum([len(pair["source"]) for pair in pairs])
    numbers = totals // (t5.ROWS * t5.LENGTH)
    groups = [
        [pairs[index] for index in np.flatnonzero(numbers == numbers[-1] * eighth // 8)]
        for eighth in (1, 3, 5, 7)
    ]
    chosen = [pair for group in groups for pair in group]
    shuffled = [chosen[index] for index in np.random.default_rng(0).permutation(len(chosen))]
    packed = list(jt.pack_batches(shuffled, row_lengths(pairs, t5.LENGTH), rows=t5.ROWS))
    step, key = jax.jit(jax.value_and_grad(functools.partial(t5.loss, config))), jax.random.key(0)

    def ours(batches: list[jt.Batch]) -> float:
        losses = [jax.block_until_ready(step(weights, batch, key))[0] for batch in batches]
        return np.average(losses, weights=[each.mask["target"].sum() for each in batches])

    theirs = Peer("transformers", "torch_workloads.t5_steps", t5.MODEL, groups)
    # Their draws differ. The tests compare the loss and the gradients without dropout.
    require_agreement({OURS: lambda: ours(packed), "transformers": theirs}, 0.1)
    # Only a stream's last batch is part empty, which a long run does not feel.
    taken = race({OURS: lambda: ours(packed[:-1]), "transformers": theirs}, 2, warm_up=False)
    tokens = {
        OURS: sum(int(mask.sum()) for batch in packed[:-1] for mask in batch.mask.values()),
        "transformers": sum(len(each) for pair in chosen for each in pair.values()),
    }
    return {name: tokens[name] / taken[name] for name in taken}


def measure() -> dict[str, Any]:
    return {
        "variants": time_variants(pytorch=True),
        "shapes": {name: time_attention(**each) for name, each in SHAPES.items()},
        "decoding": {name: time_decoding(each) for name, each in DECODING.items()},
        "growth": growth(),
        "mesh": on_a_mesh(),
        "flax": flax_steps(),
        "t5": t5_small(),
    }


def measure_on_oldest() -> dict[str, Any]:
    return {"variants": time_variants(pytorch=False)}


def _summary(results: dict[str, Any]) -> str:
    ratios = {}
    for part, name in {"variants": "variants", "shapes": "shapes without extras"}.items():
        rows = results.get(part, {})
        cases = f"The {len(rows)} {name}"
        ratios[f"{cases}, faster than {DENSE}"] = gains(rows, DENSE)
        ratios[f"{cases}, faster than PyTorch"] = gains(rows, "PyTorch")
        ratios[f"{cases}, less temporary memory than {DENSE}"] = gains(rows, DENSE, "bytes")
    return summary_table("Attention, times better", ratios)


def tables(results: dict[str, Any]) -> str:
    parts = [
        _summary(results),
        f"Each call is causal attention and its gradients, with {HEADS} heads of 64 in float32, on "
        "rows packed with sequences whose median length is 170, unless its name says otherwise. "
        f"The variants are on 2{TIMES}2,048. The dense mask comes without `segments`.",
        rows_table("Variant", results["variants"]),
    ]
    if "shapes" not in results:
        return "\n\n".join(parts)
    grown, mesh, flax, tokens = (results[each] for each in ("growth", "mesh", "flax", "t5"))
    parts += [
        rows_table(f"Rows {TIMES} length", results["shapes"]),
        "Decoding is one new token in each of 4 rows, with 12 heads of 64 and a cache of 1,024.",
        rows_table("Decoding", results["decoding"]),
        f"On a row of 40,960 that repeats one of 4,096, attention takes {times(grown['seconds'])} "
        f"the time and {times(grown['bytes'])} the temporary memory.",
        f"On {MESH_ROWS}{TIMES}2,048 of sequences of 200, with the rows sharded over "
        f"{MESH_DEVICES} CPU devices, turning one row into a single sequence makes attention take "
        f"{times(mesh['with'] / mesh['without'])} the time.",
        f"The next table is the loss and gradients of an NNX transformer with {LAYERS} layers of "
        f"width {WIDTH}, on 2{TIMES}2,048 with a dense mask and JAX {flax['jax']}. The two sides "
        "differ only in `attention_fn`.",
        rows_table("A Flax step", flax["rows"]),
        "On packed pairs with dropout, t5-small's loss and gradients in float32 run at "
        f"{tokens[OURS]:,.0f} tokens a second, {times(tokens[OURS] / tokens['transformers'])} as "
        "fast as in `transformers` with batches sorted by length. A batch has about 1,024 source "
        "tokens on both sides.",
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="+", help="such as alibi, 'length 30', mesh, flax, t5-small")
    parser.add_argument("--pytorch", action="store_true", help="time PyTorch too")
    options = parser.parse_args()
    timed = functools.partial(time_attention, pytorch=options.pytorch)
    cases = {name: functools.partial(timed, 2, 2048, each) for name, each in VARIANTS.items()}
    cases |= {name: functools.partial(timed, **each) for name, each in SHAPES.items()}
    cases |= {name: functools.partial(time_decoding, each) for name, each in DECODING.items()}
    others = {"growth": growth, "mesh": on_a_mesh, "flax": flax_steps, "t5-small": t5_small}

    def chosen(names: Any) -> list[str]:
        return [name for name in names if any(w.lower() in name.lower() for w in options.words)]

    if not chosen(cases | others):
        parser.error(f"no case matches; they are: {'; '.join(cases | others)}")
    if chosen(cases):
        print(rows_table("Case", {name: cases[name]() for name in chosen(cases)}))
    for name in chosen(others):
        print(name, others[name]())


if __name__ == "__main__":
    main()
