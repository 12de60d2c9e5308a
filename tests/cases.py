"""One or more cases for every public array function, each with an independent oracle.

A case's arrays have rows on axis 0, and the function works along axis 1. The harness varies the
rows (to none at all), shards them, and makes their number symbolic.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jtensor as jt
from jtensor import float_ops as fo

SHAPE = ROWS, WIDTH = (4, 8)
ALL, NUMBERS, REAL, FLOATS = "fibc", "fic", "fib", "f"


def signed(rng, shape, dtype):
    """Distinct values away from 0, exact in bfloat16, so that kinks and ties are out of reach."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        return np.asarray(rng.integers(1 if kind == "u" else -5, 6, shape), dtype)
    steps = rng.permutation(80)[: math.prod(shape)].reshape(shape)
    values = (steps - 39.5) / 16
    return np.asarray(values + 1j * rng.normal(size=shape) if kind == "c" else values).astype(dtype)


def offset(rng, shape, dtype):
    """As `signed`, and equal to none of its floats."""
    values = signed(rng, shape, dtype)
    return values if values.dtype.kind in "biu" else np.asarray(values + 1 / 32).astype(dtype)


def positive(rng, shape, dtype):
    return np.asarray(rng.integers(8, 30, shape) / 8).astype(dtype)


def scalar(rng, _shape, dtype):
    return signed(rng, (), dtype)


def mask(rng, shape, _dtype):
    return np.asarray(rng.random(shape) < 0.6)


def fixed(*shape):
    return lambda rng, _shape, dtype: signed(rng, shape, dtype)


def integers(low, high, shape=None):
    return lambda rng, own, _dtype: rng.integers(low, high, shape(own) if shape else own, "int32")


def segments(rng, shape, _dtype):
    """Ids below 4 that ascend within a row, with padding anywhere."""
    return np.sort(rng.integers(1, 4, shape, "int32"), axis=-1) * (rng.random(shape) < 0.8)


def batch_ids(rng, shape, _dtype):
    """Up to two sequences a row, with ids of their own and padding anywhere."""
    own = np.sort(rng.integers(1, 3, shape, "int32"), axis=-1)
    return (own + 2 * np.arange(shape[0], dtype="int32")[:, None]) * (rng.random(shape) < 0.8)


def key(rng, _shape, _dtype):
    return rng.integers(0, 2**32, 2, "uint32")


indices = integers(0, WIDTH)
wild_indices = integers(-WIDTH, 2 * WIDTH)
columns = integers(0, WIDTH, lambda _: (WIDTH,))


@dataclass(frozen=True)
class Case:
    name: str
    call: Callable
    oracle: Callable
    inputs: tuple = (signed,)
    kinds: str = ALL
    dtypes: str = "same"
    """For each result: same, inexact, real, sum, index, float or a dtype's name."""
    rowwise: bool = True
    """Rows are independent, and stay on the result's axis 0."""
    any_rank: bool = False
    needs_rows: bool = False
    constant: bool = False
    """The gradient is 0 even though the oracle's value depends on the input."""
    label: str = ""

    @property
    def id(self):
        return f"{self.name}-{self.label}" if self.label else self.name


def case(function, oracle, *inputs, call=None, **options):
    bound = function if call is None else partial(call, function)
    return Case(function.__name__, bound, oracle, inputs or (signed,), **options)


def elementwise(function, oracle, *inputs, **options):
    return case(function, oracle, *inputs, any_rank=True, **options)


def rows_of(x):
    return np.arange(len(x))[:, None]


def added_at(x, where, values):
    result = x.copy()
    np.add.at(result, where, values)
    return result


def assigned(x, where, values):
    result = x.copy()
    result[where] = values
    return result


def read_or(x, i, fill):
    return np.where((i >= 0) & (i < WIDTH), x[rows_of(x), i % WIDTH], fill)


def over_selected(reduce, empty):
    """Apply a NumPy reduction to each row's selected elements."""
    return lambda x, m: np.array(
        [reduce(row[keep]) if keep.any() else empty(x) for row, keep in zip(x, m, strict=True)]
    )


