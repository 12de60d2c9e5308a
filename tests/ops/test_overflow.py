"""An integer result is exact or refused, in every function. Python's integers are the oracle."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from hypothesis import given
from hypothesis import strategies as st
from jax import P
from jax.sharding import AxisType, NamedSharding
from meshes import make_mesh
from outcomes import assert_gives, assert_refused, is_poison
from strategies import limits

import jtensor as jt

pytestmark = pytest.mark.usefixtures("x32")
MIN, MAX = limits("int32")
PLACES = np.array([0, 0, 0, 1])
jitted = functools.cache(jax.jit)


def ints(values):
    return array(values, "int32")


def power(x, y):
    return [a**b if abs(a) < 2 or b < 99 else 2**99 for a, b in zip(x, y, strict=True)]


def added(x, y):
    return [x[0] + y[:3].sum(), x[1] + y[3], *x[2:]]


def added_to_few(x, y):
    return jt.index_add(jt.pad(x, [(0, 28)]), PLACES, y, 0)[:4]


# For each: the call on two vectors of four, the oracle, and whether a failure poisons everything.
CALLS = {
    "add": (jt.add, np.add, False),
    "sub": (jt.sub, np.subtract, False),
    "mul": (jt.mul, np.multiply, False),
    "neg": (lambda x, _: jt.neg(x), lambda x, _: -x, False),
    "abs": (lambda x, _: jt.abs(x), lambda x, _: abs(x), False),
    "pow": (lambda x, y: jt.pow(x, y & 127), lambda x, y: power(x, y & 127), False),
    "sum": (lambda x, _: jt.sum(x, keepdims=True), lambda x, _: [x.sum()], False),
    "cumsum": (lambda x, _: jt.cumsum(x, 0), lambda x, _: x.cumsum(), False),
    "matmul": (lambda x, y: jt.matmul(x[None], y), lambda x, y: [x @ y], False),
    "scatter_add": (lambda x, y: jt.scatter_add(x, PLACES, y, 0), added, True),
    "index_add": (added_to_few, added, True),
    "pool": (
        lambda x, _: jt.pool(x, PLACES + 1, 2, how="sum"),
        lambda x, _: added([0, 0], x),
        True,
    ),
}
DTYPES = ["int32", "uint8"] + [
    pytest.param(name, marks=pytest.mark.slow) for name in ("int8", "uint32", "int64", "uint64")
]


@st.composite
def vectors(draw, dtype):
    """Values at the ends of the range, near its square root and near 0, some of which cancel."""
    low, high = limits(dtype)
    root = round(high**0.5)
    centres = st.sampled_from([0, 0, high, low, high // 2, low // 2, root, -root])
    element = st.builds(int.__add__, centres, st.integers(-2, 2)) | st.integers(low, high)
    values = draw(st.lists(element, min_size=4, max_size=4))
    if draw(st.booleans()):
        values[2:] = [draw(st.sampled_from([1, -1])) * value for value in values[:2]]
    return np.array([min(max(value, low), high) for value in values], object)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CALLS)
@given(data=st.data())
def test_a_result_is_exact_or_refused(name, dtype, data):
    call, oracle, poisons_all = CALLS[name]
    exact = data.draw(vectors(dtype)), data.draw(vectors(dtype))
    wanted = list(oracle(*exact))
    with jax.enable_x64(dtype.endswith("64")):
        operands = [array(each, dtype) for each in exact]
        traced = jitted(call)(*operands)
        low, high = limits(traced.dtype.name)
        fits = [low <= value <= high for value in wanted]
        if all(fits):
            assert call(*operands).tolist() == wanted
        else:
            with pytest.raises(ValueError, match=f"^{name}: the result must fit {traced.dtype}"):
                call(*operands)
    fits = [all(fits)] * len(fits) if poisons_all else fits
    assert traced.tolist() == [v if ok else low or high for v, ok in zip(wanted, fits, strict=True)]


def test_the_error_shows_the_operands():
    assert_refused(ValueError, "got 1 - 2; ", jt.sub, array([1], "uint8"), array([2], "uint8"))
    assert_refused(ValueError, r"got 100000 \* 100000; .*x64", jt.mul, *[np.array([100_000])] * 2)
    assert_refused(ValueError, "^sum: ", jt.sum, np.array([2 * 10**9] * 2))
    with pytest.raises(ValueError, match="^float_add: "):
        jt.float_ops.float_add(ints([MAX]), ints([1]))


def test_sums_of_a_large_image():
    image = np.full((3000, 2000, 3), 255, "uint8")
    with pytest.raises(ValueError, match="must fit uint32"):
        jt.sum(image)
    assert jt.sum(image[:2800]).item() == 2800 * 6000 * 255
    assert jt.mean(image).item() == 255


def scattered(x):
    return jt.index_add(ints([0]), jnp.zeros(x.shape, "int32"), x, 0)


TOTALS = {
    "sum": jt.sum,
    "down a column": lambda x: jt.sum(x[:, None], 0),
    "matmul": lambda x: jt.matmul(x, jnp.ones_like(x)),
    "index_add": scattered,
    "pool": lambda x: jt.pool(x, jnp.ones_like(x), 1, how="sum"),
}


@pytest.mark.parametrize("name", TOTALS)
def test_only_the_whole_sum_must_fit(name):
    total, half = jitted(TOTALS[name]), np.random.default_rng(0).integers(0, MAX, 70_000)
    for last, wanted in [([MAX, 0], MAX), ([MAX, 1], MIN), ([MIN, 1], MIN + 1), ([MIN, -1], MIN)]:
        assert total(ints([*half, *-half, *last])).item() == wanted
    # This sum is a multiple of 2**48, so its two lowest words of 16 bits and more show nothing.
    assert is_poison(total(ints([MIN] * 2**17 + [0] * (140_002 - 2**17))))


def test_products_too_large_for_an_estimate():
    x = ints([[MAX, MAX, 3], [MAX, MAX - 2, 3]])
    y = ints([MAX, -MAX, 5])
    assert_gives([15], jt.matmul, x[:1], y)
    assert_refused(ValueError, "^matmul: ", jt.matmul, x, y, poisoned=[0, 1])


def test_a_dropped_value_cannot_overflow():
    x, far = jnp.full(16, MAX, "int32"), np.array([99, 99])
    assert_gives([MAX] * 16, lambda v: jt.index_add(x, far, v, 0, mode="drop"), ints([MAX, MAX]))


def test_under_vmap_an_overflow_stays_in_its_example():
    rows = ints([[MAX, 1], [MAX, -1]])
    for total in TOTALS.values():
        assert jax.vmap(total)(rows).ravel().tolist() == [MIN, MAX - 1]


LATER = {
    "sum": jt.sum,
    "mean": jt.mean,
    "difference": lambda x: jt.sub(x, x),
    "chain": lambda x: jt.add(jt.abs(jt.mul(x, 0)), 1),
    "cumsum": lambda x: jt.cumsum(x, 0),
    "matmul": lambda x: jt.matmul(x, jnp.zeros_like(x)),
    "index_add": lambda x: jt.index_add(jnp.ones_like(x), [0, 0, 0], x, 0),
    "pool": lambda x: jt.pool(x, [1, 1, 1], 1),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*itertools.product(LATER, ["int32"]), ("sum", "uint8")]
)
def test_poison_does_not_cancel(name, dtype):
    x = array([5, 6, 7], dtype)
    later = jax.jit(lambda i: LATER[name](jt.index_select(x, i, 0)))
    with jax.checking_leaks():
        for bad in ([0, 7, 7], [0, 1, 7]):
            assert is_poison(later(ints(bad))).ravel()[-1]
    np.testing.assert_array_equal(later(ints([0, 1, 2])), LATER[name](x))


def test_poison_spreads_only_to_what_depends_on_it():
    totals = jax.jit(lambda i: jt.sum(jt.index_select(ints([5, 6, 7]), i, 0), 1))
    assert totals(ints([[0, 7], [1, 2]])).tolist() == [MIN, 13]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TOTALS, "cumsum", "mean"])
def test_sharded_and_exported_with_any_length(name):
    others = {"cumsum": lambda x: jt.cumsum(x, 0)[-1], "mean": lambda x: jt.mean(x) * 4}
    total, mesh = (TOTALS | others)[name], make_mesh(AxisType.Explicit)
    rows = ints([[MAX, MAX, -MAX, 1 - MAX], [MAX, 1, 0, 0]] * 2)
    wanted = [1, -MIN if name == "mean" else MIN] * 2
    sharded = jax.device_put(rows, NamedSharding(mesh, P("d")))
    each_shard = jax.shard_map(lambda x: total(x[0]).reshape(1), in_specs=P("d"), out_specs=P("d"))
    with jax.set_mesh(mesh):
        for function in (each_shard, jax.vmap(total)):
            assert np.ravel(jax.jit(function)(sharded)).tolist() == wanted
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "int32")
    exported = jax.export.export(jax.jit(total), platforms=["cpu", "cuda", "tpu"])(spec)
    restored = jax.export.deserialize(exported.serialize())
    assert [restored.call(row).item() for row in rows] == wanted


@pytest.mark.parametrize("dtype", ["int16", "uint8", "int64"])
def test_powers_on_both_sides_of_the_range(dtype):
    low, high = limits(dtype)
    pairs = [
        (sign * (round(high ** (1 / max(exponent, 1))) + step), exponent)
        for exponent, sign, step in itertools.product(range(70), (1, -1), (-2, -1, 0, 1))
    ]
    pairs = [(base, exponent) for base, exponent in pairs if low <= base <= high]
    with jax.enable_x64(dtype == "int64"):
        found = jitted(jt.pow)(*np.array(pairs, dtype).T).tolist()
    assert found == [b**e if low <= b**e <= high else low or high for b, e in pairs]
