"""pack_batches: one shape, nothing lost, and a bounded look-ahead."""

import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from hypothesis import given
from hypothesis import strategies as st

import jtensor as jt

streams = st.fixed_dictionaries(
    {
        "sizes": st.lists(st.integers(0, 20), max_size=150),
        "length": st.integers(1, 12),
        "rows": st.integers(1, 3),
        "count": st.none() | st.integers(1, 5),
        "split": st.booleans(),
    }
)


def numbered(sizes):
    """Sequences whose elements count up from 1 through the whole stream."""
    starts = itertools.accumulate(sizes, initial=1)
    return [list(range(start, start + size)) for start, size in zip(starts, sizes, strict=False)]


def example_stream(sizes, **options):
    sequences = numbered([n if options["split"] else n % (options["length"] + 1) for n in sizes])
    fields = ["ids", "negated", *["index"] * (options["count"] is not None)]
    examples = [{"ids": s, "negated": -np.int32(s), "index": k} for k, s in enumerate(sequences)]
    return (
        sequences,
        examples,
        options | {"keys": fields, "value": dict.fromkeys(fields, -1), "device": "host"},
    )


def log_normal(count, length):
    sizes = np.random.default_rng(0).lognormal(np.log(170), 0.9, count).clip(1, length)
    return (np.ones(int(size), "int32") for size in sizes)


@given(streams)
def test_every_piece_comes_out_once_with_its_fields(stream):
    sequences, examples, options = example_stream(**stream)
    length, rows, count = options["length"], options["rows"], options["count"]
    found = []
    for data, segments in jt.pack_batches(iter(examples), **options):
        assert data["ids"].shape == data["negated"].shape == segments.shape == (rows, length)
        assert (data["ids"] == np.where(segments > 0, -data["negated"], -1)).all()
        assert count is None or data["index"].shape == (count,)
        held = int((data["index"] >= 0).sum()) if count else segments.max()
        assert held > 0
        found += [(e["ids"].tolist(), e.get("index")) for e in jt.unpad(data, segments, held)]
    wanted = [
        (sequence[start : start + length], k if count else None)
        for k, sequence in enumerate(sequences)
        for start in range(0, len(sequence) or bool(count), length)
    ]
    assert sorted(found) == sorted(wanted)


@given(streams, st.integers(0, 12))
def test_skipping_equals_dropping(stream, skip):
    _, examples, options = example_stream(**stream)
    batches = list(map(tuple, jt.pack_batches(examples, **options)))
    resumed = jt.pack_batches(examples, skip=skip, **options)
    if skip <= len(batches):
        np.testing.assert_equal(list(map(tuple, resumed)), batches[skip:])
    else:
        with pytest.raises(ValueError, match=f"skip must be at most the stream's {len(batches)} "):
            next(resumed)


@pytest.mark.parametrize("awkward", [1, 63, 64])
def test_an_endless_stream_is_read_just_ahead_and_nothing_waits_for_ever(awkward):
    read = 0

    def endless():
        nonlocal read
        for read in itertools.count():
            yield [read] * (awkward if read % 100 == 0 else 32)

    batches, waiting, seen = jt.pack_batches(endless(), 64, rows=2, device="host"), set(), 0
    assert read == 0
    for data, segments in itertools.islice(batches, 300):
        waiting = (waiting | set(range(seen, read + 1))) - set(data[segments > 0].tolist())
        seen = read + 1
        assert read - min(waiting) < 100


def test_an_endless_stream_of_empty_sequences_still_gives_batches():
    batch = next(jt.pack_batches(itertools.repeat({"ids": [], "y": 1}), 4, rows=1, count=2))
    assert (batch.data["y"].tolist(), batch.segments.tolist()) == ([1, 1], [[0] * 4])


def test_rows_are_filled():
    batches = list(jt.pack_batches(log_normal(5000, 2048), 2048, rows=8, device="host"))
    assert np.mean([batch.mask for batch in batches[:-1]]) >= 0.998


def test_memory_does_not_grow_with_the_stream():
    def peak(count):
        sequences = (np.ones(1 + k % 200, "int32") for k in range(count))
        tracemalloc.start()
        for _ in jt.pack_batches(sequences, 256, rows=8, device="host"):
            pass
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(5000) < 1.5 * peak(500)


def test_nothing_compiles():
    sequences = [jnp.ones(n) for n in (3, 9, 5)]
    with compilations() as compiled:
        batches = list(jt.pack_batches(sequences, 4, rows=2, split=True))
    assert (len(batches), compiled) == (3, [])


