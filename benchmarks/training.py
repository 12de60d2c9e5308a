"""A training step, attention and the losses, against plain JAX with Optax and against PyTorch.

As a script, this prints as JSON the result of each function that its arguments name.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tables import TIMES, mean_median_worst, table, times
from timing import race, seconds
from workloads import HEADS, LIBRARIES, WIDTH, Library, init, labels_for, normal, packed_rows

import jtensor as jt

Row = dict[str, dict[str, float]]
"""For each quantity, such as seconds or bytes, a figure for each contender."""
STEPS = {
    f"2{TIMES}2,048, 32,000 classes": (2, 2048, 32_000, 1.0),
    "The same, 40% labelled": (2, 2048, 32_000, 0.4),
    f"1{TIMES}4,096, 256 classes": (1, 4096, 256, 1.0),
}


def _torch_workloads() -> Any:
    """None in an environment that only has another version of JAX."""
    return importlib.util.find_spec("torch") and importlib.import_module("torch_workloads")


def _require_agreement(contenders: dict[str, Callable[[], Any]], tolerance: float) -> None:
    ours, *others = (jax.tree.leaves(call()) for call in contenders.values())
    for theirs in others:
        for mine, other in zip(ours, theirs, strict=True):
            mine, other = (jt.into_data(each).astype("float32") for each in (mine, other))
            if not np.linalg.norm(mine - other) <= tolerance * np.linalg.norm(other):
                raise AssertionError(f"the contenders disagree on a result of shape {mine.shape}")


def compare(
    make: Callable[[Library], Callable[..., Any]],
    arguments: tuple[Any, ...],
    pytorch: Callable[[], Any] | None = None,
    rounds: int = 7,
    tolerance: float = 2e-3,
) -> Row:
    on_device, programs, compiling = jax.device_put(arguments), {}, {}
    for name, library in LIBRARIES.items():

        def build(name: str = name, library: Library = library) -> None:
            programs[name] = jax.jit(make(library)).lower(*on_device).compile()

        jax.clear_caches()
        compiling[name] = seconds(build)
    contenders = {name: functools.partial(each, *on_device) for name, each in programs.items()}
    if pytorch:
        contenders["PyTorch"] = pytorch
    _require_agreement(contenders, tolerance)
    return {
        "seconds": race(contenders, rounds),
        "bytes": {n: each.memory_analysis().temp_size_in_bytes for n, each in programs.items()},
        "compiling": compiling,
    }


def steps() -> dict[str, Row]:
    results, torch = {}, _torch_workloads()
    for name, (rows, length, classes, share) in STEPS.items():
        segments = packed_rows(rows, length)
        tokens = np.random.default_rng(1).integers(classes, size=segments.shape, dtype="int32")
        arguments = init(classes, length), tokens, segments, labels_for(segments, classes, share)
        pytorch = torch and torch.step(*arguments)
        results[name] = compare(lambda each: jax.value_and_grad(each.loss), arguments, pytorch, 3)
    return results


def _attention(
    rows: int,
    length: int,
    median: int | None = 170,
    heads: int = HEADS,
    width: int = 64,
    dtype: str = "float32",
    backward: bool = True,
    with_torch: bool = False,
) -> Row:
    *qkv, weights = (normal(rows, length, heads, width, seed=seed) for seed in range(4))
    segments = None if median is None else packed_rows(rows, length, median)
    weights *= 1 if segments is None else segments[..., None, None] > 0

    def make(library: Library) -> Callable[..., Any]:
        def loss(qkv: Any, segments: Any, weights: jax.Array) -> jax.Array:
            return (library.attention(*qkv, segments) * weights).sum()

        return jax.value_and_grad(loss) if backward else loss

    arguments = [each.astype(jnp.dtype(dtype)) for each in qkv], segments, weights
    torch = with_torch and _torch_workloads()
    tolerance = 2e-3 if dtype == "float32" else 0.1
    return compare(make, arguments, torch and torch.attention(*arguments), tolerance=tolerance)


def attention() -> dict[str, Row]:
    return {
        f"8{TIMES}512, packed": _attention(8, 512, with_torch=True),
        f"2{TIMES}2,048, packed": _attention(2, 2048, with_torch=True),
        "One sequence of 2,048": _attention(1, 2048, None, with_torch=True),
    }


def _decoding(filled: int) -> Row:
    def plain(q: jax.Array, k: jax.Array, v: jax.Array, at: jax.Array) -> jax.Array:
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
        weights = jax.nn.softmax(jnp.where(jnp.arange(k.shape[1]) <= at, scores, -1e30))
        return jnp.einsum("bhqk,bkhd->bqhd", weights, v)

    def ours(q: jax.Array, k: jax.Array, v: jax.Array, at: jax.Array) -> jax.Array:
        return jt.attention(q, k, v, causal=True, offset=at)

    cache = (normal(4, 1024, 12, 64, seed=seed) for seed in range(2))
    arguments = normal(4, 1, 12, 64), *cache, filled - 1
    return compare(
        lambda each: ours if each is LIBRARIES["jtensor"] else plain, arguments, None, 15
    )


def other_attention() -> dict[str, Row]:
    return {
        "64 rows of 64": _attention(64, 64, 30),
        f"1{TIMES}4,096, median length 1,000": _attention(1, 4096, 1000),
        f"2{TIMES}2,048 in bfloat16": _attention(2, 2048, dtype="bfloat16"),
        f"4{TIMES}1,024, 12 heads of 32": _attention(4, 1024, heads=12, width=32),
        f"4{TIMES}1,024, 2 heads of 128": _attention(4, 1024, heads=2, width=128),
        f"2{TIMES}2,048, forward only": _attention(2, 2048, backward=False),
        "One token, cache of 1,024, full": _decoding(1024),
        "The same, an eighth full": _decoding(128),
    }


def _linear_loss(share: float, dtype: str = "float32", backward: bool = True) -> Row:
    labels = labels_for(np.ones((2, 2048)), 32_000, share)
    floats = normal(2, 2048, WIDTH), normal(32_000, WIDTH, std=0.05)
    return compare(
        lambda each: jax.value_and_grad(each.linear_loss, (0, 1)) if backward else each.linear_loss,
        (*(each.astype(jnp.dtype(dtype)) for each in floats), labels),
        rounds=3,
        tolerance=2e-3 if dtype == "float32" else 0.1,
    )


def linear_losses() -> dict[str, Row]:
    return {"Linear, all labelled": _linear_loss(1.0), "Linear, 40% labelled": _linear_loss(0.4)}


def other_losses() -> dict[str, Row]:
    def from_logits(positions: int, classes: int, dtype: str = "float32") -> Row:
        logits = normal(positions, classes).astype(jnp.dtype(dtype))
        arguments = logits, labels_for(np.ones(positions), classes, 1.0)
        return compare(
            lambda each: jax.value_and_grad(each.cross_entropy), arguments, None, 15, 0.01
        )

    return {
        "Linear, in bfloat16": _linear_loss(1.0, "bfloat16"),
        "Linear, forward only": _linear_loss(1.0, backward=False),
        f"From logits of 1,024{TIMES}32,000": from_logits(1024, 32_000),
        "The same in bfloat16": from_logits(1024, 32_000, "bfloat16"),
        f"From logits of 16,384{TIMES}256": from_logits(16_384, 256),
    }


def growth() -> dict[str, float]:
    """Attention on one row against the same sequences ten times over."""
    once, calls, sizes = packed_rows(1, 4096), {}, {}
    for copies in (1, 10):
        ids = np.hstack([once + copy * once.max() * (once > 0) for copy in range(copies)])
        arguments = jax.device_put((normal(*ids.shape, HEADS, 64), ids))
        step = jax.grad(lambda x, ids: jt.attention(x, x, x, ids, causal=True).sum())
        program = jax.jit(step).lower(*arguments).compile()
        calls[str(copies)] = functools.partial(program, *arguments)
        sizes[copies] = program.memory_analysis().temp_size_in_bytes
    taken = race(calls, 5)
    return {"seconds": taken["10"] / taken["1"], "bytes": sizes[10] / sizes[1]}


def fine_tuning() -> dict[str, float]:
    """Tokens a second through distilgpt2's loss and gradients."""
    import gpt2
    import torch
    from text_data import load_paragraphs
    from transformers import AutoModelForCausalLM

    config, weights, tokenizer = gpt2.load()
    texts = [tokenizer.encode(each.tobytes().decode()).ids[:512] for each in load_paragraphs(None)]
    by_length = sorted((ids for ids in texts if len(ids) > 1), key=len)
    # Batches from all over the sorted text, so that they have next to no padding.
    groups = [by_length[start : start + 16] for start in range(200, len(by_length), 400)]
    sequences = [ids for group in groups for ids in group]
    packed = list(jt.pack_batches(sequences, 512, rows=1))
    step = jax.jit(jax.value_and_grad(functools.partial(gpt2.loss, config)))
    model = AutoModelForCausalLM.from_pretrained(gpt2.MODEL)

    def ours() -> float:
        losses = [jax.block_until_ready(step(weights, batch))[0] for batch in packed]
        return np.average(losses, weights=[jt.next_token_targets(*b)[1].sum() for b in packed])

    def theirs() -> float:
        losses = []
        for group in groups:
            ids, segments = map(torch.tensor, jt.pad_stack(group, device="host"))
            labels = ids.long().where(segments > 0, -100)
            loss = model(ids, attention_mask=segments > 0, labels=labels, use_cache=False).loss
            torch.autograd.grad(loss, list(model.parameters()))
            losses.append(loss.item())
        return np.average(losses, weights=[sum(len(ids) - 1 for ids in each) for each in groups])

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
    tokens, contenders = sum(map(len, sequences)), {"jtensor": ours, "transformers": theirs}
    return {name: tokens / min(seconds(f) for _ in range(2)) for name, f in contenders.items()}


