"""Comparisons that are exact for integers, whatever they are compared with."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_source, float_operands
from jtensor._arguments.casts import (
    convert,
    integer_bounds,
    namespace,
    number_as_float64,
    saturate,
    widened,
)
from jtensor._arguments.constants import constant, plain_scalar
from jtensor._arguments.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT,
    FLOAT32,
    INTEGER,
    INTEGER_RANGE,
    KIND,
    available,
    default_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.scalars import NUMBER_TYPES, is_number, is_weak_scalar, kind_of
from jtensor._arguments.shapes import broadcast_shape
from jtensor._arguments.types import Data, Operand
from jtensor._kernels import kernel

Relation = Callable[[Any, Any], Any]
_MIRRORED: dict[Relation, Relation] = {
    operator.eq: operator.eq,
    operator.ne: operator.ne,
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
}
# To compare any value with integers exactly, it is split into the nearest integer that their
# dtype holds, and the side of that integer on which it lies.
_BELOW, _AT, _ABOVE, _UNORDERED = range(4)


def equal(x: Operand, y: Operand) -> jax.Array:
    r"""Test for equality elementwise.

    .. math:: z_i = [x_i = y_i]

    The result is bool, in the operands' broadcast shape. Integers are compared exactly with any
    dtype. A scalar is first rounded to a float array's dtype.

    Example:
        >>> jt.equal(jnp.array([1, 2, 3]), 2)
        Array([False,  True, False], dtype=bool)
    """
    return _compare(operator.eq, x, y)


def not_equal(x: Operand, y: Operand) -> jax.Array:
    r"""Test for inequality elementwise.

    .. math:: z_i = [x_i \ne y_i]

    The result is bool, in the operands' broadcast shape, and as exact as that of :func:`equal`.

    Example:
        >>> jt.not_equal(jnp.array([1, 2, 3]), 2)
        Array([ True, False,  True], dtype=bool)
    """
    return _compare(operator.ne, x, y)


def greater(x: Operand, y: Operand) -> jax.Array:
    r"""Test ``x > y`` for real operands, elementwise.

    .. math:: z_i = [x_i > y_i]

    The result is bool, in the operands' broadcast shape, and as exact as that of :func:`equal`.

    Example:
        >>> jt.greater(jnp.array([1, 2, 3]), 2)
        Array([False, False,  True], dtype=bool)
    """
    return _compare(operator.gt, x, y)


def greater_equal(x: Operand, y: Operand) -> jax.Array:
    r"""Test ``x >= y`` for real operands, elementwise.

    .. math:: z_i = [x_i \ge y_i]

    The result is bool, in the operands' broadcast shape, and as exact as that of :func:`equal`.

    Example:
        >>> jt.greater_equal(jnp.array([1, 2, 3]), 2)
        Array([False,  True,  True], dtype=bool)
    """
    return _compare(operator.ge, x, y)


def less(x: Operand, y: Operand) -> jax.Array:
    r"""Test ``x < y`` for real operands, elementwise.

    .. math:: z_i = [x_i < y_i]

    The result is bool, in the operands' broadcast shape, and as exact as that of :func:`equal`.

    Example:
        >>> jt.less(jnp.array([1, 2, 3]), 2)
        Array([ True, False, False], dtype=bool)
    """
    return _compare(operator.lt, x, y)


def less_equal(x: Operand, y: Operand) -> jax.Array:
    r"""Test ``x <= y`` for real operands, elementwise.

    .. math:: z_i = [x_i \le y_i]

    The result is bool, in the operands' broadcast shape, and as exact as that of :func:`equal`.

    Example:
        >>> jt.less_equal(jnp.array([1, 2, 3]), 2)
        Array([ True,  True, False], dtype=bool)
    """
    return _compare(operator.le, x, y)


def _compare(relation: Relation, x: Any, y: Any) -> jax.Array:
    # Beside half precision, a number must still be rounded.
    if (pair := float_operands(x, y)) and (pair[1] is y or x.dtype == FLOAT32):
        return _compare_arrays(*pair, relation)
    x, y = _as_operand(x, "x", relation), _as_operand(y, "y", relation)
    if (is_number(x) or _is_too_wide(x)) and (is_number(y) or _is_too_wide(y)):
        return _compare_on_host(relation, x, y)
    if _takes_dtype_of(x, y):
        return _compare_with_host_values(_MIRRORED[relation], as_array(y, "y"), x)
    if _takes_dtype_of(y, x):
        return _compare_with_host_values(relation, as_array(x, "x"), y)
    x, y = as_array(x, "x"), as_array(y, "y")
    return _compare_arrays(_rounded_for(x, y), _rounded_for(y, x), relation)


def _as_operand(value: Any, name: str, relation: Relation) -> Any:
    """A Python number, or an array that has not been narrowed."""
    if type(value) not in NUMBER_TYPES:
        source = as_source(value, name)
        value = source.item() if is_number(value) else source
    if relation not in (operator.eq, operator.ne) and kind_of(value) == COMPLEX:
        require_real(default_dtype(COMPLEX), name)
    return value


def _is_too_wide(array: Data) -> bool:
    """True for host floats that would be rounded on their way into JAX."""
    return KIND[array.dtype] >= FLOAT and available(array.dtype) != array.dtype


def _takes_dtype_of(side: Any, other: Any) -> bool:
    """True for a number, and for host values that narrowing could change beside integers."""
    if is_number(side) or is_number(other) or isinstance(side, jax.Array):
        return is_number(side)
    return KIND[other.dtype] <= INTEGER and (side.ndim == 0 or _is_too_wide(side))


def _compare_on_host(relation: Relation, x: Any, y: Any) -> jax.Array:
    broadcast_shape(x=np.shape(x), y=np.shape(y))
    if is_number(x) != is_number(y):
        wide = np.dtype("float64")
        x, y = (number_as_float64(each, wide) if type(each) is int else each for each in (x, y))
    return jax.device_put(np.asarray(relation(x, y)))


def _compare_with_host_values(relation: Relation, array: Data, values: Any) -> jax.Array:
    """Bring the values to the array's dtype on the host, where they still have their own width."""
    dtype = _integer_dtype(array.dtype)
    if KIND[dtype] == INTEGER and not getattr(values, "ndim", 0):
        return _compare_with_integers(array, *_nearest_integer(values, dtype), relation)
    # For float8_e4m3fn `_rounded` gives float32, and all numbers must share one compiled program.
    if dtype.itemsize > 1 and (plain := plain_scalar(values, dtype)) is not None:
        return _compare_arrays(array, plain, relation)
    with np.errstate(all="ignore"):
        if KIND[dtype] == INTEGER:
            return _compare_with_integers(array, *_nearest_integers(values, dtype), relation)
        wide = values if type(values) is complex else number_as_float64(values, dtype)
        return _compare_arrays(array, _rounded(np.asarray(wide), dtype), relation)


