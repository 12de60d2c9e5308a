"""Slices, windows and chunks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
from hypothesis import given
from hypothesis import strategies as st
from outcomes import assert_gives, assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
def test_float_arrays_never_become_integers():
    with pytest.raises(TypeError, match="slice_assign: values must be integers"):
        jt.slice_assign(array([1], "int32"), [(0, 1)], array([2.0]))


@pytest.mark.usefixtures("x32")
def test_windows():
    x = jnp.arange(5.0)
    for start in (4, -1):
        assert_refused(IndexError, f"got {start}", lambda s: jt.narrow(x, s, 3, 0), start)
    for entry in [
        (4, 7),
        (-6, 2),
        (6, 5),
        range(5, 0, -1),
        slice(None, 6),
        slice(-6, None, -1),
    ]:
        with pytest.raises(IndexError, match="slice: ranges must"):
            jt.slice(x, [entry])

    assert_gives([4, 3, 2, 1, 0], lambda x: jt.slice(x, [range(4, -1, -1)]), x)


positions = st.none() | st.integers(-5, 4)


@pytest.mark.usefixtures("x64")
@given(start=positions, stop=positions, step=st.sampled_from([1, 2, 3, -1, -2]))
def test_slices_mean_what_they_mean_in_python(start, stop, step):
    x, entry = np.arange(5), slice(start, stop, step)
    first, last, _ = entry.indices(5)
    if (last - first) * step < 0:
        with pytest.raises(ValueError, match="from start towards stop"):
            jt.slice(x, [entry])
        return
    assert jt.slice(x, [entry]).tolist() == x[entry].tolist()
    written = jt.slice_assign(x, [entry], -x[entry])
    x[entry] *= -1
    assert written.tolist() == x.tolist()


@pytest.mark.usefixtures("x32")
def test_chunks_follow_torch(torch):
    for size, chunks in [(6, 4), (0, 3), (2, 5), (9, 3)]:
        wanted = [len(piece) for piece in torch.arange(size).chunk(chunks)]
        assert [len(piece) for piece in jt.chunk(np.arange(size), chunks)] == wanted


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("start", [4, 5, -1, 2**31 - 1])
def test_a_write_that_leaves_the_array_is_refused(dtype, start):
    def write(start):
        return jt.narrow_assign(jnp.zeros(5, dtype), start, jnp.ones(2, dtype), 0)

    assert_refused(IndexError, rf"^narrow_assign: .*\[0, 4\).*got {start}", write, start)


@pytest.mark.usefixtures("x32")
def test_what_narrow_assign_takes():
    x = np.zeros((2, 3), "uint8")
    assert_gives([[0, 0, 7]] * 2, lambda s, v: jt.narrow_assign(x, s, v, -1), 2, np.int32([[7]]))
    assert_gives(x, lambda s: jt.narrow_assign(x, s, x[:, :0], 1), np.uint8(3), dtype="uint8")
    assert_refused(ValueError, "300", lambda v: jt.narrow_assign(x, 0, v, 1), np.int32([[300]]))
    for start, values, kind, match in [
        (2**32, x[:, :1], IndexError, "got 4294967296"),
        (0, np.zeros((2, 4), "uint8"), IndexError, "at most 3 along axis 1, got 4"),
        (0, x[:, 0], ValueError, "axis 1 of size 1"),
        (0, np.zeros((3, 1), "uint8"), ValueError, "must broadcast"),
        (0, np.zeros((2, 1)), TypeError, "must be integers"),
        ([0, 1], x[:, :1], ValueError, "vmap"),
        (0.0, x[:, :1], TypeError, "start must"),
    ]:
        with pytest.raises(kind, match=f"^narrow_assign: .*{match}"):
            jt.narrow_assign(x, start, values, 1)


def test_one_bad_start_leaves_the_other_rows_alone():
    write = jax.vmap(lambda x, start: jt.narrow_assign(x, start, x[:1] + 1, 0))
    np.testing.assert_array_equal(
        write(jnp.zeros((2, 2)), jnp.array([1, 2])), [[0, 1], [np.nan] * 2]
    )


def test_a_cache_is_written_in_place():
    def fill(cache, rows):
        def write(at, cache):
            return jt.narrow_assign(cache, at, rows[at], 1)

        return jax.lax.fori_loop(0, len(rows), write, cache)

    cache, rows = jnp.zeros((4, 2000, 64), "float32"), jnp.ones((9, 4, 1, 64), "float32")
    program = jax.jit(fill, donate_argnums=0).lower(cache, rows).compile()
    assert program.memory_analysis().temp_size_in_bytes < cache.nbytes / 10


def test_traced_ranges_are_sent_to_narrow_assign():
    with pytest.raises(TypeError, match="^slice_assign: .*write with narrow_assign"):
        jax.jit(lambda at: jt.slice_assign(jnp.zeros(3), [(at, at + 1)], 1))(0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_bad_start_poisons_the_gradient(dtype):
    slope = jax.jit(lambda x, start: gradient(lambda x: jt.narrow(x, start, 2, 0), x))
    assert slope(jnp.ones(4, dtype), 1).tolist() == [0, 1, 1, 0]
    assert np.isnan(slope(jnp.ones(4, dtype), 3).tolist()).any()
