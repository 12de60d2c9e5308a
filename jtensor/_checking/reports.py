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

from jtensor._arguments.dtypes import working_dtype
from jtensor._arguments.errors import called_function, show
from jtensor._kernels import kernel

# Part of jit's cache key, so the user's own jitted functions are traced again with checks on.
checks_enabled = jax.make_user_context(False)

NAME_PREFIX = "jtensor check "
RECORD_WORDS = 9
_KINDS = {kind.__name__: kind for kind in (IndexError, ValueError)}


def report(
    passed: jax.Array, culprits: list[jax.Array], kind: type[Exception], message: str
) -> jax.Array:
    """Record a check. Returns ``passed``; a result that depends on it keeps the record alive."""
    dtypes = [_word_dtype(culprit.dtype).name for culprit in culprits]
    name = NAME_PREFIX + json.dumps([kind.__name__, called_function(), message, dtypes])
    return checkpoint_name(_record(passed, culprits), name)[0] == 0


@kernel()
def _record(passed: jax.Array, culprits: list[jax.Array]) -> jax.Array:
    words = [_as_words(each.astype(_word_dtype(each.dtype))) for each in (~passed, *culprits)]
    unused = np.zeros(RECORD_WORDS - sum(each.size for each in words), np.uint32)
    # Concatenation leaves vmap's axes in front, so the words are always on the last axis.
    return jnp.concatenate([*words, unused])


def _word_dtype(dtype: np.dtype) -> np.dtype:
    dtype = working_dtype(dtype)
    return np.dtype("int32") if dtype.itemsize < 4 else dtype


def _as_words(scalar: jax.Array) -> jax.Array:
    if jnp.iscomplexobj(scalar):
        scalar = jnp.stack([scalar.real, scalar.imag])
    return lax.bitcast_convert_type(scalar, np.uint32).reshape(-1)


def exception_for(name: str, words: np.ndarray) -> Exception:
    """The exception that the eager call would have raised."""
    kind, function, message, dtypes = json.loads(name.removeprefix(NAME_PREFIX))
    culprits = np.frombuffer(words.tobytes(), np.dtype([("", dtype) for dtype in dtypes]), 1)[0]
    return _KINDS[kind](f"{function}: {message.format(*map(show, culprits))}")
