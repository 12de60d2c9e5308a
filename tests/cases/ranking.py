"""Sorting, selecting and sampling."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jtensor as jt
from cases._case import FLOATS, REAL, case, elementwise, whole
from cases._inputs import WIDTH, integers, key, signed


def order(x, sign=1):
    return np.argsort(sign * x.astype(float), kind="stable")


def top(x, sign):
    indices = order(x, sign)[:, :3]
    return np.take_along_axis(x, indices, 1), indices


def gumbel_max(k, x):
    """JAX's own sampler, with the noise in the precision that jtensor draws it in."""
    dtype = "float64" if jax.enable_x64.value else "float32"
    return np.argmax(
        x / 2 + np.asarray(jax.random.gumbel(jnp.asarray(k, "uint32"), x.shape, dtype)), 1
    )


def rows(i):
    return np.arange(WIDTH) == i[..., None]


index, hot = {"dtypes": "index"}, {"kinds": FLOATS, "dtypes": "float"}
wild = integers(-WIDTH, 2 * WIDTH)

# fmt: off
CASES = [
    case(jt.sort, np.sort, kinds=REAL, plain=jnp.sort),
    case(jt.sort, lambda x: np.sort(x, 0)[::-1], call=lambda f, x: f(x, 0, descending=True), kinds=REAL, label="columns", **whole),
    case(jt.argsort, order, kinds=REAL, plain=jnp.argsort, **index),
    case(jt.argsort, lambda x: order(x, -1), call=lambda f, x: f(x, descending=True), kinds=REAL, label="descending", **index),
    case(jt.top_k, lambda x: top(x, -1), call=lambda f, x: f(x, 3), kinds=REAL, dtypes="same index", plain=lambda x: tuple(lax.top_k(x, 3))),
    case(jt.top_k, lambda x: top(x, 1), call=lambda f, x: f(x, 3, largest=False), kinds=REAL, dtypes="same index", label="smallest"),
    case(jt.categorical, gumbel_max, key, signed, call=lambda f, k, x: f(k, x.astype(float), temperature=2), kinds=FLOATS, **index, **whole,
         plain=lambda k, x: jax.random.categorical(k, x.astype(float) / 2)),
    case(jt.categorical, lambda _, x: x.argmax(1), key, signed, call=lambda f, k, x: f(k, x, temperature=0, top_k=3), kinds=REAL, label="greedy", **index),
    case(jt.categorical, lambda _, x: x.argmax(1), key, signed, call=lambda f, k, x: f(k, x, top_p=0.01), kinds="fi", label="nucleus", **index),
    elementwise(jt.one_hot, rows, integers(0, WIDTH), call=lambda f, i: f(i, WIDTH), plain=lambda i: jax.nn.one_hot(i, WIDTH), **hot),
    *[elementwise(jt.one_hot, lambda i, o=o: rows(o(i)), wild, call=lambda f, i, m=m: f(i, WIDTH, mode=m), label=m, **hot)
      for m, o in [("clip", lambda i: i.clip(0, WIDTH - 1)), ("wrap", lambda i: i % WIDTH), ("fill", lambda i: i)]],
]
# fmt: on
