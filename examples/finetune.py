"""Fine-tune distilgpt2 on packed paragraphs of text."""

import argparse
import functools
import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gpt2
import jax
import numpy as np
import optax
from gpt2 import Config, Weights
from text_data import as_sequences, epochs, mean_loss, read_or_exit, split
from tqdm import tqdm

import jtensor as jt


def train(
    config: Config, weights: Weights, batches: Iterable[jt.Batch], steps: int, rate: float
) -> Weights:
    schedule = optax.cosine_decay_schedule(rate, steps, alpha=0.1)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))

    @jt.checked(donate_argnums=(0, 1))
    def train_step(weights: Weights, state: Any, batch: jt.Batch) -> tuple[Weights, Any, jax.Array]:
        loss, gradients = jax.value_and_grad(gpt2.loss, 1)(config, weights, batch)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    state, tokens, seconds = optimizer.init(weights), 0, 0.0
    with tqdm(itertools.islice(batches, steps), "fine-tuning", total=steps) as progress:
        for step, batch in enumerate(progress):
            started = time.perf_counter()
            weights, state, loss = train_step(weights, state, batch)
            figures = {"loss": f"{loss:.2f}"}
            if step:  # The first step compiles.
                seconds += time.perf_counter() - started
                tokens += np.count_nonzero(batch.segments)
                figures["tokens/s"] = f"{tokens / seconds:,.0f}"
            progress.set_postfix(figures, refresh=False)
    if tokens:
        print(f"trained on {tokens / seconds:,.0f} tokens a second")
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file; by default Python's docs")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rows", type=int, default=2, help="rows of a batch")
    parser.add_argument("--length", type=int, default=512, help="tokens in a row")
    parser.add_argument("--rate", type=float, default=1e-4, help="the first step's learning rate")
    parser.add_argument("--model", default=gpt2.MODEL, help="a GPT-2 model on the Hugging Face Hub")
    arguments = parser.parse_args()
    if not min(arguments.steps, arguments.rows, arguments.rate) > 0:
        parser.error("--steps, --rows and --rate must be positive")
    paragraphs = read_or_exit(parser, arguments.text)
    config, weights, tokenizer = gpt2.load(arguments.model)
    if not 2 <= arguments.length <= config.n_positions:
        parser.error(f"--length must be from 2 to {config.n_positions}, got {arguments.length}")
    encoded = tokenizer.encode_batch([each.tobytes().decode() for each in paragraphs])
    tokens = [np.array(each.ids) for each in encoded]
    training, held_out = split(as_sequences(tokens, arguments.length, config.eos_token_id))
    if not training:
        parser.error(f"{arguments.text} has too little text to hold some out; add paragraphs")

    pack = functools.partial(jt.pack_batches, length=arguments.length, rows=arguments.rows)
    loss = jt.checked(functools.partial(gpt2.loss, config))

    def report(moment: str, weights: Weights) -> None:
        value = mean_loss(functools.partial(loss, weights), pack(held_out))
        print(f"held-out loss {moment}: {value:.3f} nats per token", flush=True)

    report("before", weights)
    weights = train(config, weights, pack(epochs(training)), arguments.steps, arguments.rate)
    report("after", weights)


if __name__ == "__main__":
    main()
