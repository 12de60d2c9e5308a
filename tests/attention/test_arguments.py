"""What `attention` and `flax_attention` refuse, and how they read what they take."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from attention_cases import normal, runs
from outcomes import assert_refused

import jtensor as jt

X = np.ones((2, 2, 1, 1), "float32")
SECOND_ROW = np.array([False, True]).reshape(2, 1, 1, 1)


def test_a_negative_id_is_a_bad_value():
    ids = np.array([[1, 1], [1, -1]], "int32")
    assert_refused(
        ValueError, "attention: segments .*got -1", jt.attention, X, X, X, ids, poisoned=SECOND_ROW
    )


@pytest.mark.parametrize("length", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_a_query_whose_id_has_no_keys_is_a_bad_value(length):
    def cross(x, ids, key_ids, **options):
        return jt.attention(x, x, x, ids, key_segments=key_ids, **options)

    x = np.ones((2, length, 1, 1), "float32")
    ids = np.stack([runs((0, 1), (7, length - 1)), runs((3, length - 1), (5, 1))])
    key_ids = np.stack([runs((9, 1), (7, length - 1)), runs((6, 1), (3, length - 1))])
    unpaired = (ids == 5)[..., None, None]
    assert_refused(
        ValueError, "got 5; .*length as a dict", cross, x, ids, key_ids, poisoned=unpaired
    )
    with pytest.raises(ValueError, match="got 5"):
        jax.jit(lambda x: cross(x, ids, key_ids))(x)
    output, logsumexp = cross(x, ids, key_ids, return_logsumexp=True)
    assert (output[1, -1].item(), logsumexp[1, -1].item()) == (0, -np.inf)


def test_two_ids_of_keys_without_segments_are_a_bad_value():
    def attend(x, key_ids):
        return jt.attention(x, x, x, key_segments=key_ids)

    key_ids = np.array([[0, 4], [1, 2]], "int32")
    assert_refused(
        ValueError, "one id in each row .*got 1 and 2", attend, X, key_ids, poisoned=SECOND_ROW
    )


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("window", jnp.int32(0), {}),
        ("soft_cap", 0.0, {}),
        ("soft_cap", np.inf, {}),
        ("dropout_rate", 0.5, {}),
        ("dropout_rate", 1.0, {"dropout_rng": np.uint32([0, 0])}),
    ],
)
def test_a_number_out_of_range_is_a_bad_value(name, value, others):
    def attend(value):
        return jt.attention(X, X, X, **{name: value}, **others)

    assert_refused(ValueError, f"attention: {name} must be", attend, value)


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"query": np.ones((4, 8))}, r"query must have shape \[..., length, heads, width\]"),
        ({"key": np.ones((4, 2, 7))}, "key must .* with the width 8 of query"),
        ({"value": np.ones((5, 2, 8))}, "value must .* with the key_length 4 of key"),
        ({"query": np.ones((3, 4, 2, 8))}, r"key must .* the leading axes \(3,\) of query"),
        ({"query": np.ones((4, 3, 8))}, "heads that divides query's 3, got 2"),
        ({"segments": [1, 1, 1]}, "segments must .* the length 4 of query"),
        ({"query": np.ones((1, 2, 8)), "segments": [1]}, "key_segments must be given"),
        ({"window": 0}, "window must be at least 1"),
        ({"offset": [0, 1]}, "offset must broadcast"),
        ({"offset": 0.5}, "offset must be integers"),
        ({"mask": np.ones((4, 4))}, "mask must be bool, .*flax_attention"),
        ({"mask": lambda row, head, i, j: i - j}, "mask must be bool"),
        ({"mask": np.ones((3, 4, 4), bool)}, r"mask must broadcast to shape \(2, 4, 4\)"),
        ({"bias": np.ones((4, 4), bool)}, "bias must be real .*as mask"),
        ({"bias": lambda row, head, i, j: jnp.ones(2)}, "bias must give one value"),
        ({"bias": lambda row, head, i, j: np.ones(2)[head]}, "not NumPy's"),
        ({"bias": lambda i, j: i - j}, r"function of \(row, head, i, j\)"),
        ({"sinks": np.ones(3)}, "sinks must .* the heads 2 of query"),
        ({"dropout_rate": 0.1, "dropout_rng": 0}, "random key"),
        ({"precision": "most"}, "precision must be"),
        ({"implementation": "cudnn"}, "implementation must be one of"),
    ],
)
def test_bad_arguments_are_named(change, match):
    valid = dict.fromkeys(["query", "key", "value"], np.ones((4, 2, 8)))
    with pytest.raises(ValueError, match=f"^attention: .*{match}"):
        jt.attention(**valid | change)


def test_no_keys_give_zeros_and_leave_the_sinks():
    query, key, sinks = normal(3, 2, 8), normal(0, 2, 8), np.float32([1, 2])
    output, logsumexp = jt.attention(query, key, key, sinks=sinks, return_logsumexp=True)
    assert output.tolist() == np.zeros((3, 2, 8)).tolist()
    assert logsumexp.tolist() == [[1, 2]] * 3


@pytest.mark.parametrize("implementation", ["dense", pytest.param("tiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("asked", [{"precision": "high"}, {}], ids=["keyword", "context"])
def test_the_precision_at_the_call_holds_backward_too(implementation, asked):
    def loss(x):
        with jax.default_matmul_precision(None if asked else "high"):
            return jt.attention(x, x, x, implementation=implementation, **asked).sum()

    lowered = jax.jit(jax.grad(loss)).trace(normal(300, 2, 8)).lower(lowering_platforms=("tpu",))
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert len(products) >= 5
    assert all("precision = [HIGH, HIGH]" in line for line in products)


@pytest.mark.parametrize(
    "options",
    [{"window": 2}, {"bias": lambda row, head, i, j: -((i - j) ** 2)}],
    ids=["window", "bias"],
)
def test_flax_decodes_at_the_last_key_that_its_mask_shows(options):
    attend = functools.partial(jt.flax_attention, **options)
    x, causal = normal(2, 6, 2, 4), np.tri(6, dtype="float32")
    step = attend(x[:, 3:4], x, x, mask=causal[3:4])
    np.testing.assert_allclose(step, attend(x, x, x, mask=causal)[:, 3:4], 1e-5, 1e-6)
