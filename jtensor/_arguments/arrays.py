"""Array arguments, operands and masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.dtypes import (
    ALWAYS_AVAILABLE,
    BOOL,
    KIND,
    available,
    parse_dtype,
)
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.foreign import is_torch
from jtensor._arguments.host import ARRAY_TYPES, host_array, host_cast, require_known_dtype
from jtensor._arguments.scalars import NUMBER_TYPES, is_number, plain_scalar

ArrayLike = Any
"""A ``jax.Array``, a NumPy array or scalar, or a PyTorch or TensorFlow tensor."""

Data = Any
"""A kernel input: a ``jax.Array``, or a NumPy array that no caller can write to."""

Tracer = jax.core.Tracer
NUMBER_OR_ARRAY = f"a number or {ARRAY_TYPES}"

CONCRETE_TYPES: set[type] = set()
"""The class of concrete JAX arrays, once seen. It is private to JAX, and ``isinstance`` is slow."""


def as_array(value: ArrayLike, name: str) -> Data:
    """Pass a JAX array through, and copy anything else into a dtype that JAX has."""
    if type(value) in CONCRETE_TYPES and value.dtype in ALWAYS_AVAILABLE:
        return value
    source = as_source(value, name)
    if isinstance(source, jax.Array):
        return source
    return host_cast(source, available(source.dtype), name)


def plain_scalar_for(array: Any, value: Any) -> Any:
    """The shortcut for the commonest call: a concrete array and a number that its dtype holds.

    Gives the number as a kernel input, or None if the arguments need the full checks.
    """
    if type(array) in CONCRETE_TYPES and (dtype := array.dtype) in ALWAYS_AVAILABLE:
        return plain_scalar(value, dtype)
    return None


def as_source(value: ArrayLike, name: str) -> Any:
    """A JAX array, or host values at their own width and not yet copied."""
    if isinstance(value, jax.Array):
        require_known_dtype(value.dtype, name)
        if not isinstance(value, Tracer):
            CONCRETE_TYPES.add(type(value))
        if available(value.dtype) == value.dtype:
            return value
    return host_array(value, name)


def as_number_or_source(value: Any, name: str, expected: str = NUMBER_OR_ARRAY) -> Any:
    """As `as_source`, for an argument that may also be a Python number or a symbolic size."""
    if type(value) in CONCRETE_TYPES and value.dtype in ALWAYS_AVAILABLE:
        return value
    if isinstance(value, jax.Array):
        return as_source(value, name)
    if is_number(value):
        return np.asarray(value)
    if jax.export.is_symbolic_dim(value):
        return jnp.asarray(value)
    return host_array(value, name, expected)


def as_operand(value: Any, name: str) -> Any:
    """As `as_array`, but a Python number stays one until its dtype is known."""
    if type(value) in NUMBER_TYPES:
        return value
    if type(value) not in CONCRETE_TYPES:
        if is_number(value):
            return np.asarray(value).item()
        value = as_number_or_source(value, name)
    return as_array(value, name)


def as_mask(value: Any, name: str) -> Data:
    if type(value) in CONCRETE_TYPES and value.dtype.kind == "b":
        return value
    mask = np.asarray(value) if isinstance(value, bool) else as_array(value, name)
    if KIND[mask.dtype] != BOOL:
        message = f"{name} must be bool, got {mask.dtype}; compare first, as in {name} != 0"
        raise error(ArgumentTypeError, message)
    return mask


def as_template(value: ArrayLike, name: str) -> Any:
    """An array of which only the shape, dtype and placement matter, so host values stay unread."""
    if type(value) in CONCRETE_TYPES and value.dtype in ALWAYS_AVAILABLE:
        return value
    if is_torch(value) and not value.is_nested:
        return jax.ShapeDtypeStruct(tuple(value.shape), available(parse_dtype(value.dtype, name)))
    source = as_source(value, name)
    if isinstance(source, jax.Array):
        return source
    return jax.ShapeDtypeStruct(source.shape, available(source.dtype))


def without_gradient(values: Data) -> Data:
    """Under a plain ``grad`` this uncovers the concrete value, which may be a Python number."""
    if type(values) in CONCRETE_TYPES or not isinstance(values, Tracer):
        return values
    return jnp.asarray(jax.lax.stop_gradient(values))
