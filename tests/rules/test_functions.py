"""Every function against its oracle, eagerly and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import CASES, CORE, SHAPE, WIDTH
from harness import (
    as_tuple,
    assert_matches,
    compilations,
    dtypes_of,
    each_case,
    expected,
    is_inexact,
    make_inputs,
    widen,
)

import jtensor as jt


@each_case(CORE)
def test_eager_jit_and_vmap_in_one_dtype(case):
    assert_right_eagerly_and_transformed(case, dtypes_of(case)[:1])


@pytest.mark.slow
@pytest.mark.every_dtype
@each_case(CASES)
def test_eager_jit_and_vmap_in_the_other_dtypes(case):
    assert_right_eagerly_and_transformed(case, dtypes_of(case)[case in CORE :])


def assert_right_eagerly_and_transformed(case, dtypes):
    batches = {d: [make_inputs(case, d, seed=seed) for seed in (0, 1)] for d in dtypes}

    # One program for all dtypes keeps the suite's compile time down.
    @jax.jit
    def transformed(batches):
        return {
            dtype: (case.call(*first), jax.vmap(case.call)(*map(jnp.stack, pairs(first, second))))
            for dtype, (first, second) in batches.items()
        }

    def pairs(first, second):
        return zip(first, second, strict=True)

    for dtype, (jitted, mapped) in transformed(batches).items():
        first, second = (expected(case, inputs) for inputs in batches[dtype])
        assert_matches(case, case.call(*jax.device_put(batches[dtype][0])), first, dtype)
        assert_matches(case, jitted, first, dtype)
        assert_matches(case, mapped, tuple(map(np.stack, pairs(first, second))), dtype)


@pytest.mark.slow
@pytest.mark.every_dtype
@each_case(CASES)
def test_empty_and_0d_arrays(case):
    shapes = [(0, WIDTH)] * (not case.needs_rows) + [()] * case.any_rank + [(3, WIDTH)]
    for shape in shapes:
        inputs = make_inputs(case, shape=shape)
        assert_matches(case, case.call(*inputs), expected(case, inputs))


@pytest.mark.slow
@each_case(CORE)
def test_scan_and_strictly_checked(case):
    inputs = make_inputs(case)
    scanned = jt.checked(lambda *xs: jax.lax.map(lambda x: case.call(*x), xs), strict=True)
    wanted = tuple(result[None] for result in expected(case, inputs))
    assert_matches(case, scanned(*(x[None] for x in inputs)), wanted)


@each_case(CORE)
def test_new_values_compile_nothing(case):
    first, second = (jax.device_put(make_inputs(case, seed=seed)) for seed in (0, 1))
    case.call(*first)
    with compilations() as compiled:
        results = case.call(*second)
    assert compiled == []
    for result in as_tuple(results):
        shared = result.unsafe_buffer_pointer() in [x.unsafe_buffer_pointer() for x in second]
        assert shared == (case.name == "ensure")  # It returns its argument itself.


def _differentiable(case):
    gives_floats = case.dtypes.split()[0] not in ("bool", "index", "int8")
    return gives_floats and any(map(is_inexact, make_inputs(case)))


@each_case([case for case in CORE if _differentiable(case)])
def test_derivatives_in_float32(case):
    assert_derivatives_match_differences_of_the_oracle(case, ["float32"])


@pytest.mark.slow
@pytest.mark.every_dtype
@each_case([case for case in CASES if _differentiable(case)], burn=pytest.mark.once)
def test_derivatives_in_the_other_dtypes(case):
    dtypes = [d for d in dtypes_of(case) if jnp.issubdtype(jnp.dtype(d), jnp.floating)]
    assert_derivatives_match_differences_of_the_oracle(case, dtypes[case in CORE :])


def assert_derivatives_match_differences_of_the_oracle(case, dtypes):
    problems = {dtype: _derivative_problem(case, dtype) for dtype in dtypes}

    def forward_mode(loss, floats, directions):
        return None if case.reverse_only else jax.jvp(loss, (floats,), (directions,))[1]

    @jax.jit
    def derivatives(arguments):
        return {
            dtype: (jax.grad(loss)(floats), forward_mode(loss, floats, directions))
            for dtype, (floats, directions) in arguments.items()
            for loss in [problems[dtype][0]]
        }

    found = derivatives({dtype: problem[1] for dtype, problem in problems.items()})
    for dtype, (gradients, forward) in found.items():
        _, (_, directions), slopes = problems[dtype]
        tolerance = max(4 * float(jnp.finfo(jnp.dtype(dtype)).eps), 2e-5)
        scale = 1 + sum(np.abs(widen(g)).sum() for g in gradients)
        for gradient, direction, slope in zip(gradients, directions, slopes, strict=True):
            assert np.sum(widen(gradient) * widen(direction)) == pytest.approx(
                slope, abs=tolerance * scale / 4
            )
        if not case.reverse_only:
            assert float(forward) == pytest.approx(sum(slopes), abs=tolerance * scale)


def _derivative_problem(case, dtype):
    """A scalar loss, its float arguments with directions, and the oracle's slope along each."""
    rng, inputs = np.random.default_rng(0), make_inputs(case, dtype)
    places = [i for i, x in enumerate(inputs) if is_inexact(x)]
    directions = [np.asarray(rng.choice([-1, 1], inputs[i].shape), inputs[i].dtype) for i in places]
    first = expected(case, inputs)[0]
    finite = np.isfinite(first)
    weights = np.asarray(rng.integers(1, 5, first.shape) / 4, np.float32)

    def loss(floats):
        merged = dict(enumerate(inputs)) | dict(zip(places, floats, strict=True))
        result = as_tuple(case.call(*merged.values()))[0].astype("float32")
        return jnp.sum(jnp.where(finite, result, 0) * weights)

    def oracle_loss(place, step):
        moved = [widen(x) + step if i == place else x for i, x in enumerate(inputs)]
        return np.sum(np.where(finite, expected(case, moved)[0], 0) * weights)

    slopes = [
        0 if case.constant else (oracle_loss(i, 1e-6 * d) - oracle_loss(i, -1e-6 * d)) / 2e-6
        for i, d in zip(places, map(widen, directions), strict=True)
    ]
    return loss, ([inputs[i] for i in places], directions), slopes


def test_a_first_eager_call_compiles_one_kernel():
    x, i = jax.device_put((np.ones((5, 7), "float32"), np.zeros((5, 7), "int32")))
    for call in [
        lambda: jt.full_like(x, 2.5),
        lambda: jt.pad_constant_like(x, i),
        lambda: jt.scatter_add(x, i, x, 1),
        lambda: jt.clamp(x, 0, 1),
        lambda: jt.astype(i, "uint8"),
        lambda: jt.zeros((*SHAPE, 3)),
    ]:
        with compilations() as compiled:
            call()
        assert len(compiled) == 1
