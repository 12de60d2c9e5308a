"""Elementwise arithmetic on two operands."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_operand, as_operands, float_operands
from jtensor._arguments.casts import convert, widened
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
from jtensor._arguments.types import Data, Operand
from jtensor._checking.poison import inherited, poisoned
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable
from jtensor._kernels import Kernel, kernel
from jtensor._numerics.elementwise import broadcast_together, multiply, true_divide
from jtensor._numerics.overflow import Wrapped, is_all_true, require_no_overflow, with_estimate
from jtensor._numerics.powers import float_power, integer_power

Operation = Callable[[jax.Array, jax.Array], jax.Array]
_NEGATIVE_EXPONENT = "y must be 0 or more for an integer x, got {0}; make x a float with astype"


def add(x: Operand, y: Operand) -> jax.Array:
    r"""Add elementwise. For two bools that means "or".

    .. math:: z_i = x_i + y_i

    The result has the operands' broadcast shape and their common dtype. A Python number takes the
    other operand's dtype, unless it is a float beside integers.

    Raises:
        ValueError: An integer result, or a Python number, does not fit that dtype.

    Example:
        >>> jt.add(jnp.array([1, 2]), 0.5)
        Array([1.5, 2.5], dtype=float32)
    """
    return _apply(_add, x, y)


def sub(x: Operand, y: Operand) -> jax.Array:
    r"""Subtract elementwise.

    .. math:: z_i = x_i - y_i

    The result's shape and dtype are as for :func:`add`. Two bools are refused.

    Raises:
        ValueError: An integer result does not fit, as when an unsigned one would be negative.

    Example:
        >>> jt.sub(10, jnp.array([1, 2]))
        Array([9, 8], dtype=int32)
    """
    return _apply(_sub, x, y)


def mul(x: Operand, y: Operand) -> jax.Array:
    r"""Multiply elementwise.

    .. math:: z_i = x_i \, y_i

    The result's shape and dtype are as for :func:`add`. A Python number meets a half-precision
    array in float32. NaN times False is NaN, so use :func:`where` to mask.

    Raises:
        ValueError: An integer result does not fit.

    Example:
        >>> jt.mul(jnp.array([0.001, 0], "float16"), 1e5).tolist()
        [100.0625, 0.0]
    """
    if x is y and float_operands(x, y):
        return _square(x)
    return _apply(_mul, x, y)


def div(x: Operand, y: Operand) -> jax.Array:
    r"""Divide elementwise. On CPU the quotient is correctly rounded.

    .. math:: z_i = x_i / y_i

    The result has the operands' broadcast shape and their common dtype. Integers give float32, or
    float64 if they have 64 bits.

    On GPU, XLA may merge two divisions in a row into one, by a product that can overflow.
    ``jax.linear_transpose`` cannot transpose this function; use ``jax.vjp``.

    Example:
        >>> jt.div(jnp.array([41.0, 82.0]), 41)
        Array([1., 2.], dtype=float32)
    """
    return _apply(_div, x, y)


def pow(x: Operand, y: Operand) -> jax.Array:
    r"""Raise to a power elementwise.

    .. math:: z_i = x_i^{\,y_i}

    The result's shape and dtype are as for :func:`add`, but two bools give integers. A negative
    base keeps its sign under any odd exponent. The first one above :math:`2^{24}` compiles anew.

    Raises:
        ValueError: An integer result does not fit, or its exponent is negative.

    Gradient:
        :math:`y x^{y-1}` for ``x``, which is 0 where ``y`` is 0, and :math:`x^y \ln x` for ``y``.

    Example:
        >>> jt.pow(jnp.array([2, 3]), 3)
        Array([ 8, 27], dtype=int32)
    """
    is_large_and_odd = isinstance(y, int | float) and abs(y) > 2**24 and y % 2 == 1
    if not is_large_and_odd and (pair := float_operands(x, y)):
        return _float_pow(*pair, None, pair[0].dtype)
    base, exponent = as_operand(x, "x"), as_operand(y, "y")
    if kind_of(base) >= FLOAT and kind_of(exponent) == INTEGER and hasattr(exponent, "dtype"):
        # An integer exponent is no promotion, even to a strict JAX.
        dtype = as_operands(base, 0)[2]
        base, fits = _checked_scalar(base, dtype, "x")
        return poisoned(_float_pow(base, exponent, None, dtype), fits, inherited(exponent))
    base, exponent, dtype = as_operands(base, exponent)
    dtype = default_dtype(INTEGER) if KIND[dtype] == BOOL else dtype
    base, exponent, verdicts = _checked_operands(base, exponent, dtype)
    if KIND[dtype] >= FLOAT:
        return poisoned(_float_pow(base, exponent, is_large_and_odd or None, dtype), *verdicts)
    wrapped = _integer_pow(base, exponent, dtype)
    if not is_all_true(wrapped[1]):
        verdicts.append(require(operator.ge, [exponent], ValueError, _NEGATIVE_EXPONENT, 0))
        verdicts.append(require_no_overflow(wrapped, "{0} ** {1}", base, exponent))
    return poisoned(wrapped[0], *verdicts)


def maximum(x: Operand, y: Operand) -> jax.Array:
    r"""Take the larger of two real operands elementwise. NaN in either gives NaN.

    .. math:: z_i = \max(x_i, y_i)

    The result's shape and dtype are as for :func:`add`.

    Gradient:
        Goes to the larger operand, and half to each at a tie.

    Example:
        >>> jt.maximum(jnp.array([-1.0, 2.0]), 0)
        Array([0., 2.], dtype=float32)
    """
    return _apply(_maximum, x, y)


def minimum(x: Operand, y: Operand) -> jax.Array:
    r"""Take the smaller of two real operands elementwise. NaN in either gives NaN.

    .. math:: z_i = \min(x_i, y_i)

    The result's shape and dtype are as for :func:`add`.

    Gradient:
        Goes to the smaller operand, and half to each at a tie.

    Example:
        >>> jt.minimum(jnp.array([-1.0, 2.0]), 0)
        Array([-1.,  0.], dtype=float32)
    """
    return _apply(_minimum, x, y)


def _apply(operation: Kernel, x: Any, y: Any) -> jax.Array:
    """Run a kernel in the operands' common dtype, and check what could go wrong in it."""
    if pair := float_operands(x, y):
        return operation(*pair)
    x, y, dtype = as_operands(x, y)
    dtype = inexact_dtype(dtype) if operation is _div else dtype
    x, y, verdicts = _checked_operands(x, y, dtype)
    if KIND[dtype] == INTEGER and operation in _CAN_OVERFLOW:
        integer_operation, formula = _CAN_OVERFLOW[operation]
        wrapped = _on_integers(x, y, integer_operation, dtype)
        return poisoned(wrapped[0], *verdicts, require_no_overflow(wrapped, formula, x, y))
    # Where the dtype is the default, leaving it out shares the program of the path above.
    options = {} if dtype == x.dtype else {"dtype": dtype}
    return poisoned(operation(x, y, **options), *verdicts)


