"""Attention. Long rows and the other keywords are tested in ``attention/``."""

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import FLOATS, case
from cases._inputs import segments, signed


def attend(function, q, k, v, s):
    return function(*(each[..., None, None] for each in (q, k, v)), s, causal=True)


def attention(q, k, v, s):
    visible = np.tril((s[:, :, None] == s[:, None]) & (s[:, None] > 0))
    scores = np.where(visible, q[:, :, None] * k[:, None], -1e300)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * visible
    return ((weights * v[:, None]).sum(-1) / weights.sum(-1).clip(1))[..., None, None]


def plain_attention(q, k, v, s):
    visible = jnp.tril((s[:, :, None] == s[:, None]) & (s[:, None] > 0))
    weights = jax.nn.softmax(q[:, :, None] * k[:, None], where=visible)
    return (weights @ v[..., None])[..., None]


def as_flax_calls_it(function, q, k, v, s):
    mask = jt.attention_mask(s, causal=True)
    return function(*(each[..., None, None] for each in (q, k, v)), mask=mask)


# fmt: off
CASES = [
    case(jt.attention, attention, signed, signed, signed, segments, call=attend, kinds=FLOATS, plain=plain_attention, timed_shapes=((7, 383), (1, 1024), (1024, 32))),
    case(jt.flax_attention, attention, signed, signed, signed, segments, call=as_flax_calls_it, kinds=FLOATS, plain=plain_attention, timed_shapes=((7, 383), (1, 1024), (1024, 32))),
]
# fmt: on
