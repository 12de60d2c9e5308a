"""The calls and the checks that every back end of `attention` must pass, with "dense" as reference.

`attention/test_dense.py` holds the reference itself to PyTorch.
"""

import functools
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

import jtensor as jt

KEYS = 301


def runs(*pairs):
    return np.concatenate([np.full(count, id, "int32") for id, count in pairs])


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


PACKED = np.stack([runs((1, 70), (2, 3), (3, 200), (0, 28)), runs((4, 290), (5, 11))])
LEFT = np.stack([runs((0, 170), (1, 131)), runs((0, 301))])
GAPPED = np.stack([runs((1, 9), (0, 150), (1, 80), (2, 62)), runs((7, 99), (2, 99), (7, 103))])
CACHE = np.stack([runs((0, 40), (1, 261)), runs((2, 200), (0, 101))])
CROSS = np.stack([runs((3, 300), (1, 300), (9, 1)), runs((5, 7), (0, 94), (4, 500))])
_I, _J = np.ogrid[:KEYS, :KEYS]
# The first keys and a band, which leaves holes between live tiles; one query sees nothing.
BANDED = ((_J < 4) | (abs(_I - _J) < 30)) & (_I != 5)


@dataclass(frozen=True)
class Case:
    """Two rows of queries against `KEYS` keys."""

    length: int
    heads: int
    key_heads: int
    options: dict
    """Keywords of the call. Its arrays are traced."""
    trained: dict = field(default_factory=dict)
    """Keywords that get a gradient. ``table`` and ``by_distance`` make bias functions."""


def prefix(row, head, i, j):
    return (j <= i) | (j < 100 * row + 10 * head)


def relative(table, row, head, i, j):
    return table[(j - i).clip(-3, 3) + 3, head] * (1 + row + j % 2).astype(table.dtype)


def strided(row, head, i, j):
    return jnp.array([True, False, True])[(i - j) % 3]


def by_distance(table, row, head, i, j):
    return table[(j - i).clip(-3, 3) + 3, head]


CASES = {
    "packed": Case(301, 2, 2, {"segments": PACKED, "causal": True}),
    "left-padded": Case(301, 2, 1, {"segments": LEFT, "causal": True}, {"scale": np.float32(0.2)}),
    "gapped and interleaved": Case(301, 6, 2, {"segments": GAPPED}),
    "one sequence": Case(301, 1, 1, {"causal": True}, {"scale": np.float32(0)}),
    "two-sided window": Case(301, 2, 2, {"window": 70}),
    "cache": Case(3, 4, 2, {"segments": CACHE[:, 150:153], "key_segments": CACHE, "causal": True, "offset": 150}),
    "cache, offset by row": Case(1, 2, 2, {"causal": True, "offset": np.array([7, 300]), "window": 90}),
    "cache, default offset": Case(130, 2, 2, {"causal": True}),
    "cross": Case(601, 2, 1, {"segments": CROSS, "key_segments": PACKED}),
    "cross, padded keys": Case(5, 2, 2, {"key_segments": LEFT}),
    "window, cap and sinks": Case(301, 2, 1, {"segments": PACKED, "causal": True, "window": 17}, {"soft_cap": np.float32(1.5), "sinks": normal(2)}),
    "arrays": Case(301, 2, 2, {"mask": BANDED}, {"bias": np.where(_J % 7 == 3, -np.inf, normal(2, KEYS, KEYS)).astype("float32")}),
    "arrays by key": Case(301, 2, 1, {"mask": (LEFT > 0)[:, None, None]}, {"bias": normal(2, 1, 1, KEYS)}),
    "functions": Case(290, 4, 2, {"mask": prefix, "offset": np.array([0, 9])}, {"table": normal(7, 4)}),
    "relative bias": Case(290, 4, 2, {"mask": strided, "offset": np.array([-5, 9])}, {"by_distance": normal(7, 4)}),
    "dropout": Case(301, 2, 1, {"segments": PACKED, "dropout_rate": 0.3, "dropout_rng": np.uint32([0, 1])}, {"sinks": normal(2)}),
}  # fmt: skip
WITHOUT_PAIRWISE = [
    name for name in CASES if not name.startswith(("arrays", "func", "relative", "dropout"))
]
"""The cases with no mask, bias or dropout."""


