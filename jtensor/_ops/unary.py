"""Elementwise functions of one operand."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.arrays import as_operand
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import (
    ALWAYS_AVAILABLE,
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
from jtensor._arguments.scalars import NUMBER_TYPES
from jtensor._arguments.types import JAX_ARRAY, Data, Operand
from jtensor._checking.poison import inherited, poisoned
from jtensor._checking.storing import storable
from jtensor._kernels import Kernel, kernel
from jtensor._numerics.elementwise import negate_verbatim, placed_like
from jtensor._numerics.overflow import Wrapped, require_no_overflow, with_estimate

Function = Callable[[jax.Array], jax.Array]


def neg(x: Operand) -> jax.Array:
    r"""Negate elementwise.

    .. math:: y_i = -x_i

    The result has ``x``'s shape and dtype. Bools are refused.

    Raises:
        ValueError: An integer result does not fit: that of the most negative value, or of any
            unsigned one but 0.

    Example:
        >>> jt.neg(jnp.array([1, -2]))
        Array([-1,  2], dtype=int32)
    """
    return _checked(_neg, lax.neg, _operand(x, BOOL), "-({0})")


def recip(x: Operand) -> jax.Array:
    r"""Take reciprocals.

    .. math:: y_i = 1 / x_i

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.recip(jnp.array([2, 4]))
        Array([0.5 , 0.25], dtype=float32)
    """
    return _recip(_operand(x))


def abs(x: Operand) -> jax.Array:
    r"""Take absolute values. Complex numbers give their real magnitudes.

    .. math:: y_i = |x_i|

    The result has ``x``'s shape, and its dtype or the real counterpart.

    Raises:
        ValueError: ``x`` holds the most negative integer, whose magnitude does not fit.

    Gradient:
        The sign of ``x``, and 0 at 0.

    Example:
        >>> jt.abs(jnp.array([-1.5, 2.0]))
        Array([1.5, 2. ], dtype=float32)
    """
    return _checked(_abs, jnp.abs, _operand(x, BOOL), "abs({0})")


def exp(x: Operand) -> jax.Array:
    r"""Take exponentials.

    .. math:: y_i = e^{x_i}

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.exp(jnp.array([0.0, -jnp.inf]))
        Array([1., 0.], dtype=float32)
    """
    return _exp(_operand(x))


def log(x: Operand) -> jax.Array:
    r"""Take natural logarithms.

    .. math:: y_i = \ln x_i

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.log(jnp.array([1.0, 0.0]))
        Array([  0., -inf], dtype=float32)
    """
    return _log(_operand(x))


def log1p(x: Operand) -> jax.Array:
    r"""Take the logarithm of one plus each element, accurately for small ones.

    .. math:: y_i = \ln(1 + x_i)

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.log1p(jnp.array([1e-10]))
        Array([1.e-10], dtype=float32)
    """
    return _log1p(_operand(x))


def sqrt(x: Operand) -> jax.Array:
    r"""Take square roots.

    .. math:: y_i = \sqrt{x_i}

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.sqrt(jnp.array([4, 9]))
        Array([2., 3.], dtype=float32)
    """
    return _sqrt(_operand(x))


def rsqrt(x: Operand) -> jax.Array:
    r"""Take the reciprocals of square roots.

    .. math:: y_i = 1 / \sqrt{x_i}

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.rsqrt(jnp.array([4.0, 16.0]))
        Array([0.5 , 0.25], dtype=float32)
    """
    return _rsqrt(_operand(x))


def sin(x: Operand) -> jax.Array:
    r"""Take sines of angles in radians.

    .. math:: y_i = \sin x_i

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.sin(jnp.array([0, jnp.pi / 2]))
        Array([0., 1.], dtype=float32)
    """
    return _sin(_operand(x))


def cos(x: Operand) -> jax.Array:
    r"""Take cosines of angles in radians.

    .. math:: y_i = \cos x_i

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.cos(jnp.array([0, jnp.pi]))
        Array([ 1., -1.], dtype=float32)
    """
    return _cos(_operand(x))


def tanh(x: Operand) -> jax.Array:
    r"""Take hyperbolic tangents.

    .. math:: y_i = \tanh x_i

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.tanh(jnp.array([0.0, 20.0]))
        Array([0., 1.], dtype=float32)
    """
    return _tanh(_operand(x))


def erf(x: Operand) -> jax.Array:
    r"""Apply the Gauss error function to real values.

    .. math:: y_i = \frac{2}{\sqrt{\pi}} \int_0^{x_i} e^{-t^2} \, dt

    The result has ``x``'s shape and float dtype. Integers give floats.

    Example:
        >>> jt.erf(jnp.array([0.0, 10.0]))
        Array([0., 1.], dtype=float32)
    """
    return _erf(_operand(x))


def _operand(x: Any, lowest_kind: int = FLOAT) -> Data:
    if isinstance(x, JAX_ARRAY) and x.dtype in ALWAYS_AVAILABLE:
        return x
    if (kind := NUMBER_TYPES.get(type(operand := as_operand(x, "x")))) is None:
        return operand
    return storable(operand, default_dtype(max(kind, lowest_kind)), "x")[0]


def _checked(operation: Kernel, on_integers: Function, x: Data, formula: str) -> jax.Array:
    if KIND[x.dtype] != INTEGER:
        return operation(x)
    wrapped = _with_estimate(on_integers, x)
    return poisoned(wrapped[0], require_no_overflow(wrapped, formula, x), inherited(x))


@kernel("operation")
def _with_estimate(operation: Function, x: jax.Array) -> Wrapped:
    return with_estimate(operation, x)


def _inexact(function: Function) -> Kernel:
    """A kernel that gives floats for integers, works in float32 or wider, and rounds once."""

    def body(x: jax.Array) -> jax.Array:
        dtype = inexact_dtype(x.dtype)
        return convert(function(convert(x, working_dtype(dtype))), dtype)

    body.__name__ = body.__qualname__ = f"_{function.__name__.lstrip('_')}"
    return kernel()(body)


_recip = _inexact(lax.reciprocal)
_exp = _inexact(lax.exp)
_log = _inexact(lax.log)
_log1p = _inexact(lax.log1p)
_sqrt = _inexact(lax.sqrt)
_sin = _inexact(lax.sin)
_cos = _inexact(lax.cos)
_tanh = _inexact(lax.tanh)


@_inexact
def _rsqrt(x: jax.Array) -> jax.Array:
    # Before JAX 0.12, a CPU vectorises rsqrt only beside a constant, which is 8 times as fast.
    # One value for each row, as in a norm, gains nothing from that.
    vectorise = jax.__version_info__ < (0, 12) and x.shape[-1:] != (1,)
    return negate_verbatim(-lax.rsqrt(x)) if vectorise else lax.rsqrt(x)


@_inexact
def _erf(x: jax.Array) -> jax.Array:
    require_real(x.dtype, "x")
    # Before JAX 0.12, sharding does not propagate through erf, which would gather x.
    return placed_like(x, lax.erf(x))


@kernel()
def _neg(x: jax.Array) -> jax.Array:
    if KIND[x.dtype] == BOOL:
        raise error(ArgumentTypeError, "x must be numeric, got bool; invert a mask with ~x")
    return -x


@kernel()
def _abs(x: jax.Array) -> jax.Array:
    magnitude = jnp.abs(x)
    if KIND[x.dtype] == BOOL:
        return magnitude
    return jnp.where(x == 0, lax.stop_gradient(magnitude), magnitude)
