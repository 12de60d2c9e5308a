"""Batches from the real things: a tokenizer, PyTorch's DataLoader and Grain."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from tokenizers import ByteLevelBPETokenizer

import jtensor as jt

TEXTS = ["the cat sat on the mat", "a dog", "", "the dog sat on a cat and the mat"]
# JAX warns of any fork once it has started, and PyTorch of more workers than cores.
forks = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


@pytest.fixture(scope="module")
def tokenizer(transformers):
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, special_tokens=["<pad>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained, pad_token="<pad>")


def test_a_tokenizers_batched_output(tokenizer):
    encoded = tokenizer(TEXTS, return_offsets_mapping=True)
    encoded["label"] = [3, 1, 4, 1]
    batches = [jt.pad_stack(encoded), jt.pack(encoded, 32)]
    for batch in [*batches, *jt.pack_batches(encoded, 32, rows=2, count=4)]:
        back = jt.unpad(*batch, 4)
        assert [tokenizer.decode(each["input_ids"]) for each in back] == TEXTS
        assert [each["label"] for each in back] == encoded["label"]
        assert batch.data["offset_mapping"].shape == (*batch.segments.shape, 2)


@pytest.mark.parametrize("tensors", ["np", "pt"])
def test_a_tokenizers_padded_output(tokenizer, torch, tensors):
    texts = list(filter(None, TEXTS))
    padded = tokenizer(texts, padding=True, return_tensors=tensors)
    back = jt.unpad(padded["input_ids"], jt.renumber(padded["attention_mask"]), len(texts))
    assert [tokenizer.decode(each) for each in back] == texts


BUILDERS = {
    "padded": lambda examples, **options: [jt.pad_stack(examples, **options)],
    "packed": lambda examples, **options: [jt.pack(examples, **options)],
    "streamed": functools.partial(jt.pack_batches, rows=2),
}
each_builder = pytest.mark.parametrize("builder", BUILDERS.values(), ids=BUILDERS)


def built(builder, examples, length=12, **options):
    return list(map(tuple, builder(examples, length=length, device="host", **options)))


@each_builder
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_padding_and_batch_axes_give_the_clean_result(tokenizer, torch, builder, tensors):
    padding = {"padding": "max_length", "max_length": 20, "return_tensors": tensors}
    texts = list(filter(None, TEXTS))
    forms = [
        tokenizer(texts, padding=True, return_tensors=tensors),
        tokenizer(texts, padding_side="left", **padding),
        [tokenizer(text, **padding) for text in texts],
        [tokenizer([text], return_tensors=tensors) for text in texts],
    ]
    for keys in None, ["input_ids"]:
        for form in forms:
            found, wanted = (built(builder, each, keys=keys) for each in (form, tokenizer(texts)))
            np.testing.assert_equal(found, wanted)


@each_builder
@pytest.mark.parametrize(
    ("example", "length", "clean"),
    [
        ({"labels": [5, -100, -100], "weights": [0.5, 1, 2]}, 4, {"labels": [5], "weights": [0.5]}),
        ({"labels": [5, 9, 9], "spans": [[0, 1]] * 3}, 4, {"labels": [5], "spans": [[0, 1]]}),
        ({"labels": [1, 2, 3]}, {"input_ids": 4, "labels": 4}, {"labels": [1, 2, 3]}),
        (
            {"x_ids": [1, 2, 0], "x_attention_mask": [1, 1, 0]},
            {"input_ids": 4, "x_ids": 4},
            {"x_ids": [1, 2]},
        ),
    ],
)
def test_a_mask_cuts_its_own_fields(builder, example, length, clean):
    padded = {"input_ids": [5, 9, 9], "attention_mask": [1, 0, 0]} | example
    clean = {"input_ids": [5]} | clean
    keys = None if isinstance(length, dict) else list(clean)
    found = built(builder, [padded] * 3, length, keys=keys)
    np.testing.assert_equal(found, built(builder, [clean] * 3, length))


@each_builder
@pytest.mark.parametrize(
    ("example", "length", "match"),
    [
        ({"labels": [1, 2, 3]}, 4, "'labels' must be padding where its 'attention_mask' is 0"),
        ({"labels": [1, 0, 0]}, 4, "'labels' must be padding where"),
        ({"target": [1, 2, 3]}, {"input_ids": 4, "target": 3}, "'target' must be padding where"),
        ({"labels": [1, 9, 9, 9]}, {"input_ids": 4, "labels": 4}, "'labels' must not be padded"),
        ({"attention_mask": [0, -1e9, -1e9]}, 4, "'attention_mask' must be 0 .*additive"),
        ({"input_ids": np.ones((2, 3)), "attention_mask": np.ones((2, 3))}, 4, ".*a batch of 2"),
    ],
)
def test_a_mask_never_cuts_data(builder, example, length, match):
    with pytest.raises(ValueError, match=f"sequence 0's {match}"):
        built(builder, [{"input_ids": [5, 9, 9], "attention_mask": [1, 0, 0]} | example], length)


@each_builder
def test_only_a_batch_axis_is_dropped(builder):
    ((data, _),) = built(builder, [{"ids": [[5, 6, 0]], "attention_mask": [[1, 1, 0]]}], 2)
    assert data["ids"][0].tolist() == [5, 6]
    ((data, _),) = built(builder, [{"input_ids": [[5, 6, 0]], "attention_mask": [1]}], 1)
    assert data["input_ids"][0].tolist() == [[5, 6, 0]]


@each_builder
def test_what_a_tokenizer_leaves_ambiguous_is_named(tokenizer, builder):
    texts = TEXTS[:2]
    with pytest.raises(ValueError, match="drop a batch axis of 1.*return_tensors"):
        built(builder, [tokenizer.encode(text, return_tensors="np") for text in texts])
    with pytest.raises(TypeError, match=r"got Encoding; pass its \.ids"):
        built(builder, tokenizer(texts).encodings)
    pairs = tokenizer(texts[::-1], text_target=texts, padding=True)
    with pytest.raises(ValueError, match="sequence 1's 'labels' must not be padded"):
        built(builder, pairs, {"input_ids": 12, "labels": 12})


class Slices:
    """As a PyTorch dataset or a Hugging Face column: a length and items, but no ``__iter__``."""

    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return self.item(index)


@each_builder
def test_a_dataset_is_read_by_its_length(builder):
    tokens = np.arange(400)
    batches = built(builder, Slices(lambda index: tokens[4 * index : 4 * index + 4]), 4)
    assert np.concatenate([data for data, _ in batches]).ravel().tolist() == tokens.tolist()
    with pytest.raises(IndexError):
        built(builder, Slices(lambda index: [[1]][index == 10]))
    with pytest.raises(RuntimeError, match="item 10 raised StopIteration"):
        built(builder, Slices(lambda index: next(iter([[1]] * (index != 10)))))


def test_a_column_gives_lengths():
    lengths = Slices(lambda index: 1 + index % 2)
    assert jt.choose_buckets(lengths, 2) == [1, 2]
    batches = jt.bucket_batches(lengths, batch_size=50, buckets=[1, 2])
    assert [each.tolist() for each in batches] == [[*range(0, 100, 2)], [*range(1, 100, 2)]]


def test_a_loader_must_give_single_examples(torch):
    pairs = torch.utils.data.TensorDataset(torch.ones(2, 3), torch.ones(2, 3))
    with pytest.raises(ValueError, match="gives batches; make it with batch_size=None"):
        jt.pack_batches(torch.utils.data.DataLoader([[1, 2]]), 4, rows=1)
    with pytest.raises(ValueError, match="sequence 0 must be one array or list, got the parts"):
        next(jt.pack_batches(torch.utils.data.DataLoader(pairs, batch_size=None), 4, rows=1))


@forks
@pytest.mark.parametrize(
    ("context", "device"),
    [(None, None), ("fork", "host"), pytest.param("spawn", None, marks=pytest.mark.once)],
)
def test_as_a_dataloader_collate_fn(torch, context, device):
    dataset = [{"ids": torch.arange(n), "label": n} for n in (3, 1, 2)]
    collate = functools.partial(jt.pad_stack, length=4, rows=2, value=-1, device=device)
    workers = {"num_workers": 2, "multiprocessing_context": context, "timeout": 120}
    first, last = torch.utils.data.DataLoader(
        dataset, batch_size=2, collate_fn=collate, **(workers if context else {})
    )
    assert first.data["ids"].tolist() == [[0, 1, 2, -1], [0, -1, -1, -1]]
    assert last.data["label"].tolist() == [2, -100]
    assert jax.jit(jt.positions)(last.segments).tolist() == [[0, 1, 0, 0], [0] * 4]


@forks
def test_packing_in_forked_workers(torch):
    sequences = [[k] * (1 + k % 7) for k in range(1, 101)]

    class Packed(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            share = sequences[worker.id :: worker.num_workers]
            return jt.pack_batches(share, 16, rows=2, device="host")

    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    loader = torch.utils.data.DataLoader(Packed(), batch_size=None, **options)
    found = [each.tolist() for b in loader for each in jt.unpad(*b, b.segments.max())]
    assert sorted(found) == sequences


@pytest.mark.slow
def test_batches_on_the_host_start_no_backend():
    script = """
