"""Slices, windows and chunks."""

import jax.numpy as jnp
import numpy as np
from jax import lax

import jtensor as jt
from cases._case import along_1, case
from cases._inputs import fixed, integers, signed


def three_columns(rng, shape, dtype):
    return signed(rng, (shape[0], 3), dtype)


def assigned(x, where, values):
    result = x.copy()
    result[where] = values
    return result


# fmt: off
CASES = [
    case(jt.slice, lambda x: x[:, 2:-1], call=lambda f, x: f(x, [slice(None), (2, -1)]), plain=lambda x: x[:, 2:-1]),
    case(jt.slice, lambda x: x[:, 6:0:-2], call=lambda f, x: f(x, [slice(None), range(6, 0, -2)]), label="step"),
    case(jt.slice_assign, lambda x, v: assigned(x, np.s_[:, 2:5], v), signed, fixed(3), call=lambda f, x, v: f(x, [slice(None), (2, 5)], v), plain=lambda x, v: x.at[:, 2:5].set(v[None])),
    case(jt.slice_assign, lambda x, v: assigned(x, np.s_[:, 1::3], v), signed, fixed(3), call=lambda f, x, v: f(x, [slice(None), slice(1, None, 3)], v), label="step"),
    case(jt.narrow, lambda x, s: x[:, s : s + 3], signed, integers(0, 6, lambda _: ()), call=lambda f, x, s: f(x, s, x.shape[1] - 5, 1), plain=lambda x, s: lax.dynamic_slice_in_dim(x, s, x.shape[1] - 5, 1)),
    case(jt.narrow_assign, lambda x, s, v: assigned(x, np.s_[:, s : s + 3], v), signed, integers(0, 6, lambda _: ()), three_columns, call=along_1,
         plain=lambda x, s, v: lax.dynamic_update_slice_in_dim(x, v, s, 1)),
    case(jt.chunk, lambda x: (x[:, :3], x[:, 3:6], x[:, 6:]), call=lambda f, x: f(x, 3, 1), plain=lambda x: jnp.split(x, [n * -(-x.shape[1] // 3) for n in (1, 2)], 1)),
]
# fmt: on
