"""Masks, positions and targets of a batch."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import jtensor as jt
from cases._case import FLOATS, case, elementwise
from cases._inputs import WIDTH, integers, packed, segments, signed


def positions(s):
    counts = [[np.sum(row[:t] == own) * (own > 0) for t, own in enumerate(row)] for row in s]
    return np.array(counts, int).reshape(s.shape)


def next_tokens(x, s):
    targets, exists = np.zeros_like(x), np.zeros(x.shape, bool)
    for r, t in zip(*np.nonzero(s), strict=True):
        later = np.flatnonzero(s[r, t + 1 :] == s[r, t])
        if later.size:
            targets[r, t], exists[r, t] = x[r, t + 1 + later[0]], True
    return targets, exists


def plain_positions(s):
    """Right only where no padding interrupts a sequence, as is `plain_next_tokens`."""
    at = jnp.arange(s.shape[1], dtype="int32")[None]
    starts = jnp.where(s != jnp.pad(s[:, :-1], [(0, 0), (1, 0)]), at, 0)
    return jnp.where(s > 0, at - lax.cummax(starts, 1), 0)


def plain_next_tokens(x, s):
    exists = (s > 0) & (s == jnp.pad(s[:, 1:], [(0, 0), (0, 1)]))
    return jnp.where(exists, jnp.roll(x, -1, 1), 0), exists


def plain_attention_mask(s):
    return jnp.tril((s[:, :, None] == s[:, None]) & (s[:, None] > 0))[:, None]


# fmt: off
CASES = [
    elementwise(jt.sequence_mask, lambda n: np.arange(WIDTH) < n[..., None], integers(0, WIDTH), call=lambda f, n: f(n, WIDTH), kinds=FLOATS, dtypes="bool", plain=lambda n: jnp.arange(WIDTH)[None, None] < n[..., None]),
    case(jt.positions, positions, segments, kinds=FLOATS, dtypes="int32", plain=plain_positions, timed_inputs=(packed,)),
    case(jt.attention_mask, lambda s: np.tril((s[:, :, None] == s[:, None]) & (s[:, None] > 0))[:, None], segments, call=lambda f, s: f(s, causal=True), kinds=FLOATS, dtypes="bool", plain=plain_attention_mask, timed_shapes=((7, 383), (1, 1024), (1024, 32))),
    case(jt.next_token_targets, next_tokens, signed, segments, dtypes="same bool", plain=plain_next_tokens, timed_inputs=(signed, packed)),
]
# fmt: on
