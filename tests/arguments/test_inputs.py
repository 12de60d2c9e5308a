"""Foreign input as it really comes: the values arrive intact, or the error says why not."""

import enum
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

VALUES = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]


def assert_arrives(tensor, wanted=VALUES, dtype=None):
    for result in (jt.from_data(tensor), jt.reshape(tensor, np.shape(wanted))):
        assert result.tolist() == wanted
        assert dtype is None or result.dtype == jnp.dtype(dtype)
    assert jt.zeros_like(tensor).shape == np.shape(wanted)


def assert_not_an_array(value, match=""):
    with pytest.raises(TypeError, match=f"^sum: x must .*{match}") as caught:
        jt.sum(value)
    assert isinstance(caught.value, ValueError)


def test_numpy_in_any_state():
    plain = np.array(VALUES, "float32")
    frozen = plain.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + plain.tobytes(), "float32", offset=1).reshape(2, 3)
    for array in (frozen, unaligned, plain.astype(">f4"), np.asfortranarray(plain)):
        assert_arrives(array, dtype="float32")
    assert_arrives(plain[::-1, ::2], [[4, 6], [1, 3]])
    assert_arrives(np.broadcast_to(np.int16(2), 2), [2, 2], "int16")
    assert_arrives(np.array([50256, 11], ">i8"), [50256, 11], jax.dtypes.canonicalize_dtype(int))
    assert_arrives(np.array([7], np.longlong), [7])
    assert_arrives(plain.astype(jnp.float8_e4m3fn), dtype="float8_e4m3fn")
    assert jt.gather(plain[0], np.array([2, 0], ">u2")[::-1], 0).tolist() == [1, 3]


@pytest.mark.parametrize(
    "call",
    [
        jt.from_data,
        jt.detach,
        lambda x: jt.to_device(x, "cpu"),
        lambda x: jt.astype(x, "float32"),
        lambda x: jt.pad_stack([x]).data,
        lambda x: jt.interop.convert_like(x, jnp.zeros(1)),
    ],
)
def test_a_later_write_never_shows(call):
    # JAX shares memory only with arrays aligned to 64 bytes.
    memory = np.ones(100_064, "float32")
    source = memory[-memory.ctypes.data % 64 // 4 :][:100_000]
    result = call(source)
    source[:] = 2
    assert (np.asarray(result) == 1).all()


def test_a_write_after_tracing_never_shows():
    source = np.ones(3, "float32")
    function = jax.jit(lambda x: jt.add(x, source))
    traced = function.trace(1.0)
    source[:] = 5
    assert traced.lower().compile()(1.0).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "leave", [jt.into_data, jt.float_ops.float_into_data, jt.float_ops.float_to_data]
)
def test_into_data_is_a_writable_copy(leave):
    x = jnp.ones(3)
    leave(x)[:] = 7
    assert leave(x).tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match=f"^{leave.__name__}: .*host"):
        jax.jit(leave)(x)


def test_float_shape():
    assert jt.float_ops.float_shape(np.zeros((2, 0, 3))) == (2, 0, 3)


@pytest.mark.parametrize(
    "value",
    [[1.0], 3.0, "text", None, {}, np.array(["a"]), np.array([None]), np.ma.array([1], mask=[1])],
)
def test_anything_else_is_refused(value):
    assert_not_an_array(value)


def test_a_refusal_says_what_else_the_argument_takes():
    with pytest.raises(TypeError, match="^add: y must be a number or a JAX"):
        jt.add(1, "2")
    with pytest.raises(TypeError, match="^from_data: data must be a list, a number or a JAX"):
        jt.from_data("2")


def test_random_keys_are_not_data():
    assert_not_an_array(jax.random.key(0), "key")


