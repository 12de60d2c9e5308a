"""Every function gives ids the same meaning."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases.batch_masks import renumbered
from harness import array
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from meshes import each_axis_type, make_mesh
from outcomes import assert_gives, assert_refused

import jtensor as jt

any_ids = hnp.arrays("int32", (2, 70), elements=st.sampled_from([0, 0, 1, 2, 3, 2**31 - 1]))


ARRANGEMENTS = {
    "interleaved": lambda ids: ids,
    "gaps": lambda ids: np.sort(ids) * (ids != 1),
    "left": np.sort,
    "right": lambda ids: np.sort(ids - 1 & 2**31 - 1) + 1 & 2**31 - 1,
    "both ends": lambda ids: np.sort(ids) * (np.arange(70) < 66),
    "descending": lambda ids: np.sort(ids)[:, ::-1],
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
@given(any_ids)
def test_all_agree_with_the_attention_mask(arrange, ids):
    ids = arrange(ids)
    sees = np.asarray(jt.attention_mask(ids))[:, 0]
    np.testing.assert_array_equal(jt.positions(ids), np.tril(sees, -1).sum(-1))
    later = np.triu(sees, 1)
    targets, exists = jt.next_token_targets(np.indices(ids.shape)[1], ids)
    np.testing.assert_array_equal(targets, later.argmax(-1))
    np.testing.assert_array_equal(exists, later.any(-1))
    np.testing.assert_array_equal(jt.renumber(ids), renumbered(ids))


def test_another_sequence_may_interrupt_one():
    assert_gives([0, 1, 0, 2], jt.positions, array([1, 1, 2, 1], "int32"))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_narrow_ids_give_wide_results(dtype):
    ids = jnp.ones((300, 300), dtype)
    assert jt.positions(ids)[0, -1] == 299
    assert jt.sequence_lengths(jt.renumber(ids), 300).tolist() == [300] * 300


@pytest.mark.parametrize(
    ("function", "poisoned"),
    [
        (jt.positions, [0, 1, 0]),
        (jt.attention_mask, [[1, 0, 0], [1, 1, 1], [0, 0, 0]]),
        (lambda s: jt.next_token_targets(jnp.ones((1, 3, 1)), s), [[0], [1], [0]]),
        (lambda s: jt.Batch(None, s).mask, [1, 1, 0]),
        (jt.renumber, True),
        (lambda s: jt.sequence_lengths(s, 2), True),
        (lambda s: jt.pool(jnp.ones((1, 3)), s, 2), True),
    ],
)
def test_a_negative_id_is_a_bad_value(function, poisoned):
    ids = array([[1, -1, 0]], "int32")
    assert_refused(ValueError, "segments must be .*got -1", function, ids, poisoned=poisoned)


@pytest.mark.parametrize("length", [3, 5000], ids=["host", "device"])
def test_an_id_in_two_rows_is_a_bad_value(length):
    ids = jnp.ones((2, length), "int32").at[0, -1].set(0)
    values = jnp.array([[1.0], [5.0]]).repeat(length, 1)
    for function in (lambda s: jt.pool(values, s, 2), lambda s: jt.sequence_lengths(s, 2)):
        assert_refused(ValueError, r"got 1 in several.*renumber\(segments\)", function, ids)
    with pytest.raises(ValueError, match="unpad: .*renumber"):
        jt.unpad(values, ids, 2)
    assert jt.pool(values, jt.renumber(ids), 2).tolist() == [1, 5]


@pytest.mark.parametrize("form", [list, np.array, jnp.array])
def test_renumber_takes_a_mask(form):
    mask = form([[False, True], [False, False], [True, True]])
    assert jt.renumber(mask).tolist() == [[0, 1], [0, 0], [2, 2]]


@pytest.mark.slow
@each_axis_type
def test_numbering_sharded_rows_gathers_no_ids(axis_type):
    mesh = make_mesh(axis_type)
    rows = jax.NamedSharding(mesh, jax.P("d"))
    ids = jax.device_put(np.ones((4, 77), "int32"), rows)
    with jax.set_mesh(mesh):
        program = jax.jit(lambda s: (n := jt.renumber(s), jt.sequence_lengths(n, 4)))
        text = program.lower(ids).compile().as_text()
        numbers, lengths = program(ids)
    assert numbers.sharding.is_equivalent_to(rows, 2) and lengths.tolist() == [77] * 4
    assert not re.search(r"\b77\]\S* all-gather\(", text)


def test_a_bool_mask_is_refused_with_a_way_out():
    with pytest.raises(TypeError, match="segments must be integers, got bool.*renumber"):
        jt.positions(np.array([[True, False]]))


@pytest.mark.parametrize("row", [[-1, 1, 1], [0, 0, -2], [1, 1, -(2**31)]])
def test_a_negative_id_among_ascending_ones_poisons_only_itself(row):
    ids = np.int32([row, [1, 1, 0]])
    shifted = jax.jit(jt.shift)(np.ones((2, 3), "float32"), ids)
    np.testing.assert_array_equal(np.isnan(shifted), ids < 0)


def test_checked_finds_a_negative_id_in_a_differentiated_scan():
    def loss(x, ids):
        return jax.lax.scan(lambda x, row: (jt.shift(x, row), None), x, ids)[0].sum()

    with pytest.raises(ValueError, match="shift: segments must be .*got -1"):
        jt.checked(jax.grad(loss))(np.ones(3, "float32"), np.int32([[1, 1, 1], [1, -1, 0]]))
