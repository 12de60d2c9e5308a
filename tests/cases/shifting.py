"""Moving sequences along their rows."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import FLOATS, case
from cases._inputs import packed, segments, signed
from cases.batch_masks import interleaved


def shifted(x, s, by=1, value=1):
    result = np.full_like(x, value)
    for r, t in zip(*np.nonzero(s), strict=True):
        own = np.flatnonzero(s[r] == s[r, t]).tolist()
        if 0 <= own.index(t) - by < len(own):
            result[r, t] = x[r, own[own.index(t) - by]]
    return result


def plain_shift(x, s):
    """Right only where nothing interrupts a sequence."""
    continues = (s > 0) & (s == jnp.pad(s[:, :-1], [(0, 0), (1, 0)]))
    return jnp.where(continues, jnp.roll(x, 1, 1), 1)


# fmt: off
CASES = [
    case(jt.shift, shifted, signed, segments, call=lambda f, x, s: f(x, s, value=1), plain=plain_shift, timed_inputs=(signed, packed)),
    case(jt.shift, partial(shifted, by=-2, value=0), signed, interleaved, call=lambda f, x, s: f(x, s, -2), kinds=FLOATS, label="interleaved"),
]
# fmt: on
