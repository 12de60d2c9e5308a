"""Python numbers, and the weakly typed arrays that ``jit`` makes of them."""

from collections.abc import Sequence
from typing import Any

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
# Within these magnitudes NumPy's own conversion rounds once and cannot overflow.
_PLAIN_LIMITS = {
    (int, FLOAT32): 2**53,
    (float, FLOAT32): float(np.finfo("float32").max),
    (int, np.dtype("float64")): 2**53,
    (float, np.dtype("float64")): float("inf"),
}


def is_number(value: Any) -> bool:
    """True for Python's numbers. NumPy's float64 subclasses ``float`` but has a dtype."""
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def is_weak(operand: Any) -> bool:
    return type(operand) in NUMBER_TYPES or getattr(operand, "weak_type", False)


def is_scalar(operand: Any) -> bool:
    """True for an operand that takes its dtype from the others."""
    return is_weak(operand) and getattr(operand, "ndim", 0) == 0


def kind_of(operand: Any) -> int:
    kind = NUMBER_TYPES.get(type(operand))
    return KIND[operand.dtype] if kind is None else kind


def plain_scalar(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """Convert the everyday Python numbers quickly; None leaves the rest to the full checks.

    Kernels take the result as an argument, so a new value compiles nothing.
    """
    kind = type(value)
    limit = _PLAIN_LIMITS.get((kind, dtype))
    if limit is not None:
        plain = abs(value) <= limit or (kind is float and value * 0.5 == value)
    elif kind is int and dtype in INTEGER_RANGE:
        low, high = INTEGER_RANGE[dtype]
        plain = low <= value <= high
    else:
        plain = (kind is int or kind is float) and (value == 0 or value == 1)
    return np.array(value, dtype) if plain else None


def arithmetic_dtype(operands: Sequence[Any], name: str) -> np.dtype:
    """JAX's result type: a weak operand changes the dtype only if it is of a higher kind."""
    strong = [operand.dtype for operand in operands if not is_weak(operand)]
    kind = max(map(kind_of, operands))
    if not strong:
        return default_dtype(kind)
    dtype = promote(strong, name)
    if kind == KIND[dtype]:
        return dtype
    if KIND[dtype] == FLOAT:
        return np.promote_types(working_dtype(dtype), "complex64")
    return default_dtype(kind)
