"""The T5 example: its model against transformers, its data, and a run as users start it."""

import json
import re
import subprocess
import sys

import jax
import numpy as np
import pair_data
import pretrained
import pytest
import t5
from text_data import load_paragraphs
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import jtensor as jt

pytestmark = pytest.mark.usefixtures("promoting")

WORDS = ["<pad>", "</s>", "<unk>", "a", "b,", "c", "\u00e9", *(f"w{n}" for n in range(93))]
FIRST_SENTINEL = len(WORDS)


@pytest.fixture(scope="module")
def tokenizer():
    words = [*WORDS, *(f"<extra_id_{n}>" for n in range(100))]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    return tokenizer


def assert_matches_transformers(torch, reference, config, weights, pairs, lengths):
    batch = jt.pack(pairs, lengths)
    assert len(batch.data["source"]) < len(pairs)
    step = jt.checked(jax.value_and_grad(t5.loss, 1), static_argnums=0)
    loss, gradients = step(config, weights, batch)
    (source, real), (target, counted) = (
        map(torch.tensor, jt.pad_stack([pair[name] for pair in pairs], device="host"))
        for name in pair_data.FIELDS
    )
    labels = target.long().where(counted > 0, -100)
    wanted = reference.eval()(source, attention_mask=real > 0, labels=labels).loss
    assert loss.item() == pytest.approx(wanted.item(), 1e-5)
    parameters = dict(reference.named_parameters())
    assert gradients.keys() == parameters.keys()
    slopes = torch.autograd.grad(wanted, list(parameters.values()))
    for name, slope in zip(parameters, slopes, strict=True):
        bound = 1e-3 * slope.abs().max().item()
        np.testing.assert_allclose(gradients[name], slope.numpy(), 0, bound, err_msg=name)


@pytest.mark.once
def test_t5_smalls_loss_and_gradients_equal_those_of_transformers(transformers, torch):
    config, weights, tokenizer = t5.load()
    pairs = pair_data.corrupted_spans(load_paragraphs(None), tokenizer, 200)
    # One source is longer than the distance at which the buckets end.
    pairs = [*pairs[:3], next(pair for pair in pairs if len(pair["source"]) > 140)]
    reference = transformers.T5ForConditionalGeneration.from_pretrained(t5.MODEL)
    lengths = pair_data.row_lengths(pairs, 200)
    assert_matches_transformers(torch, reference, config, weights, pairs, lengths)


@pytest.fixture(scope="module")
def tiny_t5(transformers, torch, tokenizer, tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"vocab_size": 200, "d_model": 16, "d_kv": 4, "d_ff": 8, "num_heads": 3}
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
    config = transformers.T5Config(
        **sizes, **buckets, num_layers=1, num_decoder_layers=2, decoder_start_token_id=2
    )
    model, folder = transformers.T5ForConditionalGeneration(config), tmp_path_factory.mktemp("t5")
    model.save_pretrained(folder)
    padding = Tokenizer.from_str(tokenizer.to_str())
    padding.enable_padding(length=9)
    padding.enable_truncation(2)
    padding.save(str(folder / "tokenizer.json"))
    return model, folder


@pytest.mark.once
def test_a_saved_folder_loads_with_its_own_sizes_and_plain_tokens(tiny_t5, torch):
    reference, folder = tiny_t5
    config, weights, tokenizer = t5.load(str(folder))
    assert tokenizer.encode("a c a").ids == [3, 5, 3, 1]
    rng = np.random.default_rng(0)
    pairs = [
        {"source": rng.integers(200, size=m), "target": rng.integers(200, size=n)}
        for m, n in [(40, 3), (1, 30), (9, 1), (20, 8)]
    ]
    lengths = {"source": 45, "target": 35}
    assert_matches_transformers(torch, reference, config, weights, pairs, lengths)


@pytest.mark.once
@pytest.mark.parametrize(
    "setting",
    [{"model_type": "mt5"}, {"feed_forward_proj": "gated-gelu"}, {"tie_word_embeddings": False}],
)
def test_another_architecture_is_refused(tmp_path, setting):
    (tmp_path / "config.json").write_text(json.dumps(setting))
    with pytest.raises(pretrained.LoadError, match=f"{next(iter(setting))}=.* is supported"):
        t5.load(str(tmp_path))


