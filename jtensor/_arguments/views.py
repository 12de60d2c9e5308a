"""Reading a JAX array's memory in place, for checks that NumPy makes faster than XLA."""

from typing import Any

import numpy as np
from jax.core import Tracer

from jtensor._arguments.dtypes import INTEGER_RANGE, NARROW_FLOATS
from jtensor._arguments.types import JAX_ARRAY

_AS_UNSIGNED = {
    dtype: (np.dtype(f"u{dtype.itemsize}"), largest)
    for dtype, (_, largest) in INTEGER_RANGE.items()
}


def host_view(array: Any) -> np.ndarray | None:
    """The array's own memory, or None unless it is on the host or concrete on one CPU device."""
    if not isinstance(array, JAX_ARRAY):
        return np.asarray(array)
    if isinstance(array, Tracer):
        return None
    try:
        # Waiting turns a failed allocation into XLA's error, where a view would hang.
        return np.asarray(memoryview(array.block_until_ready()))
    except BufferError:  # The array is elsewhere, or its dtype is not one of NumPy's own.
        is_on_cpu = [device.platform for device in array.devices()] == ["cpu"]
        return np.asarray(array) if is_on_cpu else None


def surely_within(array: Any, low: Any, high: Any) -> bool:
    """True if the array has a `host_view`, and all its values lie in ``[low, high]``."""
    host = host_view(array)
    if host is None or not host.size:
        return host is not None
    if low == 0 and (view := _AS_UNSIGNED.get(host.dtype)):
        # One pass is enough, because seen as unsigned the negative numbers are the largest.
        unsigned, largest = view
        return host.view(unsigned).max() <= (high if high < largest else largest)
    if host.dtype in NARROW_FLOATS:
        # NumPy is slow on these, so search their bits: the largest as a signed integer is the
        # most positive value, and the largest as an unsigned one is the most negative.
        ends = (host.view(f"{kind}{host.itemsize}").max().view(host.dtype) for kind in "iu")
        return all(low <= np.float32(each) <= high for each in ends)
    return low <= host.min() and host.max() <= high
