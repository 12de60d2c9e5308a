"""Reads and writes by index."""

import jax.numpy as jnp
import numpy as np

import jtensor as jt
from cases._case import FLOATS, along_1, case
from cases._inputs import WIDTH, columns, indices, integers, scalar, signed, weights, wild_indices


def rows_of(x):
    return np.arange(len(x))[:, None]


def added_at(x, where, values):
    result = x.copy()
    np.add.at(result, where, values)
    return result


def read_or(x, i, fill):
    return np.where((i >= 0) & (i < WIDTH), x[rows_of(x), i % WIDTH], fill)


# fmt: off
CASES = [
    case(jt.gather, lambda x, i: x[rows_of(x), i], signed, indices, call=along_1, plain=lambda x, i: jnp.take_along_axis(x, i, 1)),
    *[case(jt.gather, o, signed, wild_indices, call=lambda f, x, i, m=m: f(x, i, 1, mode=m, fill_value=1), kinds=FLOATS, label=m) for m, o in [
        ("clip", lambda x, i: x[rows_of(x), i.clip(0, WIDTH - 1)]), ("wrap", lambda x, i: x[rows_of(x), i % WIDTH]), ("fill", lambda x, i: read_or(x, i, 1))]],
    case(jt.index_select, lambda x, i: x[:, i], signed, columns, call=along_1, plain=lambda x, i: jnp.take(x, i, 1)),
    case(jt.index_select, lambda t, i: t[i], weights, indices, call=lambda f, t, i: f(t, i, 0), label="embedding", plain=lambda t, i: jnp.take(t, i, 0)),
    case(jt.scatter_add, lambda x, i, v: added_at(x, (rows_of(x), i), v), signed, indices, signed, call=along_1, plain=lambda x, i, v: x.at[jnp.arange(len(x))[:, None], i].add(v)),
    case(jt.scatter_add, lambda x, i, v: added_at(x, (rows_of(x), i % WIDTH), v * (i == i % WIDTH)), signed, wild_indices, signed,
         call=lambda f, x, i, v: f(x, i, v, 1, mode="drop"), kinds=FLOATS, label="drop"),
    case(jt.scatter_add, lambda x, i, v: added_at(x, (rows_of(x), i), v[:, :2]), signed, integers(0, 2, lambda shape: (shape[0], 2)), signed, call=along_1, kinds=FLOATS, label="few"),
    case(jt.index_add, lambda x, i, v: added_at(x, np.s_[:, i], v), signed, columns, signed, call=along_1, plain=lambda x, i, v: x.at[:, i].add(v)),
    case(jt.index_add, lambda x, i, v: added_at(x, np.s_[:, i], v), signed, integers(0, 2, lambda _: (2,)), scalar, call=along_1, label="few"),
]
# fmt: on
