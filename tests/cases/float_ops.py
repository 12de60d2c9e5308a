"""Burn's methods."""

from functools import partial

import jax
import numpy as np

from cases._case import along_1, case, created, elementwise, whole
from cases._inputs import (
    SHAPE,
    WIDTH,
    columns,
    fixed,
    indices,
    integers,
    key,
    mask,
    positive,
    signed,
)
from cases.comparison import RELATIONS
from cases.indexing import added_at, rows_of
from cases.random import draws
from cases.slicing import assigned
from cases.unary import erf
from jtensor import float_ops as fo


def with_scalar(function, value):
    return lambda x: function(x, value)


# fmt: off
CASES = [
    elementwise(fo.float_from_data, np.copy),
    *[case(fo.float_random, o, key, call=lambda f, k, d=d: f(SHAPE, d, key=k), label=type(d).__name__, **created) for d, o in [
        (fo.Default(), draws(jax.random.uniform)), (fo.Uniform(1, 2), lambda k: 1 + draws(jax.random.uniform)(k)),
        (fo.Normal(1, 3), lambda k: 1 + 3 * draws(jax.random.normal)(k)), (fo.Bernoulli(0.2), lambda k: draws(jax.random.uniform)(k) < 0.2)]],
    *[case(f, lambda x, o=o: o(x.shape), call=lambda f, x: f(x.shape), **created)
      for f, o in [(fo.float_zeros, np.zeros), (fo.float_ones, np.ones), (fo.float_empty, np.zeros)]],
    case(fo.float_full, lambda x: np.full(x.shape, 3), call=lambda f, x: f(x.shape, 3), **created),
    case(fo.float_arange, lambda _: np.arange(2, 9), call=lambda f, _: f(range(2, 9)), dtypes="index", **whole),
    case(fo.float_arange_step, lambda _: np.arange(2, 9, 3), call=lambda f, _: f(range(2, 9), 3), dtypes="index", **whole),
    elementwise(fo.float_into_int, np.trunc, dtypes="index"),
    *[each for n, o in [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("div", np.divide), ("powf", np.power)] for each in (
        elementwise(getattr(fo, f"float_{n}"), o, positive, positive),
        elementwise(getattr(fo, f"float_{n}_scalar"), with_scalar(o, 1.5), positive, call=lambda f, x: f(x, 1.5)))],
    elementwise(fo.float_powi, np.power, signed, integers(-2, 4)),
    elementwise(fo.float_powi_scalar, lambda x: x**3, call=lambda f, x: f(x, 3)),
    case(fo.float_matmul, np.matmul, signed, fixed(WIDTH, 3)),
    elementwise(fo.float_clamp, lambda x: x.clip(-1, 1), call=lambda f, x: f(x, -1, 1)),
    elementwise(fo.float_clamp_min, with_scalar(np.maximum, 1), call=lambda f, x: f(x, 1)),
    elementwise(fo.float_clamp_max, with_scalar(np.minimum, 1), call=lambda f, x: f(x, 1)),
    *[elementwise(getattr(fo, f"float_{n}"), o, positive) for n, o in [
        ("neg", np.negative), ("recip", np.reciprocal), ("exp", np.exp), ("log", np.log), ("log1p", np.log1p),
        ("sqrt", np.sqrt), ("sin", np.sin), ("cos", np.cos), ("tanh", np.tanh), ("erf", erf)]],
    elementwise(fo.float_abs, np.abs),
    *[each for n, o in RELATIONS.items() if n != "not_equal" for each in (
        elementwise(getattr(fo, f"float_{n.replace('less', 'lower')}"), o, positive, positive, dtypes="bool"),
        elementwise(getattr(fo, f"float_{n.replace('less', 'lower')}_elem"), with_scalar(o, 2), positive, call=lambda f, x: f(x, 2), dtypes="bool"))],
    elementwise(fo.float_mask_where, lambda x, m, v: np.where(m, v, x), signed, mask, signed),
    elementwise(fo.float_mask_fill, lambda x, m: np.where(m, 9, x), signed, mask, call=lambda f, x, m: f(x, m, 9)),
    *[each for n, o in [("sum", np.sum), ("mean", np.mean), ("max", np.max), ("min", np.min)] for each in (
        case(getattr(fo, f"float_{n}"), lambda x, o=o: o(x).reshape(1), any_rank=True, needs_rows=True, **whole),
        case(getattr(fo, f"float_{n}_dim"), partial(o, axis=1, keepdims=True), call=along_1))],
    *[each for n, o, a in [("max", np.max, np.argmax), ("min", np.min, np.argmin)] for each in (
        case(getattr(fo, f"float_arg{n}"), partial(a, axis=1, keepdims=True), call=along_1, dtypes="index"),
        case(getattr(fo, f"float_{n}_dim_with_indices"), lambda x, o=o, a=a: (o(x, 1)[:, None], a(x, 1)[:, None]), call=along_1, dtypes="same index"))],
    case(fo.float_gather, lambda x, i: x[rows_of(x), i], signed, indices, call=lambda f, x, i: f(1, x, i)),
    case(fo.float_scatter, lambda x, i, v: added_at(x, (rows_of(x), i), v), signed, indices, signed, call=lambda f, x, i, v: f(1, x, i, v)),
    case(fo.float_select, lambda x, i: x[:, i], signed, columns, call=lambda f, x, i: f(x, 1, i)),
    case(fo.float_select_assign, lambda x, i, v: added_at(x, np.s_[:, i], v), signed, columns, signed, call=lambda f, x, i, v: f(x, 1, i, v)),
    case(fo.float_slice, lambda x: x[1:3, 2:5], call=lambda f, x: f(x, [range(1, 3), range(2, 5)]), needs_rows=True, **whole),
    case(fo.float_slice_assign, lambda x, v: assigned(x, np.s_[1:3], v), signed, fixed(2, WIDTH), call=lambda f, x, v: f(x, [range(1, 3)], v), needs_rows=True, **whole),
    case(fo.float_narrow, lambda x: x[:, 2:5], call=lambda f, x: f(x, 1, 2, 3)),
    case(fo.float_chunk, lambda x: (x[:, :4], x[:, 4:]), call=lambda f, x: f(x, 2, 1)),
    case(fo.float_reshape, np.ravel, call=lambda f, x: f(x, (x.size,))),
    case(fo.float_swap_dims, np.transpose, call=lambda f, x: f(x, 0, 1), **whole),
    case(fo.float_transpose, np.transpose, **whole),
    case(fo.float_cat, lambda x, y: np.hstack([x, y]), signed, signed, call=lambda f, x, y: f([x, y], 1)),
    case(fo.float_repeat, lambda x: np.hstack([x, x]), call=lambda f, x: f(x, 1, 2)),
    elementwise(fo.float_to_full_precision, np.copy, dtypes="full"),
    elementwise(fo.float_from_full_precision, np.copy, dtypes="float"),
    elementwise(fo.float_detach, np.copy, constant=True),
    elementwise(fo.float_set_require_grad, np.copy, call=lambda f, x: f(x, True)),
    elementwise(fo.float_set_require_grad, np.copy, call=lambda f, x: f(x, False), constant=True, label="off"),
    case(fo.float_is_require_grad, lambda _: np.False_, dtypes="bool", **whole),
]
# fmt: on
