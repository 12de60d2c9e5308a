"""`jtensor.interop` answers in the caller's framework."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jtensor import interop


@pytest.fixture(params=["numpy", "torch", "tensorflow"])
def make(request):
    if request.param == "numpy":
        return np.array
    module = request.getfixturevalue(request.param)
    return module.tensor if request.param == "torch" else module.constant


def values(tensor):
    return interop.convert_like(tensor, np.zeros(0))


def test_constants_keep_framework_and_64_bits(make):
    tensor = make(np.arange(4).reshape(2, 2))
    for result, wanted in [
        (interop.zeros_like(tensor), 0),
        (interop.ones_like(tensor), 1),
        (interop.full_like(tensor, 2**62 + 1), 2**62 + 1),
    ]:
        assert (type(result), result.dtype) == (type(tensor), tensor.dtype)
        assert np.asarray(result).tolist() == [[wanted] * 2] * 2


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2,)])
def test_any_dtype_and_shape(make, dtype, shape):
    result = values(interop.ones_like(make(np.zeros(shape, "float32")), dtype))
    assert (result.dtype, result.tolist()) == (jnp.dtype(dtype), np.ones(shape).tolist())


def test_a_value_that_does_not_fit_is_refused(make):
    for value in (300, 2.5, jnp.asarray(-1)):
        with pytest.raises(ValueError, match="full_like: fill_value must fit uint8"):
            interop.full_like(make(np.zeros(2, "uint8")), value)


def test_convert_like_copies_both_ways(make):
    reference, x = make(np.zeros(1)), jnp.array([[1.5, 2], [3, 4]], "bfloat16").T
    converted = interop.convert_like(x, reference)
    assert type(converted) is type(reference)
    back = interop.convert_like(converted, x)
    assert (back.dtype, back.tolist()) == (x.dtype, [[1.5, 3], [2, 4]])


def test_jax_in_jax_out():
    assert jax.jit(interop.full_like)(jnp.zeros(2), 3).tolist() == [3, 3]


def test_torch_device_is_kept(torch):
    assert interop.zeros_like(torch.ones(2, device="meta")).device.type == "meta"


def test_inside_a_tensorflow_graph(tensorflow):
    signature = [tensorflow.TensorSpec([None], "int64")]
    function = tensorflow.function(lambda x: interop.full_like(x, 7), signature, autograph=False)
    assert function([1, 2, 3]).numpy().tolist() == [7, 7, 7]
