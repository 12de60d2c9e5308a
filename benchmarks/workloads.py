"""A transformer's step and its parts, in jtensor and in the fastest known plain JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jtensor as jt

WIDTH, HEADS, LAYERS = 256, 4, 4


def normal(*shape: int, seed: int = 0, std: float = 1.0) -> np.ndarray:
    rng = np.random.default_rng([seed, *shape])
    return rng.standard_normal(shape, np.float32) * np.float32(std)


def packed_rows(rows: int, length: int, median: int = 170) -> np.ndarray:
    """The ids of a batch from the middle of a stream of log-normal lengths, as packed."""
    lengths = np.random.default_rng(0).lognormal(np.log(median), 0.8, 4000).clip(2, length)
    sequences = (np.zeros(int(each), "int32") for each in lengths)
    return next(jt.pack_batches(sequences, length, rows=rows, skip=1, device="host")).segments


def labels_for(segments: np.ndarray, classes: int, share: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    counted = (segments > 0) & (rng.random(segments.shape) < share)
    return np.where(counted, rng.integers(classes, size=segments.shape), -100).astype("int32")


def init(classes: int, length: int, layers: int = LAYERS) -> dict[str, Any]:
    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    return {
        "tokens": normal(classes, WIDTH, std=0.05),
        "positions": normal(length, WIDTH, seed=1, std=0.05),
        "layers": [
            {
                name: normal(m * WIDTH, n * WIDTH, seed=i, std=0.05)
                for name, (m, n) in shapes.items()
            }
            for i in range(layers)
        ],
    }


def our_attention(q: jax.Array, k: jax.Array, v: jax.Array, segments: Any) -> jax.Array:
    return jt.attention(q, k, v, segments, causal=True)


def causal_mask(length: int, segments: Any) -> jax.Array:
    visible = jnp.tri(length, dtype=bool)
    if segments is None:
        return visible
    return visible & (segments[:, None, :, None] == segments[:, None, None])


def dense_attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    visible: jax.Array,
    on_scores: Callable[[jax.Array], jax.Array] = lambda scores: scores,
    on_weights: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> jax.Array:
    """With the heads first: on CPU, twice as fast as ``jax.nn.dot_product_attention``."""
    q, k, v = (each.swapaxes(1, 2) for each in (q * q.shape[-1] ** -0.5, k, v))
    scores = on_scores(jnp.matmul(q, k.mT, preferred_element_type="float32"))
    weights = on_weights(jax.nn.softmax(jnp.where(visible, scores, -1e30)))
    return (weights.astype(v.dtype) @ v).swapaxes(1, 2)


def plain_attention(q: jax.Array, k: jax.Array, v: jax.Array, segments: Any) -> jax.Array:
    return dense_attention(q, k, v, causal_mask(q.shape[1], segments))


def plain_cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    logits, counted = logits.astype("float32"), labels >= 0
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels * counted)
    return losses.mean(where=counted)


def plain_linear_loss(hidden: jax.Array, weight: jax.Array, labels: jax.Array) -> jax.Array:
    return plain_cross_entropy(hidden @ weight.T, labels)


def plain_positions(segments: jax.Array) -> jax.Array:
    steps = jnp.arange(segments.shape[1])
    starts = jnp.where(segments != jnp.roll(segments, 1, 1), steps, 0)
    return steps - jax.lax.cummax(starts, 1)


class Library(NamedTuple):
    embed: Callable[..., jax.Array]
    positions: Callable[..., jax.Array]
    attention: Callable[..., jax.Array]
    linear_loss: Callable[..., jax.Array]

    def loss(self, params: Any, tokens: Any, segments: Any, labels: Any) -> jax.Array:
        def norm(x: jax.Array) -> jax.Array:
            return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

        x = self.embed(params["tokens"], tokens)
        x += self.embed(params["positions"], self.positions(segments))
        x = x.reshape(-1, WIDTH)  # One axis of positions, as in the PyTorch model, is fastest.
        for layer in params["layers"]:
            by_head = (norm(x) @ layer["qkv"]).reshape(*tokens.shape, 3 * HEADS, -1)
            mixed = self.attention(*jnp.split(by_head, 3, 2), segments)
            x += mixed.reshape(x.shape) @ layer["out"]
            x += jax.nn.relu(norm(x) @ layer["up"]) @ layer["down"]
        return self.linear_loss(norm(x), params["tokens"], labels.ravel())


LIBRARIES = {
    "jtensor": Library(
        lambda table, ids: jt.index_select(table, ids, 0),
        jt.positions,
        our_attention,
        jt.linear_cross_entropy,
    ),
    "plain JAX": Library(
        lambda table, ids: table[ids],
        plain_positions,
        plain_attention,
        plain_linear_loss,
    ),
}