@dataclass(frozen=True)
class Setup:
    """A back end, and what it is tried with."""

    implementation: str
    dtype: str = "float32"
    widths: tuple = (8, 5)
    tolerance: float = 2e-5
    """Of the largest magnitude in each result."""
    mesh: object = None
    """Its axis ``"d"`` shards the rows."""

    def operands(self, case, keys=KEYS):
        """Query, key and value, and the cotangents of the output and the log-sum-exp."""
        (width, value_width), by_query = self.widths, (2, case.length, case.heads)
        by_key = (2, keys, case.key_heads)
        shapes = [(*by_query, width), (*by_key, width), (*by_key, value_width)]
        arrays = [
            normal(*shape, seed=i) for i, shape in enumerate([*shapes, (*by_query, value_width)])
        ]
        return [*(each.astype(jnp.dtype(self.dtype)) for each in arrays), normal(*by_query)]

    def run(self, case, operands):
        """The output and the log-sum-exp, and the gradients of query, key, value and the rest."""
        if self.mesh is not None:
            operands = jax.device_put(operands, NamedSharding(self.mesh, jax.P("d")))
        static = {k: v for k, v in case.options.items() if k == "causal" or callable(v)}
        traced = {k: v for k, v in case.options.items() if k not in static}
        results = _step(
            operands, case.trained, traced, implementation=self.implementation, **static
        )
        return jax.tree.map(lambda each: np.asarray(each, float), results)

    def reference(self, case, operands):
        widened = [each.astype("float32") for each in operands]
        return replace(self, implementation="dense", mesh=None).run(case, widened)

    def assert_close(self, found, wanted):
        for actual, target in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
            largest = np.abs(target[np.isfinite(target)]).max(initial=1)
            np.testing.assert_allclose(actual, target, 0, self.tolerance * largest, equal_nan=False)


@functools.partial(jax.jit, static_argnames=("implementation", "causal", "mask"))
def _step(operands, trained, traced, **static):
    def attend(query, key, value, trained):
        options = traced | static | trained
        for name, function in [("table", relative), ("by_distance", by_distance)]:
            if name in options:
                options["bias"] = functools.partial(function, options.pop(name))
        return jt.attention(query, key, value, return_logsumexp=True, **options)

    results, pull_back = jax.vjp(attend, *operands[:3], trained)
    cotangents = (
        each.astype(result.dtype) for each, result in zip(operands[3:], results, strict=True)
    )
    return *results, *pull_back(tuple(cotangents))


def check_case(setup, name):
    operands = setup.operands(CASES[name])
    setup.assert_close(setup.run(CASES[name], operands), setup.reference(CASES[name], operands))


# The checks below all run the program of the case "packed".
def check_padding_reaches_nothing(setup):
    case = CASES["packed"]
    case = replace(case, options=case.options | {"segments": np.roll(GAPPED, 20, 1)})
    clean = setup.operands(case)
    dirty = [each.copy() for each in clean]
    for each, junk in zip(dirty, [np.inf, np.nan, -np.inf, np.nan, np.nan], strict=True):
        each[case.options["segments"] == 0] = junk
    setup.assert_close(setup.run(case, dirty), setup.reference(case, clean))


def check_nan_reaches_only_the_queries_that_see_it(setup):
    case = CASES["packed"]
    clean = setup.operands(case)
    wanted = setup.reference(case, clean)
    for operand, junk in [(0, -np.inf), (1, np.nan), (1, -np.inf), (2, np.inf)]:
        dirty = [each.copy() for each in clean]
        dirty[operand][0, 200, 1, 2] = junk
        seeing = np.zeros((2, KEYS, 2), bool)
        seeing[0, 200 : 273 if operand else 201, 1] = True
        dirty[3][seeing] = np.nan  # As most losses would make it.
        found = setup.run(case, dirty)
        np.testing.assert_array_equal(~np.isfinite(found[0]).all(-1), seeing)
        assert not np.isfinite(found[2 + operand][0, 200, 1, 2])
        setup.assert_close(found[0][~seeing], wanted[0][~seeing])
        elsewhere = PACKED != 3
        setup.assert_close(*([each[elsewhere] for each in side[2:5]] for side in (found, wanted)))


def check_huge_scores_keep_their_gradients(setup):
    case = CASES["packed"]
    query, key, *rest = setup.operands(case)
    factor = query.dtype.type(2**9 if setup.dtype == "float16" else 2**50)
    huge = query * factor, key * factor
    found, wanted = setup.run(case, [*huge, *rest]), setup.reference(case, [*huge, *rest])
    setup.assert_close((found[0], found[4]), (wanted[0], wanted[4]))


CHECKS = [
    check_padding_reaches_nothing,
    check_nan_reaches_only_the_queries_that_see_it,
    check_huge_scores_keep_their_gradients,
]
