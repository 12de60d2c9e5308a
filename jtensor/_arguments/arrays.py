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
from jtensor._arguments.types import Data

Tracer = jax.core.Tracer
JAX_ARRAY: tuple[type[jax.Array], ...] = (*jax.Array.__subclasses__()[:1], jax.Array)
"""To ``isinstance`` this means ``jax.Array``, but it finds a concrete one several times faster."""
_BOOL = np.dtype(bool)
NUMBER_OR_ARRAY = f"a number or {ARRAY_TYPES}"
# Floats that a Python number does not promote, and that are computed in float32.
_UP_TO_FLOAT32 = NARROW_FLOATS | {FLOAT32}


def as_array(value: object, name: str) -> Data:
    """Pass a JAX array through, and copy anything else into a dtype that JAX has."""
    if isinstance(value, JAX_ARRAY) and value.dtype in ALWAYS_AVAILABLE:
        return value
    source = _array_source(value, name)
    if isinstance(source, jax.Array):
        return source
    return host_cast(source, available(source.dtype), name)


def as_source(value: Any, name: str, expected: str = NUMBER_OR_ARRAY) -> Data:
    """A JAX array, or a number or host values at their own width and not yet copied."""
    if isinstance(value, JAX_ARRAY):
        return value if value.dtype in ALWAYS_AVAILABLE else _array_source(value, name)
    if is_number(value):
        return np.asarray(value)
    if jax.export.is_symbolic_dim(value):
        return jnp.asarray(value)
    return host_array(value, name, expected)


def _array_source(value: object, name: str) -> Data:
    if isinstance(value, JAX_ARRAY):
        require_known_dtype(value.dtype, name)
        if available(value.dtype) == value.dtype:
            return value
    return host_array(value, name)


def as_operand(value: object, name: str) -> Any:
    """As `as_array`, but a Python number stays one until its dtype is known."""
    if type(value) in NUMBER_TYPES:
        return value
    if isinstance(value, JAX_ARRAY):
        return as_array(value, name)
    return np.asarray(value).item() if is_number(value) else as_array(as_source(value, name), name)


def everyday_operands(x: Any, y: Any) -> tuple[jax.Array, Data] | None:
    """The commonest pair, which needs no checks: floats, and their like or a plain number."""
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
    source = _array_source(value, name)
    if isinstance(source, jax.Array):
        return source
    return jax.ShapeDtypeStruct(source.shape, available(source.dtype))


def without_gradient(values: Data) -> Data:
    """Under a plain ``grad`` this uncovers the concrete value, which may be a Python number."""
    if not isinstance(values, Tracer):
        return values
    return jnp.asarray(jax.lax.stop_gradient(values))
