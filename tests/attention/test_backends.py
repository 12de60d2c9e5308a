"""The shared tests, on the back ends that run anywhere. ``hopper/`` runs them on the flash kernel."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from attention_cases import CASES, CHECKS, PACKED, Case, Setup, check_case, runs
from jax.sharding import AxisType
from meshes import make_mesh

import jtensor as jt

QUICK = ["packed", "functions"]


@pytest.fixture(params=["one tile a step", pytest.param("groups of tiles", marks=pytest.mark.slow)])
def tiled(request):
    """On a mesh, a CPU takes the accelerators' tiles."""
    if request.param == "one tile a step":
        return Setup("tiled")
    return Setup("tiled", mesh=make_mesh(AxisType.Auto, (2, 2), ("d", "e")))


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=() if each in QUICK else pytest.mark.slow) for each in CASES]
)
def test_tiled_matches_dense(tiled, name):
    check_case(tiled, name)


@pytest.mark.parametrize("check", CHECKS)
def test_tiled_with_extreme_values(tiled, check):
    check(tiled)


@pytest.mark.parametrize("check", CHECKS[:2])
def test_dense_with_extreme_values(check):
    check(Setup("dense"))


def test_a_nan_cotangent_stays_in_its_sequence(tiled):
    clean = tiled.operands(CASES["packed"])
    dirty = [each.copy() for each in clean]
    dirty[3][0, 200] = np.nan
    found, wanted = tiled.run(CASES["packed"], dirty), tiled.reference(CASES["packed"], clean)
    tiled.assert_close(*([each[PACKED != 3] for each in side[2:5]] for side in (found, wanted)))
    assert np.isnan(found[4][0, 73:201]).all()


@pytest.mark.slow
def test_hidden_keys_may_hold_anything(tiled):
    """As the unwritten end of a cache does, or keys behind a mask or a bias of -inf."""
    for name, hidden in [("cache", np.s_[:, 153:]), ("arrays", np.s_[:, 3::7])]:
        clean = tiled.operands(CASES[name])
        dirty = [each.copy() for each in clean]
        dirty[1][hidden] = dirty[2][hidden] = np.nan
        tiled.assert_close(tiled.run(CASES[name], dirty), tiled.reference(CASES[name], clean))


@pytest.mark.slow
def test_a_bias_that_is_huge_for_all_keys_keeps_the_gradients(tiled):
    case = CASES["arrays by key"]
    case = replace(case, trained={"bias": np.full_like(case.trained["bias"], -1e30)})
    operands = tiled.operands(case)
    tiled.assert_close(tiled.run(case, operands), tiled.reference(case, operands))


@pytest.mark.slow
def test_one_program_serves_long_rows_of_short_and_of_long_sequences(tiled):
    """A CPU chooses the size of its tiles as it runs, and a mesh takes several tiles a step."""
    short = np.stack([runs(*enumerate([100] * 21), (0, 37))] * 2)
    long = np.stack([runs((1, 1800), (0, 30), (1, 200), (2, 107)), runs((0, 7), (3, 2130))])
    # The ids 1 and 4276 collide in the table that bounds their keys.
    colliding = np.stack([runs((1, 100), (2, 1937), (4276, 100))] * 2)
    for ids in (short, long, colliding):
        case = Case(2137, 2, 1, {"segments": ids, "causal": True, "mask": all_but_a_hole})
        operands = tiled.operands(case, keys=2137)
        tiled.assert_close(tiled.run(case, operands), tiled.reference(case, operands))


def all_but_a_hole(row, head, i, j):
    return (i < 1000) | (j < 200) | (j > 900)


@pytest.mark.parametrize(("implementation", "dtype"), [("tiled", "float16"), ("dense", "bfloat16")])
def test_half_precision_is_rounded_once_on_cpu(implementation, dtype):
    setup = Setup(implementation, dtype)
    operands = setup.operands(CASES["packed"])
    with jax.default_device(jax.devices("cpu")[0]):
        found, wanted = (run(CASES["packed"], operands) for run in (setup.run, setup.reference))
    assert jt.attention(*(each[:, :2] for each in operands[:3])).dtype == jnp.dtype(dtype)
    for actual, target in zip(found[:5], wanted[:5], strict=True):
        np.testing.assert_allclose(actual, target, 0.51 * float(jnp.finfo(dtype).eps), 1e-5)


@jax.numpy_dtype_promotion("standard")
def test_bfloat16_products_are_as_accurate_as_jaxs_own():
    rng = np.random.default_rng(0)
    *operands, cotangent = (
        jnp.asarray(rng.normal(size=(1, 300, 2, 16)), "bfloat16") for _ in range(4)
    )

    def results(attend, dtype):
        def run(cotangent, *operands):
            output, pull_back = jax.vjp(attend, *operands)
            return jnp.stack([output, *pull_back(cotangent)]).astype("float32")

        return jax.jit(run)(*(each.astype(dtype) for each in (cotangent, *operands)))

    exact = results(jax.nn.dot_product_attention, "float32")
    ours, theirs = (
        np.square(results(attend, "bfloat16") - exact).mean((1, 2, 3, 4)) ** 0.5
        for attend in (jt.attention, jax.nn.dot_product_attention)
    )
    assert (ours < 1.1 * theirs).all()


@pytest.mark.slow
def test_results_for_parts_of_the_keys_merge():
    setup, case = Setup("tiled"), CASES["packed"]
    query, key, value, cotangent, _ = setup.operands(case)

    def in_parts(query, key, value):
        outputs, logsumexps = zip(*(
            jt.attention(query, key[:, part], value[:, part], PACKED, key_segments=PACKED[:, part], causal=True, offset=-part.start, return_logsumexp=True)
            for part in (slice(0, 150), slice(150, 301))
        ), strict=True)  # fmt: skip
        return (jt.softmax(jnp.stack(logsumexps), 0)[..., None] * jnp.stack(outputs)).sum(0)

    def whole(query, key, value):
        return jt.attention(query, key, value, PACKED, causal=True, implementation="dense")

    def step(function):
        result, pull_back = jax.vjp(function, query, key, value)
        return result, pull_back(cotangent)

    setup.assert_close(
        *(jax.device_get(jax.jit(step, static_argnums=0)(f)) for f in (in_parts, whole))
    )
