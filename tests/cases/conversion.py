"""Casts and detaching."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import jtensor as jt
from cases._case import REAL, elementwise

# fmt: off
CASES = [
    elementwise(jt.astype, np.trunc, call=lambda f, x: f(x, "int8"), kinds=REAL, dtypes="int8", label="int8", plain=lambda x: x.astype("int8")),
    elementwise(jt.astype, np.copy, call=lambda f, x: f(x, "float32"), kinds=REAL, dtypes="float32", plain=lambda x: jnp.array(x, "float32")),
    elementwise(jt.detach, np.copy, constant=True, plain=lambda x: lax.stop_gradient(jnp.array(x))),
    elementwise(jt.ensure, np.copy, call=lambda f, x: f(x, x == x, "no NaN"), plain=lambda x: jnp.where((x == x).all(), x, 0 * x)),
]
# fmt: on
