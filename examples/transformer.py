"""A small causal transformer over bytes, as pure functions. It runs on any layout of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import jtensor as jt

VOCABULARY, LENGTH = 256, 1024
WIDTH, HEADS, LAYERS = 96, 3, 2

Params = dict[str, Any]


def init(key: jax.Array) -> Params:
    keys = iter(jax.random.split(key, 2 + 4 * LAYERS))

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
        "layers": [layer() for _ in range(LAYERS)],
        "head": matrix(VOCABULARY, WIDTH),
    }


def normalise(x: jax.Array) -> jax.Array:
    return jt.mul(x, jt.rsqrt(jt.add(jt.mean(jt.mul(x, x), -1, keepdims=True), 1e-6)))


def rotate(x: jax.Array, positions: jax.Array) -> jax.Array:
    """Turn pairs of features by their position, so that scores depend on distances."""
    first, second = jt.chunk(x, 2, -1)
    speeds = jnp.geomspace(1, 1e-3, first.shape[-1], dtype="float32")
    angles = jt.mul(positions[..., None, None], speeds)
    cos, sin = jt.cos(angles), jt.sin(angles)
    return jt.cat([first * cos - second * sin, first * sin + second * cos], -1)


def attend(layer: Params, x: jax.Array, segments: jax.Array, positions: jax.Array) -> jax.Array:
    projected = jt.reshape(jt.matmul(x, layer["qkv"]), (*segments.shape, 3 * HEADS, -1))
    queries, keys, values = jt.chunk(projected, 3, -2)
    queries, keys = rotate(queries, positions), rotate(keys, positions)
    mixed = jt.attention(queries, keys, values, segments, causal=True)
    return jt.matmul(jt.reshape(mixed, x.shape), layer["out"])


def hidden_states(params: Params, batch: jt.Batch) -> jax.Array:
    x, positions = jt.index_select(params["bytes"], batch.data, 0), jt.positions(batch.segments)
    for layer in params["layers"]:
        x = jt.add(x, attend(layer, normalise(x), batch.segments, positions))
        hidden = jt.clamp(jt.matmul(normalise(x), layer["up"]), min=0)
        x = jt.add(x, jt.matmul(hidden, layer["down"]))
    return normalise(x)


def logits(params: Params, batch: jt.Batch) -> jax.Array:
    """Scores for the next byte at each place."""
    return jt.matmul(hidden_states(params, batch), params["head"].T)


def loss(params: Params, batch: jt.Batch) -> jax.Array:
    """Mean cross-entropy in nats, over the bytes that follow another in their sequence."""
    targets, has_target = jt.next_token_targets(*batch)
    hidden = hidden_states(params, batch)
    return jt.linear_cross_entropy(hidden, params["head"], targets, where=has_target)


def make_optimizer(steps: int) -> optax.GradientTransformation:
    rate = optax.warmup_cosine_decay_schedule(1e-3, 8e-3, steps // 10, steps, 5e-4)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, b2=0.95))


def make_train_step(optimizer: optax.GradientTransformation) -> Callable[..., Any]:
    def train_step(params: Params, state: Any, batch: jt.Batch) -> tuple[Params, Any, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(params, batch)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    return train_step
