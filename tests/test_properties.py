"""Properties over generated inputs. HYPOTHESIS_PROFILE=long tries many more."""

import functools
import math
import operator
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import CORE, RELATIONS
from harness import as_tuple, assert_close, is_inexact, make_inputs, widen
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from jax.test_util import check_grads
from outcomes import is_poison

import jtensor as jt

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["bfloat16", "float16", "float32", "float64"]
DTYPES = INTEGERS + FLOATS


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


@st.composite
def near_a_boundary(draw):
    """A number beside a power of two, or beside a tie between two floats of some dtype."""
    exponent = draw(st.sampled_from([0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127, 128, -14, -126]))
    number = Fraction(2) ** exponent
    for places in ([8, 9, 11, 12, 24, 25, 53], [26, 30, 40, 52, 60]):
        number += draw(st.integers(-1, 1)) * Fraction(2) ** (
            exponent - draw(st.sampled_from(places))
        )
    number = (number + draw(st.integers(-1, 1))) * draw(st.sampled_from([1, -1]))
    return int(number) if number.denominator == 1 and draw(st.booleans()) else float(number)


numbers = near_a_boundary() | st.integers() | st.floats() | st.booleans()


def rounded(number, dtype):
    """Round to nearest, ties to even, in exact arithmetic; infinity on overflow."""
    if number == 0 or number != number or abs(number) == math.inf:
        return float(number)
    info, exact = jnp.finfo(dtype), Fraction(number)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    quantum = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(exact / quantum) * quantum
    return (
        float(nearest) if abs(nearest) <= float(info.max) else math.inf * (1 if exact > 0 else -1)
    )


def limits(dtype):
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def stored(number, dtype):
    """What the dtype must hold for a number, or None if it must refuse."""
    if dtype in FLOATS:
        nearest = rounded(number, dtype)
        return None if math.isinf(nearest) and abs(number) != math.inf else nearest
    low, high = limits(dtype)
    return int(number) if low <= number <= high and number == int(number) else None


def held_by(dtype):
    """Values of a dtype, without the subnormals that XLA reads as zero."""
    if dtype in FLOATS:
        tiny = float(jnp.finfo("float32").tiny)
        return numbers.map(lambda n: rounded(n, dtype)).map(lambda n: 0.0 if abs(n) < tiny else n)
    low, high = limits(dtype)
    whole = numbers.filter(lambda n: abs(n) < math.inf)
    return whole.map(lambda n: min(max(int(n), low), high))


def as_array(values, dtype):
    return jnp.asarray(np.array(values, jnp.dtype(dtype)))


def same(a, b):
    return a == b or (a != a and b != b)


@pytest.mark.parametrize("dtype", DTYPES)
@given(number=numbers)
def test_a_python_number_is_stored_exactly_or_refused(dtype, number):
    wanted = stored(number, dtype)
    if wanted is None:
        with pytest.raises(ValueError, match="must fit"):
            jt.full((), number, dtype)
    else:
        assert same(jt.full((), number, dtype).item(), wanted)


convert_traced = jax.jit(jt.from_data, static_argnums=1)
move_traced = jax.jit(
    lambda x, dtype: jt.slice_assign(jt.zeros(x.shape, dtype), [], x), static_argnums=1
)


@pytest.mark.parametrize("source", DTYPES)
@given(data=st.data())
def test_an_array_is_stored_exactly_or_refused(source, data):
    number = data.draw(held_by(source))
    x = as_array([number], source)
    for dtype in DTYPES:
        wanted = stored(number, dtype)
        if wanted is None:
            assert is_poison(convert_traced(x, dtype)).all()
            for origin in (x, np.asarray(x)):
                with pytest.raises(ValueError, match="must fit"):
                    jt.from_data(origin, dtype)
        else:
            assert same(jt.from_data(np.asarray(x), dtype).item(), wanted)
            assert same(convert_traced(x, dtype).item(), wanted)
        if source in INTEGERS and dtype in FLOATS:
            assert same(move_traced(x, dtype).item(), number if wanted == number else math.nan)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_numbers_beside_a_tie_or_the_overflow_threshold(dtype):
    """Random numbers seldom land where a second rounding, or a threshold, would show."""
    info = jnp.finfo(dtype)
    ties = [2**power + 2 ** (power - info.nmant - 1) for power in (25, 30, 45, 62)]
    threshold = float(info.max) + 2.0 ** (info.maxexp - info.nmant - 2)
    integers = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    edges = [1 + float(info.eps) / 2, threshold]
    floats = [
        near for edge in edges for near in (math.nextafter(edge, 0), edge, edge * (1 + 2**-50))
    ]
    for number in integers + floats:
        wanted = stored(number, dtype)
        assert same(convert_traced(np.array([number]), dtype).item(), wanted or math.nan)
        assert wanted is None or jt.full((), number, dtype).item() == wanted


@jax.jit
def all_relations(x, y):
    return [getattr(jt, name)(x, y) for name in RELATIONS]


