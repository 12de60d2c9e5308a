"""The training loop that the fine-tuning examples share."""

import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from tqdm import tqdm

import jtensor as jt

Weights = dict[str, jax.Array]


def fine_tune(
    loss: Callable[..., jax.Array],
    weights: Weights,
    batches: Iterable[jt.Batch],
    steps: int,
    rate: float,
    *frozen: Any,
) -> Weights:
    """Lower ``loss(weights, batch, key, *frozen)`` with AdamW. This uses up ``weights``."""
    schedule = optax.cosine_decay_schedule(rate, steps, alpha=0.1)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))

    @jt.checked(donate_argnums=(0, 1))
    def train_step(weights: Weights, state: Any, *inputs: Any) -> tuple[Weights, Any, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(weights, *inputs)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, value

    state, tokens, seconds = optimizer.init(weights), 0, 0.0
    with tqdm(itertools.islice(batches, steps), "fine-tuning", total=steps) as progress:
        for step, batch in enumerate(progress):
            started = time.perf_counter()
            weights, state, value = train_step(weights, state, batch, jax.random.key(step), *frozen)
            figures = {"loss": f"{value:.2f}"}
            if step:  # The first step compiles.
                seconds += time.perf_counter() - started
                tokens += sum(map(np.count_nonzero, jax.tree.leaves(batch.segments)))
                figures["tokens/s"] = f"{tokens / seconds:,.0f}"
            progress.set_postfix(figures, refresh=False)
    if tokens:
        print(f"trained on {tokens / seconds:,.0f} tokens a second")
    return weights
