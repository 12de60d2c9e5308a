"""Comparisons that are exact for integers, whatever they are compared with."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_source
from jtensor._arguments.casts import convert, integer_bounds, number_as_float64, saturate, widened
from jtensor._arguments.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT,
    INTEGER,
    INTEGER_RANGE,
    KIND,
    default_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.scalars import NUMBER_TYPES, is_number, is_scalar, kind_of, plain_scalar
from jtensor._arguments.shapes import broadcast_shape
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
# Where a value lies beside its anchor, the nearest integer that a dtype holds.
_BELOW, _AT, _ABOVE, _UNORDERED = range(4)


def equal(x: Any, y: Any) -> jax.Array:
    r"""Test for equality elementwise.

    .. math:: z_i = [x_i = y_i]

    The answer is exact for any two dtypes. A scalar is first rounded to a float array's dtype.

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.equal(jnp.array([1, 2, 3]), 2)
        Array([False,  True, False], dtype=bool)
    """
    return _compare(operator.eq, x, y)


def not_equal(x: Any, y: Any) -> jax.Array:
    r"""Test for inequality elementwise.

    .. math:: z_i = [x_i \ne y_i]

    The answer is exact for any two dtypes. A scalar is first rounded to a float array's dtype.

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.not_equal(jnp.array([1, 2, 3]), 2)
        Array([ True, False,  True], dtype=bool)
    """
    return _compare(operator.ne, x, y)


def greater(x: Any, y: Any) -> jax.Array:
    r"""Test ``x > y`` elementwise.

    .. math:: z_i = [x_i > y_i]

    The answer is exact for any two dtypes. A scalar is first rounded to a float array's dtype.

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast.
        TypeError: An operand is complex.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.greater(jnp.array([1, 2, 3]), 2)
        Array([False, False,  True], dtype=bool)
    """
    return _compare(operator.gt, x, y)


def greater_equal(x: Any, y: Any) -> jax.Array:
    r"""Test ``x >= y`` elementwise.

    .. math:: z_i = [x_i \ge y_i]

    The answer is exact for any two dtypes. A scalar is first rounded to a float array's dtype.

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast.
        TypeError: An operand is complex.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.greater_equal(jnp.array([1, 2, 3]), 2)
        Array([False,  True,  True], dtype=bool)
    """
    return _compare(operator.ge, x, y)


def less(x: Any, y: Any) -> jax.Array:
    r"""Test ``x < y`` elementwise.

    .. math:: z_i = [x_i < y_i]

    The answer is exact for any two dtypes. A scalar is first rounded to a float array's dtype.

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast.
        TypeError: An operand is complex.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.less(jnp.array([1, 2, 3]), 2)
        Array([ True, False, False], dtype=bool)
    """
    return _compare(operator.lt, x, y)


def less_equal(x: Any, y: Any) -> jax.Array:
    r"""Test ``x <= y`` elementwise.

    .. math:: z_i = [x_i \le y_i]

    The answer is exact for any two dtypes. A scalar is first rounded to a float array's dtype.

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast.
        TypeError: An operand is complex.

    Gradient:
        None: the result is bool.

    Example:
        >>> jt.less_equal(jnp.array([1, 2, 3]), 2)
        Array([ True,  True, False], dtype=bool)
    """
    return _compare(operator.le, x, y)


def _compare(relation: Relation, x: Any, y: Any) -> jax.Array:
    x, y = _as_side(x, "x"), _as_side(y, "y")
    if relation not in (operator.eq, operator.ne):
        for side, name in ((x, "x"), (y, "y")):
            if kind_of(side) == COMPLEX:
                require_real(default_dtype(COMPLEX), name)
    if type(x) in NUMBER_TYPES:
        if type(y) in NUMBER_TYPES:
            return jax.device_put(np.asarray(relation(x, y)))
        return _compare_with_number(_MIRRORED[relation], as_array(y, "y"), x)
    if type(y) in NUMBER_TYPES:
        return _compare_with_number(relation, as_array(x, "x"), y)
    # A host scalar needs no narrowing to meet integers.
    if _is_host_scalar(y) and KIND[x.dtype] <= INTEGER and not _is_host_scalar(x):
        return _compare_with_number(relation, as_array(x, "x"), y.item())
    if _is_host_scalar(x) and KIND[y.dtype] <= INTEGER:
        return _compare_with_number(_MIRRORED[relation], as_array(y, "y"), x.item())
    rounds_x = is_scalar(x) and not is_scalar(y) and KIND[y.dtype] >= FLOAT
    rounds_y = is_scalar(y) and not is_scalar(x) and KIND[x.dtype] >= FLOAT
    return _compare_arrays(as_array(x, "x"), as_array(y, "y"), relation, rounds_x, rounds_y)


def _as_side(value: Any, name: str) -> Any:
    if type(value) in NUMBER_TYPES:
        return value
    source = as_source(value, name)
    return source.item() if is_number(value) else source


def _is_host_scalar(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and operand.ndim == 0


def _compare_with_number(relation: Relation, array: Any, number: Any) -> jax.Array:
    dtype = array.dtype
    if KIND[dtype] <= INTEGER:
        return _compare_with_anchor(array, _anchor(number, _integer_dtype(dtype)), relation)
    rounded = plain_scalar(number, dtype)
    if rounded is None:
        wide = np.asarray(number if type(number) is complex else number_as_float64(number, dtype))
        with np.errstate(all="ignore"):
            rounded = convert(wide, _rounding_dtype(wide.dtype, dtype))
    return _compare_arrays(array, rounded, relation, False, False)


def _integer_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype("uint8") if KIND[dtype] == BOOL else dtype


def _rounding_dtype(scalar: np.dtype, array: np.dtype) -> np.dtype:
    if KIND[scalar] == COMPLEX:
        return np.promote_types(working_dtype(array), "complex64")
    return array


def _anchor(number: Any, dtype: np.dtype) -> np.ndarray:
    """A number's anchor in ``dtype``, and the side of it that the number is on."""
    if number != number or number.imag:
        return np.array([0, _UNORDERED], dtype)
    smallest, largest = INTEGER_RANGE[dtype]
    number = number.real
    anchor = math.floor(min(max(number, smallest), largest))
    return np.array([anchor, _AT + (number > anchor) - (number < anchor)], dtype)