def selected_position(find):
    def oracle(x, m):
        pairs = zip(x, m, strict=True)
        return np.array([np.flatnonzero(k)[find(r[k])] if k.any() else -1 for r, k in pairs])

    return oracle


def softmax(x, m=True):
    weights = np.where(m, np.exp(x), 0)
    return weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)


def logsumexp(x, axis=None):
    return np.log(np.exp(x).sum(axis))


def positions(s):
    counts = [[np.sum(row[:t] == own) * (own > 0) for t, own in enumerate(row)] for row in s]
    return np.array(counts, int).reshape(s.shape)


def next_tokens(x, s):
    targets, exists = np.zeros_like(x), np.zeros(x.shape, bool)
    for r, t in zip(*np.nonzero(s), strict=True):
        later = np.flatnonzero(s[r, t + 1 :] == s[r, t])
        if later.size:
            targets[r, t], exists[r, t] = x[r, t + 1 + later[0]], True
    return targets, exists


def pooled(reduce):
    return lambda x, s: np.array([reduce(x[s == k]) if (s == k).any() else 0 for k in range(1, 21)])


def draws(sample):
    """JAX's own sampler, in the precision that jtensor draws the default float in."""
    return lambda k, *_: np.asarray(sample(jnp.asarray(k, "uint32"), SHAPE), float)


def fill_padded(dims, value):
    inside = (np.arange(3)[:, None] < dims[0]) & (np.arange(4) < dims[1])
    return np.where(inside, value, 1), inside


def along_1(function, *arrays):
    return function(*arrays, 1)


def masked_along_1(function, x, m):
    return function(x, 1, where=m)


erf = np.vectorize(math.erf, otypes=[float])
whole = {"rowwise": False}
created = {"rowwise": False, "dtypes": "float", "kinds": FLOATS}
inexact = {"dtypes": "inexact"}
RELATIONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
}

