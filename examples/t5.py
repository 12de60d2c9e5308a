"""Fine-tune T5 on packed pairs, with its relative position bias and dropout."""

import argparse
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pretrained
from pair_data import SUFFIXES, Pair, corrupted_spans, load_pairs, row_lengths, split_by_source
from text_data import epochs, load_paragraphs
from tokenizers import Tokenizer
from tuning import Weights, fine_tune

import jtensor as jt

MODEL = "google-t5/t5-small"
ROWS, LENGTH = 2, 512
SUPPORTED = {
    "model_type": ["t5"],
    "feed_forward_proj": ["relu"],
    "dense_act_fn": ["relu"],
    "is_gated_act": [False],
    "tie_word_embeddings": [True],
    "scale_decoder_outputs": [True],
}


class Config(NamedTuple):
    """The defaults are those of ``transformers``."""

    num_heads: int = 8
    num_layers: int = 6
    num_decoder_layers: int | None = None
    relative_attention_max_distance: int = 128
    dropout_rate: float = 0.1
    layer_norm_epsilon: float = 1e-6
    decoder_start_token_id: int = 0


def load(name: str = MODEL) -> tuple[Config, Weights, Tokenizer]:
    settings, weights, tokenizer = pretrained.load(name, SUPPORTED)
    config = Config(**{key: settings[key] for key in Config._fields if key in settings})
    if not {"shared.weight", "decoder.final_layer_norm.weight"} <= weights.keys():
        raise pretrained.LoadError(f"{name} lacks the weights of a whole encoder and decoder")
    for alias in ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"):
        if alias in weights and not jnp.array_equal(weights.pop(alias), weights["shared.weight"]):
            raise pretrained.LoadError(
                f"{name} has its own {alias}, but only a tied one is supported"
            )
    # The published files hold a table for cross-attention, which T5 never reads.
    weights.pop("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", None)
    return config, weights, tokenizer


def relative_buckets(
    distances: np.ndarray, buckets: int, max_distance: int, bidirectional: bool
) -> np.ndarray:
    """The table's row for a key that lies so far after its query: exact nearby, coarse far off."""
    one_way = buckets // 2 if bidirectional else buckets
    exact = one_way // 2
    far = abs(distances) if bidirectional else np.maximum(-distances, 0)
    # In float32, which decides the bucket of a distance that lies on a boundary.
    growth = np.log(np.maximum(far, 1).astype("float32") / exact) / math.log(max_distance / exact)
    coarse = np.minimum(exact + (growth * (one_way - exact)).astype(int), one_way - 1)
    return np.where(far < exact, far, coarse) + one_way * (bidirectional & (distances > 0))


def position_bias(
    config: Config, table: jax.Array, bidirectional: bool
) -> Callable[..., jax.Array]:
    """Packing keeps a sequence in one piece, so ``j - i`` is a distance within it."""
    reach = config.relative_attention_max_distance
    buckets = relative_buckets(np.arange(-reach, reach + 1), len(table), reach, bidirectional)
    by_distance = table[buckets].T
    return lambda row, head, i, j: by_distance[head, jnp.clip(j - i, -reach, reach) + reach]


