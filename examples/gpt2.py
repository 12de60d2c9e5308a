"""Score and continue prompts of different lengths in one batch, with GPT-2 written in jtensor."""

import argparse
import functools
import json
import math
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import jtensor as jt

MODEL = "distilbert/distilgpt2"
PROMPTS = ["Hello", "The capital of France is", "To pad a batch of sequences, you first have to"]

Weights = dict[str, jax.Array]
Cache = list[tuple[jax.Array, jax.Array]]
"""Each layer's keys and values, of shape [rows, heads, length, head width]."""


class Config(NamedTuple):
    n_layer: int
    n_head: int
    n_embd: int
    n_positions: int
    layer_norm_epsilon: float
    eos_token_id: int


def load(name: str = MODEL) -> tuple[Config, Weights, Tokenizer]:
    settings = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    tensors = load_file(hf_hub_download(name, "model.safetensors"))
    return (
        Config(*(settings[field] for field in Config._fields)),
        {key.removeprefix("transformer."): jt.from_data(each) for key, each in tensors.items()},
        Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")),
    )


def linear(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return jt.add(jt.matmul(x, weights[f"{name}.weight"]), weights[f"{name}.bias"])


def layer_norm(config: Config, weights: Weights, name: str, x: jax.Array) -> jax.Array:
    scale = jt.rsqrt(jt.add(jt.var(x, -1, keepdims=True), config.layer_norm_epsilon))
    standard = jt.mul(jt.sub(x, jt.mean(x, -1, keepdims=True)), scale)
    return jt.add(jt.mul(standard, weights[f"{name}.weight"]), weights[f"{name}.bias"])


def gelu(x: jax.Array) -> jax.Array:
    return 0.5 * x * (1 + jt.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def empty_cache(config: Config, segments: jax.Array) -> Cache:
    rows, length = segments.shape
    shape = (rows, config.n_head, length, config.n_embd // config.n_head)
    return [(jt.zeros(shape, "float32"), jt.zeros(shape, "float32")) for _ in range(config.n_layer)]


def forward(
    config: Config,
    weights: Weights,
    cache: Cache,
    tokens: jax.Array,
    segments: jax.Array,
    start: jax.Array | int,
) -> tuple[jax.Array, Cache]:
    """Logits for tokens that go at ``start`` in rows that ``segments`` lays out in full."""
    rows, count = tokens.shape
    slots = jt.add(jt.arange(count), start)
    mask = jt.narrow(jt.attention_mask(segments, causal=True), start, count, -2)
    positions = jt.narrow(jt.positions(segments), start, count, -1)
    x = jt.add(
        jt.index_select(weights["wte.weight"], tokens, 0),
        jt.index_select(weights["wpe.weight"], positions, 0),
    )
    norm, new_cache = functools.partial(layer_norm, config, weights), []
    for index, (keys, values) in enumerate(cache):
        layer = f"h.{index}"
        projected = linear(weights, f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x))
        queries, new_keys, new_values = (
            jt.swap_axes(jt.reshape(part, (rows, count, config.n_head, -1)), 1, 2)
            for part in jt.chunk(projected, 3, -1)
        )
        # Each slot starts at zero and is written once, so adding is writing.
        keys = jt.index_add(keys, slots, new_keys, 2)
        values = jt.index_add(values, slots, new_values, 2)
        new_cache.append((keys, values))
        scores = jt.div(jt.matmul(queries, jt.swap_axes(keys, 2, 3)), math.sqrt(keys.shape[-1]))
        mixed = jt.swap_axes(jt.matmul(jt.softmax(scores, where=mask), values), 1, 2)
        x = jt.add(x, linear(weights, f"{layer}.attn.c_proj", jt.reshape(mixed, x.shape)))
        hidden = gelu(linear(weights, f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x)))
        x = jt.add(x, linear(weights, f"{layer}.mlp.c_proj", hidden))
    return jt.matmul(norm("ln_f", x), jt.swap_axes(weights["wte.weight"], 0, 1)), new_cache


@jt.checked(static_argnames="config")
def logits(config: Config, weights: Weights, batch: jt.Batch) -> jax.Array:
    """The same for right-padded, left-padded and packed batches."""
    return forward(config, weights, empty_cache(config, batch.segments), *batch, 0)[0]


def score(config: Config, weights: Weights, prompts: list[list[int]]) -> np.ndarray:
    """Each prompt's log-probability, given its first token."""
    batch = jt.pack(prompts, max(map(len, prompts)))
    targets, has_target = jt.next_token_targets(*batch)
    chosen = jt.gather(jt.log_softmax(logits(config, weights, batch)), targets[..., None], -1)
    scored = jt.where(has_target, batch.segments, 0)
    return jt.into_data(jt.pool(chosen[..., 0], scored, len(prompts), how="sum"))


def prefill(
    config: Config, weights: Weights, tokens: jax.Array, segments: jax.Array
) -> tuple[jax.Array, Cache]:
    return decode_step(config, weights, empty_cache(config, segments), tokens, segments, 0)


def decode_step(
    config: Config, weights: Weights, cache: Cache, tokens: jax.Array, segments: jax.Array, at: int
) -> tuple[jax.Array, Cache]:
    scores, cache = forward(config, weights, cache, tokens, segments, at)
    return jt.argmax(scores[:, -1], -1, keepdims=True), cache


compiled_prefill = jt.checked(prefill, static_argnames="config")
compiled_decode_step = jax.jit(decode_step, static_argnames="config", donate_argnames="cache")


def continue_greedily(
    config: Config, weights: Weights, prompts: list[list[int]], count: int
) -> list[list[int]]:
    """Left padding ends all prompts at one slot, so each step writes one column of the cache."""
    tokens, segments = jt.pad_stack(prompts, side="left")
    room = config.n_positions + 1 - tokens.shape[1]
    if not 1 <= count <= room:
        raise ValueError(f"the longest prompt leaves room for 1 to {room} tokens, got {count}")
    segments = jt.pad(segments, [(0, 0), (0, count - 1)], mode="edge")
    token, cache = compiled_prefill(config, weights, tokens, segments)
    columns = [token]
    for at in range(tokens.shape[1], segments.shape[1]):
        token, cache = compiled_decode_step(config, weights, cache, token, segments, at)
        columns.append(token)
    return jt.cat(columns, 1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--tokens", type=int, default=20, help="how many to add to each prompt")
    parser.add_argument("--model", default=MODEL, help="a GPT-2 model on the Hugging Face Hub")
    arguments = parser.parse_args()
    config, weights, tokenizer = load(arguments.model)
    # An empty prompt starts a new document.
    prompts = [tokenizer.encode(text).ids or [config.eos_token_id] for text in arguments.prompts]
    try:
        continuations = continue_greedily(config, weights, prompts, arguments.tokens)
    except ValueError as cause:
        parser.error(str(cause))
    scores = score(config, weights, prompts)
    for text, value, added in zip(arguments.prompts, scores, continuations, strict=True):
        if config.eos_token_id in added:
            added = added[: added.index(config.eos_token_id)]
        print(f"{value:8.2f}  {text!r} -> {tokenizer.decode(added)!r}")


if __name__ == "__main__":
    main()
