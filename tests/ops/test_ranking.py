"""sort, argsort and top_k keep one order, in every form that they take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from meshes import each_axis_type, make_mesh

import jtensor as jt

DTYPES = ["float32", "bfloat16", "int32", "bool"]
RARER = ["float16", "float8_e4m3fn", "float8_e5m2", "uint32", "int16", "int8", "uint8"]
WIDE = ["float64", "int64", "uint64"]


def wanted_order(row, descending):
    """Python's sort is exact and stable in both directions."""
    values = row.tolist()
    keys = [(value != value, value if value == value else 0) for value in values]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


def any_bits(shape, dtype):
    """A row of arbitrary bit patterns, a row of few values, and a row of ordinary numbers."""
    rng, dtype = np.random.default_rng(0), jnp.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    x = rng.integers(0, 256, (*shape, dtype.itemsize), "uint8").view(dtype)[..., 0]
    if jnp.issubdtype(dtype, jnp.floating):
        few = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
    else:
        few = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    x[1], x[2] = rng.choice(few, shape[1]).astype(dtype), rng.integers(1, 100, shape[1])
    return x


def assert_ranked(x, k, descending):
    order = np.array([wanted_order(row, descending) for row in x])
    with np.errstate(invalid="ignore"):
        wanted = np.take_along_axis(x, order, 1).astype(x.dtype if x.itemsize > 2 else "float32")
    values, indices = jt.top_k(x, k, largest=descending)
    np.testing.assert_array_equal(jt.argsort(x, descending=descending), order)
    np.testing.assert_array_equal(indices, order[:, :k])
    for found, target in [(jt.sort(x, descending=descending), wanted), (values, wanted[:, :k])]:
        assert found.dtype == x.dtype
        with np.errstate(invalid="ignore"):
            found = np.asarray(found).astype(wanted.dtype)
        np.testing.assert_array_equal(found, target)
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(target[found == 0]))


@pytest.mark.parametrize("length", [40, 1201], ids=["general", "tuned"])
@pytest.mark.parametrize(
    "dtype", DTYPES + [pytest.param(each, marks=pytest.mark.slow) for each in RARER + WIDE]
)
def test_every_bit_pattern(dtype, length):
    x = any_bits((3, length), dtype)
    with jax.enable_x64(dtype in WIDE or jax.enable_x64.value):
        for descending in (False, True):
            assert_ranked(x, 9 if descending else 2, descending)
            # With no NaN and no zero, a sort of the keys alone is enough.
            assert_ranked(
                x[[2, 2, 2]] if dtype[0] in "bui" else x[[2, 2, 2]] - x[2, 0] / 2,
                9 if descending else 2,
                descending,
            )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 70_001), (1500, 1), (700, 2)])
def test_long_and_short_rows(shape):
    assert_ranked(any_bits(shape, "float32"), min(shape[1], 5), True)


@given(hnp.arrays("float32", (2, 1200), elements=st.floats(width=32)), st.booleans())
def test_generated_floats(x, descending):
    assert_ranked(x, 2 if descending else 9, descending)


def test_any_axis_and_no_elements():
    x = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
    np.testing.assert_array_equal(jt.argsort(x, 1), np.argsort(x, 1))
    np.testing.assert_array_equal(jt.top_k(x, 2, 0, largest=False)[0], np.sort(x, 0)[:2])
    assert [each.shape for each in jt.top_k(x, 0)] == [(3, 4, 0)] * 2
    assert jt.sort(x[:, :0], 1).shape == jt.argsort(x[:, :0], 1).shape == (3, 0, 2)


@pytest.mark.parametrize("length", [3, 2000], ids=["general", "tuned"])
def test_derivatives_of_any_order_follow_the_stable_order(length):
    x = array([2, 1, 2] + [5] * (length - 3))
    weights = array(range(1, length + 1))
    first = jax.grad(lambda x: (jt.sort(x) ** 2 * weights).sum())
    assert first(x)[:3].tolist() == [8, 2, 12]
    assert jax.grad(lambda x: first(x).sum())(x)[:3].tolist() == [4, 2, 6]
    assert jax.grad(lambda x: jt.top_k(x[:3], 1)[0].sum())(x)[:3].tolist() == [1, 0, 0]


def test_vmap_redoes_only_what_it_must():
    x = any_bits((3, 1100), "float32")
    np.testing.assert_array_equal(jax.vmap(jt.sort)(x), jt.sort(x))


@pytest.mark.slow
@each_axis_type
def test_tuned_forms_gather_no_rows(axis_type):
    mesh, x = make_mesh(axis_type), any_bits((4, 2000), "float32")

    def ranked(x):
        return jt.sort(x), jt.argsort(x), *jt.top_k(x, 9)

    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("d")))
    mapped = jax.shard_map(ranked, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
    for function in (ranked, mapped):
        program = jax.jit(function).lower(sharded).compile()
        assert "all-gather" not in program.as_text()
        np.testing.assert_equal(jax.device_get(program(sharded)), jax.device_get(ranked(x)))


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda: jt.top_k(np.ones(2), 3), "top_k: k must be at most the size of axis 0, 2, got 3"),
        (lambda: jt.top_k(np.ones(2), -1), "k must be at least 0"),
        (lambda: jt.sort(np.ones(2) * 1j), "sort: x must be real"),
        (lambda: jt.argsort(np.float32(1)), "axis must be absent for a 0-d array"),
    ],
)
def test_bad_arguments(call, match):
    with pytest.raises(ValueError, match=match):
        call()
