"""Padding."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import jtensor as jt
from cases._case import case
from cases._inputs import scalar, signed

# fmt: off
CASES = [
    case(jt.pad_constant_like, lambda x, y, v: np.pad(y[:, :3], [(0, 0), (0, 5)], constant_values=v), signed, signed, scalar, call=lambda f, x, y, v: f(x, y[:, :3], v),
         plain=lambda x, y, v: lax.pad(y[:, :3], v, [(0, 0, 0), (0, x.shape[1] - 3, 0)])),
    case(jt.pad, lambda x, v: np.pad(x, [(0, 0), (1, 3)], constant_values=v), signed, scalar, call=lambda f, x, v: f(x, [(0, 0), (1, 3)], v),
         plain=lambda x, v: jnp.pad(x, [(0, 0), (1, 3)], constant_values=v)),
    *[case(jt.pad, lambda x, m=m: np.pad(x, [(0, 0), (2, 18)], m), call=lambda f, x, m=m: f(x, [(0, 0), (2, 18)], mode=m), label=m, plain=lambda x, m=m: jnp.pad(x, [(0, 0), (2, 18)], m))
      for m in ("edge", "reflect", "wrap")],
    case(jt.pad_to, lambda x: np.pad(x, [(0, 0), (3, 0)], constant_values=1), call=lambda f, x: f(x, (x.shape[0], x.shape[1] + 3), 1, side="left"),
         plain=lambda x: jnp.pad(x, [(0, 0), (3, 0)], constant_values=1)),
    case(jt.pad_to_multiple, lambda x: np.pad(x, [(0, 0), (0, 2)]), call=lambda f, x: f(x, 5, axis=-1), plain=lambda x: jnp.pad(x, [(0, 0), (0, -x.shape[1] % 5)])),
]
# fmt: on