import numpy as np, jtensor as jt
examples = [{"a": [1, 2.5], "y": 1.0}, {"a": np.ones(3, "float16"), "y": np.float32(2)}]
for dtype in (None, "bfloat16"):
    options = dict(length=2, rows=2, count=2, truncate=True, value=-1, dtype=dtype, device="host")
    padded, packed = jt.pad_stack(examples, **options), jt.pack(examples, **options)
    for batch in (padded, packed, *jt.pack_batches(examples, **options)):
        assert batch.mask.all() and len(jt.unpad(*batch, 2)) == 2
"""
    # With no such platform, anything that starts a backend fails.
    environment = os.environ | {"JAX_PLATFORMS": "absent"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.fixture
def packed_by_grain(grain):
    rng = np.random.default_rng(0)
    sequences = [
        {"x": rng.normal(size=(n, 2, 4)).astype("float32"), "index": np.full(n, k)}
        for k, n in enumerate([5, 9, 3, 7, 2, 8, 1])
    ]
    rows = grain.experimental.FirstFitPackIterDataset(
        grain.MapDataset.source(sequences).to_iter_dataset(),
        length_struct={"x": 12, "index": 12},
        num_packing_bins=4,
    )
    (batch,) = rows.batch(4)
    return [each["x"] for each in sequences], batch


def test_grains_ids_need_renumbering_for_pool(packed_by_grain):
    sequences, batch = packed_by_grain
    np.testing.assert_array_equal(jt.positions(batch["x_segment_ids"]), batch["x_positions"])
    with pytest.raises(ValueError, match="renumber"):
        jt.pool(batch["x"], batch["x_segment_ids"], 7)
    segments = jt.renumber(batch["x_segment_ids"])
    order = jt.pool(batch["index"], segments, 7, how="first").tolist()
    assert sorted(order) == list(range(7))
    means = [sequences[k].mean(0) for k in order]
    np.testing.assert_allclose(jt.pool(batch["x"], segments, 7), means, atol=1e-6)
    assert jt.sequence_lengths(segments, 7).tolist() == [len(sequences[k]) for k in order]


@pytest.mark.usefixtures("promoting")
def test_attention_takes_grains_ids_as_they_are(packed_by_grain):
    sequences, batch = packed_by_grain
    x, segments = batch["x"], jt.renumber(batch["x_segment_ids"])
    attended = jt.attention(x, x, x, batch["x_segment_ids"], causal=True)
    np.testing.assert_array_equal(jt.attention(x, x, x, segments, causal=True), attended)
    for each in jt.unpad({"y": attended, "index": batch["index"]}, segments, 7)[:3]:
        alone = sequences[each["index"][0]]
        wanted = jax.nn.dot_product_attention(alone, alone, alone, is_causal=True)
        np.testing.assert_allclose(each["y"], wanted, atol=1e-5)