def _checked_operands(x: Any, y: Any, dtype: np.dtype) -> tuple[Data, Data, list[Verdict]]:
    """Scalars must fit ``dtype``, and poison in either operand is passed on."""
    (left, x_fits), (right, y_fits) = _checked_scalar(x, dtype, "x"), _checked_scalar(y, dtype, "y")
    return left, right, [x_fits, y_fits, inherited(x, y)]


def _checked_scalar(operand: Any, dtype: np.dtype, name: str) -> tuple[Data, Verdict]:
    return storable(operand, working_dtype(dtype), name) if is_weak(operand) else (operand, None)


def _elementwise(name: str, operation: Operation) -> Kernel:
    """A kernel that broadcasts, works in float32 or wider, and rounds once."""

    def body(x: jax.Array, y: jax.Array, *, dtype: np.dtype | None = None) -> jax.Array:
        dtype = x.dtype if dtype is None else dtype
        x, y = broadcast_together(working_dtype(dtype), x=x, y=y)
        return convert(operation(x, y), dtype)

    body.__name__ = body.__qualname__ = name
    return kernel()(body)


def _subtract(x: jax.Array, y: jax.Array) -> jax.Array:
    if KIND[x.dtype] == BOOL:
        message = "x and y must not both be bool, got two; use not_equal, or cast with astype"
        raise error(ArgumentTypeError, message)
    return x - y


def _select_by(is_preferred: Operation) -> Operation:
    """Choose with selects.

    XLA's own ``max`` can drop NaN on CPU when it is fused into a sum, and its gradient's product
    with 0 turns an infinite one into NaN.
    """

    def pick(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.where(is_preferred(x, y) | (x != x), x, y)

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

    return operation


_add = _elementwise("_add", jnp.add)
_sub = _elementwise("_sub", _subtract)
_mul = _elementwise("_mul", multiply)
_div = _elementwise("_div", true_divide)
_maximum = _elementwise("_maximum", _select_by(jnp.greater))
_minimum = _elementwise("_minimum", _select_by(jnp.less))
_CAN_OVERFLOW: dict[Kernel, tuple[Operation, str]] = {
    _add: (jnp.add, "{0} + {1}"),
    _sub: (jnp.subtract, "{0} - {1}"),
    _mul: (jnp.multiply, "{0} * {1}"),
}


@kernel("operation", "dtype")
def _on_integers(x: jax.Array, y: jax.Array, operation: Operation, dtype: np.dtype) -> Wrapped:
    return with_estimate(operation, *broadcast_together(dtype, x=x, y=y))


@kernel()
def _square(x: jax.Array) -> jax.Array:
    """Without `multiply`'s guard, which a square does not need, XLA sees a sum of squares."""
    return convert(jnp.square(widened(x)), x.dtype)


@kernel("dtype")
def _integer_pow(x: jax.Array, y: jax.Array, dtype: np.dtype) -> Wrapped:
    return integer_power(*broadcast_together(dtype, x=x, y=y))


@kernel("dtype")
def _float_pow(x: jax.Array, y: jax.Array, odd: jax.Array | None, dtype: np.dtype) -> jax.Array:
    base, exponent = broadcast_together(working_dtype(dtype), x=x, y=y)
    odd = y & 1 == 1 if KIND[y.dtype] == INTEGER else odd
    odd = None if odd is None or KIND[dtype] != FLOAT else jnp.broadcast_to(odd, base.shape)
    return convert(float_power(base, exponent, odd), dtype)
