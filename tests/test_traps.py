"""Calls where the obvious ``jax.numpy`` goes wrong, by the rule that covers each, with siblings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from numpy import inf, nan
from outcomes import assert_gives, assert_refused

import jtensor as jt

pytestmark = pytest.mark.usefixtures("x32")
KEY = np.array([0, 7], "uint32")


def array(values, dtype="float32"):
    return jnp.asarray(np.array(values, jnp.dtype(dtype)))


def gradient(function, x):
    return jax.grad(lambda x: function(x).astype("float32").sum())(x)


class TestDtypes:
    @pytest.mark.parametrize("call", [jt.from_data, jt.exp, jt.sum, lambda x: jt.cat([x])])
    @pytest.mark.parametrize("values", [[2**32 + 5], np.array([2**63], "uint64"), [1e39], [1e39j]])
    def test_wide_values_that_do_not_survive_are_refused(self, call, values):
        with pytest.raises(ValueError, match=r"must fit \w+32|must fit complex64"):
            call(np.asarray(values))

    @pytest.mark.parametrize("dtype", ["int64", np.float64, jnp.uint64, "complex128"])
    def test_asking_for_64_bits_names_the_switch(self, dtype):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jt.zeros(2, dtype)

    def test_a_loop_state_is_traced_once(self):
        step = jax.jit(lambda state: state + np.float32(1))
        state = step(jt.full((2,), 0.0))
        with compilations() as compiled:
            step(state)
        assert compiled == []

    def test_weak_inputs_give_strong_results(self):
        weak = jnp.asarray(2.0)
        calls = [jt.from_data, jt.detach, jt.neg, jt.sum, jt.clamp, lambda x: jt.add(x, 1)]
        calls += [lambda x: jt.to_device(x, "cpu"), lambda x: jt.reshape(x, ()), jt.zeros_like]
        assert not any(call(weak).weak_type for call in calls)

    @pytest.mark.usefixtures("promoting")
    @pytest.mark.parametrize(
        "call",
        [jt.add, jt.maximum, jt.matmul, lambda *xs: jt.cat(xs), lambda *xs: jt.where(True, *xs)],
    )
    def test_uint32_with_int32_has_no_common_type(self, call):
        with pytest.raises(TypeError, match="int32 and uint32.*jax_enable_x64"):
            call(array([3e9], "uint32"), array([1], "int32"))

    def test_arange(self):
        with pytest.raises(ValueError, match="arange: .*int32.*4000000000"):
            jt.arange(0, 6 * 10**9, 2 * 10**9)
        assert_gives([-2e9, 0, 2e9], lambda: jt.arange(-2 * 10**9, 3 * 10**9, 2 * 10**9))
        assert_gives(range(127, -129, -1), lambda: jt.arange(127, -129, -1, dtype="int8"))
        assert_gives(np.float32([1, 1.1, 1.2]), lambda: jt.arange(1, 1.3, 0.1))
        assert jt.arange(0, 2.1, 0.7).shape == (3,)
        np.testing.assert_allclose(jt.arange(-1, 1, 0.1), np.arange(-10, 10) / 10, 1e-7, 1e-12)


STORERS = {
    "full": lambda x, v: jt.full((3,), v, x.dtype),
    "fill": lambda x, v: jt.fill([3], v, x.dtype),
    "full_like": jt.full_like,
    "from_data": lambda x, v: jt.from_data(v, x.dtype),
    "fill_padded": lambda x, v: jt.fill_padded([1], x[0], (3,), v)[0],
    "pad": lambda x, v: jt.pad(x, [(1, 1)], v),
    "pad_to": lambda x, v: jt.pad_to(x, (5,), v),
    "pad_to_multiple": lambda x, v: jt.pad_to_multiple(x, 2, v, axis=0),
    "pad_constant_like": lambda x, v: jt.pad_constant_like(x, x[:1], v),
    "mask_fill": lambda x, v: jt.mask_fill(x, x > 1, v),
    "where": lambda x, v: jt.where(x > 1, v, x),
    "gather": lambda x, v: jt.gather(x, [9], 0, mode="fill", fill_value=v),
    "index_select": lambda x, v: jt.index_select(x, [9], 0, mode="fill", fill_value=v),
    "slice_assign": lambda x, v: jt.slice_assign(x, [(0, 1)], v),
    "scatter_add": lambda x, v: jt.scatter_add(x, [0], v, 0),
    "index_add": lambda x, v: jt.index_add(x, [0], v, 0),
    "float_mask_fill": lambda x, v: jt.float_ops.float_mask_fill(x, x > 1, v),
}


@pytest.mark.usefixtures("promoting")
class TestStoredValues:
    @pytest.mark.parametrize("name", STORERS)
    @pytest.mark.parametrize(
        ("dtype", "value"),
        [("uint8", 300), ("uint8", -100), ("int32", 2.7), ("int32", nan), ("float16", -1e9)],
    )
    def test_a_value_that_does_not_fit_is_refused(self, name, dtype, value):
        x = array([1, 2, 3], dtype)
        assert_refused(ValueError, f"^{name}: .*{dtype}.*got {value};", STORERS[name], x, value)

    @pytest.mark.parametrize("name", sorted(STORERS.keys() - {"where"}))
    def test_whoever_brings_the_scalar(self, name):
        for value in (np.int64(300), np.array(300.0), jnp.int16(300), jnp.asarray(300), 10**30):
            with pytest.raises(ValueError, match="uint8"):
                STORERS[name](array([1, 2, 3], "uint8"), value)

    def test_half_precision_mask_value_suggests_the_way_out(self):
        with pytest.raises(ValueError, match="-inf or where="):
            jt.mask_fill(array([1], "float16"), True, -1e9)

    def test_a_value_is_not_narrowed_on_its_way(self):
        assert_gives([2.0**40], lambda: jt.full(1, np.int64(2**40), "float32"))
        assert_gives([3e9], lambda: jt.full_like(array([0], "uint32"), 3e9))
        assert_gives([2**40], lambda: jt.astype(np.array([2**40]), "float32"))
        assert_gives([0], lambda: jt.zeros_like(np.array([2**40])), dtype="int32")

    def test_where_keeps_integers(self):
        ids = array([5, 16777217], "int32")
        assert_gives([0, 16777217], jt.where, ids == 5, 0.0, ids, dtype="int32")

    def test_integers_become_floats_only_exactly(self):
        big, half = array([16777217], "int32"), array([1], "float16")
        for join in (jt.cat, jt.stack):
            assert_refused(ValueError, "16777217", join, [big, half])
        assert_gives([2048, 1], jt.cat, [array([2048], "int32"), half], dtype="float16")
        single = array([1])
        assert_refused(ValueError, "16777217", jt.where, array([1], bool), big, single)
        assert_gives([1], jt.where, array([0], bool), big, single)
        assert_refused(ValueError, "16777217", lambda v: jt.slice_assign(single, [], v), big)
        assert_refused(ValueError, "16777217", lambda v: jt.index_add(single, [0], v, 0), big)
        assert_refused(ValueError, "16777217", lambda v: jt.mask_fill(single, True, v), big)

    def test_float_arrays_never_become_integers(self):
        with pytest.raises(TypeError, match="slice_assign: values must be integers"):
            jt.slice_assign(array([1], "int32"), [(0, 1)], array([2.0]))

    def test_new_scalars_compile_nothing(self):
        x, small = array([1, 2, 3]), array([1, 2, 3], "uint8")

        def calls(number, count):
            for store in STORERS.values():
                store(x, number)
            for operation in (jt.add, jt.div, jt.pow, jt.less, jt.clamp, jt.maximum):
                operation(x, number)
            jt.less(small, number), jt.clamp(small, 0, 100 * count + 99)
            (
                jt.var(x, correction=count),
                jt.narrow(x, count, 1, 0),
                jt.slice(x, [(count, count + 1)]),
            )
            jt.randn(KEY, 3, mean=number), jt.arange(count, count + 5)

        calls(1.5, 0)
        with compilations() as compiled:
            calls(-0.0, 1), calls(300, 2), calls(2**70, 1)
        assert compiled == []

    def test_negative_zero_and_subnormals_are_stored(self):
        assert np.signbit(jt.full((), -0.0)) and not np.signbit(jt.full((), 0.0))
        assert jt.into_data(jt.full((), 1e-44)) == np.float32(1e-44)


@pytest.mark.usefixtures("promoting")
class TestScalarOperands:
    def test_comparisons_are_exact(self):
        assert_gives([True, True], jt.less, array([0, 200], "uint8"), 256)
        assert_gives([True], jt.greater, array([3e9], "uint32"), array([1], "int32"))
        assert_gives([True, False], jt.less, array([2, -2], "int8"), array([2.5, -2.5]))
        assert_gives([True], jt.greater, array([16777217], "int32"), 16777216.0)
        assert_gives([False], jt.equal, array([16777217], "int32"), array([16777216]))
        assert_gives([True], lambda x: jt.less(x, np.int64(2**40)), array([1], "int32"))

    def test_a_scalar_is_rounded_to_the_float_array(self):
        for dtype in ("float32", "float16", "bfloat16"):
            assert_gives([True], jt.equal, array([0.1], dtype), 0.1)
            assert_gives([True], jt.less_equal, 0.1, array([0.1], dtype))

    @pytest.mark.parametrize("operation", [jt.add, jt.sub, jt.mul, jt.pow, jt.minimum])
    def test_a_scalar_must_fit_the_integer_array(self, operation):
        assert_refused(ValueError, "300", operation, array([1], "uint8"), 300)
        assert_refused(ValueError, "-1", operation, -1, array([1], "uint8"))

    def test_integer_clamp(self):
        x = array([10, 200], "uint8")
        assert_gives([10, 200], jt.clamp, x, 0, 256, dtype="uint8")
        assert_gives([20, 200], jt.clamp, x, 20.0, inf, dtype="uint8")
        assert_gives([5, 3e9], jt.clamp, array([0, 3e9], "uint32"), array([5, -1], "int32"))
        assert_gives([10, 300], jt.clamp, x, array([-1, 300], "int32"))
        assert_refused(ValueError, "2.5", jt.clamp, x, 2.5)
        assert_refused(ValueError, "300", jt.clamp, x, 300)
        assert_refused(ValueError, "-1", lambda x, high: jt.clamp(x, max=high), x, -1)

    def test_division_is_true(self):
        assert_gives([1, 2], jt.div, array([41, 82]), 41)
        assert_gives([1], jt.div, array([41], "int32"), 41.0)
        assert_gives(1, jt.mean, array([1] * 41))
        assert_gives([1], lambda x: jt.pool(x, jnp.ones(41, "int32"), 1), array([1] * 41))
        assert_gives([1, 2], jax.vmap(jt.div, (0, None)), array([41, 82]), 41.0)
        assert_gives([1, 2], lambda y: jt.div(np.float32([41, 82]), y), 41.0)
        assert_gives([[1, 2]], jt.div, array([[41, 82]]), 41)
        assert_gives([1, 1], lambda y: jt.div(jt.full(2, y), y), 41.0)
        assert_gives([1, 1], lambda one: jt.mean(jt.full((2, 41), one), 1), 1.0)
        x = np.arange(1, 5000, dtype="float32")
        assert_gives(x / 41 / 7, lambda x: jt.div(jt.div(x, 41), 7), x)

    def test_integer_powers_use_the_whole_exponent(self):
        assert_gives([0, 1, 1], jt.pow, array([0, 1, -1], "int32"), 64)
        assert_gives([-1], jt.pow, array([-1]), array([2**24 + 1], "int32"))


class TestHalfPrecision:
    def test_a_scalar_operand_is_float32(self):
        assert_gives([100.0625, 0], jt.mul, array([0.001, 0], "float16"), 1e5, dtype="float16")

    @pytest.mark.parametrize("size", [1, 10**7])
    @pytest.mark.parametrize("add", [jt.scatter_add, jt.index_add])
    def test_scatter_sums(self, add, size):
        x = jnp.zeros(size, "bfloat16")
        assert_gives(1000, lambda i: add(x, i, 1, 0)[0], np.zeros(1000, "int32"))

    @pytest.mark.parametrize(
        "copy",
        [
            lambda x: jt.gather(x, np.zeros(1000, "int32"), 0),
            lambda x: jt.index_select(x, np.zeros(1000, "int32"), 0),
            lambda x: jt.tile(x, 1000, 0),
            lambda x: jt.pad(x, [(999, 0)], mode="edge"),
            lambda x: jt.pad(jnp.ones(5000, x.dtype), [(1000, 0)], x[0]),
            lambda x: jt.fill([1000], x[0]),
            lambda x: jt.add(x, jnp.ones(1000, x.dtype)),
        ],
    )
    def test_gradients_of_copies(self, copy):
        assert gradient(copy, array([1], "bfloat16")).tolist() == [1000]

    def test_reductions(self):
        ones = jnp.ones(70_000, "float16")
        assert_gives(1, jt.mean, ones)
        assert_gives(0, jt.var, ones)
        assert_gives(4096, lambda x: jt.cumsum(x, 0)[4095], ones.astype("bfloat16"))
        assert np.asarray(jt.softmax(ones), float).sum() == pytest.approx(1, abs=2e-3)
        assert jt.logsumexp(ones).item() == pytest.approx(1 + np.log(70_000), rel=1e-3)

    def test_normal_draws_keep_their_tails(self):
        draws = np.asarray(jt.randn(KEY, 10**6, dtype="bfloat16"), float)
        assert len(np.unique(draws)) > 2000
        assert draws.max() > 4
        assert draws.std() == pytest.approx(1, abs=0.01)


class TestChecks:
    def test_bounds_must_be_ordered(self):
        assert_refused(ValueError, "clamp: .*3 and 1", jt.clamp, array([2]), 3, 1)
        assert_refused(ValueError, "5.0 and 1.0", lambda a, b: jt.rand(KEY, 2, low=a, high=b), 5, 1)
        assert_refused(ValueError, "-1.0", lambda std: jt.randn(KEY, 2, std=std), -1.0)
        assert_refused(ValueError, "1.5", lambda p: jt.bernoulli(KEY, 2, p=p, dtype=float), 1.5)
        assert_refused(ValueError, "-1", lambda c: jt.var(array([1, 2]), correction=c), -1.0)

    def test_a_mask_is_bool_and_never_enlarges(self):
        x = array([1, 2])
        calls = [lambda m: jt.mask_fill(x, m, 0), lambda m: jt.softmax(x, where=m)]
        for call in [*calls, lambda m: jt.argmax(x, where=m)]:
            with pytest.raises(TypeError, match="must be bool, got float32"):
                call(x)
            with pytest.raises(ValueError, match=r"must broadcast to shape \(2,\)"):
                call(np.ones((3, 2), bool))

    def test_padding_never_crops(self):
        x = array([1, 2])
        for call in (lambda: jt.pad_constant_like(x[:1], x), lambda: jt.pad_to(x, [1])):
            with pytest.raises(ValueError, match="larger on axis 0"):
                call()
        with pytest.raises(ValueError, match="negative"):
            jt.pad(x, [(0, -1)])

    @pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
    @pytest.mark.parametrize("bad", [7, 3, -1, -100])
    def test_indices(self, dtype, bad):
        x, i = array([1, 2, 3], dtype), array([0, bad], "int32")
        for read in (jt.gather, jt.index_select):
            match = rf'\[0, 3\).*got {bad};.*mode="fill"'
            assert_refused(IndexError, match, lambda i, f=read: f(x, i, 0), i, poisoned=[0, 1])
        for add in (jt.scatter_add, jt.index_add):
            assert_refused(IndexError, f"got {bad};", lambda i, f=add: f(x, i, 1, 0), i)

    def test_indices_of_any_width(self):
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

    def test_windows(self):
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

    def test_casts(self):
        x = array([nan, inf, 2.0**31, 1.9])
        assert_refused(ValueError, "nan", lambda x: jt.astype(x, "int32"), x, poisoned=[1, 1, 1, 0])
        assert_refused(ValueError, "300", lambda x: jt.astype(x, "uint8"), array([300], "int32"))
        assert_refused(ValueError, "1j", lambda x: jt.astype(x, float), array([1j], "complex64"))
        assert_gives([0, 255], lambda x: jt.astype(x, "uint8"), array([-0.9, 255.9]))
        assert_gives([inf], lambda x: jt.astype(x, "float16"), array([1e6]))

    def test_a_check_on_a_large_array_names_the_first_culprit(self):
        x = np.zeros((100, 100), "float32")
        x[50, 70], x[60, 1] = 300, 400
        call = lambda x: jt.astype(x, "uint8")  # noqa: E731
        assert_refused(ValueError, "got 300.0", call, jnp.asarray(x), poisoned=x > 0)

    def test_negative_integer_powers(self):
        assert_refused(ValueError, "got -1", jt.pow, 3, array([-1, 2], "int32"), poisoned=[1, 0])

    def test_lengths_and_ids(self):
        lengths = array([1, 4], "int32")
        poison = [[1, 0, 0], [1, 1, 1]]
        assert_refused(
            ValueError, "got 4", lambda n: jt.sequence_mask(n, 3), lengths, poisoned=poison
        )
        assert_refused(ValueError, "got 4", lambda s: jt.pool(array([1, 2]), s, 3), lengths)
        assert_refused(ValueError, "got 4", lambda d: jt.fill_padded(d, 1.0, (3, 3)), lengths)

    def test_a_shape_that_would_abort_the_process(self):
        with pytest.raises(ValueError, match="zeros: .*bytes"):
            jt.zeros((2**40, 2**40))


class TestGradients:
    @pytest.mark.parametrize("limit", [jt.clamp, jt.maximum])
    def test_a_limited_element_gets_zero_not_nan(self, limit):
        assert gradient(lambda x: jt.sqrt(limit(x, 0)), array([-1, 4])).tolist() == [0, 0.25]

    @pytest.mark.parametrize("zero", [0.0, 0, np.zeros(3, "float32")])
    def test_zeroth_power(self, zero):
        assert gradient(lambda x: jt.pow(x, zero), array([0, 2, -1])).tolist() == [0, 0, 0]

    def test_kinks(self):
        assert gradient(jt.abs, array([0, -1])).tolist() == [0, -1]
        assert gradient(lambda x: jt.clamp(x, 0, 1), array([0, 1, 2])).tolist() == [1, 1, 0]
        assert gradient(lambda x: jt.maximum(x, 1), array([1])).tolist() == [0.5]
        ties = array([3, 1, 3])
        assert gradient(jt.max, ties).tolist() == [0.5, 0, 0.5]
        assert gradient(lambda x: jt.max_with_indices(x, 0)[0], ties).tolist() == [1, 0, 0]
        assert gradient(jt.float_ops.float_max, ties).tolist() == [1, 0, 0]

    @pytest.mark.parametrize(
        "reduce",
        [jt.sum, jt.mean, jt.var, jt.max, jt.min, jt.logsumexp, jt.softmax, jt.log_softmax],
    )
    @pytest.mark.parametrize("junk", [nan, inf, -inf])
    def test_padding_reaches_no_result_and_no_gradient(self, reduce, junk):
        mask = np.array([[True, True, False], [False] * 3])
        clean = array([[1, 3, 0], [0, 0, 0]])
        dirty = jnp.where(mask, clean, junk)

        def call(x):
            return reduce(x, 1, where=mask)

        np.testing.assert_array_equal(call(dirty), call(clean))
        np.testing.assert_array_equal(gradient(call, dirty), gradient(call, clean))
        assert (gradient(call, dirty)[~mask] == 0).all()

    def test_requires_grad(self):
        x = array([1, 2, 3])
        assert gradient(lambda v: jt.full_like(x, v), 2.0) == 0
        assert gradient(lambda v: jt.full_like(x, v, requires_grad=True), 2.0) == 3
        assert gradient(lambda x: jt.from_data(x, requires_grad=False), x).tolist() == [0] * 3
        assert gradient(lambda x: jt.from_data([x[0], 1.0, x[0]]), x).tolist() == [2, 0, 0]
        with pytest.raises(ValueError, match="requires_grad=True needs a float"):
            jt.zeros(2, "int32", None, True)

    def test_is_require_grad_sees_through_jit(self):
        probe = jax.jit(lambda x, y: jnp.where(jt.float_ops.float_is_require_grad(x), y, 0))
        assert probe(2.0, 5.0) == 0
        assert jax.value_and_grad(probe, 0)(2.0, 5.0)[0] == 5
        assert jax.value_and_grad(probe, 1)(2.0, 5.0)[0] == 0


class TestMeanings:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    @pytest.mark.parametrize("shape", [(8,), (8192,), (300, 700), (2, 5000), (5000, 2)])
    def test_nan_propagates_through_extremes(self, shape, dtype):
        x = np.random.default_rng(0).integers(-9, 9, shape).astype("float32")
        x.flat[[1, 2]], x.flat[[5, x.size // 2, x.size - 2]] = [inf, -inf], nan
        on_device = jnp.asarray(x, dtype)
        for axis in (None, *range(x.ndim)):
            for name in ("max", "min", "argmax", "argmin"):
                result = getattr(jt, name)(on_device, axis)
                np.testing.assert_array_equal(result.tolist(), getattr(np, name)(x, axis))
        assert np.isnan(jt.pool(on_device.ravel(), np.ones(x.size, "int32"), 1, how="max").item())

    def test_nothing_selected(self):
        x, nothing = array([1, 2]), np.zeros(2, bool)
        wanted = {jt.sum: 0, jt.mean: 0, jt.var: 0, jt.max: -inf, jt.min: inf, jt.argmax: -1}
        wanted |= {
            jt.argmin: -1,
            jt.logsumexp: -inf,
            jt.softmax: [0, 0],
            jt.log_softmax: [-inf] * 2,
        }
        for function, value in wanted.items():
            assert_gives(value, lambda x, m, f=function: f(x, where=m), x, nothing)
        assert_gives(-inf, lambda x: jt.max(x, where=nothing[:0]), x[:0])
        with pytest.raises(ValueError, match="argmax: x must have elements"):
            jt.argmax(x[:0])

    def test_infinite_scores(self):
        row = array([-inf, -inf])
        for function, value in [(jt.softmax, [0, 0]), (jt.log_softmax, row), (jt.logsumexp, -inf)]:
            assert_gives(value, function, row)
            assert np.isfinite(gradient(function, row)).all()
        assert_gives(inf, jt.logsumexp, array([inf, 200]))
        assert_gives(1, lambda x: jt.argmax(x, where=np.array([False, True])), row)

    def test_variance_needs_more_elements_than_the_correction(self):
        mask = np.tri(3, 2, -1, bool)
        x = array([[1, 3]] * 3)
        assert_gives([0, nan, 2], lambda x: jt.var(x, 1, where=mask, correction=1), x)

    @pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
    @pytest.mark.parametrize(("low", "high"), [(1000, 1008), (0, 1), (-1, 0), (-6e4, 6e4)])
    def test_uniform_draws_stay_in_their_interval(self, dtype, low, high):
        draws = np.asarray(jt.rand(KEY, 10**6, low=low, high=high, dtype=dtype), float)
        assert low <= draws.min() < draws.max() < high
        assert draws.mean() == pytest.approx((low + high) / 2, abs=(high - low) / 7)

    def test_extreme_uniform_intervals(self):
        assert jt.rand(KEY, 10**6, low=1000, high=1001).max() < 1001
        draws = np.asarray(jt.rand(KEY, 1000, low=-3e38, high=3e38), float)
        assert 400 < (draws < 0).sum() < 600

    def test_indices_smaller_than_the_array_follow_torch(self, torch):
        x, i, v = torch.arange(12.0).reshape(3, 4), torch.tensor([[3, 0], [1, 1]]), torch.ones(3, 3)
        assert_gives(x.gather(1, i), lambda: jt.gather(x, i, 1))
        assert_gives(x.scatter_add(1, i, v), lambda: jt.scatter_add(x, i, v, 1))
        for size, chunks in [(6, 4), (0, 3), (2, 5), (9, 3)]:
            wanted = [len(piece) for piece in torch.arange(size).chunk(chunks)]
            assert [len(piece) for piece in jt.chunk(np.arange(size), chunks)] == wanted
