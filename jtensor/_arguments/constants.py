"""Device copies of the scalars and offsets that a program passes again and again.

A host value costs a transfer in every call. These copies are only ever kernel inputs, so no
result shares them.
"""

import functools
from typing import Any

import jax
import numpy as np

# A copy costs about as much as this many transfers, so a value that keeps changing gets none.
_USES_BEFORE_COPY = 16


class Constant:
    """A number, or a tuple of them, that ``dtype`` is known to fit."""

    def __init__(self, value: Any, dtype: np.dtype) -> None:
        self._host = np.array(value, dtype)
        self._device: Any = None
        self._uses = 0

    def as_input(self) -> Any:
        if self._device is not None and not self._device.is_deleted():
            return self._device
        self._uses += 1
        if self._uses % _USES_BEFORE_COPY == 0:
            copy = jax.device_put(self._host)
            # Made under a trace, a mesh or another x64 setting, it would not suit other callers.
            concrete = not isinstance(copy, jax.core.Tracer)
            if concrete and not copy.committed and copy.dtype == self._host.dtype:
                self._device = copy
        return self._host


remembered = functools.lru_cache(maxsize=256, typed=True)
