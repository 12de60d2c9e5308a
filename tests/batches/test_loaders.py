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
    assert last.data["label"].tolist() == [2, -1]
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
examples = [{"a": [1, 2.5], "y": 1}, {"a": np.ones(3, "float16"), "y": np.float32(2)}]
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