@pytest.mark.once
@pytest.mark.parametrize("bidirectional", [True, False])
def test_every_distance_has_the_bucket_of_transformers(transformers, torch, bidirectional):
    theirs = transformers.models.t5.modeling_t5.T5Attention._relative_position_bucket
    wanted = theirs(torch.arange(-300, 300), bidirectional).numpy()
    found = t5.relative_buckets(np.arange(-300, 300), 32, 128, bidirectional)
    np.testing.assert_array_equal(found, wanted)


def run_example(*arguments, **options):
    command = [sys.executable, t5.__file__, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


@pytest.mark.once
def test_fine_tuning_on_a_users_pairs_lowers_the_held_out_loss(tiny_t5, tmp_path):
    rows = [f"w{n} w{n // 2},a c a" for n in range(40)]
    (tmp_path / "pairs.csv").write_text("\n".join(["source,target", *rows]))
    options = ["--model", tiny_t5[1], "--steps", 10, "--length", 32, "--rate", 0.02]
    done = run_example(tmp_path / "pairs.csv", *options)
    assert done.returncode == 0, done.stderr
    before, after = map(float, re.findall(r"([\d.]+) nats per token", done.stdout))
    assert after < before - 0.5


@pytest.mark.once
def test_without_a_network_there_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = run_example()
    assert done.returncode == 2
    assert re.fullmatch(r".*cannot reach the Hugging Face Hub.*\n", done.stderr)


def test_the_target_restores_exactly_what_the_source_hides(tokenizer):
    rng = np.random.default_rng(0)
    texts = [rng.integers(3, 100, size).tolist() for size in [*range(2, 60), 500, 2999]]
    paragraphs = [np.frombuffer(" ".join(WORDS[i] for i in t).encode(), "uint8") for t in texts]
    pairs = pair_data.corrupted_spans(paragraphs, tokenizer, 3000)
    for text, pair in zip(texts, pairs, strict=True):
        (*source, end), (*target, other_end) = (pair[name].tolist() for name in pair_data.FIELDS)
        assert end == other_end == 1
        starts = [place for place, token in enumerate(target) if token >= FIRST_SENTINEL]
        spans = {each[0]: each[1:].tolist() for each in np.split(target, starts)[1:]}
        assert [*spans] == [token for token in source if token >= FIRST_SENTINEL]
        assert [each for token in source for each in spans.get(token, [token])] == text
        assert all(spans.values())
        assert abs(len(target) - len(spans) - 0.15 * len(text)) < 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"source": "a b, c", "target": "\u00e9"}\n'),
        ("a.JSONL", '\ufeff\r\n{"id": 1, "target": "e\u0301", "source": " a\\nb, c"}\r\n\r\n'),
        ("a.csv", 'source,target\n"a b, c",\u00e9'),
        ("a.csv", '\ufeff;;\r\nid;Target ;Source\r\n1;\u00e9;"a\r\nb, c"\r\n;;\r\n'),
        ("a.tsv", "source\ttarget\ra b, c\t\u00e9\t\r"),
    ],
)
def test_pairs_read_the_same_however_they_were_saved(tmp_path, tokenizer, name, content):
    (tmp_path / name).write_bytes(content.encode())
    (pair,) = t5.read_pairs(tmp_path / name, tokenizer, 4)
    assert (pair["source"].tolist(), pair["target"].tolist()) == ([3, 4, 5, 1], [6, 1])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"source": "a", "target": "a"}\n{"source": "a"}', "line 2 .* 'target'"),
        ("a.json", '[\n{"source": "a", "target": "a"}\n]', "line 1 must be one JSON object"),
        ("a.csv", "question,answer\na,c", "one column source and one column target"),
        ("a.csv", "source,target\na b, c,a", "line 2: it has more fields"),
        ("a.csv", 'source,target\na,"c\na,c', "cannot read line 3"),
        ("a.csv", "source,target\na,c c c c", "target on line 2 has 5 tokens"),
    ],
)
def test_a_bad_file_of_pairs_names_its_line(tmp_path, tokenizer, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=cause):
        t5.read_pairs(tmp_path / name, tokenizer, 4)


def test_no_source_is_both_trained_on_and_held_out():
    pairs = [{"source": np.array([n % 20]), "target": np.array([n])} for n in range(100)]
    training, held_out = pair_data.split_by_source(pairs)
    assert (len(training), len(held_out)) == (90, 10)
    assert not {p["source"][0] for p in training} & {p["source"][0] for p in held_out}
