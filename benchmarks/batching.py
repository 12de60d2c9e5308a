"""Building batches, and what packing does for an epoch of the demo's model."""

import functools
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grain
import jax
import numpy as np
import torch
import transformer
from tables import TIMES, shape_name, table, times
from text_data import load_paragraphs
from timing import race, seconds
from train_text import record_compilations

import jtensor as jt

STREAM, STREAM_BATCH, MEDIAN, SIGMA, BINS = 20_000, (8, 2048), 170, 0.9, 128
PARAGRAPHS, ROWS, LENGTH = 512, 8, 512
BUCKETS = (64, 128, 256, LENGTH)


def paragraphs(count: int) -> list[np.ndarray]:
    texts = [each for each in load_paragraphs(None) if len(each) <= LENGTH]
    return [texts[i] for i in np.random.default_rng(0).permutation(len(texts))[:count]]


def log_normal(count: int) -> Iterator[dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    for _ in range(count):
        size = int(np.clip(rng.lognormal(np.log(MEDIAN), SIGMA), 1, STREAM_BATCH[1]))
        yield {"tokens": rng.integers(1, 50_000, size, "int32")}


def drain(batches: Iterable[Any]) -> None:
    deque(batches, maxlen=0)


def traced_peak(call: Callable[[], Any]) -> int:
    """The most that Python and NumPy hold during a call; tracemalloc does not see JAX's memory."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def streaming() -> dict[str, Any]:
    examples, (rows, length) = list(log_normal(STREAM)), STREAM_BATCH
    ours = functools.partial(jt.pack_batches, length=length, rows=rows)

    def with_grain() -> Iterable[dict[str, np.ndarray]]:
        # Without reader threads, which only slow a source that is in memory.
        source = grain.MapDataset.source(examples).to_iter_dataset(grain.ReadOptions(0, 0))
        return grain.experimental.FirstFitPackIterDataset(
            source, length_struct={"tokens": length}, num_packing_bins=BINS
        ).batch(rows)

    packers: dict[str, Callable[[], Iterable[dict[str, Any]]]] = {
        "host": lambda: (batch.data for batch in ours(examples, device="host")),
        "device": lambda: (batch.data for batch in ours(examples)),
        "Grain": with_grain,
    }
    tokens, fill = np.sort(np.concatenate([each["tokens"] for each in examples])), {}
    compiled = record_compilations()
    for name, packer in packers.items():
        batches = [np.asarray(batch["tokens"]) for batch in packer()]
        np.testing.assert_array_equal(np.sort(np.concatenate([b[b > 0] for b in batches])), tokens)
        fill[name] = len(tokens) / (len(batches) * rows * length)
    return {
        "fill": fill,
        "compilations": len(compiled),
        "seconds": race({name: lambda p=p: drain(p()) for name, p in packers.items()}, 7),
        "peak_bytes": [
            traced_peak(lambda n=n: drain(ours(log_normal(n), device="host")))
            for n in (STREAM // 10, STREAM)
        ],
    }


def padding(count: int) -> dict[str, float]:
    arrays = [each.astype(np.int64) for each in paragraphs(count)]
    tensors = [torch.tensor(each, device="cpu") for each in arrays]

    def with_torch() -> tuple[Any, Any]:
        padded = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
        lengths = torch.tensor([len(each) for each in tensors], device="cpu")
        return padded, torch.arange(padded.shape[1], device="cpu") < lengths[:, None]

    batch = jt.pad_stack(arrays)
    for ours, theirs in zip((batch.data, batch.mask), with_torch(), strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy())
    contenders = {
        "host": lambda: jt.pad_stack(arrays, device="host"),
        "tensors": lambda: jt.pad_stack(tensors, device="host"),
        "device": lambda: jt.pad_stack(arrays),
    }
    return race(contenders | {"PyTorch": with_torch}, 15)


def at_scale() -> dict[str, float]:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(3, 0.8, 10**6).clip(1, LENGTH).astype(int)
    sequences = np.split(rng.integers(50_000, size=lengths.sum()), lengths.cumsum()[:-1])
    wide = rng.lognormal(7, 1, 10**6).astype(int)
    contenders = {
        "pack": lambda: jt.pack(sequences, LENGTH),
        "choose_buckets": lambda: jt.choose_buckets(wide, 8),
    }
    return race(contenders, 3)


def padded_with_numpy(sequences: list[np.ndarray], buckets: tuple[int, ...]) -> Iterator[jt.Batch]:
    """Group by the smallest bucket that fits. Every batch has as many slots as a packed one."""
    homes = np.searchsorted(buckets, [len(each) for each in sequences])
    for bucket, length in enumerate(buckets):
        members, rows = np.flatnonzero(homes == bucket), ROWS * LENGTH // length
        for first in range(0, len(members), rows):
            data = np.zeros((rows, length), sequences[0].dtype)
            segments = np.zeros((rows, length), "int32")
            for row, index in enumerate(members[first : first + rows]):
                size = len(sequences[index])
                data[row, :size], segments[row, :size] = sequences[index], row + 1
            yield jt.Batch(data, segments)


BATCHERS: dict[str, Callable[[list[np.ndarray]], Iterator[jt.Batch]]] = {
    f"NumPy, padded to {LENGTH}": functools.partial(padded_with_numpy, buckets=(LENGTH,)),
    f"NumPy, {len(BUCKETS)} buckets": functools.partial(padded_with_numpy, buckets=BUCKETS),
    "`pack_batches`": functools.partial(jt.pack_batches, length=LENGTH, rows=ROWS),
}


def epochs() -> dict[str, dict[str, float]]:
    sequences = paragraphs(PARAGRAPHS)
    params, optimizer = transformer.init(jax.random.key(0)), transformer.make_optimizer(100)
    initial, compiled = (params, optimizer.init(params)), record_compilations()

    def epoch(step: Any, batches: Callable[..., Iterator[jt.Batch]]) -> Any:
        carry = initial
        for batch in batches(sequences):
            carry = step(*carry, batch)[:2]
        return carry

    results = {}
    for name, batches in BATCHERS.items():
        jax.clear_caches()
        compiled.clear()
        run = functools.partial(epoch, jax.jit(transformer.make_train_step(optimizer)), batches)
        first, warm = seconds(run), min(seconds(run) for _ in range(2))
        results[name] = {"first": first, "warm": warm, "compilations": len(compiled)}
    return results


def measure() -> dict[str, Any]:
    return {
        "streaming": streaming(),
        "padding": {str(count): padding(count) for count in (32, 1024)},
        "scale": at_scale(),
        "epochs": epochs(),
    }


def streaming_table(results: dict[str, Any]) -> str:
    labels = {
        "host": "`pack_batches`, on the host",
        "device": "`pack_batches`, with the transfer",
        "Grain": f"Grain's first fit, {BINS} bins",
    }
    taken, (short, long) = results["seconds"], results["peak_bytes"]
    rows = [
        [label, f"{results['fill'][n]:.2%}", f"{taken[n]:.2f}", times(taken["Grain"] / taken[n])]
        for n, label in labels.items()
    ]
    return (
        f"{STREAM:,} sequences of log-normal length (median {MEDIAN}, sigma {SIGMA}) go into "
        f"batches of {shape_name(STREAM_BATCH)}, with {results['compilations']} compilations. "
        f"`pack_batches` holds at most {long / 1e6:.2f} MB meanwhile, and {short / 1e6:.2f} MB for "
        "a tenth of the stream. Grain also writes positions.\n\n"
        + table(["Packer", "Slots filled", "Time (s)", "Times faster than Grain"], rows)
    )


def padding_table(results: dict[str, Any]) -> str:
    rows = [
        [count, *(times(each["PyTorch"] / each[form]) for form in ("host", "tensors", "device"))]
        for count, each in results.items()
    ]
    header = [
        "Sequences",
        "Arrays, on the host",
        "Tensors, on the host",
        "Arrays, with the transfer",
    ]
    return (
        "How many times faster `pad_stack` is than PyTorch's `pad_sequence` with its mask, on "
        f"paragraphs of Python's documentation:\n\n{table(header, rows)}"
    )


def epoch_table(results: dict[str, Any]) -> str:
    def cost(name: str, epoch: str) -> str:
        taken = results[name][epoch]
        return f"{taken:.1f} s ({taken / results['`pack_batches`'][epoch]:.1f}{TIMES})"

    rows = [
        [name, str(each["compilations"]), cost(name, "first"), cost(name, "warm")]
        for name, each in results.items()
    ]
    return (
        f"One epoch of the demo's model over {PARAGRAPHS} paragraphs, with the same step and "
        f"{ROWS * LENGTH:,} slots a batch throughout. In brackets is how many times longer it "
        "takes than with `pack_batches`.\n\n"
        + table(["Batches", "Compilations", "First epoch", "Later epochs"], rows)
    )


def tables(results: dict[str, Any]) -> str:
    scale = results["scale"]
    at_once = (
        f"`pack` takes {scale['pack']:.2f} s for a million short sequences, and `choose_buckets` "
        f"{scale['choose_buckets']:.2f} s to choose 8 sizes for a million lengths."
    )
    parts = streaming_table(results["streaming"]), padding_table(results["padding"]), at_once
    return "\n\n".join([*parts, epoch_table(results["epochs"])])
