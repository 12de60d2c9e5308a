"""Functions of one element."""

import math

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import (
    NUMBERS,
    REAL,
    elementwise,
    inexact,
)
from cases._inputs import (
    positive,
)

erf = np.vectorize(math.erf, otypes=[float])


# fmt: off
CASES = [
    elementwise(jt.neg, np.negative, kinds=NUMBERS, plain=jnp.negative),
    elementwise(jt.abs, np.abs, dtypes="real", plain=jnp.abs),
    *[elementwise(f, o, positive, **inexact, plain=p) for f, o, p in [
        (jt.recip, lambda x: 1 / x, jnp.reciprocal), (jt.log, np.log, jnp.log), (jt.log1p, lambda x: np.log(1.0 + x), jnp.log1p),
        (jt.sqrt, np.sqrt, jnp.sqrt), (jt.rsqrt, lambda x: x**-0.5, lambda x: 1 / jnp.sqrt(x))]],
    *[elementwise(f, lambda x, o=o: o(x * 1.0), **inexact, plain=p) for f, o, p in [
        (jt.exp, np.exp, jnp.exp), (jt.sin, np.sin, jnp.sin), (jt.cos, np.cos, jnp.cos), (jt.tanh, np.tanh, jnp.tanh)]],
    elementwise(jt.erf, erf, kinds=REAL, **inexact, plain=jax.scipy.special.erf),
]
# fmt: on