def _anchors(values: jax.Array, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    """As `_anchor`, for each element of an array."""
    real = widened(values.real if KIND[values.dtype] == COMPLEX else values)
    whole = jnp.floor(real) if KIND[real.dtype] == FLOAT else real
    low, high = integer_bounds(real.dtype, *INTEGER_RANGE[dtype])
    side = jnp.where(real < low, _BELOW, jnp.where((real > high) | (real > whole), _ABOVE, _AT))
    unordered = real != real
    if KIND[values.dtype] == COMPLEX:
        unordered |= values.imag != 0
    return saturate(whole, dtype), jnp.where(unordered, _UNORDERED, side)


def _relate(relation: Relation, x: jax.Array, anchor: jax.Array, side: jax.Array) -> jax.Array:
    result = jnp.where(x == anchor, relation(_AT, side), relation(x, anchor))
    return jnp.where(side == _UNORDERED, relation is operator.ne, result)


@kernel("relation", layout=like_first)
def _compare_with_anchor(x: jax.Array, anchored: jax.Array, relation: Relation) -> jax.Array:
    return _relate(relation, x.astype(anchored.dtype), anchored[0], anchored[1])


@kernel("relation", "rounds_x", "rounds_y")
def _compare_arrays(
    x: jax.Array, y: jax.Array, relation: Relation, rounds_x: bool, rounds_y: bool
) -> jax.Array:
    shape = broadcast_shape(x=x.shape, y=y.shape)
    x = convert(x, _rounding_dtype(x.dtype, y.dtype)) if rounds_x else x
    y = convert(y, _rounding_dtype(y.dtype, x.dtype)) if rounds_y else y
    x, y = (jnp.broadcast_to(side.astype(_integer_dtype(side.dtype)), shape) for side in (x, y))
    if x.dtype == y.dtype:
        return relation(x, y)
    if KIND[x.dtype] == INTEGER:
        return _relate(relation, x, *_anchors(y, x.dtype))
    if KIND[y.dtype] == INTEGER:
        return _relate(_MIRRORED[relation], y, *_anchors(x, y.dtype))
    common = np.promote_types(working_dtype(x.dtype), working_dtype(y.dtype))
    return relation(convert(x, common), convert(y, common))