def _in_new_process(python: str, *parts: str, **environment: str) -> dict[str, Any]:
    output = subprocess.check_output([python, __file__, *parts], env=os.environ | environment)
    return json.loads(output)


def measure() -> dict[str, Any]:
    parts = [steps, attention, other_attention, linear_losses, other_losses, growth, fine_tuning]
    results = _in_new_process(sys.executable, *(part.__name__ for part in parts))
    huge = _in_new_process(sys.executable, "steps", GLIBC_TUNABLES="glibc.malloc.hugetlb=1")
    others = [
        _in_new_process(python, "steps", "attention", "linear_losses")
        for python in os.environ.get("OTHER_PYTHONS", "").split()
    ]
    return results | {"steps_with_huge_pages": huge["steps"], "other_versions": others}


def gains(rows: dict[str, Row], rival: str, quantity: str = "seconds") -> list[float]:
    return [row[quantity][rival] / row[quantity]["jtensor"] for row in rows.values()]


def _table(first: str, rows: dict[str, Row]) -> str:
    rivals = [name for name in next(iter(rows.values()))["seconds"] if name != "jtensor"]
    header = [first, "jtensor's time", *(f"Times faster than {each}" for each in rivals)]
    cells = [
        [
            name,
            f"{row['seconds']['jtensor'] * 1e3:,.1f} ms",
            *(times(*gains({name: row}, rival)) for rival in rivals),
            " / ".join(f"{row['bytes'][each] / 1e6:,.0f}" for each in LIBRARIES) + " MB",
        ]
        for name, row in rows.items()
    ]
    return table([*header, "Temporaries, jtensor / plain JAX"], cells)


