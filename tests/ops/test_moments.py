"""Means and variances against exact fractions, far from zero and at the ends of the range."""

import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
from hypothesis import given
from hypothesis import strategies as st
from outcomes import assert_gives
from strategies import limits

import jtensor as jt

pytestmark = pytest.mark.usefixtures("x32")
LARGEST, SMALLEST = (float(getattr(np.finfo("float32"), end)) for end in ("max", "tiny"))


@jax.jit
def moments(x, mask):
    return jt.mean(x, where=mask), jt.var(x, where=mask)


def exact_moments(values):
    mean = sum(map(Fraction, values)) / len(values)
    return float(mean), float(sum((Fraction(v) - mean) ** 2 for v in values) / len(values))


@st.composite
def clustered(draw, dtype):
    """Values about a centre of any size, with a spread of any size."""
    if dtype == "float32":
        low, high = -LARGEST, LARGEST
        scales = st.integers(-36, 38).map(lambda power: 10.0**power)
    else:
        low, high = limits(dtype)
        scales = st.integers(0, 32).map(lambda power: 2**power)
    centre, spread = draw(scales) * draw(st.integers(-3, 3)), draw(scales)
    steps = draw(st.lists(st.integers(-9, 9), min_size=8, max_size=8))
    return np.array([min(max(centre + spread * step, low), high) for step in steps], dtype)


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint32"])
@given(data=st.data(), count=st.integers(1, 8))
def test_against_exact_fractions(dtype, data, count):
    x = data.draw(clustered(dtype))
    mean, variance = map(float, moments(x, None if count == 8 else np.arange(8) < count))
    wanted_mean, wanted_variance = exact_moments(x[:count].tolist())
    scale = np.abs(x[:count], dtype=float).mean() if dtype == "float32" else abs(wanted_mean)
    assert abs(mean - wanted_mean) <= 3e-7 * scale + SMALLEST
    if wanted_variance > LARGEST:
        assert variance == np.inf
    else:
        assert variance == pytest.approx(wanted_variance, rel=2e-6, abs=8 * SMALLEST)


def test_timestamps():
    seconds = 1_700_000_000 + np.arange(60, dtype="int32")
    assert jt.var(seconds).item() == pytest.approx((60**2 - 1) / 12)
    assert_gives(0, jt.var, jnp.full(1000, 1.7e9, "float32"))
    assert_gives(0.5, jt.mean, array([100_000_001, -100_000_000], "int32"))


def test_the_gradient_of_a_variance_far_from_zero():
    x = array([2**24, 2**24 + 2, 2**24 + 2])
    np.testing.assert_allclose(gradient(jt.var, x), np.array([-8, 4, 4]) / 9, rtol=1e-6)


@pytest.mark.parametrize("size", [10, 100_003, pytest.param(10**7, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("centre", "spread"), [(1.7e9, 999), (2e38, 0), (0, 1e19), (2e-38, 0)])
def test_at_size(size, centre, spread):
    x = np.float32(centre + spread * np.random.default_rng(0).normal(size=(size, 2)))
    exact = x.astype(float)
    for axis, layout in [(0, x), (1, x.T)]:
        error = np.abs(jt.mean(layout, axis).tolist() - exact.mean(0))
        assert (error <= 1e-6 * np.abs(exact).mean(0)).all()
        np.testing.assert_allclose(jt.var(layout, axis), (exact - exact[0]).var(0), rtol=1e-5)
    # With keepdims, a large array takes the form that fuses.
    np.testing.assert_allclose(jt.mean(x, 0, keepdims=True)[0], exact.mean(0), rtol=1e-6)
    np.testing.assert_allclose(jt.var(x, 0, keepdims=True)[0], (exact - exact[0]).var(0), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_statistics_of_a_norm(dtype):
    """Rows that are constant, nearly so, tiny, or too large to add up or to square."""
    centres = np.array([0.1, 1.7e9, 1.7e9, 2e-38, 3e38, 0, 0, 1e25])[:, None]
    spreads = np.array([0, 0, 99, 0, 0, 1e19, 3e37, 3e18])[:, None]
    x = jnp.asarray(centres + spreads * np.random.default_rng(0).normal(size=(8, 4099)), dtype)
    exact, rtol = np.asarray(x, float), 1e-5 if dtype == "float32" else 2**-8
    mean, variance = (np.asarray(f(x, 1, keepdims=True), float)[:, 0] for f in (jt.mean, jt.var))
    assert (np.abs(mean - exact.mean(1)) <= rtol * np.abs(exact).mean(1)).all()
    wanted = (exact - exact[:, :1]).var(1)
    np.testing.assert_allclose(variance, np.where(wanted > LARGEST, np.inf, wanted), rtol=rtol)


def test_a_row_that_needs_care_changes_no_other():
    rows = np.float32(np.random.default_rng(0).normal(size=(2, 70_000)))
    mixed = np.stack([rows[0], rows[1] * 1e36 + 1e38])
    for reduce in (jt.mean, jt.var):
        for rowwise in (functools.partial(reduce, axis=1), jax.vmap(reduce)):
            assert rowwise(mixed)[0] == rowwise(rows)[0]
    assert jax.vmap(jt.mean)(mixed)[1] == pytest.approx(1e38, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_the_form_for_accelerators(dtype):
    """A CPU takes it too for an axis of symbolic size."""
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), dtype)
    variance = jax.export.export(jax.jit(jt.var))(spec).call
    steps = np.array([0, 3, -7, 9, 2, 2, 0, 1])
    scales = [(0, 1), (2e9, 1), (-(2**30), 2**26), (77, 0)]
    if dtype == "float32":
        scales += [(3e38, 0), (1e25, 3e18), (0, 1e-18), (1e-30, 0), (0, 3e37)]
    for centre, spread in scales:
        x = np.array(centre + spread * steps, dtype)
        wanted = exact_moments(x.tolist())[1]
        assert variance(x).item() == pytest.approx(wanted if wanted < LARGEST else np.inf, 2e-6, 0)
