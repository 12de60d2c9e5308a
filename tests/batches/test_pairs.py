"""``length`` as a dict: fields of different lengths that stay together."""

import functools

import jax
import numpy as np
import pytest
from cases.shifting import shifted
from hypothesis import given
from hypothesis import strategies as st
from meshes import each_axis_type, make_mesh

import jtensor as jt

LENGTH = {"source": 7, "target": 4}
BUILDERS = {
    "padded": lambda examples, **options: [jt.pad_stack(examples, side="left", **options)],
    "packed": lambda examples, **options: [jt.pack(examples, **options)],
    "streamed": functools.partial(jt.pack_batches, rows=2, count=5),
}
each_builder = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
PAIRS = {"source": [[5, 6, 7], [8]], "target": [[1], [2, 3]], "label": [4, 9]}


@each_builder
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 6)), min_size=1, max_size=30))
def test_an_example_has_one_row_and_one_id_in_all_fields(build, sizes):
    examples = [
        {"target": [k] * m, "source": list(range(k, k + n)), "label": k}
        for k, (n, m) in enumerate(sizes)
    ]
    found = []
    for batch in build(examples, length=LENGTH, truncate=True, keep="end", device="host"):
        assert {key: ids.shape[1] for key, ids in batch.segments.items()} == LENGTH
        side_by_side = np.concatenate(list(batch.segments.values()), axis=1)
        assert all((side_by_side == k).any(1).sum() == 1 for k in set(side_by_side.flat) - {0})
        held = jt.unpad(*batch, int((batch.data["label"] >= 0).sum()))
        found += [{key: item.tolist() for key, item in each.items()} for each in held]
    wanted = [e | {key: e[key][-size:] for key, size in LENGTH.items()} for e in examples]
    assert sorted(found, key=lambda each: each["label"]) == wanted


def test_each_field_has_its_own_buckets():
    batch = jt.pad_stack(PAIRS, length={"source": [2, 4, 8], "target": None})
    assert batch.mask["source"].tolist() == [[1, 1, 1, 0], [1, 0, 0, 0]]
    assert batch.mask["target"].tolist() == [[1, 0], [1, 1]]


def test_no_examples_give_empty_fields():
    assert jt.pack([], LENGTH, rows=1).data["target"].tolist() == [[0] * 4]
    empty_targets = {"a": [[1, 2], [3], [4, 5]], "b": [[]] * 3}
    assert jt.pack(empty_targets, {"a": 3, "b": 0}).data["a"].tolist() == [[1, 2, 3], [4, 5, 0]]


@pytest.mark.parametrize(
    ("medians", "length"), [((40, 12), (512, 256)), ((60, 60), (512, 512)), ((30, 90), (128, 384))]
)
def test_the_tighter_field_is_filled(medians, length):
    sizes = np.random.default_rng(0).lognormal(np.log(medians), 0.6, (3000, 2)).clip(1, length)
    examples = [{"a": np.ones(n, "int32"), "b": np.ones(m, "int32")} for n, m in sizes.astype(int)]
    options = {"length": dict(zip("ab", length, strict=True)), "device": "host"}
    for batches in (
        [jt.pack(examples, **options)],
        list(jt.pack_batches(examples, rows=1, **options)),
    ):
        assert max(np.mean([batch.mask[key] for batch in batches]) for key in "ab") >= 0.95
        placed = [sum(batch.mask[key].sum() for batch in batches) for key in "ab"]
        assert placed == sizes.astype(int).sum(0).tolist()


@jax.jit
def field_by_field(data, segments):
    return {
        "pool": jt.pool(data, segments, 2, how="sum"),
        "shift": jt.shift(data, segments, value={"target": -1}),
        "targets": jt.next_token_targets(data, segments),
        "positions": jt.positions(segments),
        "lengths": jt.sequence_lengths(segments, 2),
    }


def test_functions_work_field_by_field():
    found = jax.tree.map(lambda x: x.tolist(), field_by_field(*jt.pack(PAIRS, LENGTH)))
    assert found["pool"] == {"source": [18, 8], "target": [1, 5], "label": [4, 9]}
    assert found["shift"] == {
        "source": [[0, 5, 6, 0, 0, 0, 0]],
        "target": [[-1, -1, 2, -1]],
        "label": [4, 9],
    }
    targets, exists = found["targets"]
    assert (targets["target"], exists["target"]) == ([[0, 3, 0, 0]], [[0, 1, 0, 0]])
    assert exists["source"] == [[1, 1, 0, 0, 0, 0, 0]]
    assert found["positions"]["target"] == [[0, 0, 1, 0]]
    assert found["lengths"] == {"source": [3, 1], "target": [1, 2]}


def test_renumbering_keeps_pairs_together_where_a_field_is_empty():
    ids = jt.renumber({"source": [[1, 2], [1, 1]], "target": np.uint8([[2, 2, 0], [1, 0, 0]])})
    assert ids["source"].tolist() == [[1, 2], [3, 3]]
    assert ids["target"].tolist() == [[2, 2, 0], [3, 0, 0]]


@pytest.mark.parametrize("by", [0, 2, -3, 2**40])
def test_shift_by_any_distance(by):
    x = np.arange(1, 15, dtype="int32").reshape(2, 7)
    for row in [0, 1, 1, 1, 1, 2, 0], [3, 1, 3, 0, 3, 1, 3]:
        ids = np.array([row, [1] * 7])
        np.testing.assert_array_equal(jt.shift(x, ids, by, value=-1), shifted(x, ids, by, -1))


def test_the_gradient_of_shift_reaches_the_value():
    x, ids = np.ones(5, "float32"), np.array([1, 1, 2, 2, 0])
    gradients = jax.grad(lambda x, v: jt.shift(x, ids, value=v).sum(), (0, 1))(x, np.float32(2))
    assert [each.tolist() for each in gradients] == [[1, 0, 1, 0, 0], 3]


@each_axis_type
def test_every_field_is_sharded(axis_type):
    rows = jax.NamedSharding(make_mesh(axis_type), jax.P("d", None))
    batch = next(jt.pack_batches(PAIRS, LENGTH, rows=4, count=2, device=rows))
    assert {part[key].sharding for part in batch for key in LENGTH} == {rows}


@each_builder
@pytest.mark.parametrize(
    ("length", "match"),
    [
        (7, "'target' must have the length of its 'source'.*pass length as a dict"),
        ({"source": 7}, r"a size for each field that is a sequence, \['source', 'target'\]"),
        (LENGTH | {"label": 1}, "a size for each field that is a sequence"),
        (LENGTH | {"other": 1}, "a size for each field that is a sequence"),
        ({"source": 7, "target": 1}, "sequence 1's 'target' must fit in length 1, got length 2"),
        ({}, "length must have a size for at least one field"),
    ],
)
def test_lengths_must_match_the_fields(build, length, match):
    with pytest.raises(ValueError, match=match):
        list(build(PAIRS, length=length))


def test_what_has_no_meaning_for_pairs_is_refused():
    with pytest.raises(ValueError, match="split must be False"):
        jt.pack_batches(PAIRS, LENGTH, rows=1, split=True)
    with pytest.raises(ValueError, match="a size for each field"):
        jt.pack([[1]], LENGTH)
    data, segments = jt.pack(PAIRS, LENGTH)
    with pytest.raises(TypeError, match="segments must be one array here.*ids of one field"):
        jt.pool(data["source"], segments, 2)
    with pytest.raises(ValueError, match=r"segments must have ids for values\['logits'\]"):
        jt.pool({"logits": data["source"]}, segments, 2)
