"""Objects of PyTorch, TensorFlow and Flax, recognised without importing those."""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np

from jtensor._arguments.errors import ArgumentTypeError, error


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def is_tensorflow(value: object) -> bool:
    return any(_is_instance(value, "tensorflow", name) for name in ("Tensor", "Variable"))


def is_flax_variable(value: object) -> bool:
    return _is_instance(value, "flax.nnx", "Variable")


def is_data_loader(value: object) -> bool:
    return _is_instance(value, "torch.utils.data", "DataLoader")


def stacks_examples(loader: Any) -> bool:
    return loader.collate_fn is sys.modules["torch.utils.data"].default_collate


def has_known_shape(value: Any) -> bool:
    """Whether this is a foreign tensor whose shape can be had without its values."""
    if is_tensorflow(value):
        return value.shape.is_fully_defined()
    return is_torch(value) and not value.is_nested


def foreign_dtype_name(dtype: Any) -> str | None:
    if _is_instance(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.")
    return dtype.name if _is_instance(dtype, "tensorflow", "DType") else None


def foreign_values(tensor: Any, name: str) -> np.ndarray:
    """Read a tensor's values. The result may share its memory."""
    try:
        return _torch_values(tensor) if is_torch(tensor) else np.asarray(tensor.numpy())
    except (AttributeError, RuntimeError, TypeError, ValueError) as cause:
        raise error(
            ArgumentTypeError,
            f"{name} must be a tensor whose values can be read, got a {type(tensor).__name__} of "
            f"{tensor.dtype} that is symbolic, meta, nested, quantized or of an unknown dtype; "
            "pass a plain eager tensor",
        ) from cause


def _torch_values(tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided:
        tensor = tensor.detach().to_dense()
    if tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype is not torch.float16:
        # NumPy's protocol has no bfloat16 or float8, so their bits cross as integers.
        bits = tensor.detach().resolve_neg().view(getattr(torch, f"int{8 * tensor.itemsize}"))
        return bits.numpy(force=True).view(jnp.dtype(foreign_dtype_name(tensor.dtype)))
    return tensor.numpy(force=True)
