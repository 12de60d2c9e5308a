"""Sums, extremes and the softmax family."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import FLOATS, REAL, along_1, case, inexact, masked_along_1, whole
from cases._inputs import mask, signed


def over_selected(reduce, empty):
    """Apply a NumPy reduction to each row's selected elements."""
    return lambda x, m: np.array(
        [reduce(row[keep]) if keep.any() else empty(x) for row, keep in zip(x, m, strict=True)]
    )


def selected_position(find):
    def oracle(x, m):
        pairs = zip(x, m, strict=True)
        return np.array([np.flatnonzero(k)[find(r[k])] if k.any() else -1 for r, k in pairs])

    return oracle


def softmax(x, m=True):
    weights = np.where(m, np.exp(x), 0)
    return weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)


def logsumexp(x, axis=None):
    return np.log(np.exp(x).sum(axis))


def plain_masked(function, **options):
    return lambda x, m: function(x, axis=1, where=m, **options)


# fmt: off
CASES = [
    case(jt.softmax, lambda x: softmax(x * 1.0), kinds=REAL, **inexact, plain=lambda x: jax.nn.softmax(x * 1.0)),
    case(jt.softmax, softmax, signed, mask, call=masked_along_1, kinds=FLOATS, label="where", plain=plain_masked(jax.nn.softmax)),
    case(jt.log_softmax, lambda x: np.log(softmax(x * 1.0)), kinds=REAL, **inexact, plain=lambda x: jax.nn.log_softmax(x * 1.0)),
    case(jt.log_softmax, lambda x, m: np.log(softmax(x, m)), signed, mask, call=masked_along_1, kinds=FLOATS, label="where"),
    case(jt.sum, np.sum, dtypes="sum", any_rank=True, label="all", **whole, plain=jnp.sum),
    case(jt.mean, np.mean, any_rank=True, needs_rows=True, label="all", **whole, **inexact),
    case(jt.max, np.max, kinds=REAL, any_rank=True, needs_rows=True, label="all", **whole, plain=jnp.max),
    case(jt.argmin, np.argmin, kinds=REAL, dtypes="index", any_rank=True, needs_rows=True, label="all", **whole, plain=jnp.argmin),
    case(jt.logsumexp, logsumexp, kinds=FLOATS, any_rank=True, label="all", **whole),
    *[case(f, lambda x, o=o: o(x, axis=1), call=along_1, **options, plain=partial(p, axis=1)) for f, o, p, options in [
        (jt.sum, np.sum, jnp.sum, {"dtypes": "sum"}),
        (jt.mean, np.mean, jnp.mean, inexact),
        (jt.var, np.var, jnp.var, {"dtypes": "inexact-real"}),
        (jt.max, np.max, jnp.max, {"kinds": REAL}),
        (jt.min, np.min, jnp.min, {"kinds": REAL}),
        (jt.cumsum, np.cumsum, jnp.cumsum, {"dtypes": "sum"}),
        (jt.argmax, np.argmax, jnp.argmax, {"kinds": REAL, "dtypes": "index"}),
        (jt.argmin, np.argmin, jnp.argmin, {"kinds": REAL, "dtypes": "index"}),
        (jt.logsumexp, logsumexp, jax.nn.logsumexp, {"kinds": FLOATS})]],
    *[case(f, over_selected(o, lambda _, e=e: e), signed, mask, call=masked_along_1, kinds=FLOATS, label="where", plain=p) for f, o, e, p in [
        (jt.sum, np.sum, 0, None), (jt.mean, np.mean, 0, plain_masked(jnp.mean)), (jt.var, np.var, 0, None),
        (jt.max, np.max, -np.inf, plain_masked(jnp.max, initial=-np.inf)), (jt.min, np.min, np.inf, None), (jt.logsumexp, logsumexp, -np.inf, None)]],
    *[case(f, selected_position(o), signed, mask, call=masked_along_1, kinds=REAL, dtypes="index", label="where")
      for f, o in [(jt.argmax, np.argmax), (jt.argmin, np.argmin)]],
    *[case(f, o, call=along_1, kinds=REAL, dtypes="same index", plain=o) for f, o in [
        (jt.max_with_indices, lambda x: (x.max(1), x.argmax(1))), (jt.min_with_indices, lambda x: (x.min(1), x.argmin(1)))]],
]
# fmt: on
