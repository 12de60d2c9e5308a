"""Comparisons that are exact for integers, whatever they are compared with."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_source, everyday_operands
from jtensor._arguments.casts import (
    convert,
    integer_bounds,
    namespace,
    number_as_float64,
    saturate,
    widened,
)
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
from jtensor._arguments.scalars import NUMBER_TYPES, is_number, is_scalar, kind_of, plain_scalar
from jtensor._arguments.shapes import broadcast_shape
from jtensor._arguments.types import Data, Operand
from jtensor._kernels import kernel, like_first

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
    if (pair := everyday_operands(x, y)) and (pair[1] is y or x.dtype == FLOAT32):
        return _compare_arrays(*pair, relation)
    x, y = _as_operand(x, "x"), _as_operand(y, "y")
    if relation not in (operator.eq, operator.ne):
        for side, name in ((x, "x"), (y, "y")):
            if kind_of(side) == COMPLEX:
                require_real(default_dtype(COMPLEX), name)
    if isinstance(x, jax.Array) or not _is_read_in_dtype_of(x, y):
        return _compare_in_order(relation, x, y, "x", "y")
    return _compare_in_order(_MIRRORED[relation], y, x, "y", "x")


def _is_read_in_dtype_of(side: Any, other: Any) -> bool:
    """True for a host operand that narrowing could change, so the other's dtype decides."""
    if type(side) in NUMBER_TYPES:
        return True
    is_integer = type(other) not in NUMBER_TYPES and KIND[other.dtype] <= INTEGER
    return is_integer and (side.ndim == 0 or _would_round(side))


def _would_round(operand: Any) -> bool:
    return KIND[operand.dtype] >= FLOAT and available(operand.dtype) != operand.dtype


def _compare_in_order(relation: Relation, x: Any, y: Any, x_name: str, y_name: str) -> jax.Array:
    has_number = type(y) in NUMBER_TYPES
    if type(x) in NUMBER_TYPES:
        return jax.device_put(np.asarray(relation(x, y)))
    if _would_round(x) and (has_number or _would_round(y)):
        y = np.asarray(number_as_float64(y, x.dtype) if isinstance(y, int) else y)
        broadcast_shape(**{x_name: x.shape, y_name: y.shape})
        return jax.device_put(np.asarray(relation(x, y)))
    x = as_array(x, x_name)
    if has_number:
        return _compare_with_number(relation, x, y)
    if not isinstance(y, jax.Array) and _is_read_in_dtype_of(y, x):
        if y.ndim == 0:
            return _compare_with_number(relation, x, y.item())
        with np.errstate(all="ignore"):
            return _compare_with_integers(
                x, *_nearest_integers(y, _integer_dtype(x.dtype)), relation
            )
    rounds_x = is_scalar(x) and not is_scalar(y) and KIND[y.dtype] >= FLOAT
    rounds_y = is_scalar(y) and not is_scalar(x) and KIND[x.dtype] >= FLOAT
    return _compare_arrays(x, as_array(y, y_name), relation, rounds_x=rounds_x, rounds_y=rounds_y)


def _as_operand(value: Any, name: str) -> Any:
    if type(value) in NUMBER_TYPES:
        return value
    source = as_source(value, name)
    return source.item() if is_number(value) else source


def _compare_with_number(relation: Relation, array: Data, number: Any) -> jax.Array:
    dtype = array.dtype
    if KIND[dtype] <= INTEGER:
        return _compare_with_integer(
            array, _nearest_integer(number, _integer_dtype(dtype)), relation
        )
    rounded = plain_scalar(number, dtype)
    if rounded is None:
        wide = np.asarray(number if type(number) is complex else number_as_float64(number, dtype))
        with np.errstate(all="ignore"):
            rounded = _rounded(wide, dtype)
    return _compare_arrays(array, widened(rounded), relation)


def _integer_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype("uint8") if KIND[dtype] == BOOL else dtype


def _rounded(scalar: Any, dtype: np.dtype) -> Any:
    """Round a scalar to a float array's ``dtype``, and widen it again."""
    if KIND[scalar.dtype] == COMPLEX:
        return convert(scalar, np.promote_types(working_dtype(dtype), "complex64"))
    rounded = widened(convert(scalar, dtype))
    if dtype != jnp.float8_e4m3fn:
        return rounded
    # That dtype has no infinity, and overflows to NaN.
    return namespace(scalar).where(rounded != rounded, convert(scalar, rounded.dtype), rounded)


def _nearest_integer(number: Any, dtype: np.dtype) -> np.ndarray:
    """The nearest integer in ``dtype`` and the side, as one array."""
    if number != number or number.imag:
        return np.array([0, _UNORDERED], dtype)
    smallest, largest = INTEGER_RANGE[dtype]
    number = number.real
    nearest = math.floor(min(max(number, smallest), largest))
    return np.array([nearest, _AT + (number > nearest) - (number < nearest)], dtype)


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


@kernel("relation", layout=like_first)
def _compare_with_integer(
    x: jax.Array, nearest_and_side: jax.Array, relation: Relation
) -> jax.Array:
    return _compare_by_nearest(
        relation, x.astype(nearest_and_side.dtype), nearest_and_side[0], nearest_and_side[1]
    )


@kernel("relation")
def _compare_with_integers(
    x: jax.Array, nearest: jax.Array, sides: jax.Array, relation: Relation
) -> jax.Array:
    shape = broadcast_shape(x=x.shape, y=nearest.shape)
    operands = x.astype(nearest.dtype), nearest, sides
    return _compare_by_nearest(relation, *(jnp.broadcast_to(each, shape) for each in operands))


@kernel("relation")
def _compare_arrays(
    x: jax.Array,
    y: jax.Array,
    relation: Relation,
    *,
    rounds_x: bool = False,
    rounds_y: bool = False,
) -> jax.Array:
    shape = broadcast_shape(x=x.shape, y=y.shape)
    x = _rounded(x, y.dtype) if rounds_x else x
    y = _rounded(y, x.dtype) if rounds_y else y
    x, y = (jnp.broadcast_to(side.astype(_integer_dtype(side.dtype)), shape) for side in (x, y))
    if x.dtype == y.dtype:
        return relation(x, y)
    if KIND[x.dtype] == INTEGER:
        return _compare_by_nearest(relation, x, *_nearest_integers(y, x.dtype))
    if KIND[y.dtype] == INTEGER:
        return _compare_by_nearest(_MIRRORED[relation], y, *_nearest_integers(x, y.dtype))
    common = np.promote_types(working_dtype(x.dtype), working_dtype(y.dtype))
    return relation(convert(x, common), convert(y, common))
