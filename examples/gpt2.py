"""Score and continue prompts of different lengths in one batch, with GPT-2 written in jtensor."""

import argparse
import functools
import math
from typing import Literal, NamedTuple

import jax
import numpy as np
import pretrained
from tokenizers import Tokenizer

import jtensor as jt

MODEL = "distilbert/distilgpt2"
PROMPTS = ["Hello", "The capital of France is", "To pad a batch of sequences, you first have to"]
SUPPORTED: dict[str, list[object]] = {
    "model_type": ["gpt2"],
    "activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
    "tie_word_embeddings": [True],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "pruned_heads": [{}],
}

Weights = dict[str, jax.Array]
Cache = list[tuple[jax.Array, jax.Array]]
"""Each layer's keys and values, of shape [rows, length, heads, head width]."""


class Config(NamedTuple):
    """The defaults are those of ``transformers``, which a ``config.json`` may leave out."""

    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768
    n_positions: int = 1024
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int = 50256


class Sampling(NamedTuple):
    """How the next token is chosen. Temperature 0 takes the likeliest."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None


GREEDY = Sampling()


def load(name: str = MODEL) -> tuple[Config, Weights, Tokenizer]:
    """Read a model from the Hugging Face Hub or a folder. Raises `pretrained.LoadError`."""
    settings, tensors, tokenizer = pretrained.load(name, SUPPORTED)
    config = Config(**{field: settings[field] for field in Config._fields if field in settings})
    weights = {
        key.removeprefix("transformer."): tensor
        for key, tensor in tensors.items()
        # The file may also hold each layer's causal mask.
        if not key.endswith((".attn.bias", ".attn.masked_bias"))
    }
    head = weights.pop("lm_head.weight", None)
    if head is not None and not np.array_equal(head, weights.setdefault("wte.weight", head)):
        raise pretrained.LoadError(f"{name} has a head that is not tied to its embeddings")
    return config, weights, tokenizer


def load_or_exit(parser: argparse.ArgumentParser, name: str) -> tuple[Config, Weights, Tokenizer]:
    try:
        return load(name)
    except pretrained.LoadError as cause:
        parser.exit(2, f"{parser.prog}: error: {cause}\n")


def linear(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return jt.add(jt.matmul(x, weights[f"{name}.weight"]), weights[f"{name}.bias"])


def layer_norm(config: Config, weights: Weights, name: str, x: jax.Array) -> jax.Array:
    scale = jt.rsqrt(jt.add(jt.var(x, -1, keepdims=True), config.layer_norm_epsilon))
    standard = jt.mul(jt.sub(x, jt.mean(x, -1, keepdims=True)), scale)
    return jt.add(jt.mul(standard, weights[f"{name}.weight"]), weights[f"{name}.bias"])


def gelu(x: jax.Array) -> jax.Array:
    return 0.5 * x * (1 + jt.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def hidden_states(
    config: Config,
    weights: Weights,
    tokens: jax.Array,
    segments: jax.Array,
    cache: Cache | None = None,
    start: jax.Array | int = 0,
) -> tuple[jax.Array, Cache]:
    """Final states for tokens that go at ``start`` in rows that ``segments`` lays out."""
    rows, count = tokens.shape
    own_segments, positions = (
        jt.narrow(each, start, count, 1) for each in (segments, jt.positions(segments))
    )
    x = jt.add(
        jt.index_select(weights["wte.weight"], tokens, 0),
        jt.index_select(weights["wpe.weight"], positions, 0),
    )
    norm, new_cache = functools.partial(layer_norm, config, weights), []
    for index in range(config.n_layer):
        layer = f"h.{index}"
        projected = linear(weights, f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x))
        by_head = jt.reshape(projected, (rows, count, 3 * config.n_head, -1))
        queries, keys, values = jt.chunk(by_head, 3, 2)
        if cache is not None:
            keys = jt.narrow_assign(cache[index][0], start, keys, 1)
            values = jt.narrow_assign(cache[index][1], start, values, 1)
            new_cache.append((keys, values))
        mixed = jt.attention(
            queries, keys, values, own_segments, causal=True, key_segments=segments, offset=start
        )
        x = jt.add(x, linear(weights, f"{layer}.attn.c_proj", jt.reshape(mixed, x.shape)))
        hidden = gelu(linear(weights, f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x)))
        x = jt.add(x, linear(weights, f"{layer}.mlp.c_proj", hidden))
    return norm("ln_f", x), new_cache


@jt.checked(static_argnames="config")
def logits(config: Config, weights: Weights, batch: jt.Batch) -> jax.Array:
    """The same for right-padded, left-padded and packed batches."""
    return jt.matmul(hidden_states(config, weights, *batch)[0], weights["wte.weight"].T)


def loss(
    config: Config, weights: Weights, batch: jt.Batch, reduction: Literal["mean", "none"] = "mean"
) -> jax.Array:
    """Cross-entropy in nats, over the tokens that follow another in their sequence."""
    targets, has_target = jt.next_token_targets(*batch)
    hidden, head = hidden_states(config, weights, *batch)[0], weights["wte.weight"]
    return jt.linear_cross_entropy(hidden, head, targets, where=has_target, reduction=reduction)


def distillation_loss(
    config: Config, weights: Weights, batch: jt.Batch, teacher_config: Config, teacher: Weights
) -> jax.Array:
    """The KL divergence from the teacher's prediction, over the same tokens as `loss`."""

    def divergence(hidden: jax.Array, teacher_hidden: jax.Array) -> jax.Array:
        log_p = jt.log_softmax(jt.matmul(teacher["wte.weight"], teacher_hidden))
        log_q = jt.log_softmax(jt.matmul(weights["wte.weight"], hidden))
        return jt.sum(jt.exp(log_p) * (log_p - log_q))

    hidden = hidden_states(config, weights, *batch)[0]
    teacher_hidden = hidden_states(teacher_config, teacher, *batch)[0]
    has_target = jt.next_token_targets(*batch)[1]
    return jt.map_tokens(divergence, hidden, teacher_hidden, where=has_target, reduction="mean")


