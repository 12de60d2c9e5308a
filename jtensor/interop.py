"""Functions that answer in the caller's own framework: NumPy, PyTorch, TensorFlow or JAX."""

import contextlib
import sys
from typing import Any

import jax
import numpy as np

from jtensor._arguments.arrays import as_scalar
from jtensor._arguments.dtypes import parse_dtype
from jtensor._arguments.errors import wrong_type
from jtensor._arguments.foreign import is_tensorflow, is_torch
from jtensor._arguments.host import ARRAY_TYPES, host_array, host_cast, on_host
from jtensor._arguments.types import ArrayLike, DTypeLike, Operand
from jtensor._ops import creation

__all__ = ["convert_like", "full_like", "ones_like", "zeros_like"]


def zeros_like(tensor: ArrayLike, dtype: DTypeLike | None = None) -> Any:
    r"""Make zeros of a tensor's shape, in its framework and on its device.

    .. math:: y_{i_1, \ldots, i_n} = 0

    The result has the tensor's dtype unless ``dtype`` is given. Outside JAX, 64-bit dtypes stay.

    Raises:
        ValueError: ``tensor`` is not a NumPy, PyTorch, TensorFlow or JAX tensor. The exception is
            a ``TypeError`` too.

    Example:
        >>> interop.zeros_like(np.array([[0, 1], [2, 3]]))
        array([[0, 0],
               [0, 0]])
    """
    return full_like(tensor, 0, dtype)


def ones_like(tensor: ArrayLike, dtype: DTypeLike | None = None) -> Any:
    r"""Make ones of a tensor's shape, in its framework and on its device.

    .. math:: y_{i_1, \ldots, i_n} = 1

    The result has the tensor's dtype unless ``dtype`` is given. Outside JAX, 64-bit dtypes stay.

    Example:
        >>> interop.ones_like(np.arange(2), "float64")
        array([1., 1.])
    """
    return full_like(tensor, 1, dtype)


def full_like(tensor: ArrayLike, fill_value: Operand, dtype: DTypeLike | None = None) -> Any:
    r"""Make a constant of a tensor's shape, in its framework and on its device.

    .. math:: y_{i_1, \ldots, i_n} = c

    The result has the tensor's dtype unless ``dtype`` is given. Outside JAX, 64-bit dtypes stay.
    ``fill_value`` is a scalar, converted once. No gradient reaches either argument.

    Raises:
        ValueError: The dtype cannot hold the value.

    Example:
        >>> interop.full_like(np.arange(2), 2**40)
        array([1099511627776, 1099511627776])
    """
    _require_tensor(tensor, "tensor")
    if isinstance(tensor, jax.Array):
        return creation.full_like(tensor, fill_value, dtype)
    dtype = parse_dtype(tensor.dtype, "tensor's dtype") if dtype is None else parse_dtype(dtype)
    scalar = on_host(as_scalar(fill_value, "fill_value"), "fill_value")
    value = _hand_over(host_cast(scalar, dtype, "fill_value"), tensor)
    if is_torch(tensor):
        return value.new_empty(tensor.shape).copy_(value)
    if is_tensorflow(tensor):
        tensorflow = sys.modules["tensorflow"]
        with _on_device_of(tensor):
            return tensorflow.fill(tensorflow.shape(tensor), value)
    return np.full(tensor.shape, value)


def convert_like(x: ArrayLike, reference: ArrayLike) -> Any:
    r"""Copy an array into the framework of another, keeping its own dtype.

    The result has the shape of ``x``. ``reference`` gives the framework and, for PyTorch and
    TensorFlow, the device. Gradients pass only from JAX to JAX.

    Raises:
        TypeError: An argument is not an array, or a traced ``x`` would leave JAX.

    Example:
        >>> interop.convert_like(jnp.arange(2), np.zeros(1))
        array([0, 1], dtype=int32)
    """
    _require_tensor(x, "x")
    _require_tensor(reference, "reference")
    if isinstance(reference, jax.Array):
        return creation.from_data(x)
    return _hand_over(host_array(x, "x").copy(), reference)


def _require_tensor(value: Any, name: str) -> None:
    known = isinstance(value, jax.Array | np.ndarray | np.generic) or is_tensorflow(value)
    if not known and not (is_torch(value) and not value.is_nested):
        raise wrong_type(name, ARRAY_TYPES, value)


def _on_device_of(tensor: Any) -> Any:
    device = tensor.device
    return sys.modules["tensorflow"].device(device) if device else contextlib.nullcontext()


def _hand_over(values: np.ndarray, reference: Any) -> Any:
    """Give an array that nothing else holds to the framework of ``reference``."""
    if is_torch(reference):
        torch = sys.modules["torch"]
        # Through bytes, since torch.from_numpy knows no bfloat16 or float8.
        flat = torch.empty(values.size, dtype=getattr(torch, values.dtype.name), device="cpu")
        flat.view(torch.uint8).numpy()[:] = values.reshape(-1).view(np.uint8)
        return flat.reshape(values.shape).to(reference.device)
    if is_tensorflow(reference):
        with _on_device_of(reference):
            return sys.modules["tensorflow"].constant(values)
    return values
