"""Python numbers, and the weakly typed arrays that ``jit`` makes of them."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jtensor._arguments.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT,
    FLOAT32,
    INTEGER,
    INTEGER_RANGE,
    KIND,
    default_dtype,
    promote,
    working_dtype,
)

NUMBER_TYPES: dict[type, int] = {bool: BOOL, int: INTEGER, float: FLOAT, complex: COMPLEX}
_FLOAT32_MAX, _FLOAT64 = float(np.finfo("float32").max), np.dtype("float64")
# Within these ranges NumPy's own conversion rounds once and cannot overflow.
_PLAIN_RANGES: dict[tuple[type, np.dtype], tuple[float, float]] = {
    **{(int, dtype): limits for dtype, limits in INTEGER_RANGE.items()},
    (int, FLOAT32): (-(2**53), 2**53),
    (int, _FLOAT64): (-(2**53), 2**53),
    (float, FLOAT32): (-_FLOAT32_MAX, _FLOAT32_MAX),
    (float, _FLOAT64): (-np.inf, np.inf),
}
_HAVE_INFINITY = {FLOAT32, np.dtype(np.float16), np.dtype(jnp.bfloat16)}


def is_number(value: Any) -> bool:
    """True for Python's numbers. NumPy's float64 subclasses ``float`` but has a dtype."""
    return isinstance(value, (int, float, complex)) and not isinstance(value, np.generic)


def is_weak(operand: Any) -> bool:
    return type(operand) in NUMBER_TYPES or getattr(operand, "weak_type", False)


def is_scalar(operand: Any) -> bool:
    """True for an operand that takes its dtype from the others."""
    return is_weak(operand) and getattr(operand, "ndim", 0) == 0


def kind_of(operand: Any) -> int:
    kind = NUMBER_TYPES.get(type(operand))
    return KIND[operand.dtype] if kind is None else kind


def plain_scalar(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """Convert common Python numbers quickly; None leaves the rest to the full checks.

    Kernels take the result as an argument, so a new value compiles nothing.
    """
    if type(value) is not float and type(value) is not int:
        return None
    low, high = _PLAIN_RANGES.get((type(value), dtype), (0, 0))
    if low <= value <= high or value == 1 or (dtype in _HAVE_INFINITY and abs(value) == np.inf):
        return np.array(value, dtype)
    return None


def _rank(dtype: np.dtype) -> tuple[int, int]:
    return KIND[dtype], dtype.itemsize


def arithmetic_dtype(operands: Sequence[Any], name: str) -> np.dtype:
    """JAX's result type: a weak operand changes the dtype only if it is of a higher kind."""
    strong = [operand.dtype for operand in operands if not is_weak(operand)]
    kind = max(map(kind_of, operands))
    # Without a strong operand, the widest weak array of the highest kind leads.
    arrays = sorted((each.dtype for each in operands if hasattr(each, "dtype")), key=_rank)
    if not arrays:
        return default_dtype(kind)
    dtype = promote(strong, name) if strong else arrays[-1]
    if kind == KIND[dtype]:
        return dtype
    if KIND[dtype] == FLOAT:
        return np.promote_types(working_dtype(dtype), "complex64")
    return default_dtype(kind)