def test_a_source_may_reuse_its_buffers():
    def reusing():
        example = {"ids": np.zeros(3, "int32")}
        for k in range(1, 5):
            example["ids"][:], example["index"] = k, k
            yield example

    for length in (3, 2):
        (batch,) = jt.pack_batches(
            reusing(), length, rows=8, count=8, split=True, value={"index": 0}
        )
        found = jt.unpad(*batch, int(batch.segments.max()))
        assert all((each["ids"] == each["index"]).all() for each in found)
        assert batch.data["ids"].sum() == 30


def test_batches_keep_the_features_and_dtype_of_the_first_sequence():
    examples = [{"x": np.ones((1, 3), "float16"), "y": 0.5}, {"x": [], "y": 1}]
    first, second = jt.pack_batches(examples, 2, rows=1, count=1)
    for key, array in first.data.items():
        assert (second.data[key].shape, second.data[key].dtype) == (array.shape, array.dtype)


def test_columns_and_arrays_are_streams_too():
    square = [[1, 2], [3, 4]]
    for source in (jnp.array(square), np.array(square)):
        assert next(jt.pack_batches(source, 4, rows=1)).data.tolist() == [[1, 2, 3, 4]]
    (batch,) = jt.pack_batches({"ids": square, "text": ["a", "b"]}, 4, rows=1, keys=["ids"])
    assert batch.data["ids"].tolist() == [[1, 2, 3, 4]]


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize(
    ("bad", "options", "match"),
    [
        ({"a": [1] * 5, "b": [1] * 5}, {}, " must fit in length 4, got length 5.*split=True"),
        ({"a": [1], "b": [1, 2]}, {}, "'s 'b' must have the length"),
        ({"a": [], "b": [1]}, {}, "'s 'b' must have the length"),
        ({"a": [1] * 8, "b": [1] * 9}, {"split": True}, "'s 'b' must have the length"),
        ({"a": [2**40], "b": [1]}, {}, "'s 'a' must fit int32"),
        ({"a": [[1, 2]], "b": [1]}, {}, r"'s 'a' must have the feature shape \(\)"),
        ({"a": "text", "b": [1]}, {}, "'s 'a' must be numbers"),
        ({"a": 1, "b": [1]}, {}, "'s 'a' must have at least 1 axes"),
        ({"a": [1], "b": [1], "c": [1]}, {}, " must be a dict with the keys of sequence 0"),
        ({"b": [1]}, {"keys": ["a"]}, " must be a dict with the keys"),
        (None, {}, " must be a dict"),
    ],
)
def test_an_error_gives_the_place_in_the_stream(bad, options, match):
    good = [{"a": [1, 2], "b": [3, 4]}] * 300
    with pytest.raises(ValueError, match=f"^pack_batches: sequence 300{match}"):
        list(jt.pack_batches([*good, bad, *good], 4, rows=1, device="host", **options))


def test_scalar_fields_need_a_count():
    with pytest.raises(ValueError, match=r"count must be given .*'label'.*keys=\['ids'\]"):
        next(jt.pack_batches([{"ids": [1], "label": 0}], 4, rows=1))


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"rows": 0}, "rows must be at least 1"),
        ({"length": 0}, "length must be at least 1"),
        ({"count": 0}, "count must be at least 1"),
        ({"skip": -1}, "skip must be at least 0"),
        ({"split": True, "truncate": True}, "at most one of split and truncate"),
        ({"sequences": 3}, "sequences must be an iterable"),
    ],
)
def test_bad_options_are_refused_at_the_call(options, match):
    with pytest.raises(ValueError, match=f"pack_batches: {match}"):
        jt.pack_batches(**{"sequences": [[1]], "length": 4, "rows": 1} | options)


def outcomes(batches, calls=10_000):
    """Each call's sequences or exception, up to a clean end."""
    results = []
    for _ in range(calls):
        try:
            data, segments = next(batches)
        except StopIteration:
            break
        except Exception as failure:
            results.append(failure)
        else:
            results.append([each.tolist() for each in jt.unpad(data, segments, segments.max())])
    return results


def sequences_in(results):
    return sorted(each for batch in results if isinstance(batch, list) for each in batch)


def spoiled(sequences, bad):
    """A source that goes on after raising, with ``bad`` in some places."""

    def item(place):
        if isinstance(found := bad.get(place, sequences[place]), Exception):
            raise found
        return found

    return map(item, range(len(sequences)))


