"""Elementwise arithmetic on two operands."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_operand, as_operands
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import (
    BOOL,
    FLOAT,
    INTEGER,
    KIND,
    default_dtype,
    inexact_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.scalars import is_weak, kind_of
from jtensor._checking.poison import poisoned
from jtensor._checking.require import require
from jtensor._checking.storing import storable
from jtensor._kernels import Kernel, kernel
from jtensor._ops.numerics import broadcast_together, true_divide

Lift = Callable[[np.dtype], np.dtype]


def add(x: Any, y: Any) -> jax.Array:
    r"""Add elementwise.

    .. math:: z_i = x_i + y_i

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast, or a scalar does not fit the array's dtype.
        TypeError: The dtypes have no common type.

    Gradient:
        1 for both operands.

    Example:
        >>> jt.add(jnp.array([1, 2]), 0.5)
        Array([1.5, 2.5], dtype=float32)
    """
    return _apply(_add, x, y)


def sub(x: Any, y: Any) -> jax.Array:
    r"""Subtract elementwise.

    .. math:: z_i = x_i - y_i

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast, or a scalar does not fit the array's dtype.
        TypeError: The dtypes have no common type, or both are bool.

    Gradient:
        1 for ``x`` and -1 for ``y``.

    Example:
        >>> jt.sub(10, jnp.array([1, 2]))
        Array([9, 8], dtype=int32)
    """
    return _apply(_sub, x, y)


def mul(x: Any, y: Any) -> jax.Array:
    r"""Multiply elementwise. A scalar meets a half-precision array in float32.

    .. math:: z_i = x_i \, y_i

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast, or a scalar does not fit the array's dtype.
        TypeError: The dtypes have no common type.

    Gradient:
        ``y`` for ``x``, and ``x`` for ``y``.

    Example:
        >>> jt.mul(jnp.array([0.001, 0], "float16"), 1e5).tolist()
        [100.0625, 0.0]
    """
    return _apply(_mul, x, y)


def div(x: Any, y: Any) -> jax.Array:
    r"""Divide elementwise, never by way of a reciprocal. Integers give floats.

    .. math:: z_i = x_i / y_i

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast, or a scalar does not fit the array's dtype.
        TypeError: The dtypes have no common type.

    Gradient:
        :math:`1 / y` for ``x``, and :math:`-x / y^2` for ``y``.

    Example:
        >>> jt.div(jnp.array([41.0, 82.0]), 41)
        Array([1., 2.], dtype=float32)
    """
    return _apply(_div, x, y, inexact_dtype)


def pow(x: Any, y: Any) -> jax.Array:
    r"""Raise to a power elementwise.

    .. math:: z_i = x_i^{\,y_i}

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: An integer is raised to a negative integer, or the shapes do not broadcast.
        TypeError: The dtypes have no common type.

    Gradient:
        :math:`y x^{y-1}` for ``x``, which is 0 where ``y`` is 0, and :math:`x^y \ln x` for ``y``.

    Example:
        >>> jt.pow(jnp.array([2, 3]), 3)
        Array([ 8, 27], dtype=int32)
    """
    x, y = as_operand(x, "x"), as_operand(y, "y")
    if kind_of(x) >= FLOAT and kind_of(y) == INTEGER and not is_weak(x) and not is_weak(y):
        return _pow(x, y, None)  # An integer exponent is no promotion, even to a strict JAX.
    power = _apply(_pow, x, y, _pow_dtype)
    if KIND[power.dtype] != INTEGER:
        return power
    message = "y must be 0 or more for an integer x, got {0}; make x a float with astype"
    return poisoned(power, require(_is_not_negative, [y], ValueError, message))


def maximum(x: Any, y: Any) -> jax.Array:
    r"""Take the larger of two operands elementwise. NaN in either gives NaN.

    .. math:: z_i = \max(x_i, y_i)

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast, or a scalar does not fit the array's dtype.
        TypeError: The dtypes have no common type, or are complex.

    Gradient:
        Goes to the larger operand, and half to each at a tie.

    Example:
        >>> jt.maximum(jnp.array([-1.0, 2.0]), 0)
        Array([0., 2.], dtype=float32)
    """
    return _apply(_maximum, x, y)


def minimum(x: Any, y: Any) -> jax.Array:
    r"""Take the smaller of two operands elementwise. NaN in either gives NaN.

    .. math:: z_i = \min(x_i, y_i)

    Args:
        x: An array or a number.
        y: An array or a number that broadcasts with ``x``.

    Raises:
        ValueError: The shapes do not broadcast, or a scalar does not fit the array's dtype.
        TypeError: The dtypes have no common type, or are complex.

    Gradient:
        Goes to the smaller operand, and half to each at a tie.

    Example:
        >>> jt.minimum(jnp.array([-1.0, 2.0]), 0)
        Array([-1.,  0.], dtype=float32)
    """
    return _apply(_minimum, x, y)


def _apply(operation: Kernel, x: Any, y: Any, lift: Lift | None = None) -> jax.Array:
    """Run a kernel in the operands' common dtype, or in what ``lift`` makes of that."""
    x, y, dtype = as_operands(x, y)
    dtype = dtype if lift is None else lift(dtype)
    x, x_fits = storable(x, working_dtype(dtype), "x") if is_weak(x) else (x, None)
    y, y_fits = storable(y, working_dtype(dtype), "y") if is_weak(y) else (y, None)
    return poisoned(operation(x, y, None if dtype == x.dtype else dtype), x_fits, y_fits)


