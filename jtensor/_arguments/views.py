"""Reading a JAX array's memory in place, for checks that NumPy makes faster than XLA."""

import jax
import numpy as np


def host_view(array: jax.Array) -> np.ndarray | None:
    """The array's own memory, or None unless it is concrete and on one of this process's CPUs."""
    if isinstance(array, jax.core.Tracer) or not array.is_fully_addressable:
        return None
    if [device.platform for device in array.devices()] != ["cpu"]:
        return None
    # Waiting turns a failed allocation into XLA's error, where a view would hang.
    return np.asarray(array.block_until_ready())
