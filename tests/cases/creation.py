"""Arrays made from data, from one value or from a range."""

import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import case, elementwise, whole
from cases._inputs import SHAPE, integers, scalar, signed


def fill_padded(dims, value, x):
    inside = (np.arange(3)[:, None] < dims[0]) & (np.arange(x.shape[1]) < dims[1])
    return np.where(inside, value, 1), inside


def plain_fill_padded(shape, dims, value):
    inside = (jnp.arange(shape[0])[:, None] < dims[0]) & (jnp.arange(shape[1])[None] < dims[1])
    return jnp.where(inside, value, 1), inside


# fmt: off
CASES = [
    elementwise(jt.from_data, np.copy, plain=jnp.array),
    case(jt.full, lambda x, v: np.full(x.shape, v), signed, scalar, call=lambda f, x, v: f(x.shape, v), constant=True, **whole, plain=lambda x, v: jnp.full(x.shape, v)),
    case(jt.full, lambda v: np.full(SHAPE, v), scalar, call=lambda f, v: f(SHAPE, v, None, None, True), kinds="fc", label="grad", **whole),
    *[case(f, lambda x, o=o: o(x.shape), call=lambda f, x: f(x.shape, x.dtype), any_rank=True, **whole, plain=lambda x, p=p: p(x.shape, x.dtype))
      for f, o, p in [(jt.zeros, np.zeros, jnp.zeros), (jt.ones, np.ones, jnp.ones), (jt.empty, np.zeros, jnp.zeros)]],
    elementwise(jt.full_like, np.full_like, signed, scalar, constant=True, plain=jnp.full_like),
    elementwise(jt.full_like, np.full_like, signed, scalar, call=lambda f, x, v: f(x, v, requires_grad=True), kinds="fc", label="grad"),
    elementwise(jt.zeros_like, np.zeros_like, plain=jnp.zeros_like),
    elementwise(jt.ones_like, np.ones_like, call=lambda f, x: f(x, "int8"), dtypes="int8", plain=lambda x: jnp.ones_like(x, "int8")),
    elementwise(jt.empty_like, np.zeros_like, plain=jnp.zeros_like),
    case(jt.arange, lambda x: np.arange(3, 3 + x.size), call=lambda f, x: f(3, 3 + x.size, dtype=x.dtype), kinds="fi", **whole, plain=lambda x: (jnp.arange(x.size) + 3).astype(x.dtype)),
    case(jt.fill, lambda x, v: np.full(x.shape, v), signed, scalar, call=lambda f, x, v: f(x.shape, v), any_rank=True, **whole, plain=lambda x, v: jnp.full(x.shape, v)),
    case(jt.fill_padded, fill_padded, integers(0, 4, lambda _: (2,)), scalar, signed, call=lambda f, d, v, x: f(d, v, (3, x.shape[1]), 1), dtypes="same bool", **whole,
         plain=lambda d, v, x: plain_fill_padded((3, x.shape[1]), d, v), timed_shapes=((1, 333_337), (1, 2**18), (1, 2**12))),
]
# fmt: on
