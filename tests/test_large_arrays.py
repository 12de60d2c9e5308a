"""The forms that large arrays take on CPU give the general forms' values, in bounded memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(300, 320), (257, 331), (3, 50_257), (70_001,), (2, 300, 151)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_the_first_extreme_is_found(shape, dtype):
    lowest = np.full(shape, -np.inf if dtype == "float32" else -128).astype(dtype)
    for x in (RNG.integers(-99, 99, shape).astype(dtype), lowest):
        for axis in (None, *range(x.ndim)):
            np.testing.assert_array_equal(jt.argmax(x, axis), x.argmax(axis))
        np.testing.assert_array_equal(jt.min_with_indices(x, -1), [x.min(-1), x.argmin(-1)])


@pytest.mark.parametrize("axis", [0, 1])
def test_scatter_add_keeps_a_bad_index_out_of_the_next_row(axis):
    x, indices = np.zeros((300, 300), "float32"), RNG.integers(-5, 305, (300, 300))
    valid, where = (indices >= 0) & (indices < 300), list(np.indices(x.shape))
    where[axis] = indices.clip(0, 299)
    result, pull_back = jax.vjp(lambda v: jt.scatter_add(x, indices, v, axis, mode="drop"), x + 1)
    np.testing.assert_array_equal(pull_back(x + 1)[0], valid)
    np.add.at(x, tuple(where), valid)
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize("outlier", [-0.0, 3e4, 1e30, np.inf, np.nan])
def test_sine_and_cosine_stay_accurate_at_their_zeros_and_far_out(outlier):
    x = np.concatenate([[outlier], np.arange(7600) * np.pi / 2, RNG.normal(0, 9, 60_000)])
    x = x.astype("float32")
    with np.errstate(invalid="ignore"):
        sin, cos = np.sin(x.astype("float64")), np.cos(x.astype("float64"))
    for function, wanted in [(jt.sin, [sin, cos]), (jt.cos, [cos, -sin])]:
        result, pull_back = jax.vjp(function, x)
        np.testing.assert_allclose([result, *pull_back(np.ones_like(x))], wanted, rtol=4e-7)
    assert outlier or np.signbit(jt.sin(x)[0])


def test_cat():
    parts = [RNG.normal(size=(rows, 300)).astype("float32") for rows in (300, 257)]
    result, pull_back = jax.vjp(jt.cat, parts)
    np.testing.assert_array_equal(result, np.concatenate(parts))
    np.testing.assert_array_equal(pull_back(result)[0][1], parts[1])


def test_a_bad_index_among_many_is_found():
    indices = np.zeros(10_000, "int32")
    indices[-1] = -1
    with pytest.raises(IndexError, match="got -1"):
        jt.gather(jnp.ones(3), jnp.asarray(indices), 0)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("partitionable", [True, False])
def test_draws_are_those_of_jax(impl, partitionable):
    key, shape = jax.random.key(2**31 - 5, impl=impl), (30, 7, 50)
    with jax.threefry_partitionable(partitionable):
        wanted = jax.random.uniform(key, shape, "float32")
        np.testing.assert_array_equal(jt.rand(key, shape, dtype="float32"), wanted)
        wanted = jax.random.normal(key, shape, "float32")
        np.testing.assert_allclose(jt.randn(key, shape, dtype="float32"), wanted, rtol=1e-6)


def test_a_valid_write_in_a_loop_never_copies_the_table():
    def write_rows(table, rows):
        return jax.lax.scan(lambda t, row: (jt.index_add(t, row, 1, 0), None), table, rows)[0]

    table = jnp.zeros((5000, 128), "float32")
    program = jax.jit(write_rows, donate_argnums=0).lower(table, np.ones((9, 1), "int32")).compile()
    assert program.memory_analysis().temp_size_in_bytes < table.nbytes / 10


def test_a_much_used_scalar_suits_every_caller():
    x = jnp.ones(2, "float32")
    for value in (0.0, -0.0, 0.25):
        with jax.default_device(jax.devices("cpu")[1]):
            results = [jt.full_like(x, value) for _ in range(40)]
        results += [jax.jit(lambda x, v=value: jt.full_like(x, v))(x), jt.full_like(x, value)]
        assert {np.asarray(each).tobytes() for each in results} == {
            np.float32([value] * 2).tobytes()
        }
        assert len({each.unsafe_buffer_pointer() for each in results}) == len(results)
        assert jt.full(2, value).device == x.device
