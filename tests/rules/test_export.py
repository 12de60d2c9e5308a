"""Every function through ``jax.export``: three platforms, serialised, and symbolic shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import CASES, CORE, ROWS, WIDTH
from harness import assert_matches, each_case, expected, make_inputs
from jax import export

import jtensor as jt

PLATFORMS = ["cpu", "cuda", "tpu"]


def round_trip(function, *arguments):
    exported = export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
    return export.deserialize(exported.serialize())


def symbolic(text, dtype="float32", **options):
    return jax.ShapeDtypeStruct(export.symbolic_shape(text, **options), jnp.dtype(dtype))


@pytest.mark.slow
@each_case(CASES, burn=pytest.mark.once)
def test_survives_serialisation(case):
    inputs = make_inputs(case)
    restored = round_trip(case.call, *inputs)
    assert_matches(case, restored.call(*inputs), expected(case, inputs))


@pytest.mark.slow
@each_case(CORE)
def test_symbolic_rows(case):
    (rows,) = export.symbolic_shape("rows")
    specs = [
        jax.ShapeDtypeStruct((rows, *x.shape[1:]) if x.shape[:1] == (ROWS,) else x.shape, x.dtype)
        for x in make_inputs(case)
    ]
    inputs = make_inputs(case, shape=(5, WIDTH))
    assert_matches(case, round_trip(case.call, *specs).call(*inputs), expected(case, inputs))


I = np.array([0, 2], "int32")  # noqa: E741
ALONG_A_SYMBOLIC_AXIS = {
    "select": (lambda x: jt.index_select(x, I, 0), lambda x: x[I]),
    "wrap": (lambda x: jt.gather(x, [-1, 7], 0, mode="wrap"), lambda x: x[[-1, 7 % len(x)]]),
    "clip": (lambda x: jt.gather(x, [-1, 70], 0, mode="clip"), lambda x: x[[0, -1]]),
    "fill": (lambda x: jt.gather(x, [1, 70], 0, mode="fill"), lambda x: [x[1], 0]),
    "add": (lambda x: jt.index_add(x, I, 1, 0), lambda x: x + np.isin(np.arange(len(x)), I)),
    "slice": (lambda x: jt.slice(x, [(1, -1)]), lambda x: x[1:-1]),
    "tail": (lambda x: jt.slice_assign(x, [slice(-1, None)], 0), lambda x: [*x[:-1], 0]),
    "narrow": (lambda x: jt.narrow(x, x.shape[0] - 2, 2, 0), lambda x: x[-2:]),
    "reflect": (
        lambda x: jt.pad(x, [(2, 9)], mode="reflect"),
        lambda x: np.pad(x, (2, 9), "reflect"),
    ),
    "multiple": (lambda x: jt.pad_to_multiple(x, 4, axis=0), lambda x: np.pad(x, (0, 3))),
    "like": (lambda x: jt.pad_constant_like(x, I), lambda x: np.pad(I, (0, len(x) - 2))),
    "mask": (lambda x: jt.sequence_mask(I, x.shape[0]), lambda x: np.arange(len(x)) < I[:, None]),
    "corner": (lambda x: jt.fill_padded([2], 1.0, x.shape)[0], lambda x: np.arange(len(x)) < 2),
    "size": (lambda x: jt.div(x, x.shape[0]), lambda x: x / len(x)),
    "var": (lambda x: jt.var(x, correction=1), lambda x: x.var(ddof=1)),
    "argmax": (jt.argmax, np.argmax),
    "positions": (lambda x: jt.positions(jt.ones_like(x, "int32")), lambda x: np.arange(len(x))),
    "attention": (
        lambda x: jt.attention_mask(jt.ones_like(x, "int32"), causal=True),
        lambda x: np.tri(len(x))[None],
    ),
}


@pytest.mark.parametrize("name", ALONG_A_SYMBOLIC_AXIS)
def test_along_a_symbolic_axis(name):
    function, oracle = ALONG_A_SYMBOLIC_AXIS[name]
    restored = round_trip(function, symbolic("n", constraints=["n >= 3"]))
    for size in (5, 9):
        x = np.arange(1, size + 1, dtype="float32") ** 2
        np.testing.assert_allclose(restored.call(x), oracle(x), rtol=1e-6)


def test_an_undecidable_size_asks_for_constraints():
    scope = export.SymbolicScope()
    with pytest.raises(ValueError, match=r"pad_constant_like: .*constraints=\['a >= b'\]"):
        round_trip(jt.pad_constant_like, symbolic("a", scope=scope), symbolic("b", scope=scope))


def test_a_bad_index_poisons_an_exported_program():
    restored = round_trip(lambda x, i: jt.index_select(x, i, 0), symbolic("n"), I)
    np.testing.assert_array_equal(restored.call(np.ones(2, "float32"), I), [1, np.nan])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_float32_matmul_asks_for_full_precision(platform):
    def lowered(**options):
        x = jnp.ones((4, 4), "float32")
        function = jax.jit(jax.value_and_grad(lambda x: jt.matmul(x, x, **options).sum()))
        text = export.export(function, platforms=[platform])(x).mlir_module()
        return [line for line in text.splitlines() if "stablehlo.dot_general" in line]

    assert ["precision = [HIGHEST, HIGHEST]" in line for line in lowered()] == [True] * 3
    assert not any("HIGHEST" in line for line in lowered(precision="default"))
    with jax.default_matmul_precision("bfloat16"):
        assert not any("HIGHEST" in line for line in lowered())


def wide_bitcasts_for_tpu(call):
    exported = export.export(jax.jit(call), platforms=["tpu"])(jax.random.key(0), np.ones(3))
    lines = exported.mlir_module().splitlines()
    return sum("bitcast_convert" in line and "64>" in line for line in lines)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "call",
    [
        lambda key, x: jt.rand(key, 3, low=x[0], high=9),
        lambda key, x: jt.bernoulli(key, 3, p=x),
        lambda _, x: jt.astype(x, "bfloat16"),
        lambda _, x: jt.full(3, x[0], "float16"),
        lambda _, x: jt.astype(jt.astype(x, "int64"), "bfloat16"),
    ],
)
def test_a_tpu_is_sent_no_64_bit_bitcast(call):
    assert wide_bitcasts_for_tpu(call) == 0


@pytest.mark.usefixtures("x64")
def test_randn_has_only_the_bitcasts_that_jax_puts_in_erf_inv():
    ours = wide_bitcasts_for_tpu(lambda key, _: jt.randn(key, 3))
    assert ours == wide_bitcasts_for_tpu(lambda _, x: jax.lax.erf_inv(x))
    assert ours < wide_bitcasts_for_tpu(lambda key, _: jax.random.normal(key, (3,)))