def _elementwise(operation: Callable[[jax.Array, jax.Array], jax.Array]) -> Kernel:
    """A kernel that broadcasts, works in float32 or wider, and rounds once."""

    def body(x: jax.Array, y: jax.Array, dtype: np.dtype | None) -> jax.Array:
        dtype = x.dtype if dtype is None else dtype
        return convert(operation(*broadcast_together(working_dtype(dtype), x=x, y=y)), dtype)

    body.__name__ = body.__qualname__ = f"_{operation.__name__.lstrip('_')}"
    return kernel("dtype")(body)


_add = _elementwise(jnp.add)
_mul = _elementwise(jnp.multiply)
_div = _elementwise(true_divide)


@_elementwise
def _sub(x: jax.Array, y: jax.Array) -> jax.Array:
    if KIND[x.dtype] == BOOL:
        message = "x and y must not both be bool, got two; use not_equal, or cast with astype"
        raise error(ArgumentTypeError, message)
    return x - y


def _pow_dtype(dtype: np.dtype) -> np.dtype:
    return default_dtype(INTEGER) if KIND[dtype] == BOOL else dtype


def _is_not_negative(exponent: Any) -> Any:
    return exponent >= 0


@kernel("dtype")
def _pow(x: jax.Array, y: jax.Array, dtype: np.dtype | None) -> jax.Array:
    dtype = x.dtype if dtype is None else dtype
    base, exponent = broadcast_together(working_dtype(dtype), x=x, y=y)
    if KIND[dtype] == INTEGER:
        return _integer_power(base, exponent)
    # Where x ** 0 would meet 0 * inf or NaN in its derivative, any other base gives the same 1.
    base = jnp.where((exponent == 0) & ~jnp.isfinite(1 / base), 1, base)
    power = lax.pow(base, exponent)
    if KIND[y.dtype] == INTEGER and KIND[dtype] == FLOAT:
        # A large odd integer becomes even as a float, which would lose a negative base's sign.
        lost = jnp.broadcast_to(y & 1 == 1, base.shape) & (exponent % 2 == 0) & jnp.signbit(base)
        power = jnp.where(lost, -power, power)
    return convert(power, dtype)


def _integer_power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """Square and multiply over all the exponent's bits; ``jnp.power`` reads only six."""
    power = jnp.ones_like(base)
    for bit in range(8 * base.dtype.itemsize):
        power = jnp.where(exponent >> bit & 1 == 1, power * base, power)
        base = base * base
    return power


def _extreme_of_two(name: str, beats: Callable[[jax.Array, jax.Array], jax.Array]) -> Kernel:
    """Choose with selects.

    XLA's own ``max`` can drop NaN on CPU when it is fused into a sum, and its gradient's product
    with 0 turns an infinite one into NaN.
    """

    def pick(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(beats(x, y) | (x != x), x, y)

    differentiable = jax.custom_jvp(pick)

    @differentiable.defjvp
    def _jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        (x, y), (dx, dy) = primals, tangents
        result = differentiable(x, y)
        chosen = jnp.where((x == result) | (x != x), dx, dy)
        return result, jnp.where(x == y, (dx + dy) / 2, chosen)

    def operation(x: jax.Array, y: jax.Array) -> jax.Array:
        require_real(x.dtype, "x and y")
        return differentiable(x, y) if KIND[x.dtype] == FLOAT else pick(x, y)

    operation.__name__ = name
    return _elementwise(operation)


_maximum = _extreme_of_two("maximum", jnp.greater)
_minimum = _extreme_of_two("minimum", jnp.less)
