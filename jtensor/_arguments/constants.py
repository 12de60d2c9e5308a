"""Python numbers as kernel arguments, which lets a new value run without compiling.

Copying a number to the device adds half to the time of a small eager call. So each is converted
once, and one that eager calls keep passing stays on the device.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax.extend.backend import register_backend_cache
from jax.extend.core import find_top_trace

from jtensor._arguments.dtypes import INTEGER_RANGE
from jtensor._arguments.host import host_cast
from jtensor._arguments.types import Data

# device_put takes as long as about this many of the copies that a call makes.
_USES_BEFORE_KEEPING = 16
_FLOATS = np.dtype("float32"), np.dtype("float64")
# NumPy rounds numbers in these ranges once, and they need no further check.
_SAFE_RANGES: dict[tuple[type, np.dtype], tuple[float, float]] = {
    **{(int, dtype): limits for dtype, limits in INTEGER_RANGE.items()},
    **{(kind, dtype): (-(2**53), 2**53) for kind in (int, float) for dtype in _FLOATS},
}
with jax.core.eval_context():
    _EAGER = find_top_trace(())


def plain_scalar(value: Any, dtype: np.dtype) -> Data | None:
    """A Python int or float in ``dtype``. None if it does not fit, or for any other value."""
    return constant(value, dtype) if type(value) is float or type(value) is int else None


def constant(value: float | tuple[int, ...], dtype: np.dtype) -> Any:
    """As `plain_scalar`, for a number or a tuple of integers."""
    entry = _Constant(value, dtype) if value else _Constant(value, dtype, repr(value))
    # Without jit a kernel may return its argument, which the caller could then donate or delete.
    if find_top_trace(()) is not _EAGER or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return entry.on_host
    if (kept := entry.on_device) is not None and not kept.is_deleted():
        return kept
    entry.uses += 1
    if entry.uses == _USES_BEFORE_KEEPING and entry.on_host is not None:
        array = jax.device_put(entry.on_host)
        # Keep it only in a process with one device, as a copy from another is slower than from the
        # host. Nor is it kept if a mesh has committed it, or if it was narrowed to 32 bits.
        if array.devices() == set(jax.devices()) and not array.committed and array.dtype == dtype:
            entry.on_device, entry.uses = array, 0
    return entry.on_host


@functools.lru_cache(maxsize=256, typed=True)
class _Constant:
    """A cache entry: equal arguments give the same instance."""

    def __init__(self, value: Any, dtype: np.dtype, _sign_of_zero: str = "") -> None:
        """The last argument is only for the cache, to which -0.0 would equal 0.0."""
        self.on_host = _converted(value, dtype)
        self.on_device: jax.Array | None = None
        self.uses = 0


register_backend_cache(_Constant, "jtensor's constants")  # For jax.clear_caches.


def _converted(value: Any, dtype: np.dtype) -> np.ndarray | None:
    limits = _SAFE_RANGES.get((type(value), dtype))
    if type(value) is tuple or (limits and limits[0] <= value <= limits[1]):
        return np.array(value, dtype)
    try:
        return host_cast(np.asarray(value), dtype, "the number")
    except ValueError:  # The caller knows the argument's name, and whether this is an error.
        return None
