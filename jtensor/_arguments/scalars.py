"""Python numbers, and the weakly typed arrays that ``jit`` makes of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jtensor._arguments.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT,
    INTEGER,
    KIND,
    default_dtype,
    promote,
    working_dtype,
)

NUMBER_TYPES: dict[type, int] = {bool: BOOL, int: INTEGER, float: FLOAT, complex: COMPLEX}


def is_number(value: Any) -> bool:
    """True for Python's numbers. NumPy's float64 subclasses ``float`` but has a dtype."""
    return isinstance(value, (int, float, complex)) and not isinstance(value, np.generic)


def is_weak(operand: Any) -> bool:
    return type(operand) in NUMBER_TYPES or getattr(operand, "weak_type", False)


def is_weak_scalar(operand: Any) -> bool:
    """True for an operand that takes its dtype from the others."""
    return is_weak(operand) and getattr(operand, "ndim", 0) == 0


def kind_of(operand: Any) -> int:
    kind = NUMBER_TYPES.get(type(operand))
    return KIND[operand.dtype] if kind is None else kind


def _rank(dtype: np.dtype) -> tuple[int, int]:
    return KIND[dtype], dtype.itemsize


def arithmetic_dtype(operands: Sequence[Any], name: str) -> np.dtype:
    """JAX's result type: a weak operand changes the dtype only if it is of a higher kind."""
    strong = [operand.dtype for operand in operands if not is_weak(operand)]
    kind = max(map(kind_of, operands))
    # Without a strong operand, the widest weak array of the highest kind gives the dtype.
    arrays = sorted((each.dtype for each in operands if hasattr(each, "dtype")), key=_rank)
    if not arrays:
        return default_dtype(kind)
    dtype = promote(strong, name) if strong else arrays[-1]
    if kind == KIND[dtype]:
        return dtype
    if KIND[dtype] == FLOAT:
        return np.promote_types(working_dtype(dtype), "complex64")
    return default_dtype(kind)