# fmt: off
CORE = [
    elementwise(jt.from_data, np.copy),
    case(jt.full, lambda v: np.full(SHAPE, v), scalar, call=lambda f, v: f(SHAPE, v), constant=True, **whole),
    case(jt.full, lambda v: np.full(SHAPE, v), scalar, call=lambda f, v: f(SHAPE, v, None, None, True), kinds="fc", label="grad", **whole),
    *[case(f, lambda x, o=o: o(x.shape), call=lambda f, x: f(x.shape, x.dtype), any_rank=True, **whole)
      for f, o in [(jt.zeros, np.zeros), (jt.ones, np.ones), (jt.empty, np.zeros)]],
    elementwise(jt.full_like, np.full_like, signed, scalar, constant=True),
    elementwise(jt.full_like, np.full_like, signed, scalar, call=lambda f, x, v: f(x, v, requires_grad=True), kinds="fc", label="grad"),
    elementwise(jt.zeros_like, np.zeros_like),
    elementwise(jt.ones_like, np.ones_like, call=lambda f, x: f(x, "int8"), dtypes="int8"),
    elementwise(jt.empty_like, np.zeros_like),
    case(jt.arange, lambda x: np.arange(3, 3 + len(x)), call=lambda f, x: f(3, 3 + x.shape[0], dtype=x.dtype), kinds="fi", **whole),
    case(jt.fill, lambda x, v: np.full(x.shape, v), signed, scalar, call=lambda f, x, v: f(x.shape, v), any_rank=True, **whole),
    case(jt.fill_padded, fill_padded, integers(0, 4, lambda _: (2,)), scalar, call=lambda f, d, v: f(d, v, (3, 4), 1), dtypes="same bool", **whole),
    case(jt.rand, lambda k: 2 + 3 * draws(jax.random.uniform)(k), key, call=lambda f, k: f(k, SHAPE, low=2, high=5), **created),
    case(jt.randn, lambda k, m: m + 2 * draws(jax.random.normal)(k), key, scalar, call=lambda f, k, m: f(k, SHAPE, mean=m, std=2), **created),
    case(jt.bernoulli, lambda k: draws(jax.random.uniform)(k) < 0.3, key, call=lambda f, k: f(k, SHAPE, p=0.3), kinds=FLOATS, dtypes="bool", **whole),
    case(jt.pad_constant_like, lambda x, y, v: np.pad(y[:, :3], [(0, 0), (0, 5)], constant_values=v), signed, signed, scalar, call=lambda f, x, y, v: f(x, y[:, :3], v)),
    case(jt.pad, lambda x, v: np.pad(x, [(0, 0), (1, 3)], constant_values=v), signed, scalar, call=lambda f, x, v: f(x, [(0, 0), (1, 3)], v)),
    *[case(jt.pad, lambda x, m=m: np.pad(x, [(0, 0), (2, 18)], m), call=lambda f, x, m=m: f(x, [(0, 0), (2, 18)], mode=m), label=m)
      for m in ("edge", "reflect", "wrap")],
    case(jt.pad_to, lambda x: np.pad(x, [(0, 0), (3, 0)], constant_values=1), call=lambda f, x: f(x, (x.shape[0], 11), 1, side="left")),
    case(jt.pad_to_multiple, lambda x: np.pad(x, [(0, 0), (0, 2)]), call=lambda f, x: f(x, 5, axis=-1)),
    elementwise(jt.astype, np.trunc, call=lambda f, x: f(x, "int8"), kinds=REAL, dtypes="int8", label="int8"),
    elementwise(jt.astype, np.copy, call=lambda f, x: f(x, "float32"), kinds=REAL, dtypes="float32"),
    elementwise(jt.detach, np.copy, constant=True),
    elementwise(jt.add, np.add, signed, signed),
    elementwise(jt.add, lambda x: 3 + x, call=lambda f, x: f(3, x), kinds=NUMBERS, label="scalar"),
    elementwise(jt.sub, np.subtract, signed, signed, kinds=NUMBERS),
    case(jt.mul, np.multiply, signed, fixed(WIDTH)),
    elementwise(jt.div, np.divide, signed, positive, **inexact),
    elementwise(jt.pow, np.power, positive, positive, kinds=NUMBERS),
    elementwise(jt.maximum, np.maximum, signed, offset, kinds=REAL),
    elementwise(jt.minimum, np.minimum, signed, offset, kinds=REAL),
    case(jt.matmul, np.matmul, signed, fixed(WIDTH, 3)),
    case(jt.matmul, np.matmul, signed, fixed(WIDTH), label="vector"),
    elementwise(jt.clamp, lambda x: np.clip(x, 0, 1), call=lambda f, x: f(x, 0, 1), kinds=REAL),
    elementwise(jt.clamp, np.maximum, signed, offset, kinds=REAL, label="array"),
    elementwise(jt.neg, np.negative, kinds=NUMBERS),
    elementwise(jt.abs, np.abs, dtypes="real"),
    *[elementwise(f, o, positive, **inexact) for f, o in [
        (jt.recip, lambda x: 1 / x), (jt.log, np.log), (jt.log1p, lambda x: np.log(1.0 + x)), (jt.sqrt, np.sqrt), (jt.rsqrt, lambda x: x**-0.5)]],
    *[elementwise(f, lambda x, o=o: o(x * 1.0), **inexact) for f, o in [
        (jt.exp, np.exp), (jt.sin, np.sin), (jt.cos, np.cos), (jt.tanh, np.tanh)]],
    elementwise(jt.erf, erf, kinds=REAL, **inexact),
    *[elementwise(getattr(jt, n), o, positive, positive, kinds=ALL if "equal" in n[:9] else REAL, dtypes="bool") for n, o in RELATIONS.items()],
    elementwise(jt.less, lambda x: x < 0.5, call=lambda f, x: f(x, 0.5), kinds=REAL, dtypes="bool", label="scalar"),
    elementwise(jt.where, np.where, mask, signed, signed),
    elementwise(jt.mask_fill, lambda x, m, v: np.where(m, v, x), signed, mask, scalar),
    case(jt.softmax, lambda x: softmax(x * 1.0), kinds=REAL, **inexact),
    case(jt.softmax, softmax, signed, mask, call=masked_along_1, kinds=FLOATS, label="where"),
    case(jt.log_softmax, lambda x: np.log(softmax(x * 1.0)), kinds=REAL, **inexact),
    case(jt.log_softmax, lambda x, m: np.log(softmax(x, m)), signed, mask, call=masked_along_1, kinds=FLOATS, label="where"),
    case(jt.sum, np.sum, dtypes="sum", any_rank=True, label="all", **whole),
    case(jt.mean, np.mean, any_rank=True, needs_rows=True, label="all", **whole, **inexact),
    case(jt.max, np.max, kinds=REAL, any_rank=True, needs_rows=True, label="all", **whole),
    case(jt.argmin, np.argmin, kinds=REAL, dtypes="index", any_rank=True, needs_rows=True, label="all", **whole),
    case(jt.logsumexp, logsumexp, kinds=FLOATS, any_rank=True, label="all", **whole),
    *[case(f, lambda x, o=o: o(x, axis=1), call=along_1, **options) for f, o, options in [
        (jt.sum, np.sum, {"dtypes": "sum"}), (jt.mean, np.mean, inexact), (jt.var, np.var, {"dtypes": "inexact-real"}),
        (jt.max, np.max, {"kinds": REAL}), (jt.min, np.min, {"kinds": REAL}), (jt.cumsum, np.cumsum, {"dtypes": "sum"}),
        (jt.argmax, np.argmax, {"kinds": REAL, "dtypes": "index"}), (jt.argmin, np.argmin, {"kinds": REAL, "dtypes": "index"}),
        (jt.logsumexp, logsumexp, {"kinds": FLOATS})]],
    *[case(f, over_selected(o, lambda _, e=e: e), signed, mask, call=masked_along_1, kinds=FLOATS, label="where") for f, o, e in [
        (jt.sum, np.sum, 0), (jt.mean, np.mean, 0), (jt.var, np.var, 0), (jt.max, np.max, -np.inf),
        (jt.min, np.min, np.inf), (jt.logsumexp, logsumexp, -np.inf)]],
    *[case(f, selected_position(o), signed, mask, call=masked_along_1, kinds=REAL, dtypes="index", label="where")
      for f, o in [(jt.argmax, np.argmax), (jt.argmin, np.argmin)]],
    case(jt.max_with_indices, lambda x: (x.max(1), x.argmax(1)), call=along_1, kinds=REAL, dtypes="same index"),
    case(jt.min_with_indices, lambda x: (x.min(1), x.argmin(1)), call=along_1, kinds=REAL, dtypes="same index"),
    case(jt.gather, lambda x, i: x[rows_of(x), i], signed, indices, call=along_1),
    *[case(jt.gather, o, signed, wild_indices, call=lambda f, x, i, m=m: f(x, i, 1, mode=m, fill_value=1), kinds=FLOATS, label=m) for m, o in [
        ("clip", lambda x, i: x[rows_of(x), i.clip(0, WIDTH - 1)]), ("wrap", lambda x, i: x[rows_of(x), i % WIDTH]), ("fill", lambda x, i: read_or(x, i, 1))]],
    case(jt.index_select, lambda x, i: x[:, i], signed, columns, call=along_1),
    case(jt.index_select, lambda t, i: t[i], fixed(WIDTH, 3), indices, call=lambda f, t, i: f(t, i, 0), label="embedding"),
    case(jt.scatter_add, lambda x, i, v: added_at(x, (rows_of(x), i), v), signed, indices, signed, call=along_1),
    case(jt.scatter_add, lambda x, i, v: added_at(x, (rows_of(x), i % WIDTH), v * (i == i % WIDTH)), signed, wild_indices, signed,
         call=lambda f, x, i, v: f(x, i, v, 1, mode="drop"), kinds=FLOATS, label="drop"),
    case(jt.scatter_add, lambda x, i, v: added_at(x, (rows_of(x), i), v[:, :2]), signed, integers(0, 2, lambda shape: (shape[0], 2)), signed, call=along_1, kinds=FLOATS, label="few"),
    case(jt.index_add, lambda x, i, v: added_at(x, np.s_[:, i], v), signed, columns, signed, call=along_1),
    case(jt.index_add, lambda x, i, v: added_at(x, np.s_[:, i], v), signed, integers(0, 2, lambda _: (2,)), scalar, call=along_1, label="few"),
    case(jt.slice, lambda x: x[:, 2:-1], call=lambda f, x: f(x, [slice(None), (2, -1)])),
    case(jt.slice, lambda x: x[:, 6:0:-2], call=lambda f, x: f(x, [slice(None), range(6, 0, -2)]), label="step"),
    case(jt.slice_assign, lambda x, v: assigned(x, np.s_[:, 2:5], v), signed, fixed(3), call=lambda f, x, v: f(x, [slice(None), (2, 5)], v)),
    case(jt.slice_assign, lambda x, v: assigned(x, np.s_[:, 1::3], v), signed, fixed(3), call=lambda f, x, v: f(x, [slice(None), slice(1, None, 3)], v), label="step"),
    case(jt.narrow, lambda x, s: x[:, s : s + 3], signed, integers(0, 6, lambda _: ()), call=lambda f, x, s: f(x, s, 3, 1)),
    case(jt.chunk, lambda x: (x[:, :3], x[:, 3:6], x[:, 6:]), call=lambda f, x: f(x, 3, 1)),
    case(jt.reshape, lambda x: x.reshape(len(x), 2, 4), call=lambda f, x: f(x, (-1, 2, 4))),
    case(jt.swap_axes, lambda x: x.reshape(-1, 2, 4).swapaxes(1, 2), call=lambda f, x: f(jt.reshape(x, (-1, 2, 4)), 1, -1)),
    case(jt.permute, np.transpose, call=lambda f, x: f(x, (1, 0)), **whole),
    case(jt.cat, lambda x, y: np.concatenate([x, y], 1), signed, signed, call=lambda f, x, y: f([x, y], 1)),
    elementwise(jt.stack, lambda x, y: np.stack([x, y], -1), signed, signed, call=lambda f, x, y: f([x, y], -1)),
    case(jt.tile, lambda x: np.tile(x, (1, 3)), call=lambda f, x: f(x, 3, 1)),
    elementwise(jt.sequence_mask, lambda n: np.arange(WIDTH) < n[..., None], indices, call=lambda f, n: f(n, WIDTH), kinds=FLOATS, dtypes="bool"),
    case(jt.positions, positions, segments, kinds=FLOATS, dtypes="int32"),
    case(jt.attention_mask, lambda s: np.tril((s[:, :, None] == s[:, None]) & (s[:, None] > 0))[:, None], segments, call=lambda f, s: f(s, causal=True), kinds=FLOATS, dtypes="bool"),
    case(jt.next_token_targets, next_tokens, signed, segments, dtypes="same bool"),
    *[case(jt.pool, pooled(o), signed, batch_ids, call=lambda f, x, s, h=h: f(x, s, 20, how=h), label=h, **whole, **options) for h, o, options in [
        ("mean", np.mean, inexact), ("sum", np.sum, {"dtypes": "sum"}), ("max", np.max, {"kinds": REAL}),
        ("first", lambda x: x[0], {}), ("last", lambda x: x[-1], {})]],
]


def with_scalar(function, value):
    return lambda x: function(x, value)


BURN = [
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

CASES = CORE + [replace(each, kinds=FLOATS) for each in BURN]

# Functions that take or give something other than device arrays, and the modules that test them.
TESTED_ELSEWHERE = {
    "test_placement": ["to_device", "device_of", "float_to_device", "float_device"],
    "test_inputs": ["into_data", "float_into_data", "float_to_data", "float_shape"],
    "test_checked": ["checked"],
    "test_batches": ["Batch", "pad_stack", "pack", "unpad"],
    "test_buckets": ["choose_buckets", "bucket_batches"],
    "test_interop": ["convert_like"],
}
