"""Matrix products."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import FLOAT, INTEGER, KIND, NARROW_FLOATS, promote, working_dtype
from jtensor._arguments.errors import error, show
from jtensor._arguments.shapes import broadcast_shape
from jtensor._arguments.types import ArrayLike
from jtensor._checking.poison import inherited, poisoned
from jtensor._checking.poison_write import poisoned_write
from jtensor._kernels import Spec, kernel, spec_of
from jtensor._numerics.elementwise import negate_verbatim
from jtensor._numerics.overflow import Wrapped, require_no_overflow
from jtensor._numerics.products import (
    bfloat16_product,
    float_product,
    full_width_product,
    integer_product,
)

Precision = str | lax.Precision | lax.DotAlgorithm | lax.DotAlgorithmPreset
PrecisionLike = Precision | Sequence[Precision]


def matmul(x: ArrayLike, y: ArrayLike, *, precision: PrecisionLike | None = None) -> jax.Array:
    r"""Multiply matrices, or stacks of them, as ``numpy.matmul`` does.

    .. math:: z_{\ldots, i, j} = \sum_k x_{\ldots, i, k} \, y_{\ldots, k, j}

    The result is ``[..., i, j]`` in the operands' common dtype. The leading axes broadcast, and a
    vector has no ``i`` or ``j``. float32 is multiplied in full float32 on every backend, where
    JAX's default on GPU and TPU is lower. Half precision adds up in float32.

    Args:
        precision: A ``jax.lax.Precision``, its name or a dot algorithm. By default
            ``jax.default_matmul_precision`` if that is set, else the highest.

    Raises:
        ValueError: An integer result does not fit. Partial sums need not.

    Example:
        >>> jt.matmul(jnp.array([[1, 2], [3, 4]]), jnp.array([1, 1]))
        Array([3, 7], dtype=int32)
    """
    precision = None if precision is None else _as_precision(precision)
    wrapped = _matmul(as_array(x, "x"), as_array(y, "y"), precision)
    result = poisoned(wrapped[0], require_no_overflow(wrapped))
    return poisoned_write(result, inherited(x), inherited(y))


def _as_precision(precision: Any) -> Any:
    if isinstance(precision, lax.Precision | lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return precision
    is_pair = isinstance(precision, tuple | list) and len(precision) == 2
    if is_pair and all(isinstance(each, str | lax.Precision) for each in precision):
        return tuple(map(_as_precision, precision))
    if isinstance(precision, str):
        try:
            return lax.DotAlgorithmPreset.__members__.get(precision) or lax.Precision(precision)
        except ValueError:
            pass
    expected = "'default', 'high', 'highest', a jax.lax.Precision or a dot algorithm"
    raise error(ValueError, f"precision must be {expected}, got {show(precision)}")


def _layout(x: jax.Array, y: jax.Array, _precision: object) -> list[Spec]:
    left, right = spec_of(x), spec_of(y)
    rows, columns = left[-2:-1], right[-1:] if y.ndim > 1 else ()
    return [left[:-1] + (None,) * len(columns), right[:-2] + (None,) * len(rows) + columns]


@kernel("precision", layout=_layout)
def _matmul(x: jax.Array, y: jax.Array, precision: PrecisionLike | None) -> Wrapped:
    shapes = f"got shapes {x.shape} and {y.shape}"
    if x.ndim == 0 or y.ndim == 0:
        raise error(ValueError, f"x and y must have at least one axis, {shapes}; scale with mul")
    if x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise error(ValueError, f"x must have as many columns as y has rows, {shapes}")
    broadcast_shape(**{"x's leading axes": x.shape[:-2], "y's": y.shape[:-2]})
    dtype = promote([x.dtype, y.dtype], "x and y")
    # Integers that meet half precision would lose digits in it.
    operand_dtype = dtype if x.dtype == y.dtype else working_dtype(dtype)
    full_width = KIND[dtype] >= FLOAT and operand_dtype not in NARROW_FLOATS
    x, y = _as_factor(x, operand_dtype), _as_factor(y, operand_dtype)
    with jax.numpy_rank_promotion("allow"):
        if KIND[dtype] == INTEGER:
            return integer_product(x, y)
        if operand_dtype == jnp.bfloat16:
            return bfloat16_product(x, y, precision), None
        if precision is None and full_width:
            return convert(full_width_product(x, y), dtype), None
        return convert(float_product(x, y, precision), dtype), None


def _as_factor(operand: jax.Array, dtype: np.dtype) -> jax.Array:
    """XLA would turn a product with converted bools into a select, which hides NaN."""
    factor = convert(operand, dtype)
    return -negate_verbatim(factor) if operand.dtype == bool and KIND[dtype] >= FLOAT else factor
