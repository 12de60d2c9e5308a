"""Random keys, typed or raw."""

from typing import Any

import jax
import numpy as np

from jtensor._arguments.errors import ArgumentTypeError, error, wrong_type

_EXPECTED = "one JAX random key"
_HINT = "; make one with jax.random.key(seed), and use vmap for several"


def as_key(key: Any) -> Any:
    """A key as a kernel input. The kernel finishes the check, with `typed_key`."""
    return key if isinstance(key, jax.Array) else typed_key(key)


def typed_key(key: Any) -> jax.Array:
    if not isinstance(key, jax.Array | np.ndarray):
        raise wrong_type("key", _EXPECTED, key, _HINT)
    if isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.ndim == 0:
            return key
    elif key.dtype == np.uint32 and key.ndim == 1:
        try:
            return jax.random.wrap_key_data(
                key if isinstance(key, jax.Array) else jax.device_put(key.copy())
            )
        except TypeError:
            pass
    message = f"key must be {_EXPECTED}, got {key.dtype} of shape {key.shape}{_HINT}"
    raise error(ArgumentTypeError, message)