def score(config: Config, weights: Weights, prompts: list[list[int]]) -> np.ndarray:
    """Each prompt's log-probability, given its first token."""
    batch = jt.pack(prompts, max(map(len, prompts)))
    losses = jt.checked(functools.partial(loss, config, reduction="none"))(weights, batch)
    return 0 - jt.into_data(jt.pool(losses, batch.segments, len(prompts), how="sum"))


# Not `checked`: with donation it checks first, and a check on the scores needs the whole model.
@functools.partial(jax.jit, static_argnames=("config", "sampling"), donate_argnames="cache")
def decode_step(
    config: Config,
    sampling: Sampling,
    weights: Weights,
    tokens: jax.Array,
    segments: jax.Array,
    cache: Cache,
    start: int,
    key: jax.Array,
) -> tuple[jax.Array, Cache]:
    hidden, cache = hidden_states(config, weights, tokens, segments, cache, start)
    scores = jt.matmul(hidden[:, -1:], weights["wte.weight"].T)
    return jt.categorical(jax.random.fold_in(key, start), scores, **sampling._asdict()), cache


def continue_prompts(
    config: Config,
    weights: Weights,
    prompts: list[list[int]],
    count: int,
    sampling: Sampling = GREEDY,
    seed: int = 0,
) -> list[list[int]]:
    """Left padding ends all prompts at one slot, so each step writes one column of the cache."""
    tokens, segments = jt.pad_stack(prompts, side="left")
    room = config.n_positions + 1 - tokens.shape[1]
    if not 1 <= count <= room:
        raise ValueError(f"the longest prompt leaves room for 1 to {room} tokens, got {count}")
    segments = jt.pad(segments, [(0, 0), (0, count - 1)], mode="edge")
    shape = (*segments.shape, config.n_head, config.n_embd // config.n_head)
    cache = [
        (jt.zeros(shape, "float32"), jt.zeros(shape, "float32")) for _ in range(config.n_layer)
    ]
    columns, key = [], jax.random.key(seed)
    # The first step takes the whole prompts, and each later one the tokens just chosen.
    for start in [0, *range(tokens.shape[1], segments.shape[1])]:
        tokens, cache = decode_step(config, sampling, weights, tokens, segments, cache, start, key)
        columns.append(tokens)
    return jt.cat(columns, 1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--tokens", type=int, default=20, help="how many to add to each prompt")
    parser.add_argument("--model", default=MODEL, help="a GPT-2 model: a Hub name or a folder")
    parser.add_argument(
        "--temperature", type=float, help="by default 0, or 1 with --top-k, --top-p or --min-p"
    )
    parser.add_argument("--top-k", type=int, help="sample from this many of the likeliest tokens")
    parser.add_argument("--top-p", type=float, help="sample from the likeliest that have this mass")
    parser.add_argument("--min-p", type=float, help="drop tokens below this share of the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    temperature, filters = (
        arguments.temperature,
        (arguments.top_k, arguments.top_p, arguments.min_p),
    )
    if temperature is None:
        temperature = 0.0 if filters == (None, None, None) else 1.0
    sampling = Sampling(temperature, *filters)
    config, weights, tokenizer = load_or_exit(parser, arguments.model)
    # An empty prompt starts a new document.
    prompts = [tokenizer.encode(text).ids or [config.eos_token_id] for text in arguments.prompts]
    try:
        continuations = continue_prompts(
            config, weights, prompts, arguments.tokens, sampling, arguments.seed
        )
    except ValueError as cause:
        parser.error(str(cause))
    scores = score(config, weights, prompts)
    for text, value, added in zip(arguments.prompts, scores, continuations, strict=True):
        if config.eos_token_id in added:
            added = added[: added.index(config.eos_token_id)]
        print(f"{value:8.2f}  {text!r} -> {tokenizer.decode(added)!r}")


if __name__ == "__main__":
    main()