def summary(results: dict[str, Any]) -> str:
    step, huge = results["steps"], results["steps_with_huge_pages"]
    rows = {
        "Step, faster than plain JAX": gains(step, "plain JAX"),
        "The same with huge pages": gains(huge, "plain JAX"),
        "Step, faster than PyTorch": gains(step, "PyTorch"),
        "The same with huge pages ": gains(huge, "PyTorch"),
        "Step, less temporary memory than plain JAX": gains(step, "plain JAX", "bytes"),
        "Attention, faster than plain JAX": gains(results["attention"], "plain JAX"),
        "Attention, faster than PyTorch": gains(results["attention"], "PyTorch"),
        "Linear loss, faster than Optax": gains(results["linear_losses"], "plain JAX"),
        "Step, traced and compiled faster than plain JAX": gains(step, "plain JAX", "compiling"),
    }
    for other in results["other_versions"]:
        for part, name in [
            ("steps", "Step"),
            ("attention", "Attention"),
            ("linear_losses", "Linear loss"),
        ]:
            label = f"{name} on JAX {other['jax']}, faster than plain JAX"
            rows[label] = gains(other[part], "plain JAX")
    cells = [[name.strip(), *mean_median_worst(ratios)] for name, ratios in rows.items()]
    return table(["Times better; above 1 jtensor wins", "Geometric mean", "Median", "Worst"], cells)


def tables(results: dict[str, Any]) -> str:
    grown, tokens = results["growth"], results["fine_tuning"]
    return "\n\n".join(
        [
            summary(results),
            _table("Step", results["steps"]),
            _table("Attention", results["attention"]),
            _table("Other attention", results["other_attention"]),
            _table("Loss", results["linear_losses"] | results["other_losses"]),
            f"On a row ten times as long with the same sequences, attention takes "
            f"{times(grown['seconds'])} the time and {times(grown['bytes'])} the temporary memory.",
            f"distilgpt2's loss and gradients run at {tokens['jtensor']:,.0f} tokens a second, "
            f"{times(tokens['jtensor'] / tokens['transformers'])} as fast as in `transformers` "
            "with batches sorted by length.",
        ]
    )


if __name__ == "__main__":
    print(json.dumps({"jax": jax.__version__} | {part: globals()[part]() for part in sys.argv[1:]}))
