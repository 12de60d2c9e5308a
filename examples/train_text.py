"""Train a small transformer on packed paragraphs of text."""

import argparse
import functools
import itertools
import math
from pathlib import Path

import jax
import numpy as np
import transformer
from text_data import NEWLINE, as_sequences, epochs, mean_loss, read_or_exit, split
from tqdm import tqdm
from transformer import LENGTH, VOCABULARY, Params

import jtensor as jt

ROWS, STEPS = 1, 1200
# How many bytes the model reads to sample the next.
CONTEXT = 128
# With more passes the model learns a short text by heart, and does badly on what is held out.
MAX_PASSES = 8


def train(sequences: list[np.ndarray], steps: int) -> Params:
    params, optimizer = transformer.init(jax.random.key(0)), transformer.make_optimizer(steps)
    state = optimizer.init(params)
    train_step = jt.checked(transformer.make_train_step(optimizer))
    batches = itertools.islice(jt.pack_batches(epochs(sequences), LENGTH, rows=ROWS), steps)
    with tqdm(batches, "training", total=steps) as progress:
        for batch in progress:
            params, state, loss = train_step(params, state, batch)
            progress.set_postfix(loss=f"{loss:.2f}", refresh=False)
    return params


def held_out_loss(params: Params, sequences: list[np.ndarray]) -> float:
    loss = functools.partial(jt.checked(transformer.loss), params)
    return mean_loss(loss, jt.pack_batches(sequences, LENGTH, rows=ROWS))


def baseline_loss(training: list[np.ndarray], held_out: list[np.ndarray]) -> float:
    """The loss of a model that knows only how often each byte occurs."""
    seen, wanted = (np.concatenate([each[1:] for each in part]) for part in (training, held_out))
    counts = jt.index_add(jt.ones(VOCABULARY), seen, 1, 0)
    return -jt.mean(jt.index_select(jt.log_softmax(jt.log(counts)), wanted, 0)).item()


@jax.jit
def next_byte(params: Params, context: jt.Batch, key: jax.Array) -> jax.Array:
    scores = jt.pool(transformer.logits(params, context), context.segments, 1, how="last")
    return jt.categorical(key, scores[0], temperature=0.6)


def sample(params: Params, count: int = 240) -> str:
    written = [NEWLINE]
    for key in jax.random.split(jax.random.key(1), count):
        context = jt.pad_stack([written], length=CONTEXT, truncate=True, keep="end")
        written.append(next_byte(params, context, key).item())
    text = bytes(written).decode(errors="replace")
    return "".join(each if each.isprintable() else " " for each in text).strip()


def record_compilations() -> list[str]:
    names: list[str] = []

    def listen(event: str, _seconds: float, **details: str | int) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(str(details["fun_name"]))

    jax.monitoring.register_event_duration_secs_listener(listen)
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file; by default Python's docs")
    parser.add_argument("--steps", type=int, help=f"by default {STEPS}, or fewer for a short text")
    arguments = parser.parse_args()
    if arguments.steps is not None and arguments.steps < 1:
        parser.error(f"--steps must be at least 1, got {arguments.steps}")
    paragraphs = read_or_exit(parser, arguments.text)
    training, held_out = split(as_sequences(paragraphs, LENGTH))
    if not training:
        parser.error(f"{arguments.text} has too little text to hold some out; add paragraphs")

    compiled = record_compilations()
    size = sum(map(len, training))
    print(f"{len(paragraphs)} paragraphs; training on {size:,} bytes, packed in rows of {LENGTH:,}")
    steps = arguments.steps or min(STEPS, MAX_PASSES * math.ceil(size / (ROWS * LENGTH)))
    params = train(training, steps)
    print(f"held-out loss: {held_out_loss(params, held_out):.3f} nats per byte")
    print(f"byte-frequency baseline: {baseline_loss(training, held_out):.3f} nats per byte")
    print(f"compilations of the training step: {compiled.count('jit(train_step)')}")
    print(f"sample: {sample(params)}")


if __name__ == "__main__":
    main()
