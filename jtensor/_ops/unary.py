"""Elementwise functions of one operand."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.arrays import as_operand
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import (
    BOOL,
    FLOAT,
    KIND,
    default_dtype,
    inexact_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.scalars import NUMBER_TYPES
from jtensor._arguments.types import Data
from jtensor._checking.storing import storable
from jtensor._kernels import Kernel, kernel
from jtensor._ops.numerics import placed_like


def neg(x: Any) -> jax.Array:
    r"""Negate elementwise.

    .. math:: y_i = -x_i

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither, or is bool.

    Gradient:
        -1.

    Example:
        >>> jt.neg(jnp.array([1, -2]))
        Array([-1,  2], dtype=int32)
    """
    return _neg(_operand(x, BOOL))


def recip(x: Any) -> jax.Array:
    r"""Take reciprocals. Integers give floats.

    .. math:: y_i = 1 / x_i

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`-1 / x^2`.

    Example:
        >>> jt.recip(jnp.array([2, 4]))
        Array([0.5 , 0.25], dtype=float32)
    """
    return _recip(_operand(x))


def abs(x: Any) -> jax.Array:
    r"""Take absolute values. Complex numbers give their real magnitudes.

    .. math:: y_i = |x_i|

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        The sign of ``x``, and 0 at 0.

    Example:
        >>> jt.abs(jnp.array([-1.5, 2.0]))
        Array([1.5, 2. ], dtype=float32)
    """
    return _abs(_operand(x, BOOL))


def exp(x: Any) -> jax.Array:
    r"""Take exponentials.

    .. math:: y_i = e^{x_i}

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`e^x`.

    Example:
        >>> jt.exp(jnp.array([0.0, -jnp.inf]))
        Array([1., 0.], dtype=float32)
    """
    return _exp(_operand(x))


def log(x: Any) -> jax.Array:
    r"""Take natural logarithms.

    .. math:: y_i = \ln x_i

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`1 / x`.

    Example:
        >>> jt.log(jnp.array([1.0, 0.0]))
        Array([  0., -inf], dtype=float32)
    """
    return _log(_operand(x))


def log1p(x: Any) -> jax.Array:
    r"""Take the logarithm of one plus each element, accurately for small ones.

    .. math:: y_i = \ln(1 + x_i)

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`1 / (1 + x)`.

    Example:
        >>> jt.log1p(jnp.array([1e-10]))
        Array([1.e-10], dtype=float32)
    """
    return _log1p(_operand(x))


def sqrt(x: Any) -> jax.Array:
    r"""Take square roots.

    .. math:: y_i = \sqrt{x_i}

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`1 / (2 \sqrt{x})`.

    Example:
        >>> jt.sqrt(jnp.array([4, 9]))
        Array([2., 3.], dtype=float32)
    """
    return _sqrt(_operand(x))


def rsqrt(x: Any) -> jax.Array:
    r"""Take the reciprocals of square roots.

    .. math:: y_i = 1 / \sqrt{x_i}

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`-x^{-3/2} / 2`.

    Example:
        >>> jt.rsqrt(jnp.array([4.0, 16.0]))
        Array([0.5 , 0.25], dtype=float32)
    """
    return _rsqrt(_operand(x))


def sin(x: Any) -> jax.Array:
    r"""Take sines of angles in radians.

    .. math:: y_i = \sin x_i

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`\cos x`.

    Example:
        >>> jt.sin(jnp.array([0, jnp.pi / 2]))
        Array([0., 1.], dtype=float32)
    """
    return _sin(_operand(x))


def cos(x: Any) -> jax.Array:
    r"""Take cosines of angles in radians.

    .. math:: y_i = \cos x_i

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`-\sin x`.

    Example:
        >>> jt.cos(jnp.array([0, jnp.pi]))
        Array([ 1., -1.], dtype=float32)
    """
    return _cos(_operand(x))


def tanh(x: Any) -> jax.Array:
    r"""Take hyperbolic tangents.

    .. math:: y_i = \tanh x_i

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither.

    Gradient:
        :math:`1 - \tanh^2 x`.

    Example:
        >>> jt.tanh(jnp.array([0.0, 20.0]))
        Array([0., 1.], dtype=float32)
    """
    return _tanh(_operand(x))


def erf(x: Any) -> jax.Array:
    r"""Apply the Gauss error function.

    .. math:: y_i = \frac{2}{\sqrt{\pi}} \int_0^{x_i} e^{-t^2} \, dt

    Args:
        x: An array or a number.

    Raises:
        TypeError: ``x`` is neither, or is complex.

    Gradient:
        :math:`2 e^{-x^2} / \sqrt{\pi}`.

    Example:
        >>> jt.erf(jnp.array([0.0, 10.0]))
        Array([0., 1.], dtype=float32)
    """
    return _erf(_operand(x))


def _operand(x: Any, lowest_kind: int = FLOAT) -> Data:
    x = as_operand(x, "x")
    kind = NUMBER_TYPES.get(type(x))
    return x if kind is None else storable(x, default_dtype(max(kind, lowest_kind)), "x")[0]


def _inexact(function: Callable[[jax.Array], jax.Array]) -> Kernel:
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
_rsqrt = _inexact(lax.rsqrt)
_sin = _inexact(lax.sin)
_cos = _inexact(lax.cos)
_tanh = _inexact(lax.tanh)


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
    if KIND[x.dtype] < FLOAT:
        return magnitude
    return jnp.where(x == 0, lax.stop_gradient(magnitude), magnitude)
