"""Building batches on the host and taking them apart."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import NamedSharding
from meshes import each_axis_type, make_mesh
from text_data import load_paragraphs

import jtensor as jt

LAYOUTS = {
    "right": functools.partial(jt.pad_stack, length=9),
    "left": functools.partial(jt.pad_stack, length=9, side="left"),
    "packed": functools.partial(jt.pack, length=9),
}
each_layout = pytest.mark.parametrize("build", LAYOUTS.values(), ids=LAYOUTS)
token_lists = st.lists(st.lists(st.integers(-(2**31), 2**31 - 1), max_size=9), max_size=12)


def as_lists(arrays):
    return [array.tolist() for array in arrays]


def test_the_convention():
    batch = jt.pad_stack([[5, 6], [], [7]], rows=4, value=-1, side="left")
    assert isinstance(batch, jt.Batch)
    assert batch.data.tolist() == [[5, 6], [-1, -1], [-1, 7], [-1, -1]]
    assert batch.segments.tolist() == [[1, 1], [0, 0], [0, 3], [0, 0]]
    assert batch.segments.dtype == np.int32
    assert jax.jit(lambda b: b.mask)(batch).tolist() == [[1, 1], [0, 0], [0, 1], [0, 0]]


@each_layout
@given(sequences=token_lists, form=st.sampled_from([list, tuple, np.array, "mixed"]))
def test_unpad_undoes_building(build, sequences, form):
    forms = itertools.cycle([list, np.array, jax.device_put] if form == "mixed" else [form])
    given_as = [
        f(np.int32(s) if f is jax.device_put else s) for f, s in zip(forms, sequences, strict=False)
    ]
    batch = build(given_as, value=-1)
    assert as_lists(jt.unpad(*batch, len(sequences))) == sequences
    assert (np.asarray(batch.data)[np.asarray(batch.segments) == 0] == -1).all()
    assert batch.data.dtype.kind == "i"


@each_layout
def test_an_array_of_sequences(build):
    ragged, square = [[1, 2], [], [3]], [[1, 2], [3, 4]]
    for given_as, wanted in [(np.array(ragged, object), ragged), (jnp.array(square), square)]:
        assert as_lists(jt.unpad(*build(given_as), len(wanted))) == wanted
    with pytest.raises(TypeError, match=r"got list_iterator; gather them with list\(\)"):
        build(iter(ragged))


@each_layout
def test_dicts_with_features(build):
    sequences = [{"ids": [1, 2], "x": np.ones((2, 3), "float16")}, {"x": [], "ids": []}]
    batch = build(sequences, value={"ids": -100}, dtype={"ids": "int16"}, rows=3)
    assert (batch.data["ids"].dtype, batch.data["x"].dtype) == (np.int16, np.float16)
    assert batch.data["x"].shape == (3, 9, 3)
    assert batch.data["ids"][2].tolist() == [-100] * 9
    first, second = jt.unpad(*batch, 2)
    assert (first["ids"].tolist(), first["x"].sum(), second["x"].shape) == ([1, 2], 6, (0, 3))
    assert jt.pool(*batch, 2, how="sum")["ids"].tolist() == [3, 0]
    assert jt.next_token_targets(*batch)[0]["ids"].sum() == 2


@each_layout
def test_torch_and_tensorflow_sequences(build, torch, tensorflow):
    wanted = [[1.5, 2], [], [3]]
    for make in (
        lambda s: torch.nn.Parameter(torch.tensor(s, dtype=torch.bfloat16)),
        lambda s: tensorflow.constant(s, "bfloat16"),
    ):
        batch = build([make(s) for s in wanted])
        assert (batch.data.dtype, as_lists(jt.unpad(*batch, 3))) == (jnp.bfloat16, wanted)


def test_images_of_different_sizes():
    images = [np.arange(h * w * 3, dtype="uint8").reshape(h, w, 3) for h, w in [(2, 4), (3, 1)]]
    for options in ({}, {"side": "left", "length": (3, [2, 8])}, {"length": 5, "rows": 3}):
        batch = jt.pad_stack(images, ragged_axes=2, **options)
        assert as_lists(jt.unpad(*batch, 2)) == as_lists(images)
        np.testing.assert_allclose(jt.pool(*batch, 2), [i.mean((0, 1)) for i in images])
    cropped = jt.pad_stack(images, ragged_axes=2, length=2, truncate=True)
    assert as_lists(jt.unpad(*cropped, 2)) == [i[:2, :2].tolist() for i in images]


def test_buckets_and_truncation():
    widths = [jt.pad_stack([[1] * n], length=[8, 2, 4]).data.shape[1] for n in (0, 2, 3, 8)]
    assert widths == [2, 2, 4, 8]
    assert jt.pad_stack([[1, 2, 3]], length=[1, 2], truncate=True).data.tolist() == [[1, 2]]
    assert jt.pack([[1, 2, 2**40], [4]], 2, truncate=True).data.tolist() == [[1, 2], [4, 0]]


@each_layout
@pytest.mark.usefixtures("x32", "promoting")
@pytest.mark.parametrize(
    ("sequences", "options", "match"),
    [
        ([[1], [1] * 10], {}, "sequence 1 must fit in length 9, got length 10"),
        ([[1] * 9, [1] * 8], {"rows": 1}, "no room for sequence 1"),
        ([np.ones((1, 2)), np.ones((1, 3))], {}, r"sequence 1 must have the feature shape \(2,\)"),
        ([[1], [[1]]], {}, "sequence 1 must have the feature shape"),
        ([{"a": [1], "b": [1]}, {"a": [1], "b": []}], {}, "sequence 1's 'b' must have the length"),
        ([{"a": [1]}, {"b": [1]}], {}, "sequence 1 must be a dict with the keys"),
        ([[1], [2**40]], {}, "sequence 1 must fit int32"),
        ([[0.5], [16777217]], {}, "sequence 1 must fit float32"),
        ([np.float16([1]), np.int32([2049])], {}, "sequence 1 must fit float16"),
        ([[1], [2.5]], {"dtype": "int32"}, "sequence 1 must fit int32"),
        ([[1], ["a"]], {}, "sequence 1 must be"),
        ([[1], 2], {}, "sequence 1 must have at least 1 axes"),
        ([np.uint8([1])], {"value": -100}, "value must fit uint8"),
        ([([1, 2], 0), ([3], 1)], {}, "sequence 0 must be one array or list.*'label': label"),
        ([(np.ones(2), np.ones(2))], {}, "sequence 0 must be one array or list"),
        ([[1], [[2, 3], 0]], {}, "sequence 1 must be one array or list"),
        (["some text"], {}, "sequence 0 must be numbers.*tokenize it first"),
        ([{"a": [1], "text": "x"}], {}, r"sequence 0's 'text' must be numbers.*keys=\['a'\]"),
        ({"words": [["x"]], "a": [[1]]}, {}, r"sequence 0's 'words' must be numbers.*keys=\['a'\]"),
        ([{"a": [1], "meta": None}], {}, r"sequence 0's 'meta' must be .*keys=\['a'\]"),
        ([{"a": [1], "labels": [1, 2]}], {}, r"'labels' must have the length .*keys=\['a'\]"),
        ([{"a": [1], "y": 0}, {"a": [1], "y": [0]}], {}, "sequence 1's 'y' must be a scalar"),
        ([{"a": [1], "y": 0}, {"a": [1], "y": 2**40}], {}, "sequence 1's 'y' must fit int32"),
        ([{"a": [1], "y": 0}] * 2, {"count": 1}, "count must be at least 2"),
        ({"a": [1, 2, 3]}, {}, "to batch a single sequence, put it in a list"),
        ({"a": [[1]], "b": [[1], [2]]}, {}, "column 'b' must have the 1 entries of column 'a'"),
        ({"a": [[1]]}, {"keys": ["b"]}, "keys must be among the columns"),
        ([{"a": [1]}, {"b": [1]}], {"keys": "a"}, "sequence 1 must be a dict with the keys"),
        ([[1]], {"keys": []}, "keys must be a list of one or more"),
        ([[1]], {"keep": "middle"}, "keep must be one of"),
        ([{"a": [1]}], {"value": {"b": 0}}, "value must use only"),
    ],
)
def test_nothing_is_lost(build, sequences, options, match):
    with pytest.raises(ValueError, match=match):
        build(sequences, **options)


def test_an_id_above_count_is_refused():
    with pytest.raises(ValueError, match=r"unpad: segments .*count \(1\), got 2"):
        jt.unpad(*jt.pack([[1], [2]], 2), 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: jt.pad_stack([x]),
        lambda x: jt.pad_stack([[1]], value=x[0]),
        lambda x: jt.pack([[x[0]]], 2),
        lambda x: jt.unpad(x, [1, 1], 1),
        lambda x: jt.choose_buckets(x, 1),
    ],
)
def test_host_functions_say_so_when_traced(call):
    with pytest.raises(TypeError, match="runs on the host"):
        jax.jit(call)(np.array([1, 2]))


@each_layout
def test_building_and_unbuilding_compile_nothing(build):
    sequences, key = [jnp.arange(n) for n in range(1, 8)], jax.random.key(0)
    with compilations() as compiled:
        for indices in jt.bucket_batches(range(1, 8), batch_size=3, buckets=[9], key=key):
            jt.unpad(*build([sequences[i] for i in indices], value=sequences[0].tolist()[0]), 3)
    assert compiled == []


def test_unpadding_a_large_batch_compiles_nothing():
    batch = jt.pad_stack([[1] * 3001, [2]])
    with compilations() as compiled:
        assert as_lists(jt.unpad(*batch, 2))[1] == [2]
    assert compiled == []


def test_a_batch_follows_sharded_parameters():
    assert not any(array.committed for array in jt.pad_stack([[1]]))


def test_pack_finds_what_first_fit_misses():
    assert jt.pack([[1] * n for n in (3, 3, 2, 2, 2, 2)], 7).data.shape == (2, 7)


def test_pack_fills_real_text():
    paragraphs = [paragraph for paragraph in load_paragraphs(None) if len(paragraph) <= 512]
    batch = jt.pack(paragraphs, 512)
    assert np.mean(batch.mask) >= 0.99
    assert as_lists(jt.unpad(*batch, len(paragraphs))) == as_lists(paragraphs)


@pytest.mark.parametrize("keep", ["start", "end"])
@pytest.mark.parametrize("form", [list, np.array, jnp.array])
def test_truncation_keeps_the_chosen_end(keep, form):
    sequences = [{"ids": form([1, 2, 3]), "label": 7}, {"ids": form([4]), "label": 8}]
    options = {"length": 2, "truncate": True, "keep": keep, "rows": 2, "count": 2}
    for batch in (
        jt.pad_stack(sequences, **options),
        jt.pack(sequences, **options),
        *jt.pack_batches(sequences, **options),
    ):
        assert batch.data["ids"].tolist() == [[1, 2] if keep == "start" else [2, 3], [4, 0]]
        assert batch.data["label"].tolist() == [7, 8]


def test_keeping_the_end_of_images():
    image = np.arange(6).reshape(2, 3)
    batch = jt.pad_stack([image], ragged_axes=2, length=(3, 2), truncate=True, keep="end")
    assert batch.data.tolist() == [[[1, 2], [4, 5], [0, 0]]]


@each_layout
@given(sequences=token_lists.filter(len), form=st.sampled_from([list, np.array, "range"]))
def test_columns_are_the_transpose_of_dicts(build, sequences, form):
    numbers = range(len(sequences))
    columns = {"ids": sequences, "index": numbers if form == "range" else form(numbers)}
    columns["text"] = ["unused"] * len(sequences)
    dicts = [{"ids": ids, "index": k} for k, ids in enumerate(sequences)]
    found = build(columns, keys=["ids", "index"], device="host")
    np.testing.assert_equal(tuple(found), tuple(build(dicts, device="host")))
    back = jt.unpad(*found, len(sequences))
    assert [{key: each.tolist() for key, each in one.items()} for one in back] == dicts


def test_the_size_of_scalar_fields():
    sequences = [{"ids": [5, 6], "label": 1, "weight": 0.5}, {"ids": [], "label": 2, "weight": 2}]
    value = {"label": -100}
    assert jt.pad_stack(sequences, rows=3, value=value).data["label"].tolist() == [1, 2, -100]
    assert jt.pack(sequences, 4, rows=3).data["weight"].tolist() == [0.5, 2]
    assert jt.pack(sequences, 4, count=4, value=value).data["label"].tolist() == [1, 2, -100, -100]
    assert jt.pad_stack(sequences, rows=3, count=2).data["label"].tolist() == [1, 2]


def first_streamed(sequences, **options):
    return next(jt.pack_batches(sequences, 9, **options))


@pytest.mark.parametrize("build", [*LAYOUTS.values(), first_streamed])
def test_padding_is_never_a_class(build):
    sequences = [{"labels": np.uint8([200, 0]), "label": np.uint8(k), "index": k} for k in (0, 1)]
    options = {"rows": 2, "count": 10, "keys": ["labels", "label"]}
    for other in {}, {"value": 7}, {"dtype": "uint16"}:
        data, segments = build(sequences, **options, **other)
        assert data["label"].tolist() == [0, 1] + [-100] * 8
        assert data["labels"][segments > 0].tolist() == [200, 0] * 2
        assert set(data["labels"][segments == 0].tolist()) == {-100}
    logits = np.tile(np.log(np.float32([0.25, 0.75])), (10, 1))
    assert jt.cross_entropy(logits, data["label"]) == pytest.approx(-np.log(0.25 * 0.75) / 2)
    chosen = build(sequences, value={"label": 255}, **options).data["label"]
    assert (chosen.dtype, chosen[-1]) == (np.uint8, 255)
    with pytest.raises(ValueError, match=r"8 spare places .*'index'.*value=\{'index': -100\}"):
        build(sequences, rows=2, count=10, value=-1)
    assert build(sequences, rows=2, count=2).data["index"].tolist() == [0, 1]


@each_layout
def test_functions_of_a_dict_carry_scalar_fields(build):
    batch = build([{"ids": [5, 6], "label": 1}, {"ids": [7], "label": 2}], rows=3, count=3)
    assert jax.jit(jt.next_token_targets)(*batch)[0]["label"].tolist() == [1, 2, -100]
    assert jt.pool(*batch, 2)["label"].tolist() == [1, 2]
    assert [each["label"] for each in jt.unpad(*batch, 2)] == [1, 2]
    with pytest.raises(ValueError, match=r"values\['label'\] must have an entry for each of count"):
        jt.unpad(*batch, 4)


@each_axis_type
def test_scalar_fields_are_sharded_where_they_divide(axis_type):
    rows = NamedSharding(make_mesh(axis_type), jax.P("d", None))
    sequences = [{"ids": [k], "label": k} for k in range(3)]
    assert jt.pad_stack(sequences, rows=4, device=rows).data["label"].sharding.spec == jax.P("d")
    packed = jt.pack(sequences, 1, rows=4, device=rows)
    assert packed.data["label"].is_fully_replicated
    assert packed.data["ids"].sharding == packed.segments.sharding == rows


@each_layout
def test_a_batch_on_the_host_is_numpy_and_a_copy(build):
    sequence = np.arange(9, dtype="int32")
    batch = build([sequence], device="host")
    assert [type(each) for each in (*batch, batch.mask)] == [np.ndarray] * 3
    assert not np.shares_memory(batch.data, sequence)


@each_layout
@pytest.mark.usefixtures("promoting")
def test_masks_work_in_dot_product_attention(build):
    sequences = [
        np.random.default_rng(n).normal(size=(n, 2, 4)).astype("float32") for n in (5, 1, 3)
    ]
    x, segments = build(sequences)
    attended = jax.nn.dot_product_attention(x, x, x, mask=jt.attention_mask(segments, causal=True))
    assert np.isfinite(attended).all()
    for found, alone in zip(jt.unpad(attended, segments, 3), sequences, strict=True):
        wanted = jax.nn.dot_product_attention(alone, alone, alone, is_causal=True)
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@each_layout
@pytest.mark.parametrize("how", ["mean", "sum", "max", "first", "last"])
def test_nan_in_the_padding_never_reaches_pool(build, how):
    def pooled(value):
        x, segments = build([[2.0, -1.0, 2.0], [], [-3.0]], value=value)
        result, pull_back = jax.vjp(lambda x: jt.pool(x, segments, 3, how=how), x)
        return result.tolist(), pull_back(jnp.ones_like(result))[0].tolist()

    assert pooled(np.nan) == pooled(0.0)


@each_layout
def test_padding_keeps_the_sign_of_zero(build):
    assert np.signbit(build([[1.0]], value=-0.0, device="host").data[0]).sum() == 8
