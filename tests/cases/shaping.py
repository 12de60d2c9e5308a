"""Reshaping, joining and tiling."""

import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import case, elementwise, whole
from cases._inputs import signed

EVEN_WIDTHS = ((1021, 1026), (16, 2**16), (2**15, 32))

# fmt: off
CASES = [
    case(jt.reshape, lambda x: x.reshape(len(x), 2, 4), call=lambda f, x: f(x, (-1, 2, x.shape[1] // 2)), plain=lambda x: x.reshape(len(x), 2, -1), timed_shapes=EVEN_WIDTHS),
    case(jt.swap_axes, lambda x: x.reshape(-1, 2, 4).swapaxes(1, 2), call=lambda f, x: f(jt.reshape(x, (-1, 2, x.shape[1] // 2)), 1, -1),
         plain=lambda x: x.reshape(len(x), 2, -1).swapaxes(1, 2), timed_shapes=EVEN_WIDTHS),
    case(jt.permute, np.transpose, call=lambda f, x: f(x, (1, 0)), **whole, plain=jnp.transpose),
    case(jt.cat, lambda x, y: np.concatenate([x, y], 1), signed, signed, call=lambda f, x, y: f([x, y], 1), plain=lambda x, y: jnp.concatenate([x, y], 1)),
    elementwise(jt.stack, lambda x, y: np.stack([x, y], -1), signed, signed, call=lambda f, x, y: f([x, y], -1), plain=lambda x, y: jnp.stack([x, y], -1)),
    case(jt.tile, lambda x: np.tile(x, (1, 3)), call=lambda f, x: f(x, 3, 1), plain=lambda x: jnp.tile(x, (1, 3))),
]
# fmt: on