@pytest.mark.parametrize("left", DTYPES)
@given(data=st.data())
def test_comparisons_are_exact_for_every_pair_of_dtypes(left, data):
    a = data.draw(held_by(left))
    for right in DTYPES:
        twin = stored(a, right)
        others = [data.draw(held_by(right)), twin if twin and abs(twin) > 1e-37 else 0]
        results = all_relations(as_array([a], left), as_array(others, right))
        assert [r.tolist() for r in results] == [
            [f(a, b) for b in others] for f in RELATIONS.values()
        ]


@pytest.mark.parametrize("dtype", DTYPES)
@given(data=st.data(), number=numbers, name=st.sampled_from(sorted(RELATIONS)))
def test_comparisons_with_a_scalar(dtype, data, number, name):
    meant = rounded(number, dtype) if dtype in FLOATS else number
    assume(not 0 < abs(meant) < 1e-37)
    values = [data.draw(held_by(dtype)), stored(number, dtype) or 0]
    x, relation = as_array(values, dtype), RELATIONS[name]
    assert getattr(jt, name)(x, number).tolist() == [relation(v, meant) for v in values]
    assert getattr(jt, name)(number, x).tolist() == [relation(meant, v) for v in values]


@given(data=st.data(), dtype=st.sampled_from(INTEGERS), bounds=st.tuples(numbers, numbers))
def test_integer_clamp_is_exact_or_refused(data, dtype, bounds):
    low, high = bounds
    value = data.draw(held_by(dtype))
    whole = all(abs(b) == math.inf or (b == b and b == int(b)) for b in bounds)
    wanted = stored(min(max(value, low), high), dtype) if whole and low <= high else None
    if wanted is None:
        with pytest.raises(ValueError, match="^clamp: "):
            jt.clamp(as_array(value, dtype), low, high)
    else:
        assert jt.clamp(as_array(value, dtype), low, high).item() == wanted


small_arrays = hnp.arrays(
    "float64", hnp.array_shapes(max_dims=3, min_side=0, max_side=4), elements=st.integers(-9, 9)
)


@given(
    x=small_arrays, data=st.data(), mode=st.sampled_from(["constant", "edge", "reflect", "wrap"])
)
def test_pad_then_slice_is_the_identity(x, data, mode):
    assume(x.size or mode == "constant")
    widths = [data.draw(st.tuples(st.integers(0, 6), st.integers(0, 6))) for _ in x.shape]
    padded = jt.pad(x, widths, mode=mode)
    np.testing.assert_array_equal(padded, np.pad(x, widths, mode))
    ranges = [(before, before + n) for (before, _), n in zip(widths, x.shape, strict=True)]
    np.testing.assert_array_equal(jt.slice(padded, ranges), x)


positions = st.none() | st.integers(-5, 4)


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


@given(x=small_arrays, chunks=st.integers(1, 6), data=st.data())
def test_cat_undoes_chunk(x, chunks, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    pieces = jt.chunk(x, chunks, axis)
    assert len(pieces) <= chunks
    np.testing.assert_array_equal(jt.cat(pieces, axis), x)


@given(
    start=st.floats(-99, 99), step=st.floats(0.01, 9), count=st.integers(1, 5), down=st.booleans()
)
def test_arange_follows_numpy_and_never_reaches_stop(start, step, count, down):
    step = -step if down else step
    stop = start + count * step
    values, wanted = (
        np.asarray(jt.arange(start, stop, step, dtype="float32")),
        np.arange(start, stop, step),
    )
    assert len(values) == count
    np.testing.assert_allclose(values, wanted[:count], rtol=2e-7, atol=1e-9)
    assert (operator.gt if down else operator.lt)(values, np.float32(stop)).all()


SPECIAL = [0.0, -0.0, 1.0, math.inf, -math.inf, math.nan, 1e30]
_jitted = {}


@given(case=st.sampled_from(CORE), seed=st.integers(0, 999), special=st.sampled_from(SPECIAL))
def test_eager_equals_transformed_on_special_values(case, seed, special):
    inputs = make_inputs(case, seed=seed)
    if is_inexact(inputs[0]) and inputs[0].ndim and case.label != "int8":
        inputs[0].flat[[seed % 5, seed % 7]] = special
    jitted, mapped = _jitted.setdefault(case.id, (jax.jit(case.call), jax.jit(jax.vmap(case.call))))
    results = case.call(*inputs), jitted(*inputs), mapped(*(x[None] for x in inputs))
    for eager, under_jit, under_vmap in zip(*map(as_tuple, results), strict=True):
        assert_close(under_jit, widen(eager))
        assert_close(under_vmap[0], widen(eager))


SMOOTH = [c for c in CORE if not c.constant and c.dtypes.startswith(("same", "inexact"))]


@functools.cache
def finite_part(case):
    @jax.jit
    def function(others, floats):
        result = as_tuple(case.call(*(others | floats).values()))[0]
        return jnp.where(jnp.isinf(result), 0, result)

    return function


@settings(max_examples=settings.default.max_examples // 4)
@given(case=st.sampled_from(SMOOTH), seed=st.integers(0, 999))
def test_two_orders_of_gradients_against_finite_differences(case, seed):
    inputs = dict(enumerate(make_inputs(case, "float64", seed=seed)))
    floats = {i: x for i, x in inputs.items() if is_inexact(x)}
    function = functools.partial(finite_part(case), inputs)
    check_grads(function, (floats,), order=2, eps=1e-5, atol=1e-4, rtol=1e-4)
