"""Fine-tune distilgpt2 on packed paragraphs of text, or distil a teacher into it."""

import argparse
import functools
from pathlib import Path

import gpt2
import jax
import numpy as np
from gpt2 import Weights
from text_data import as_sequences, epochs, mean_loss, read_or_exit, split
from tuning import fine_tune

import jtensor as jt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file; by default Python's docs")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rows", type=int, default=2, help="rows of a batch")
    parser.add_argument("--length", type=int, default=512, help="tokens in a row")
    parser.add_argument("--rate", type=float, default=1e-4, help="the first step's learning rate")
    parser.add_argument("--model", default=gpt2.MODEL, help="a GPT-2 model: a Hub name or a folder")
    parser.add_argument(
        "--teacher",
        help="a model with the same vocabulary, such as openai-community/gpt2; the loss is then "
        "the KL divergence from its predictions",
    )
    arguments = parser.parse_args()
    if not min(arguments.steps, arguments.rows, arguments.rate) > 0:
        parser.error("--steps, --rows and --rate must be positive")
    paragraphs = read_or_exit(parser, arguments.text)
    config, weights, tokenizer = gpt2.load_or_exit(parser, arguments.model)
    teacher_config, teacher = config, None
    if arguments.teacher is not None:
        teacher_config, teacher, teacher_tokenizer = gpt2.load_or_exit(parser, arguments.teacher)
        has_same_classes = len(teacher["wte.weight"]) == len(weights["wte.weight"])
        if not has_same_classes or teacher_tokenizer.get_vocab() != tokenizer.get_vocab():
            parser.error(f"{arguments.teacher} must have the vocabulary of {arguments.model}")
    longest = min(config.n_positions, teacher_config.n_positions)
    if not 2 <= arguments.length <= longest:
        parser.error(f"--length must be from 2 to {longest}, got {arguments.length}")
    encoded = tokenizer.encode_batch([each.tobytes().decode() for each in paragraphs])
    tokens = [np.array(each.ids) for each in encoded]
    training, held_out = split(as_sequences(tokens, arguments.length, config.eos_token_id))
    if not training:
        parser.error(f"{arguments.text} has too little text to hold some out; add paragraphs")

    def loss(weights: Weights, batch: jt.Batch, _key: object, teacher: Weights | None) -> jax.Array:
        if teacher is None:
            return gpt2.loss(config, weights, batch)
        return gpt2.distillation_loss(config, weights, batch, teacher_config, teacher)

    pack = functools.partial(jt.pack_batches, length=arguments.length, rows=arguments.rows)
    evaluate = jt.checked(loss)

    def report(moment: str, weights: Weights) -> None:
        value = mean_loss(lambda batch: evaluate(weights, batch, None, teacher), pack(held_out))
        print(f"held-out loss {moment}: {value:.3f} nats per token", flush=True)

    report("before", weights)
    batches = pack(epochs(training))
    report("after", fine_tune(loss, weights, batches, arguments.steps, arguments.rate, teacher))


if __name__ == "__main__":
    main()
