"""Masks, positions and targets of a batch."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import jtensor as jt
from cases._case import FLOATS, case, elementwise, whole
from cases._inputs import WIDTH, batch_ids, integers, packed, segments, signed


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


def interleaved(rng, shape, _dtype):
    return rng.integers(0, 4, shape, "int32")


def renumbered(s):
    ids, result = {}, np.zeros_like(s)
    for r, t in zip(*np.nonzero(s), strict=True):
        result[r, t] = ids.setdefault((r, s[r, t]), len(ids) + 1)
    return result


def plain_renumber(s):
    starts = s > lax.cummax(jnp.pad(s[:, :-1], [(0, 0), (1, 0)]), 1)
    return jnp.where(s > 0, jnp.cumsum(starts.ravel(), dtype="int32").reshape(s.shape), 0)


def room_for(s):
    """Enough for `batch_ids` at any number of rows, even a symbolic one."""
    return max(20, 2 * len(s)) if isinstance(s.shape[0], int) else 20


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
    case(jt.positions, positions, interleaved, kinds=FLOATS, dtypes="int32", label="interleaved"),
    case(jt.next_token_targets, next_tokens, signed, interleaved, kinds=FLOATS, dtypes="same bool", label="interleaved"),
    case(jt.renumber, renumbered, segments, kinds=FLOATS, dtypes="int32", plain=plain_renumber, timed_inputs=(packed,), **whole),
    case(jt.renumber, renumbered, interleaved, kinds=FLOATS, dtypes="int32", label="interleaved", **whole),
    case(jt.sequence_lengths, lambda s: np.bincount(s.ravel(), minlength=room_for(s) + 1)[1:], batch_ids, call=lambda f, s: f(s, room_for(s)), kinds=FLOATS, dtypes="int32", plain=lambda s: jnp.bincount(s.ravel(), length=room_for(s) + 1)[1:], **whole),
]
# fmt: on
