"""Arithmetic on two operands, products and clamping."""

import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import NUMBERS, REAL, case, elementwise, inexact
from cases._inputs import offset, positive, row, signed, weights

# fmt: off
CASES = [
    elementwise(jt.add, np.add, signed, signed, plain=jnp.add),
    elementwise(jt.add, lambda x: 3 + x, call=lambda f, x: f(3, x), kinds=NUMBERS, label="scalar", plain=lambda x: 3 + x),
    elementwise(jt.sub, np.subtract, signed, signed, kinds=NUMBERS, plain=jnp.subtract),
    case(jt.mul, np.multiply, signed, row, plain=lambda x, y: x * y[None]),
    elementwise(jt.div, np.divide, signed, positive, **inexact, plain=jnp.divide),
    elementwise(jt.pow, np.power, positive, positive, kinds=NUMBERS, plain=jnp.power),
    elementwise(jt.maximum, np.maximum, signed, offset, kinds=REAL, plain=jnp.maximum),
    elementwise(jt.minimum, np.minimum, signed, offset, kinds=REAL, plain=jnp.minimum),
    case(jt.matmul, np.matmul, signed, weights, plain=jnp.matmul),
    case(jt.matmul, np.matmul, signed, row, label="vector", plain=jnp.matmul),
    elementwise(jt.clamp, lambda x: np.clip(x, 0, 1), call=lambda f, x: f(x, 0, 1), kinds=REAL, plain=lambda x: jnp.clip(x, 0, 1)),
    elementwise(jt.clamp, np.maximum, signed, offset, kinds=REAL, label="array"),
]
# fmt: on
