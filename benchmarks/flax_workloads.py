"""An ordinary NNX transformer, in which only ``attention_fn`` changes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from comparing import OURS, compare_programs, compile_each
from flax import nnx
from jax.flatten_util import ravel_pytree
from workloads import HEADS, LAYERS, WIDTH, packed_rows

import jtensor as jt

CLASSES = 256


class Block(nnx.Module):
    def __init__(self, attention_fn: Callable[..., jax.Array], rngs: nnx.Rngs) -> None:
        self.norms = nnx.List([nnx.LayerNorm(WIDTH, rngs=rngs) for _ in range(2)])
        self.attention = nnx.MultiHeadAttention(
            HEADS, WIDTH, attention_fn=attention_fn, decode=False, rngs=rngs
        )
        self.up = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.down = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        x += self.attention(self.norms[0](x), mask=mask)
        return x + self.down(nnx.relu(self.up(self.norms[1](x))))


class Transformer(nnx.Module):
    def __init__(self, attention_fn: Callable[..., jax.Array]) -> None:
        rngs = nnx.Rngs(0)
        self.embed = nnx.Embed(CLASSES, WIDTH, rngs=rngs)
        self.blocks = nnx.List([Block(attention_fn, rngs) for _ in range(LAYERS)])

    def __call__(self, tokens: jax.Array, segments: jax.Array) -> jax.Array:
        same = nnx.make_attention_mask(segments, segments, jax.numpy.equal, dtype=bool)
        mask = nnx.combine_masks(same, nnx.make_causal_mask(tokens, dtype=bool), dtype=bool)
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, mask)
        return self.embed.attend(x)


def _step(attention_fn: Callable[..., jax.Array]) -> tuple[Callable[..., Any], nnx.State]:
    graph, state = nnx.split(Transformer(attention_fn))

    def loss(state: nnx.State, tokens: jax.Array, segments: jax.Array) -> jax.Array:
        logits = nnx.merge(graph, state)(tokens, segments)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], tokens[:, 1:])
        return losses.mean(where=(segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0))

    def step(*arguments: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(*arguments)
        # As one vector, since the gradient of the keys' bias is zero but for rounding.
        return value, ravel_pytree(gradients)[0]

    return step, state


def steps(length: int = 2048) -> dict[str, Any]:
    (ours, state), (theirs, _) = _step(jt.flax_attention), _step(nnx.dot_product_attention)
    packed = packed_rows(2, length)
    tokens = np.random.default_rng(0).integers(CLASSES, size=packed.shape, dtype="int32")
    programs = compile_each({OURS: ours, "Flax's own": theirs}, (state, tokens, packed))
    layouts = {"Packed rows": packed, "One sequence a row": np.ones_like(packed)}
    rows = {
        name: compare_programs(programs, (state, tokens, segments), rounds=2)
        for name, segments in layouts.items()
    }
    return {"jax": jax.__version__, "rows": rows}
