"""How a failed check travels from a compiled program back to `checked`."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify

from jtensor._arguments.casts import widened
from jtensor._arguments.errors import called_function, show

# Part of jit's cache key, so the user's own jitted functions are traced again with checks on.
checks_enabled = jax.make_user_context(False)

# checkify keeps the earliest failure only among those whose payloads have one shape and dtype,
# so every report carries its values as this many bytes.
_PAYLOAD_BYTES = 32
_KINDS = {kind.__name__: kind for kind in (IndexError, ValueError)}


def report(
    passed: jax.Array, culprits: list[jax.Array], kind: type[Exception], message: str
) -> None:
    culprits = [widened(culprit) for culprit in culprits]
    header = [kind.__name__, called_function(), message, [c.dtype.name for c in culprits]]
    data = jnp.concatenate([_as_bytes(culprit) for culprit in culprits])
    payload = jnp.pad(data, (0, _PAYLOAD_BYTES - data.size))
    checkify.check(passed, f"jtensor<{json.dumps(header).encode().hex()}>{{}}", payload)


def _as_bytes(scalar: jax.Array) -> jax.Array:
    if jnp.iscomplexobj(scalar):
        scalar = jnp.stack([scalar.real, scalar.imag])
    elif scalar.dtype == bool:
        scalar = scalar.astype(np.uint8)
    return lax.bitcast_convert_type(scalar, np.uint8).reshape(-1)


def raise_reported(errors: checkify.Error) -> None:
    """Raise the exception that the eager call would have raised, if a check failed."""
    errors = jax.tree.map(np.asarray, errors)
    with np.printoptions(threshold=_PAYLOAD_BYTES, formatter={}):
        text = errors.get()
    if text is None:
        return
    match = re.search(r"jtensor<([0-9a-f]+)>\[([\d\s]+)\]", text)
    if match is None:
        errors.throw()  # One of the user's own checkify.check calls.
        return
    kind, function, message, dtypes = json.loads(bytes.fromhex(match[1]))
    record = np.dtype([("", dtype) for dtype in dtypes])
    culprits = np.frombuffer(bytes(map(int, match[2].split())), record, count=1)[0]
    raise _KINDS[kind](f"{function}: {message.format(*map(show, culprits))}")
