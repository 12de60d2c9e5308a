"""categorical and one_hot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, compilations
from hypothesis import given
from hypothesis import strategies as st
from outcomes import assert_refused

import jtensor as jt

inf, nan = np.inf, np.nan
DRAWS = 4000


def shares(logits, **options):
    rows = np.tile(np.float32(logits), (DRAWS, 1))
    drawn = jt.categorical(jax.random.key(0), rows, **options)
    return np.bincount(drawn, minlength=len(logits)) / DRAWS


def wanted_shares(logits, temperature, top_k, top_p):
    order = np.argsort(-logits, kind="stable")[:top_k]
    weights = np.exp((logits[order] - logits.max()) / temperature)
    weights *= weights.cumsum() - weights < top_p * weights.sum()
    return np.bincount(order, weights, len(logits)) / weights.sum()


@given(
    st.lists(st.sampled_from([-inf, -2, 0, 0.5, 1, 3]), min_size=6, max_size=6).filter(
        lambda logits: max(logits) > -inf
    ),
    st.sampled_from([0.3, 1, 7]),
    st.sampled_from([None, 3]),
    st.sampled_from([0.013, 0.47, 0.77, 0.93, 1]),
)
def test_the_distribution(logits, temperature, top_k, top_p):
    found = shares(logits, temperature=temperature, top_k=top_k, top_p=top_p)
    wanted = wanted_shares(np.array(logits, float), temperature, top_k, top_p)
    assert not found[wanted == 0].any()
    assert (abs(found - wanted) <= 4.5 * np.sqrt(wanted * (1 - wanted) / DRAWS) + 1e-3).all()


@pytest.mark.parametrize(
    ("logits", "options", "kept"),
    [
        (np.log([0.2, 0.5, 0.3]), {"top_p": 0.8}, [1, 2]),
        (np.log([0.2, 0.5, 0.3]), {"top_p": 0.801}, [0, 1, 2]),
        (np.log([0.2, 0.5, 0.3]), {"top_p": 0.6, "top_k": 2}, [1]),
        (np.log([0.2, 0.5, 0.3]), {"min_p": 0.6}, [1, 2]),
        (np.log([0.2, 0.5, 0.3]), {"min_p": 0.601}, [1]),
        (np.log([0.2, 0.5, 0.3]), {"min_p": 0.6, "temperature": 2}, [0, 1, 2]),
        (np.log([0.2, 0.5, 0.3]), {"min_p": 0.5, "top_p": 0.6}, [1, 2]),
        ([2, -inf, 2], {"min_p": 1}, [0, 2]),
        ([2, -inf, 0], {"min_p": 0}, [0, 2]),
        ([0, 0, 0], {"top_p": 2 / 3}, [0, 1]),
        ([0, 0, 0], {"top_k": 99}, [0, 1, 2]),
        ([1, 2, 2], {"temperature": 0}, [1]),
        ([1, 2, 2], {"temperature": 0, "top_p": 0.9}, [1]),
        ([1e30, 3e38, -3e38], {"temperature": 1e-30}, [1]),
        ([1, -inf, 9], {"temperature": 3e38}, [0, 2]),
        ([inf, 3e38, inf], {"top_p": 0.9}, [0, 2]),
    ],
)
def test_which_classes_can_be_drawn(logits, options, kept):
    assert np.flatnonzero(shares(logits, **options)).tolist() == kept


def test_the_nucleus_of_a_large_vocabulary():
    logits = np.random.default_rng(0).normal(size=3001).astype("float32")
    drawn = jt.categorical(jax.random.key(0), np.tile(logits, (400, 1)), top_p=0.02)
    wanted = wanted_shares(logits.astype(float), 1, None, 0.02)
    assert set(drawn.tolist()) == set(np.flatnonzero(wanted).tolist())


def test_options_may_differ_between_rows():
    halves = np.arange(DRAWS) % 2
    for options in (
        {"temperature": halves},
        {"top_p": 0.01 + 0.99 * halves},
        {"min_p": 1 - halves},
    ):
        drawn = jt.categorical(jax.random.key(0), np.tile([0, 0.1], (DRAWS, 1)), **options)
        assert (set(drawn[::2].tolist()), set(drawn[1::2].tolist())) == ({1}, {0, 1})


def test_new_options_compile_nothing():
    key, logits = jax.random.key(0), jnp.ones((2, 5))
    jt.categorical(key, logits, top_p=0.9)
    with compilations() as compiled:
        for temperature, top_p in [(0, 1), (0.7, 0.5), (np.float64(2), 1.0)]:
            jt.categorical(key, logits, temperature=temperature, top_p=top_p)
    assert compiled == []


def test_a_draw_inside_a_gradient():
    def loss(logits):
        return logits[jt.categorical(jax.random.key(0), logits, temperature=logits[0], top_p=0.1)]

    assert jax.grad(loss)(array([1, 3, 2])).tolist() == [0, 1, 0]


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2, "top_p": 0.5}], ids=str)
@pytest.mark.parametrize("row", [[0, 1, -nan], [-inf] * 3], ids=str)
def test_a_row_with_no_answer_is_a_bad_value(row, options):
    def draw(logits):
        return jt.categorical(jax.random.key(0), logits, **options)

    assert_refused(ValueError, "logits must have", draw, array([[0, 1, 2], row]), poisoned=[0, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", nan),
        ("temperature", inf),
        ("top_p", 0),
        ("top_p", 2),
        ("min_p", 2),
    ],
)
def test_an_option_out_of_range_is_a_bad_value(name, value):
    def draw(option):
        return jt.categorical(jax.random.key(0), np.ones((2, 3), "float32"), **{name: option})

    assert_refused(ValueError, f"{name} must be", draw, array(value))


@pytest.mark.parametrize(
    ("logits", "options", "match"),
    [
        (np.ones((2, 0)), {}, "logits must have an axis of classes"),
        (np.ones(3), {"top_k": 0}, "top_k must be at least 1"),
        (
            np.ones((2, 3)),
            {"temperature": np.ones(3)},
            r"temperature must broadcast to shape \(2,\)",
        ),
    ],
)
def test_bad_shapes(logits, options, match):
    with pytest.raises(ValueError, match=f"categorical: {match}"):
        jt.categorical(jax.random.key(0), logits, **options)


@pytest.mark.parametrize("index", [-1, 3])
def test_one_hot_refuses_an_index_out_of_range(index):
    indices = array([0, index], "int32")
    match = f"one_hot: .*got {index}"
    assert_refused(IndexError, match, lambda i: jt.one_hot(i, 3), indices, poisoned=[[0], [1]])


def test_one_hot_with_narrow_and_wide_indices():
    assert jt.one_hot(array([1], "uint8"), 300, dtype=bool).sum() == 1
    assert jt.one_hot(np.array([2**32]), 3, mode="fill").tolist() == [[0, 0, 0]]
    assert jt.one_hot(np.array([2**32]), 3, mode="wrap", dtype="int8").tolist() == [[0, 1, 0]]
