"""Checks that indices and lengths are in range."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jtensor._arguments.dtypes import INTEGER, INTEGER_RANGE, default_dtype
from jtensor._arguments.types import Data, Size
from jtensor._arguments.views import surely_within
from jtensor._checking.require import Verdict, require


def index_input(indices: Any) -> Data:
    """Integers as a kernel input. Host values too wide for it saturate and stay out of range."""
    if type(indices) is not np.ndarray:
        return indices
    dtype = default_dtype(INTEGER)
    if indices.dtype != object and np.can_cast(indices.dtype, dtype):
        return indices.astype(dtype)
    smallest, largest = INTEGER_RANGE[dtype]
    low = 0 if indices.dtype.kind == "u" else smallest
    return indices.reshape(-1).clip(low, largest).astype(dtype).reshape(indices.shape)


def require_below(indices: Any, limit: Size, kind: type[Exception], message: str) -> Verdict:
    """Check ``0 <= indices < limit``; in ``message`` they are ``{0}`` and ``{1}``."""
    if type(limit) is int and surely_within(indices, 0, limit - 1):
        return None
    return require(is_below, [indices, limit], kind, message)


def require_at_most(sizes: Any, limit: Any, name: str, limit_name: str) -> Verdict:
    """Check ``0 <= sizes <= limit``."""
    if type(limit) is int and surely_within(sizes, 0, limit):
        return None
    message = f"{name} must be from 0 to {limit_name} ({{1}}), got {{0}}"
    return require(is_below, [sizes, limit], ValueError, message, operator.le)


def is_below(indices: Any, limit: Any, relation: Callable[[Any, Any], Any] = operator.lt) -> Any:
    not_negative = indices >= 0
    if isinstance(indices, jax.Array):
        # In one unsigned dtype, values that are not negative keep their order.
        unsigned = f"uint{8 * max(indices.dtype.itemsize, limit.dtype.itemsize)}"
        indices, limit = indices.astype(unsigned), limit.astype(unsigned)
    return not_negative & relation(indices, limit)