class Model:
    """One forward pass. It has dropout if it has a key, and derives a new one for each use."""

    def __init__(self, config: Config, weights: Weights, key: jax.Array | None) -> None:
        self.config, self.weights = config, weights
        self.rate = 0.0 if key is None else config.dropout_rate
        self.keys = (jax.random.fold_in(key, n) for n in itertools.count())

    def dropout(self, x: jax.Array) -> jax.Array:
        if not self.rate:
            return x
        # Random bits are dear on CPU, so each word serves two elements.
        words = jax.random.bits(next(self.keys), (len(x), -(-x.shape[1] // 2)), "uint32")
        draws = jnp.hstack([words >> 16, words & 0xFFFF])[:, : x.shape[1]]
        return jnp.where(draws >= round(self.rate * 2**16), x / (1 - self.rate), 0)

    def linear(self, name: str, x: jax.Array) -> jax.Array:
        return x @ self.weights[f"{name}.weight"].T

    def norm(self, name: str, x: jax.Array) -> jax.Array:
        variance = jnp.mean(x * x, -1, keepdims=True) + self.config.layer_norm_epsilon
        return x * jax.lax.rsqrt(variance) * self.weights[f"{name}.weight"]

    def attend(
        self, name: str, x: jax.Array, memory: jax.Array, segments: jax.Array, **options: Any
    ) -> jax.Array:
        def by_head(projection: str, states: jax.Array) -> jax.Array:
            rows = len(segments)
            shape = rows, len(states) // rows, self.config.num_heads, -1
            return self.linear(f"{name}.{projection}", states).reshape(shape)

        if self.rate:
            options |= {"dropout_rate": self.rate, "dropout_rng": next(self.keys)}
        operands = by_head("q", x), by_head("k", memory), by_head("v", memory)
        mixed = jt.attention(*operands, segments, scale=1.0, **options)
        return self.dropout(self.linear(f"{name}.o", mixed.reshape(len(x), -1)))

    def feed_forward(self, name: str, x: jax.Array) -> jax.Array:
        hidden = self.linear(f"{name}.DenseReluDense.wi", self.norm(f"{name}.layer_norm", x))
        hidden = self.dropout(jax.nn.relu(hidden))
        return self.dropout(self.linear(f"{name}.DenseReluDense.wo", hidden))

    def stack(
        self,
        tokens: jax.Array,
        segments: jax.Array,
        encoded: jax.Array | None = None,
        source_segments: jax.Array | None = None,
    ) -> jax.Array:
        """The encoder's states [positions, width] or, given those, the decoder's."""
        decodes, config = encoded is not None, self.config
        name = "decoder" if decodes else "encoder"
        layers = (decodes and config.num_decoder_layers) or config.num_layers
        table = self.weights[f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        bias = position_bias(config, table, bidirectional=not decodes)
        x = self.dropout(jt.index_select(self.weights["shared.weight"], tokens.ravel(), 0))
        for layer in (f"{name}.block.{index}.layer" for index in range(layers)):
            h = self.norm(f"{layer}.0.layer_norm", x)
            x += self.attend(f"{layer}.0.SelfAttention", h, h, segments, bias=bias, causal=decodes)
            if decodes:
                h = self.norm(f"{layer}.1.layer_norm", x)
                x += self.attend(
                    f"{layer}.1.EncDecAttention", h, encoded, segments, key_segments=source_segments
                )
            x += self.feed_forward(f"{layer}.{1 + decodes}", x)
        return self.dropout(self.norm(f"{name}.final_layer_norm", x))


def loss(
    config: Config, weights: Weights, batch: jt.Batch, key: jax.Array | None = None
) -> jax.Array:
    """Mean cross-entropy in nats over the targets' tokens; with dropout if there is a key."""
    model, (tokens, segments) = Model(config, weights, key), batch
    encoded = model.stack(tokens["source"], segments["source"])
    previous = jt.shift(tokens["target"], segments["target"], value=config.decoder_start_token_id)
    hidden = model.stack(previous, segments["target"], encoded, segments["source"])
    return jt.linear_cross_entropy(
        hidden * hidden.shape[-1] ** -0.5,
        weights["shared.weight"],
        tokens["target"].ravel(),
        where=segments["target"].ravel() > 0,
    )


def mean_loss(loss: Callable[[jt.Batch], jax.Array], batches: Iterable[jt.Batch]) -> float:
    batches = list(batches)
    counts = [np.count_nonzero(each.segments["target"]) for each in batches]
    return float(np.average([loss(each).item() for each in batches], weights=counts))


def read_pairs(path: Path | None, tokenizer: Tokenizer, length: int) -> list[Pair]:
    if path is not None and path.suffix.lower() in SUFFIXES:
        return load_pairs(path, tokenizer, length)
    return corrupted_spans(load_paragraphs(path), tokenizer, length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        help="a .jsonl, .csv or .tsv file with the fields source and target, or UTF-8 text in "
        "which to restore corrupted spans; by default Python's docs",
    )
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rows", type=int, default=ROWS, help="rows of a batch")
    parser.add_argument("--length", type=int, default=LENGTH, help="the most tokens in a row")
    parser.add_argument("--rate", type=float, default=3e-4, help="the first step's learning rate")
    parser.add_argument("--model", default=MODEL, help="a T5 on the Hugging Face Hub, or a folder")
    arguments = parser.parse_args()
    if not all(each > 0 for each in (arguments.steps, arguments.rows, arguments.rate)):
        parser.error("--steps, --rows and --rate must be positive")
    if arguments.length < 3:
        parser.error(f"--length must be at least 3, got {arguments.length}")
    try:
        config, weights, tokenizer = load(arguments.model)
        pairs = read_pairs(arguments.data, tokenizer, arguments.length)
    except pretrained.LoadError as cause:
        parser.exit(2, f"{parser.prog}: error: {cause}\n")
    except UnicodeDecodeError as cause:
        parser.error(f"cannot read {arguments.data} as UTF-8 text: {cause}")
    except (OSError, ValueError) as cause:
        parser.error(f"{arguments.data}: {cause}")
    training, held_out = split_by_source(pairs)
    if not training:
        parser.error(f"{arguments.data} has too few paragraphs or pairs to hold some out")

    lengths = row_lengths(pairs, arguments.length)
    tokens = np.concatenate([each for pair in pairs for each in pair.values()])
    print(
        f"{len(training):,} pairs to train on and {len(held_out):,} held out, in rows of "
        f"{lengths['source']} and {lengths['target']} tokens, of which "
        f"{np.mean(tokens == tokenizer.token_to_id('<unk>')):.1%} are unknown to the tokenizer"
    )
    pack = functools.partial(jt.pack_batches, length=lengths, rows=arguments.rows)
    model_loss = functools.partial(loss, config)
    held_out_loss = jt.checked(model_loss)

    def report(moment: str, weights: Weights) -> None:
        value = mean_loss(functools.partial(held_out_loss, weights), pack(held_out))
        print(f"held-out loss {moment}: {value:.3f} nats per token", flush=True)

    report("before", weights)
    weights = fine_tune(
        model_loss, weights, pack(epochs(training)), arguments.steps, arguments.rate
    )
    report("after", weights)


if __name__ == "__main__":
    main()
