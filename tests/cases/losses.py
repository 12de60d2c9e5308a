"""The losses. Many positions, which take several chunks, are tested in ``losses/``."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import FLOATS, case
from cases._inputs import signed


def labels(rng, shape, _dtype):
    return np.where(rng.random(shape[:-1]) < 0.8, rng.integers(3, size=shape[:-1]), -100).astype(
        "int32"
    )


def head(rng, shape, dtype, classes=3):
    return signed(rng, (classes, shape[-1]), dtype)


def cross_entropy(z, y):
    return np.where(y >= 0, np.log(np.exp(z).sum(1)) - z[np.arange(len(z)), y.clip(0)], 0)


def plain_cross_entropy(z, y):
    z = z.astype("float32")
    return jnp.where(
        y >= 0, jax.nn.logsumexp(z, 1) - jnp.take_along_axis(z, y[:, None], 1, mode="clip")[:, 0], 0
    )


def sum_of_sines(row):
    return jnp.sin(row if row.dtype.itemsize > 2 else row.astype("float32")).sum()


loss = {"kinds": FLOATS, "dtypes": "full"}
# fmt: off
CASES = [
    case(jt.cross_entropy, cross_entropy, signed, labels, call=lambda f, z, y: f(z, y, reduction="none"), plain=plain_cross_entropy, **loss),
    case(jt.cross_entropy, lambda z, y: cross_entropy(z, y).sum() / max((y >= 0).sum(), 1), signed, labels, rowwise=False, label="mean", **loss),
    case(jt.linear_cross_entropy, lambda h, w, y: cross_entropy(h @ w.T / 4, y), signed, head, labels, call=lambda f, h, w, y: f(h, w / 4, y, reduction="none"),
         plain=lambda h, w, y: plain_cross_entropy(h @ (w / 4).T, y), timed_shapes=((1001, 257), (256, 1024), (8192, 32)), **loss),
    case(jt.linear_cross_entropy, lambda h, w, y: cross_entropy(h @ w.T / 4, y), signed, functools.partial(head, classes=17), labels, call=lambda f, h, w, y: f(h, w / 4, y, reduction="none"), reverse_only=True, label="in-chunks", **loss),
    case(jt.map_tokens, lambda z, y: np.where(y >= 0, np.sin(z).sum(1), 0), signed, labels, call=lambda f, z, y: f(sum_of_sines, z, where=y >= 0), reverse_only=True,
         plain=lambda z, y: jnp.where(y >= 0, jax.vmap(sum_of_sines)(z), 0), **loss),
]
# fmt: on
