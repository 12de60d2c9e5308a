"""One result for each sequence."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import REAL, case, inexact, whole
from cases._inputs import batch_ids, signed

TEN_ROWS_AT_MOST = ((7, 150_001), (2, 2**19), (10, 2**16))


def pooled(reduce):
    return lambda x, s: np.array([reduce(x[s == k]) if (s == k).any() else 0 for k in range(1, 21)])


def plain_mean(x, s, count):
    total = partial(jax.ops.segment_sum, segment_ids=s.ravel() - 1, num_segments=count)
    return total(x.ravel()) / jnp.maximum(total(jnp.ones(x.size, x.dtype)), 1)


# fmt: off
CASES = [
    *[case(jt.pool, pooled(o), signed, batch_ids, call=lambda f, x, s, h=h: f(x, s, 20, how=h), label=h, timed_shapes=TEN_ROWS_AT_MOST, **whole, **options) for h, o, options in [
        ("mean", np.mean, inexact | {"plain": partial(plain_mean, count=20)}), ("sum", np.sum, {"dtypes": "sum"}), ("max", np.max, {"kinds": REAL}),
        ("first", lambda x: x[0], {}), ("last", lambda x: x[-1], {})]],
]
# fmt: on
