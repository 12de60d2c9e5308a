"""Selection by a mask."""

import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import elementwise
from cases._inputs import mask, scalar, signed

# fmt: off
CASES = [
    elementwise(jt.where, np.where, mask, signed, signed, plain=jnp.where),
    elementwise(jt.mask_fill, lambda x, m, v: np.where(m, v, x), signed, mask, scalar, plain=lambda x, m, v: jnp.where(m, v, x)),
]
# fmt: on
