"""The examples of the five reference pages, with their values."""

import inspect

import jax
import numpy as np
import pytest

import jtensor as jt


def test_lucid_full_like():
    scores = jt.randn(jax.random.key(0), (4, 8))
    mask = jt.full_like(scores, float("-inf"))
    assert mask.shape == (4, 8)
    assert np.isneginf(mask).all()
    assert jt.full_like(jt.randn(jax.random.key(0), (2, 3)), -1.0).tolist() == [[-1] * 3] * 2
    assert jt.full_like(jt.arange(2), 2.5, dtype="float32").tolist() == [2.5, 2.5]
    weights = jt.softmax(jt.where(np.tri(4, 8, dtype=bool), scores, mask))
    np.testing.assert_array_equal(weights > 0, np.tri(4, 8))


@pytest.mark.parametrize("framework", ["numpy", "tensorflow", "torch"])
def test_fastestimator_zeros_like(request, framework):
    module = np if framework == "numpy" else request.getfixturevalue(framework)
    make = getattr(
        module, {"numpy": "array", "tensorflow": "constant", "torch": "tensor"}[framework]
    )
    tensor = make([[0, 1], [2, 3]])
    for zeros_like, result_type in [
        (jt.zeros_like, jax.Array),
        (jt.interop.zeros_like, type(tensor)),
    ]:
        for dtype, kind in [(None, "i"), ("float32", "f")]:
            result = zeros_like(tensor, dtype=dtype)
            assert isinstance(result, result_type)
            assert np.asarray(result).dtype.kind == kind
            assert np.asarray(result).tolist() == [[0, 0], [0, 0]]
        with pytest.raises(ValueError, match="zeros_like: tensor must be"):
            zeros_like([[0, 1], [2, 3]])


def test_tensorflow_fill():
    assert jt.fill([2, 3], 9).tolist() == [[9, 9, 9], [9, 9, 9]]
    assert jt.fill(jt.add(np.array([1, 2]), 1), 9).shape == (2, 3)
    assert len(jax.jit(lambda: jt.fill([1000, 1000], 9)).lower().compile().as_text()) < 10_000
    with pytest.raises(TypeError, match="fill: dims .*fill_padded"):
        jax.jit(jt.fill)(np.array([2, 3]), 9)
    for dims, value in [(3, 9), ([[2, 3]], 9), ([2], [9, 9]), ([2], np.ones(1)), ([2.0], 9)]:
        with pytest.raises(ValueError, match="^fill: "):
            jt.fill(dims, value)


def test_paddle_pad_constant_like():
    x = np.arange(36, dtype="float32").reshape(2, 3, 2, 3)
    y = np.arange(35, 44, dtype="float32").reshape(1, 3, 1, 3)
    blank = [0, 0, 0]
    assert jt.pad_constant_like(x=x, y=y, pad_value=0.0).tolist() == [
        [[[35, 36, 37], blank], [[38, 39, 40], blank], [[41, 42, 43], blank]],
        [[blank, blank]] * 3,
    ]
    named = jax.jit(lambda y: jt.pad_constant_like(x, y, name="to_canvas")).lower(y)
    assert "to_canvas" in named.as_text(debug_info=True)
    with pytest.raises(ValueError, match="rank"):
        jt.pad_constant_like(x, y[0])


def test_burn_has_83_methods_in_its_own_argument_order():
    assert sum(name.startswith("float_") for name in jt.float_ops.__all__) == 83
    for name, order in {
        "float_gather": "dim tensor indices",
        "float_scatter": "dim tensor indices value",
        "float_select_assign": "tensor dim indices value",
        "float_narrow": "tensor dim start length",
        "float_chunk": "tensor chunks dim",
        "float_repeat": "tensor dim times",
    }.items():
        assert list(inspect.signature(getattr(jt.float_ops, name)).parameters) == order.split()
