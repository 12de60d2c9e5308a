"""Array arguments, operands and masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.constants import constant
from jtensor._arguments.dtypes import (
    ALWAYS_AVAILABLE,
    BOOL,
    FLOAT,
    FLOAT32,
    KIND,
    NARROW_FLOATS,
    available,
    parse_dtype,
)
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.foreign import has_known_shape
from jtensor._arguments.host import ARRAY_TYPES, host_array, host_cast, require_known_dtype
from jtensor._arguments.scalars import NUMBER_TYPES, arithmetic_dtype, is_number
from jtensor._arguments.types import JAX_ARRAY, Data

Tracer = jax.core.Tracer
_BOOL = np.dtype(bool)
NUMBER_OR_ARRAY = f"a number or {ARRAY_TYPES}"
# Floats that a Python number does not promote, and that are computed in float32.
_UP_TO_FLOAT32 = NARROW_FLOATS | {FLOAT32}


def as_array(value: object, name: str) -> Data:
    """Pass a JAX array through, and copy anything else into a dtype that JAX has."""
    if isinstance(value, JAX_ARRAY) and value.dtype in ALWAYS_AVAILABLE:
        return value
    source = _uncopied(value, name)
    if type(source) is np.ndarray:
        return host_cast(source, available(source.dtype), name)
    return source


def as_source(value: Any, name: str, expected: str = NUMBER_OR_ARRAY) -> Data:
    """A JAX array, or a number or host values at their own width and not yet copied."""
    if isinstance(value, JAX_ARRAY) and value.dtype in ALWAYS_AVAILABLE:
        return value
    if is_number(value):
        return np.asarray(value)
    if jax.export.is_symbolic_dim(value):
        return jnp.asarray(value)
    return _uncopied(value, name, expected)


def _uncopied(value: object, name: str, expected: str = ARRAY_TYPES) -> Any:
    """A 64-bit JAX array is fetched while x64 is off, so that it is checked before it narrows."""
    if isinstance(value, jax.Array):
        require_known_dtype(value.dtype, name)
        if available(value.dtype) == value.dtype:
            return value
    return host_array(value, name, expected)


def as_scalar(value: Any, name: str) -> Any:
    """As `as_source`, for a value that has no axes."""
    if not isinstance(value, list | tuple):
        value = as_source(value, name)
        if value.ndim == 0:
            return value
    found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
    raise error(ArgumentTypeError, f"{name} must be a scalar, got {found}")


def as_operand(value: object, name: str) -> Any:
    """As `as_array`, but a Python number stays one until its dtype is known."""
    if type(value) in NUMBER_TYPES or (
        isinstance(value, JAX_ARRAY) and value.dtype in ALWAYS_AVAILABLE
    ):
        return value
    source = as_source(value, name)
    return source.item() if is_number(value) else as_array(source, name)


def float_operands(x: Any, y: Any) -> tuple[jax.Array, Data] | None:
    """The pair that needs no checks: a float array, and one of its dtype or a Python number."""
    if isinstance(x, JAX_ARRAY) and (dtype := x.dtype) in _UP_TO_FLOAT32:
        if type(y) is float or type(y) is int:
            return None if (number := constant(y, FLOAT32)) is None else (x, number)
        if isinstance(y, JAX_ARRAY) and y.dtype is dtype:
            return x, y
    return None


def as_operands(x: object, y: object) -> tuple[Any, Any, np.dtype]:
    """The two operands of arithmetic, and their common dtype."""
    x, y = as_operand(x, "x"), as_operand(y, "y")
    return x, y, arithmetic_dtype((x, y), "x and y")


def as_mask(value: object, name: str) -> Data:
    if isinstance(value, JAX_ARRAY) and value.dtype is _BOOL:
        return value
    mask = np.asarray(value) if isinstance(value, bool) else as_array(value, name)
    if KIND[mask.dtype] != BOOL:
        message = f"{name} must be bool, got {mask.dtype}; compare first, as in {name} != 0"
        if KIND[mask.dtype] == FLOAT:
            message += f" for one of 0 and 1, or {name} == 0 for what an additive mask keeps"
        raise error(ArgumentTypeError, message)
    return mask


def as_template(value: Any, name: str) -> Any:
    """An array of which only the shape, dtype and placement matter, so host values stay unread."""
    if isinstance(value, JAX_ARRAY) and value.dtype in ALWAYS_AVAILABLE:
        return value
    if has_known_shape(value):
        return jax.ShapeDtypeStruct(tuple(value.shape), available(parse_dtype(value.dtype, name)))
    source = _uncopied(value, name)
    if type(source) is np.ndarray:
        return jax.ShapeDtypeStruct(source.shape, available(source.dtype))
    return source


def without_gradient(values: Data) -> Data:
    """Under a plain ``grad`` this uncovers the concrete value, which may be a Python number."""
    if not isinstance(values, Tracer):
        return values
    return jnp.asarray(jax.lax.stop_gradient(values))
