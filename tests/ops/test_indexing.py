"""Reads and writes by index."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from outcomes import assert_gives, assert_refused
from strategies import small_arrays

import jtensor as jt


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("size", [1, 10**7])
@pytest.mark.parametrize("add", [jt.scatter_add, jt.index_add])
def test_half_precision_sums_in_float32(add, size):
    x, i = jnp.zeros(size, "bfloat16"), np.zeros(1000, "int32")
    if size == 1:
        assert_gives(1000, lambda i: add(x, i, 1, 0)[0], i)
    else:  # XLA would take seconds to fold a large constant.
        assert add(x, i, 1, 0)[0] == jax.jit(add, static_argnums=3)(x, i, 1, 0)[0] == 1000


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
@pytest.mark.parametrize("bad", [7, 3, -1, -100])
def test_indices(dtype, bad):
    x, i = array([1, 2, 3], dtype), array([0, bad], "int32")
    for read in (jt.gather, jt.index_select):
        match = rf'\[0, 3\).*got {bad};.*mode="fill"'
        assert_refused(IndexError, match, lambda i, f=read: f(x, i, 0), i, poisoned=[0, 1])
    for add in (jt.scatter_add, jt.index_add):
        assert_refused(IndexError, f"got {bad};", lambda i, f=add: f(x, i, 1, 0), i)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("read", [jt.gather, jt.index_select])
def test_a_bad_index_poisons_only_its_own_derivatives(read, dtype):
    @jax.jit
    @jax.vmap
    def derivatives(x, indices):
        value, tangent = jax.jvp(lambda x: read(x, indices, 0), (x,), (x,))
        return value, tangent, jax.grad(lambda x: read(x, indices, 0).sum())(x)

    found = derivatives(jnp.ones((3, 3), dtype), array([[1, 7], [-1, 1], [0, 2]], "int32"))
    values = [[1, np.nan], [np.nan, 1], [1, 1]]
    wanted = values, values, [[0, 1, np.nan], [np.nan, 1, 0], [1, 0, 1]]
    for each, expected in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(each.tolist(), expected)


@pytest.mark.usefixtures("x32")
def test_indices_of_any_width():
    x = jnp.arange(300.0)
    assert_refused(IndexError, "-1", lambda i: jt.gather(x, i, 0), array([-1], "int8"))
    assert_gives([299], lambda i: jt.gather(x, i, 0, mode="wrap"), array([-1], "int8"))
    huge = array([2**32 - 1], "uint32")
    assert_gives([299], lambda i: jt.gather(x, i, 0, mode="clip"), huge)
    assert_gives([(2**32 - 1) % 300], lambda i: jt.gather(x, i, 0, mode="wrap"), huge)
    for wide in (np.array([2**32 + 1]), np.array([2**63], "uint64"), [10**30], 10**30):
        value = int(np.ravel(wide)[0])
        with pytest.raises(IndexError, match=f"got {value};"):
            jt.index_select(x, wide, 0)
        assert jt.index_select(x, wide, 0, mode="wrap").item() == value % 300
        assert jt.index_select(x, wide, 0, mode="fill", fill_value=-1).item() == -1


def test_a_bad_index_among_many_is_found():
    indices = np.zeros(10_000, "int32")
    indices[-1] = -1
    with pytest.raises(IndexError, match="got -1"):
        jt.gather(jnp.ones(3), jnp.asarray(indices), 0)


@pytest.mark.usefixtures("x32")
def test_indices_smaller_than_the_array_follow_torch(torch):
    x, i, v = torch.arange(12.0).reshape(3, 4), torch.tensor([[3, 0], [1, 1]]), torch.ones(3, 3)
    assert_gives(x.gather(1, i), lambda: jt.gather(x, i, 1))
    assert_gives(x.scatter_add(1, i, v), lambda: jt.scatter_add(x, i, v, 1))


@pytest.mark.usefixtures("x64")
@given(
    x=small_arrays,
    data=st.data(),
    mode=st.sampled_from(["clip", "wrap", "fill"]),
    along=st.booleans(),
)
def test_gather_and_scatter_are_adjoint(x, data, mode, along):
    axis = data.draw(st.integers(0, x.ndim - 1))
    assume(x.shape[axis] or mode == "fill")
    shape = [data.draw(st.integers(0, 4 if i == axis else n)) for i, n in enumerate(x.shape)]
    indices = data.draw(hnp.arrays("int32", shape, elements=st.integers(-6, 6)))
    read, add = (jt.gather, jt.scatter_add) if along else (jt.index_select, jt.index_add)
    picked = np.asarray(read(x, indices, axis, mode=mode))
    weights = np.random.default_rng(0).integers(-9, 9, picked.shape).astype(float)
    spread = add(x * 0, indices, weights, axis, mode=mode.replace("fill", "drop"))
    assert (picked * weights).sum() == (x * np.asarray(spread)).sum()


@pytest.mark.parametrize("axis", [0, 1])
def test_scatter_add_keeps_a_bad_index_out_of_the_next_row(axis):
    rng = np.random.default_rng(0)
    x, indices = np.zeros((300, 300), "float32"), rng.integers(-5, 305, (300, 300))
    valid, where = (indices >= 0) & (indices < 300), list(np.indices(x.shape))
    where[axis] = indices.clip(0, 299)
    result, pull_back = jax.vjp(lambda v: jt.scatter_add(x, indices, v, axis, mode="drop"), x + 1)
    np.testing.assert_array_equal(pull_back(x + 1)[0], valid)
    np.add.at(x, tuple(where), valid)
    np.testing.assert_array_equal(result, x)


def test_a_valid_write_in_a_loop_never_copies_the_table():
    def write_rows(table, rows):
        return jax.lax.scan(lambda t, row: (jt.index_add(t, row, 1, 0), None), table, rows)[0]

    table = jnp.zeros((5000, 128), "float32")
    program = jax.jit(write_rows, donate_argnums=0).lower(table, np.ones((9, 1), "int32")).compile()
    assert program.memory_analysis().temp_size_in_bytes < table.nbytes / 10