BAD = [[1] * 9, OSError(), [2**40], [[1, 2]], "text", None, ([1], 2), np.ones((1, 2), "int32")]


@given(
    st.dictionaries(st.integers(1, 198), st.sampled_from(BAD), max_size=6),
    st.integers(1, 3),
    st.integers(0, 20),
)
def test_a_bad_example_raises_once_and_skip_counts_only_batches(bad, rows, skip):
    sequences = numbered([1 + k % 8 for k in range(200)])
    options = {"length": 8, "rows": rows, "dtype": "int32", "device": "host"}
    results = outcomes(jt.pack_batches(spoiled(sequences, bad), **options))
    batches = [each for each in results if isinstance(each, list)]
    assert len(results) - len(batches) == len(bad) and all(batches)
    assert sequences_in(batches) == [each for k, each in enumerate(sequences) if k not in bad]
    resumed = outcomes(jt.pack_batches(spoiled(sequences, bad), skip=skip, **options))
    assert [each for each in resumed if isinstance(each, list)] == batches[skip:]
    assert len(resumed) == len(results) - skip


@pytest.mark.parametrize(
    "sequences",
    [
        [[1], [2**24 + 1], [0.5], [4]],
        [[1], [0.5], [2**24 + 1], [4]],
        [np.uint8([1]), np.int8([2]), np.uint32([3]), np.uint8([4])],
    ],
)
def test_of_two_examples_with_no_common_dtype_the_one_that_is_dropped_is_named(sequences):
    with jax.enable_x64(False):
        failure, batch = outcomes(jt.pack_batches(sequences, 4, rows=1, device="host"))
    assert str(failure).startswith("pack_batches: sequence 2 must share a dtype")
    assert batch == [list(sequences[place]) for place in (0, 1, 3)]


def test_a_bad_first_example_does_not_set_the_fields():
    results = outcomes(jt.pack_batches([{"text": "a"}, [1], [2]], 4, rows=1, device="host"))
    assert isinstance(results[0], TypeError) and results[1:] == [[[1], [2]]]


def test_a_generator_that_raises_gives_what_it_held_and_then_never_ends():
    sequences, failure = numbered([3] * 100), OSError()

    def dying():
        yield from sequences
        raise failure

    results = outcomes(jt.pack_batches(dying(), 6, rows=1, device="host"), calls=53)
    assert sequences_in(results[:50]) == sequences and results[50:] == [failure] * 3


def test_an_interrupted_generator_does_not_end_in_silence():
    def interrupted():
        yield [1]
        raise KeyboardInterrupt

    batches = jt.pack_batches(interrupted(), 4, rows=1, device="host")
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert next(batches).data.tolist() == [[1, 0, 0, 0]]
    with pytest.raises(KeyboardInterrupt):
        next(batches)


def test_a_dataset_whose_last_item_fails_still_ends():
    class Dataset:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return [[1]][index]

    failure, *rest = outcomes(jt.pack_batches(Dataset(), 4, rows=1, device="host"), calls=5)
    assert isinstance(failure, IndexError) and rest == [[[1]]]


def test_a_source_that_would_start_again_is_read_once():
    def stop_at_none(item):
        return item or next(iter(()))

    restarting = map(stop_at_none, itertools.cycle([[1], [2], None]))
    assert outcomes(jt.pack_batches(restarting, 1, rows=1), calls=5) == [[[1]], [[2]]]


def test_a_bad_option_raises_at_every_call():
    batches = jt.pack_batches([np.uint8([1])], 4, rows=1, value=-1)
    assert [type(each) for each in outcomes(batches, calls=3)] == [ValueError] * 3


@pytest.mark.parametrize(
    "view", [list, lambda rows: [[0, 0], *rows[1:]], lambda rows: [0, rows[0, 1, ...], 0]]
)
def test_a_source_may_reuse_buffers_inside_lists(view):
    def reusing():
        buffer = np.zeros((3, 2), "int32")
        for k in range(4):
            buffer[:] = k
            yield view(buffer)

    (batch,) = jt.pack_batches(reusing(), 3, rows=4, device="host")
    assert batch.data[:, 1].reshape(4, -1)[:, 0].tolist() == [0, 1, 2, 3]


def test_pairs_keep_their_sizes_whatever_the_order_of_the_keys():
    examples = [{"b": [k] * 3, "a": [k]} for k in range(1, 5)]
    batches = jt.pack_batches(examples, {"a": 2, "b": 6}, rows=2, device="host")
    assert [data["a"].tolist() for data, _ in batches] == [[[1, 2], [3, 4]]]
