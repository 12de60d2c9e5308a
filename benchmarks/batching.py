"""Building batches, and what packing does for an epoch of the demo's model."""

import functools
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformer
from text_data import load_paragraphs
from timing import race, seconds
from train_text import ROWS, one_pass, record_compilations

import jtensor as jt

LENGTH = 512


def paragraphs() -> list[np.ndarray]:
    return [each for each in load_paragraphs(None) if len(each) <= LENGTH]


def pad_stack_against_torch(count: int) -> dict[str, float]:
    texts = paragraphs()
    arrays = [
        texts[i].astype(np.int64) for i in np.random.default_rng(0).permutation(len(texts))[:count]
    ]
    tensors = [torch.tensor(each, device="cpu") for each in arrays]

    def with_torch() -> tuple[Any, Any]:
        padded = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
        lengths = torch.tensor([len(each) for each in tensors], device="cpu")
        return padded, torch.arange(padded.shape[1], device="cpu") < lengths[:, None]

    batch = jt.pad_stack(arrays)
    for ours, theirs in zip((batch.data, batch.mask), with_torch(), strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy())
    contenders = {"jtensor": lambda: jt.pad_stack(arrays), "PyTorch": with_torch}
    return race(contenders | {"jtensor, from tensors": lambda: jt.pad_stack(tensors)}, 41)


def packing_at_scale() -> dict[str, float]:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(3, 0.8, 10**6).clip(1, LENGTH).astype(int)
    sequences = np.split(rng.integers(50_000, size=lengths.sum()), lengths.cumsum()[:-1])
    tenth, wide = sequences[: 10**5], rng.lognormal(7, 1, 10**6).astype(int)
    contenders = {
        "million": lambda: jt.pack(sequences, LENGTH),
        "hundred_thousand": lambda: jt.pack(tenth, LENGTH),
        "choose_buckets": lambda: jt.choose_buckets(wide, 8),
    }
    times = race(contenders, 5)
    # tracemalloc sees NumPy's memory and not JAX's, so the output is counted on top.
    tracemalloc.start()
    output = sum(array.nbytes for array in contenders["million"]())
    host_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return times | {"memory_over_output": (host_peak + output) / output}


def padded_with_jnp(sequences: list[np.ndarray]) -> Iterator[jt.Batch]:
    """What a JAX user writes first: each batch padded to its own longest sequence."""
    for first in range(0, len(sequences), ROWS):
        group = sequences[first : first + ROWS]
        longest = max(map(len, group))
        data = jnp.stack([jnp.pad(jnp.asarray(each), (0, longest - len(each))) for each in group])
        lengths = jnp.array([len(each) for each in group])
        yield jt.Batch(data, (jnp.arange(longest) < lengths[:, None]).astype("int32"))


def padded_to_longest(sequences: list[np.ndarray]) -> Iterator[jt.Batch]:
    longest = max(map(len, sequences))
    for first in range(0, len(sequences), ROWS):
        yield jt.pad_stack(sequences[first : first + ROWS], length=longest, rows=ROWS)


def packed(sequences: list[np.ndarray]) -> Iterator[jt.Batch]:
    batch = jt.pack(sequences, LENGTH)
    return one_pass(batch, np.arange(len(batch.data)))


def epochs() -> dict[str, dict[str, float]]:
    texts = paragraphs()
    sequences = [texts[i] for i in np.random.default_rng(0).permutation(len(texts))[:256]]
    with mock.patch.object(transformer, "LENGTH", LENGTH):
        params, optimizer = transformer.init(jax.random.key(0)), transformer.make_optimizer(100)
    initial, compiled = (params, optimizer.init(params)), record_compilations()

    def epoch(step: Any, batches: Callable[..., Iterator[jt.Batch]]) -> Any:
        carry = initial
        for batch in batches(sequences):
            carry = step(*carry, batch)[:2]
        return carry

    results = {}
    for batches in (padded_with_jnp, padded_to_longest, packed):
        jax.clear_caches()
        compiled.clear()
        run = functools.partial(epoch, jax.jit(transformer.make_train_step(optimizer)), batches)
        first = seconds(run)
        results[batches.__name__] = {
            "first": first,
            "warm": seconds(run),
            "compilations": len(compiled),
        }
    return results


def measure() -> dict[str, Any]:
    texts, compiled = paragraphs(), record_compilations()
    batch = jt.pack(texts, LENGTH)
    jt.unpad(*batch, len(texts)), jt.unpad(*jt.pad_stack(texts), len(texts))
    return {
        "compilations": len(compiled),
        "fill": float(np.mean(np.asarray(batch.segments) > 0)),
        "pad_stack": {count: pad_stack_against_torch(count) for count in (32, 1024)},
        "scale": packing_at_scale(),
        "epochs": epochs(),
    }
