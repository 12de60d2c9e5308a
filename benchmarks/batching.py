"""Building batches, and what packing does for an epoch of the demo's model."""

import functools
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import transformer
from tables import TIMES, table, times
from text_data import load_paragraphs
from timing import race, seconds
from train_text import record_compilations
from workers import worker_with

import jtensor as jt

STREAM, SIGMA, BINS = 10_000, 0.8, 128
# For each field, the median length and the size of a row.
STREAMS = {
    "One field": {"tokens": (170, 2048)},
    "Pairs, one field tight": {"source": (170, 2048), "target": (40, 1024)},
    "Pairs, both tight": {"source": (170, 2048), "target": (170, 2048)},
    "Pairs, both tight, few in a row": {"source": (80, 512), "target": (20, 128)},
}
PARAGRAPHS, ROWS, LENGTH = 384, 8, 512
BUCKETS = (64, 128, 256, LENGTH)


def paragraphs(count: int) -> list[np.ndarray]:
    texts = [each for each in load_paragraphs(None) if len(each) <= LENGTH]
    return [texts[i] for i in np.random.default_rng(0).permutation(len(texts))[:count]]


def log_normal(count: int, fields: dict[str, tuple[int, int]]) -> Iterator[dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)

    def tokens(median: int, length: int) -> np.ndarray:
        size = int(np.clip(rng.lognormal(np.log(median), SIGMA), 1, length))
        return rng.integers(1, 50_000, size, "int32")

    return ({key: tokens(*sizes) for key, sizes in fields.items()} for _ in range(count))


def drain(batches: Iterable[Any]) -> None:
    deque(batches, maxlen=0)


def traced_peak(call: Callable[[], Any]) -> int:
    """The most that Python and NumPy hold during a call; tracemalloc does not see JAX's memory."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def streaming(name: str) -> dict[str, Any]:
    import grain

    fields = STREAMS[name]
    examples = list(log_normal(STREAM, fields))
    lengths = {key: length for key, (_, length) in fields.items()}
    ours = functools.partial(jt.pack_batches, length=lengths, rows=ROWS)

    def with_grain() -> Iterable[dict[str, np.ndarray]]:
        # Without reader threads, which only slow a source that is in memory.
        source = grain.MapDataset.source(examples).to_iter_dataset(grain.ReadOptions(0, 0))
        return grain.experimental.FirstFitPackIterDataset(
            source, length_struct=lengths, num_packing_bins=BINS
        ).batch(ROWS)

    packers: dict[str, Callable[[], Iterable[dict[str, Any]]]] = {
        "host": lambda: (batch.data for batch in ours(examples, device="host")),
        "device": lambda: (batch.data for batch in ours(examples)),
        "Grain": with_grain,
    }
    fill, compiled = dict.fromkeys(packers, 0.0), record_compilations()
    for packer in packers:
        batches = list(packers[packer]())
        for key, length in lengths.items():
            slots = np.concatenate([batch[key] for batch in batches])
            tokens = np.concatenate([each[key] for each in examples])
            np.testing.assert_array_equal(np.bincount(slots[slots > 0]), np.bincount(tokens))
            fill[packer] = max(fill[packer], len(tokens) / (len(batches) * ROWS * length))
    return {
        "fill": fill,
        "compilations": len(compiled),
        "seconds": race({name: lambda p=p: drain(p()) for name, p in packers.items()}, 3),
    }


def streaming_memory() -> list[int]:
    def run(count: int) -> None:
        examples = log_normal(count, STREAMS["One field"])
        drain(jt.pack_batches(examples, 2048, rows=ROWS, device="host"))

    return [traced_peak(functools.partial(run, count)) for count in (STREAM // 10, STREAM)]


def padding(count: int) -> dict[str, float]:
    import torch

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
    bucket_of = np.searchsorted(buckets, [len(each) for each in sequences])
    for bucket, length in enumerate(buckets):
        members, rows = np.flatnonzero(bucket_of == bucket), ROWS * LENGTH // length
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
        first, warm = seconds(run), seconds(run)
        results[name] = {"first": first, "warm": warm, "compilations": len(compiled)}
    return results


def measure() -> dict[str, Any]:
    return {
        "streaming": {name: worker_with("grain").run(streaming, name) for name in STREAMS},
        "peak_bytes": streaming_memory(),
        "padding": {str(count): worker_with("torch").run(padding, count) for count in (32, 1024)},
        "scale": at_scale(),
        "epochs": epochs(),
    }


def streaming_table(results: dict[str, Any]) -> str:
    streams, (short, long) = results["streaming"], results["peak_bytes"]
    rows = [
        [
            name,
            ", ".join(f"{median} in {length}" for median, length in STREAMS[name].values()),
            *(f"{each['fill'][packer]:.1%}" for packer in ("host", "Grain")),
            *(times(each["seconds"]["Grain"] / each["seconds"][to]) for to in ("host", "device")),
        ]
        for name, each in streams.items()
    ]
    header = [
        "Stream",
        "Median length in a row of",
        "Filled",
        "Filled by Grain",
        "Times faster, on the host",
        "With the transfer",
    ]
    compilations = sum(each["compilations"] for each in streams.values())
    return (
        f"`pack_batches` against Grain's first fit with {BINS} bins, on {STREAM:,} examples of "
        f"log-normal length (sigma {SIGMA}) in batches of {ROWS} rows, with {compilations} "
        "compilations. The fill is that of the fuller field. Grain also writes positions. For one "
        f"field, `pack_batches` holds at most {long / 1e6:.2f} MB, and {short / 1e6:.2f} MB for a "
        f"tenth of the stream.\n\n{table(header, rows)}"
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
    parts = streaming_table(results), padding_table(results["padding"]), at_once
    return "\n\n".join([*parts, epoch_table(results["epochs"])])
