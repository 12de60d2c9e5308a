"""Train a small transformer on packed paragraphs of text."""

import argparse
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import transformer
from text_data import NEWLINE, as_sequences, load_paragraphs, split
from tqdm import tqdm
from transformer import LENGTH, VOCABULARY, Params

import jtensor as jt

ROWS, STEPS = 8, 1000
# With more passes the model learns a short text by heart, and does badly on what is held out.
MAX_PASSES = 8


def take_rows(batch: jt.Batch, rows: np.ndarray) -> jt.Batch:
    """Rows past the end come back as padding, so every batch has one shape."""
    return jt.Batch(*(jt.index_select(array, rows, 0, mode="fill") for array in batch))


def one_pass(packed: jt.Batch, order: np.ndarray) -> Iterator[jt.Batch]:
    order = np.pad(order, (0, -len(order) % ROWS), constant_values=-1)
    return (take_rows(packed, rows) for rows in order.reshape(-1, ROWS))


def train(packed: jt.Batch, steps: int) -> Params:
    params, optimizer = transformer.init(jax.random.key(0)), transformer.make_optimizer(steps)
    state = optimizer.init(params)
    train_step = jax.jit(transformer.make_train_step(optimizer), donate_argnums=(0, 1))
    rng = np.random.default_rng(0)
    epochs = (one_pass(packed, rng.permutation(len(packed.data))) for _ in itertools.count())
    batches = itertools.islice(itertools.chain.from_iterable(epochs), steps)
    with tqdm(batches, "training", total=steps) as progress:
        for batch in progress:
            params, state, loss = train_step(params, state, batch)
            progress.set_postfix(loss=f"{loss:.2f}", refresh=False)
    return params


def held_out_loss(params: Params, sequences: list[np.ndarray]) -> float:
    packed, loss = jt.pack(sequences, LENGTH), jax.jit(transformer.loss)
    batches = list(one_pass(packed, np.arange(len(packed.data))))
    targets = [jt.sum(jt.next_token_targets(*batch)[1]) for batch in batches]
    return float(np.average([loss(params, batch) for batch in batches], weights=targets))


def baseline_loss(training: list[np.ndarray], held_out: list[np.ndarray]) -> float:
    """The loss of a model that knows only how often each byte occurs."""
    seen, wanted = (np.concatenate([each[1:] for each in part]) for part in (training, held_out))
    counts = jt.index_add(jt.ones(VOCABULARY), seen, 1, 0)
    return -jt.mean(jt.index_select(jt.log_softmax(jt.log(counts)), wanted, 0)).item()


@jax.jit
def next_byte(params: Params, context: jt.Batch, key: jax.Array) -> jax.Array:
    scores = jt.pool(transformer.logits(params, context), context.segments, 1, how="last")
    return jax.random.categorical(key, jt.div(scores[0], 0.6))


def sample(params: Params, count: int = 240) -> str:
    written = [NEWLINE]
    for key in jax.random.split(jax.random.key(1), count):
        # A row's last position never has a target, so the model has not learnt to read it.
        context = jt.pad_stack([written[1 - LENGTH :]], length=LENGTH)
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
    try:
        paragraphs = load_paragraphs(arguments.text)
    except (OSError, UnicodeDecodeError) as cause:
        parser.error(f"cannot read {arguments.text} as UTF-8 text: {cause}")
    training, held_out = split(as_sequences(paragraphs, LENGTH))
    if not training:
        parser.error(f"{arguments.text} has too little text to hold some out; add paragraphs")

    compiled = record_compilations()
    packed = jt.pack(training, LENGTH)
    print(
        f"{len(paragraphs)} paragraphs; the training part fills {len(packed.data)} rows of "
        f"{LENGTH} bytes to {jt.mean(packed.mask).item():.1%}"
    )
    steps = arguments.steps or min(STEPS, MAX_PASSES * math.ceil(len(packed.data) / ROWS))
    params = train(packed, steps)
    print(f"held-out loss: {held_out_loss(params, held_out):.3f} nats per byte")
    print(f"byte-frequency baseline: {baseline_loss(training, held_out):.3f} nats per byte")
    print(f"compilations of the training step: {compiled.count('jit(train_step)')}")
    print(f"sample: {sample(params)}")


if __name__ == "__main__":
    main()
