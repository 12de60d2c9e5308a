"""A small causal transformer over bytes, as pure functions. It runs on any layout of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import optax

import jtensor as jt

VOCABULARY, LENGTH = 256, 128
WIDTH, HEADS, LAYERS = 96, 4, 2

Params = dict[str, Any]


def init(key: jax.Array) -> Params:
    keys = iter(jax.random.split(key, 3 + 4 * LAYERS))

    def matrix(rows: int, columns: int) -> jax.Array:
        return jt.randn(next(keys), (rows, columns), std=0.04, dtype="float32")

    def layer() -> Params:
        return {
            "qkv": matrix(WIDTH, 3 * WIDTH),
            "out": matrix(WIDTH, WIDTH),
            "up": matrix(WIDTH, 4 * WIDTH),
            "down": matrix(4 * WIDTH, WIDTH),
        }

    return {
        "bytes": matrix(VOCABULARY, WIDTH),
        "positions": matrix(LENGTH, WIDTH),
        "layers": [layer() for _ in range(LAYERS)],
        "head": matrix(WIDTH, VOCABULARY),
    }


def normalise(x: jax.Array) -> jax.Array:
    return jt.mul(x, jt.rsqrt(jt.add(jt.mean(jt.mul(x, x), -1, keepdims=True), 1e-6)))


def attend(layer: Params, x: jax.Array, mask: jax.Array) -> jax.Array:
    queries, keys, values = (
        jt.swap_axes(jt.reshape(part, (len(x), HEADS, -1)), 0, 1)
        for part in jt.chunk(jt.matmul(x, layer["qkv"]), 3, -1)
    )
    scores = jt.matmul(jt.mul(queries, (WIDTH // HEADS) ** -0.5), jt.swap_axes(keys, 1, 2))
    mixed = jt.matmul(jt.softmax(scores, where=mask), values)
    return jt.matmul(jt.reshape(jt.swap_axes(mixed, 0, 1), x.shape), layer["out"])


def row_logits(params: Params, tokens: jax.Array, segments: jax.Array) -> jax.Array:
    """Scores for the next byte at each place in one row."""
    mask = jt.attention_mask(segments, causal=True)
    x = jt.add(
        jt.index_select(params["bytes"], tokens, 0),
        jt.index_select(params["positions"], jt.positions(segments), 0),
    )
    for layer in params["layers"]:
        x = jt.add(x, attend(layer, normalise(x), mask))
        hidden = jt.clamp(jt.matmul(normalise(x), layer["up"]), min=0)
        x = jt.add(x, jt.matmul(hidden, layer["down"]))
    return jt.matmul(normalise(x), params["head"])


def logits(params: Params, batch: jt.Batch) -> jax.Array:
    return jax.vmap(row_logits, (None, 0, 0))(params, *batch)


def loss(params: Params, batch: jt.Batch) -> jax.Array:
    """Mean cross-entropy in nats, over the bytes that follow another in their sequence."""
    targets, has_target = jt.next_token_targets(*batch)
    log_likelihood = jt.gather(jt.log_softmax(logits(params, batch)), targets[..., None], -1)
    return jt.neg(jt.mean(log_likelihood[..., 0], where=has_target))


def make_optimizer(steps: int) -> optax.GradientTransformation:
    rate = optax.warmup_cosine_decay_schedule(1e-3, 8e-3, steps // 10, steps, 5e-4)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, b2=0.95))


def make_train_step(optimizer: optax.GradientTransformation) -> Callable[..., Any]:
    def train_step(params: Params, state: Any, batch: jt.Batch) -> tuple[Params, Any, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(params, batch)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    return train_step