@pytest.mark.usefixtures("x32")
def test_lists_keep_their_numbers():
    class Token(enum.IntEnum):
        END = 3

    assert jt.from_data([(1, Token.END), np.array([3, 4]), range(2)]).tolist() == [
        [1, 3],
        [3, 4],
        [0, 1],
    ]
    assert jt.from_data([2**31 - 1, 1.0], "int32").tolist() == [2**31 - 1, 1]
    assert jt.from_data([2**100, -1], "float32").tolist() == [2.0**100, -1]
    assert jt.from_data([[], []]).shape == (2, 0)
    assert jt.from_data([True, False]).dtype == bool
    assert jt.full(1, Token.END).tolist() == [3]
    for lossy in ([2**63, -1], [2**31], [10**400, 0.5]):
        with pytest.raises(ValueError, match="from_data: data must fit"):
            jt.from_data(lossy)
    for ragged in ([[1], [2, 3]], [[1], 2], [1, [2]]):
        with pytest.raises(ValueError, match="rectangular"):
            jt.from_data(ragged)


def test_a_64_bit_jax_array_is_checked_once_x64_is_off():
    with jax.enable_x64(True):
        wide = jnp.array([2**40])
    with jax.enable_x64(False), pytest.raises(ValueError, match="1099511627776"):
        jt.sum(wide)


def test_torch_in_any_state(torch):
    plain = torch.tensor(VALUES)
    for tensor in (torch.nn.Parameter(plain), plain.T.contiguous().T, plain.to_sparse()):
        assert_arrives(tensor, dtype="float32")
    for name in ("bfloat16", "float16", "float8_e4m3fn"):
        assert_arrives(plain.to(getattr(torch, name)).T.contiguous().T, dtype=name)
    assert_arrives(torch.nn.Parameter(plain.bfloat16())[:, ::2] * 1, [[1, 3], [4, 6]])
    assert_arrives(torch.tensor([1 + 2j]).conj(), [1 - 2j])
    assert_arrives(torch.tensor([1 + 2j]).conj().imag, [-2])
    assert_arrives(torch.tensor(2).expand(2), [2, 2])
    result = jt.from_data(plain)
    plain.zero_()
    assert result.tolist() == VALUES
    assert jt.zeros(torch.Size([2]), torch.bfloat16).dtype == jnp.bfloat16
    assert jt.fill(torch.tensor([2]), torch.tensor(1.5, requires_grad=True)).tolist() == [1.5] * 2


@pytest.mark.usefixtures("x32")
def test_torch_that_cannot_arrive(torch):
    with warnings.catch_warnings(action="ignore"):
        quantized = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
        nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
    for tensor in (torch.ones(2, device="meta"), quantized, nested):
        assert_not_an_array(tensor, "meta, nested, quantized")
    with pytest.raises(ValueError, match="4294967301"):
        jt.from_data(torch.tensor([2**32 + 5]))
    with pytest.raises(ValueError, match="300"):
        jt.full(2, torch.tensor(300), "uint8")


def test_tensorflow_in_any_state(tensorflow):
    tf = tensorflow
    variable = tf.Variable(VALUES)
    assert_arrives(tf.constant(VALUES, tf.bfloat16), dtype="bfloat16")
    assert_arrives(variable, dtype="float32")
    result = jt.from_data(variable)
    variable.assign(variable * 0)
    assert result.tolist() == VALUES
    assert jt.zeros(variable.shape, tf.float16).dtype == np.float16
    assert jt.fill(tf.shape(variable), tf.constant(9)).tolist() == [[9] * 3] * 2
    for tensor in (tf.constant(["a"]), tf.ragged.constant([[1], []]), tf.sparse.from_dense([1])):
        assert_not_an_array(tensor)
    symbolic = tf.function(lambda x: assert_not_an_array(x, "symbolic"), autograph=False)
    symbolic(tf.ones(2))


def test_import_loads_no_framework_and_starts_no_backend():
    # JAX refuses to change the device count once a backend has started.
    script = (
        "import sys, jtensor, jax; jax.config.update('jax_num_cpu_devices', 3);"
        "jtensor.zeros_like(jtensor.from_data([1]), 'float32');"
        "print(jax.device_count('cpu'), 'torch' in sys.modules, 'tensorflow' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.stdout.split() == ["3", "False", "False"], output.stderr
