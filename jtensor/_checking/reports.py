"""How a check is recorded in a traced program, and how its record becomes an exception again.

A record is a vector of words: a code, which is 0 if the check passed, and the bits of the values
that failed it. It passes through ``checkpoint_name``, an identity that every transformation keeps,
under a name that describes the check.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from jtensor._arguments.casts import widened
from jtensor._arguments.errors import called_function, show

# Part of jit's cache key, so the user's own jitted functions are traced again with checks on.
checks_enabled = jax.make_user_context(False)

NAME_PREFIX = "jtensor check "
RECORD_WORDS = 9
_KINDS = {kind.__name__: kind for kind in (IndexError, ValueError)}


def report(
    passed: jax.Array, culprits: list[jax.Array], kind: type[Exception], message: str
) -> jax.Array:
    """Record a check. Returns ``passed``; a result that depends on it keeps the record alive."""
    culprits = [_whole_words(culprit) for culprit in culprits]
    description = [kind.__name__, called_function(), message, [c.dtype.name for c in culprits]]
    words = [(~passed).astype(np.uint32).reshape(1), *map(_as_words, culprits)]
    unused = np.zeros(RECORD_WORDS - sum(each.size for each in words), np.uint32)
    # Concatenation leaves vmap's axes in front, so the words are always on the last axis.
    record = jnp.concatenate([*words, unused])
    return checkpoint_name(record, NAME_PREFIX + json.dumps(description))[0] == 0


def _whole_words(scalar: jax.Array) -> jax.Array:
    scalar = widened(scalar)
    return scalar.astype(np.int32) if scalar.dtype.itemsize < 4 else scalar


def _as_words(scalar: jax.Array) -> jax.Array:
    if jnp.iscomplexobj(scalar):
        scalar = jnp.stack([scalar.real, scalar.imag])
    return lax.bitcast_convert_type(scalar, np.uint32).reshape(-1)


def exception_for(name: str, words: np.ndarray) -> Exception:
    """The exception that the eager call would have raised."""
    kind, function, message, dtypes = json.loads(name.removeprefix(NAME_PREFIX))
    culprits = np.frombuffer(words.tobytes(), np.dtype([("", dtype) for dtype in dtypes]), 1)[0]
    return _KINDS[kind](f"{function}: {message.format(*map(show, culprits))}")
