"""Random draws. The last argument gives only the shape."""

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import FLOATS, case, created, whole
from cases._inputs import SHAPE, key, mask, scalar


def draws(sample):
    """JAX's own sampler, in the precision that jtensor draws the default float in."""
    return lambda k, shape=SHAPE: np.asarray(sample(jnp.asarray(k, "uint32"), shape), float)


uniform, normal = draws(jax.random.uniform), draws(jax.random.normal)


# fmt: off
CASES = [
    case(jt.rand, lambda k, m: 2 + 3 * uniform(k, m.shape), key, mask, call=lambda f, k, m: f(k, m.shape, low=2, high=5), **created,
         plain=lambda k, m: jax.random.uniform(k, m.shape, minval=2, maxval=5)),
    case(jt.randn, lambda k, mean, m: mean + 2 * normal(k, m.shape), key, scalar, mask, call=lambda f, k, mean, m: f(k, m.shape, mean=mean, std=2), **created,
         plain=lambda k, mean, m: mean.astype(float) + 2 * jax.random.normal(k, m.shape)),
    case(jt.bernoulli, lambda k, m: uniform(k, m.shape) < 0.3, key, mask, call=lambda f, k, m: f(k, m.shape, p=0.3), kinds=FLOATS, dtypes="bool", **whole,
         plain=lambda k, m: jax.random.bernoulli(k, 0.3, m.shape)),
]
# fmt: on