def _integer_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype("uint8") if KIND[dtype] == BOOL else dtype


def _rounded_for(side: Data, other: Data) -> Data:
    """Round a weakly typed scalar to the dtype of a float array, as a Python number is."""
    rounds = is_weak_scalar(side) and not is_weak_scalar(other) and KIND[other.dtype] >= FLOAT
    return _rounded_on_device(side, other.dtype) if rounds else side


def _rounded(scalar: Any, dtype: np.dtype) -> Any:
    if KIND[scalar.dtype] == COMPLEX:
        return convert(scalar, np.promote_types(working_dtype(dtype), "complex64"))
    if dtype != jnp.float8_e4m3fn:
        return convert(scalar, dtype)
    # That dtype has no infinity, and overflows to NaN.
    rounded = widened(convert(scalar, dtype))
    return namespace(scalar).where(rounded != rounded, convert(scalar, FLOAT32), rounded)


_rounded_on_device = kernel("dtype")(_rounded)


def _nearest_integer(scalar: Any, dtype: np.dtype) -> tuple[Data, Data]:
    """The nearest integer in ``dtype``, and the side of it on which the scalar lies."""
    number = scalar if is_number(scalar) else scalar.item()
    if number != number or number.imag:
        return constant(0, dtype), constant(_UNORDERED, dtype)
    (smallest, largest), number = INTEGER_RANGE[dtype], number.real
    nearest = math.floor(min(max(number, smallest), largest))
    return constant(nearest, dtype), constant(_AT + (number > nearest) - (number < nearest), dtype)


def _nearest_integers(values: Data, dtype: np.dtype) -> tuple[Any, Any]:
    """As `_nearest_integer`, for each element of an array."""
    xp = namespace(values)
    real = widened(values.real if KIND[values.dtype] == COMPLEX else values)
    whole = xp.floor(real) if KIND[real.dtype] == FLOAT else real
    low, high = integer_bounds(real.dtype, *INTEGER_RANGE[dtype])
    side = xp.where(real < low, _BELOW, xp.where((real > high) | (real > whole), _ABOVE, _AT))
    unordered = real != real
    if KIND[values.dtype] == COMPLEX:
        unordered |= values.imag != 0
    return saturate(whole, dtype), xp.where(unordered, _UNORDERED, side)


def _compare_by_nearest(
    relation: Relation, x: jax.Array, nearest: jax.Array, side: jax.Array
) -> jax.Array:
    result = jnp.where(x == nearest, relation(_AT, side), relation(x, nearest))
    return jnp.where(side == _UNORDERED, relation is operator.ne, result)


@kernel("relation")
def _compare_with_integers(
    x: jax.Array, nearest: jax.Array, sides: jax.Array, relation: Relation
) -> jax.Array:
    shape = broadcast_shape(x=x.shape, y=nearest.shape)
    operands = x.astype(nearest.dtype), nearest, sides
    return _compare_by_nearest(relation, *(jnp.broadcast_to(each, shape) for each in operands))


@kernel("relation")
def _compare_arrays(x: jax.Array, y: jax.Array, relation: Relation) -> jax.Array:
    shape = broadcast_shape(x=x.shape, y=y.shape)
    x, y = (jnp.broadcast_to(side.astype(_integer_dtype(side.dtype)), shape) for side in (x, y))
    if x.dtype == y.dtype:
        return relation(x, y)
    if KIND[x.dtype] == INTEGER:
        return _compare_by_nearest(relation, x, *_nearest_integers(y, x.dtype))
    if KIND[y.dtype] == INTEGER:
        return _compare_by_nearest(_MIRRORED[relation], y, *_nearest_integers(x, y.dtype))
    common = np.promote_types(working_dtype(x.dtype), working_dtype(y.dtype))
    return relation(convert(x, common), convert(y, common))
