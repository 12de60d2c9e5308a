"""Eager float32 calls in jtensor, ``jax.numpy`` (bare and inside its own ``jit``), PyTorch and NumPy.

Where a library has several ordinary spellings of a call, its fastest at that size is the baseline.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from tables import TIMES, mean_median_worst, shape_name, table, times
from timing import PAUSE, peak_bytes, race
from workers import Peer

import jtensor as jt

SHAPES = {"small": (8, 16), "large": (1500, 1500), "largest": (4744, 4744)}
ROUNDS = {"small": 7, "large": 4, "largest": 1}
LIBRARIES = ("jtensor", "jax.numpy", "PyTorch", "NumPy")
RIVALS = ("jitted jax.numpy", *LIBRARIES[1:])

Call = Callable[[], Any]


class Operands(NamedTuple):
    x: Any
    y: Any
    mask: Any
    corner: Any
    """Three quarters of ``x`` on each axis."""
    indices: Any
    rows: Any
    row_numbers: Any
    transposed: Any
    key: Any = None


def host_operands(shape: tuple[int, int]) -> Operands:
    rng, (height, width) = np.random.default_rng(0), shape
    x, y = rng.standard_normal((2, *shape), np.float32)
    mask = rng.random(shape) < 0.5
    mask[:, 0] = True
    return Operands(
        x=x,
        y=y,
        mask=mask,
        corner=y[: 3 * height // 4, : 3 * width // 4].copy(),
        indices=rng.integers(width, size=shape),
        rows=rng.integers(height, size=height),
        row_numbers=np.arange(height)[:, None],
        transposed=y.T.copy(),
    )


def numpy_softmax(o: Operands) -> np.ndarray:
    scores = np.where(o.mask, o.x, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def numpy_add_at(x: np.ndarray, where: Any, values: np.ndarray) -> np.ndarray:
    result = x.copy()
    np.add.at(result, where, values)
    return result


def assigned(copy: Any, where: Any, values: Any) -> Any:
    copy[where] = values
    return copy


def margins(shape: tuple[int, int]) -> tuple[int, int, tuple[slice, ...]]:
    """What the corner lacks below and beside it, and a window of its shape."""
    below, beside = (size - 3 * size // 4 for size in shape)
    return below, beside, np.s_[1 : 1 + shape[0] - below, 2 : 2 + shape[1] - beside]


def calls(shape: tuple[int, int]) -> dict[str, list[Any]]:
    """For jtensor, JAX and NumPy, a function of the operands, or a tuple of them to choose from."""
    (below, beside, window), width = margins(shape), shape[1]
    ranges = [(each.start, each.stop) for each in window]
    widths, rng = [(0, below), (0, beside)], np.random.default_rng(0)
    # fmt: off
    return {
        "zeros_like": [lambda o: jt.zeros_like(o.x), (lambda o: jnp.zeros_like(o.x), lambda o: jnp.zeros(shape)), lambda o: np.zeros_like(o.x)],
        "full_like": [lambda o: jt.full_like(o.x, 2.5), (lambda o: jnp.full_like(o.x, 2.5), lambda o: jnp.full(shape, 2.5)), lambda o: np.full_like(o.x, 2.5)],
        "fill": [lambda o: jt.fill(shape, 2.5), lambda o: jnp.full(shape, 2.5), lambda o: np.full(shape, 2.5, np.float32)],
        "pad_constant_like": [lambda o: jt.pad_constant_like(o.x, o.corner), (lambda o: jnp.pad(o.corner, widths), lambda o: lax.pad(o.corner, 0.0, [(0, below, 0), (0, beside, 0)])), (lambda o: np.pad(o.corner, widths), lambda o: assigned(np.zeros_like(o.x), np.s_[:-below, :-beside], o.corner))],
        "randn": [lambda o: jt.randn(o.key, shape), lambda o: jax.random.normal(o.key, shape), lambda o: rng.standard_normal(shape, np.float32)],
        "add": [lambda o: jt.add(o.x, o.y), *[lambda o: o.x + o.y] * 2],
        "div": [lambda o: jt.div(o.x, 3.0), *[lambda o: o.x / 3.0] * 2],
        "exp": [lambda o, m=m: m.exp(o.x) for m in (jt, jnp, np)],
        "tanh": [lambda o, m=m: m.tanh(o.x) for m in (jt, jnp, np)],
        "clamp": [lambda o, f=f: f(o.x, -1.0, 1.0) for f in (jt.clamp, jnp.clip, np.clip)],
        "mask_fill": [lambda o: jt.mask_fill(o.x, o.mask, -1.0), lambda o: jnp.where(o.mask, -1.0, o.x), lambda o: np.where(o.mask, -1.0, o.x)],
        "softmax, masked": [lambda o: jt.softmax(o.x, where=o.mask), (lambda o: jax.nn.softmax(o.x, where=o.mask), lambda o: jax.nn.softmax(jnp.where(o.mask, o.x, -np.inf))), numpy_softmax],
        "sum": [lambda o, m=m: m.sum(o.x) for m in (jt, jnp, np)],
        "max": [lambda o, m=m: m.max(o.x) for m in (jt, jnp, np)],
        "argmax, axis 0": [lambda o, m=m: m.argmax(o.x, 0) for m in (jt, jnp, np)],
        "matmul": [lambda o, f=f: f(o.x, o.transposed) for f in (jt.matmul, jnp.matmul, np.matmul)],
        "gather": [lambda o: jt.gather(o.x, o.indices, 1), lambda o: jnp.take_along_axis(o.x, o.indices, 1), lambda o: np.take_along_axis(o.x, o.indices, 1)],
        "scatter_add": [lambda o: jt.scatter_add(o.x, o.indices, o.y, 1), lambda o: o.x.at[o.row_numbers, o.indices].add(o.y), lambda o: numpy_add_at(o.x, (o.row_numbers, o.indices), o.y)],
        "index_select": [lambda o: jt.index_select(o.x, o.rows, 0), (lambda o: jnp.take(o.x, o.rows, 0), lambda o: o.x[o.rows]), (lambda o: o.x.take(o.rows, 0), lambda o: o.x[o.rows])],
        "index_add": [lambda o: jt.index_add(o.x, o.rows, o.y, 0), lambda o: o.x.at[o.rows].add(o.y), lambda o: numpy_add_at(o.x, o.rows, o.y)],
        "slice": [lambda o: jt.slice(o.x, ranges), (lambda o: o.x[window], lambda o: lax.slice(o.x, *zip(*ranges, strict=True))), lambda o: o.x[window].copy()],
        "slice_assign": [lambda o: jt.slice_assign(o.x, ranges, o.corner), (lambda o: o.x.at[window].set(o.corner), lambda o: lax.dynamic_update_slice(o.x, o.corner, (1, 2))), lambda o: assigned(o.x.copy(), window, o.corner)],
        "cat": [lambda o, f=f: f([o.x, o.y]) for f in (jt.cat, jnp.concatenate, np.concatenate)],
        "astype, to int32": [lambda o: jt.astype(o.x, "int32"), lambda o: o.x.astype("int32"), lambda o: o.x.astype("int32")],
        "sin": [lambda o, m=m: m.sin(o.x) for m in (jt, jnp, np)],
        "less": [lambda o: jt.less(o.x, 0.5), *[lambda o: o.x < 0.5] * 2],
        "argmax, last axis": [lambda o, m=m: m.argmax(o.x, 1) for m in (jt, jnp, np)],
        "mean, masked": [lambda o: jt.mean(o.x, 1, where=o.mask), lambda o: jnp.mean(o.x, 1, where=o.mask), (lambda o: np.mean(o.x, 1, where=o.mask), lambda o: (o.x * o.mask).sum(1) / o.mask.sum(1))],
        "swap_axes": [lambda o: jt.swap_axes(o.x, 0, 1), lambda o: jnp.swapaxes(o.x, 0, 1), lambda o: o.x.T.copy()],
        "sequence_mask": [lambda o: jt.sequence_mask(o.rows, width), *[lambda o, m=m: m.arange(width) < o.rows[:, None] for m in (jnp, np)]],
    }
    # fmt: on


def torch_calls(shape: tuple[int, int]) -> dict[str, Any]:
    """As `calls`. PyTorch is imported only here, as it may live in another Python."""
    import torch

    below, beside, window = margins(shape)
    # fmt: off
    return {
        "zeros_like": lambda o: torch.zeros_like(o.x),
        "full_like": lambda o: torch.full_like(o.x, 2.5),
        "fill": lambda o: torch.full(shape, 2.5),
        "pad_constant_like": lambda o: torch.nn.functional.pad(o.corner, (0, beside, 0, below)),
        "randn": lambda o: torch.randn(shape),
        "add": lambda o: o.x + o.y,
        "div": lambda o: o.x / 3.0,
        "exp": lambda o: o.x.exp(),
        "tanh": lambda o: o.x.tanh(),
        "clamp": lambda o: o.x.clamp(-1.0, 1.0),
        "mask_fill": (lambda o: o.x.masked_fill(o.mask, -1.0), lambda o: torch.where(o.mask, -1.0, o.x)),
        "softmax, masked": lambda o: torch.where(o.mask, o.x, -np.inf).softmax(-1),
        "sum": lambda o: o.x.sum(),
        "max": lambda o: o.x.max(),
        "argmax, axis 0": (lambda o: o.x.argmax(0), lambda o: o.x.max(0).indices),
        "matmul": lambda o: o.x @ o.transposed,
        "gather": lambda o: o.x.gather(1, o.indices),
        "scatter_add": lambda o: o.x.scatter_add(1, o.indices, o.y),
        "index_select": lambda o: o.x.index_select(0, o.rows),
        "index_add": lambda o: o.x.index_add(0, o.rows, o.y),
        "slice": lambda o: o.x[window].clone(),
        "slice_assign": lambda o: assigned(o.x.clone(), window, o.corner),
        "cat": lambda o: torch.cat([o.x, o.y]),
        "astype, to int32": lambda o: o.x.int(),
        "sin": lambda o: o.x.sin(),
        "less": lambda o: o.x < 0.5,
        "argmax, last axis": (lambda o: o.x.argmax(1), lambda o: o.x.max(1).indices),
        "mean, masked": lambda o: (o.x * o.mask).sum(1) / o.mask.sum(1),
        "swap_axes": lambda o: o.x.T.contiguous(),
        "sequence_mask": lambda o: torch.arange(shape[1]) < o.rows[:, None],
    }
    # fmt: on


@functools.lru_cache(maxsize=1)
def torch_operands(shape: tuple[int, int]) -> Operands:
    import torch

    if torch.cuda.is_available():
        torch.set_default_device("cuda")
    return Operands(*map(torch.tensor, host_operands(shape)[:-1]))


def torch_call(shape: tuple[int, int], name: str) -> Call:
    return fastest(bound(torch_calls(shape)[name], torch_operands(shape)))


def jitted(function: Callable[[Operands], Any], operands: Operands) -> Call:
    """The function in its own ``jit``, given only the arrays that it reads: each costs time."""
    program = jax.make_jaxpr(function)(operands).jaxpr
    read = {id(variable) for equation in program.eqns for variable in equation.invars}
    names = [n for n, v in zip(Operands._fields, program.invars, strict=True) if id(v) in read]
    compiled = jax.jit(
        lambda *arrays: function(operands._replace(**dict(zip(names, arrays, strict=True))))
    )
    arrays = [getattr(operands, name) for name in names]
    return lambda: compiled(*arrays)


def bound(functions: Any, operands: Operands, bind: Any = functools.partial) -> list[Call]:
    choices = functions if isinstance(functions, tuple) else (functions,)
    return [bind(each, operands) for each in choices]


def fastest(choices: list[Call]) -> Call:
    if len(choices) == 1:
        return choices[0]
    seconds = race({str(i): call for i, call in enumerate(choices)}, 2, pause=0)
    return choices[int(min(seconds, key=seconds.__getitem__))]


def require_same_values(name: str, contenders: dict[str, Call]) -> None:
    ours = jt.into_data(contenders["jtensor"]())
    scale = np.sqrt(ours.size if name == "matmul" else 1) * 1e-6 + (name == "sum") * 0.05
    for rival in RIVALS[:2] if name == "randn" else RIVALS:  # Only JAX shares the generator.
        theirs = jt.into_data(contenders[rival]())
        if not np.array_equal(ours, theirs):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5 + scale, err_msg=name)


def measure_size(size: str) -> dict[str, Any]:
    shape, rows = SHAPES[size], {}
    on_host = host_operands(shape)
    in_jax = Operands(*map(jnp.array, on_host[:-1]), jax.random.key(0))
    pause = 0 if size == "small" else PAUSE  # Small calls start no threads.
    for name, (ours, plain, in_numpy) in calls(shape).items():
        contenders = {
            "jtensor": functools.partial(ours, in_jax),
            "jitted jax.numpy": fastest(bound(plain, in_jax, jitted)),
            "jax.numpy": fastest(bound(plain, in_jax)),
            "PyTorch": Peer("torch", torch_call, shape, name),
            "NumPy": fastest(bound(in_numpy, on_host)),
        }
        rows[name] = {}
        if size == "largest":
            rows[name]["bytes"] = {key: peak_bytes(contenders[key]) for key in LIBRARIES}
        else:
            require_same_values(name, contenders)
        contenders["control"] = contenders["jtensor"]
        rows[name]["seconds"] = race(contenders, ROUNDS[size], pause)
    return rows


def measure() -> dict[str, Any]:
    return {size: measure_size(size) for size in SHAPES}


def speedups(rows: dict[str, Any], rival: str) -> list[float]:
    return [row["seconds"][rival] / row["seconds"]["jtensor"] for row in rows.values()]


def summary(size: str, rows: dict[str, Any]) -> str:
    lines = []
    for rival in (*RIVALS, "control"):
        ratios = speedups(rows, rival)
        wins = f"{sum(ratio > 1 for ratio in ratios)} of {len(ratios)}"
        lines.append(
            [
                "itself, as a control" if rival == "control" else rival,
                *mean_median_worst(ratios),
                wins,
            ]
        )
    return table(
        [
            f"All {len(rows)} calls at {shape_name(SHAPES[size])}: times faster than",
            "Geometric mean",
            "Median",
            "Worst",
            "Wins",
        ],
        lines,
    )


def each_call(rows: dict[str, Any]) -> str:
    columns = zip(rows, *(speedups(rows, rival) for rival in RIVALS), strict=True)
    return table(
        ["Times faster than", *RIVALS],
        [[f"`{name}`", *map(times, ratios)] for name, *ratios in columns],
    )


def durations(results: dict[str, Any]) -> str:
    units = {size: ("µs", 1e6) if size == "small" else ("ms", 1e3) for size in results}
    lines = [
        [
            f"`{name}`",
            *(
                f"{results[size][name]['seconds']['jtensor'] * scale:,.2f}"
                for size, (_, scale) in units.items()
            ),
        ]
        for name in next(iter(results.values()))
    ]
    return table(
        [
            "jtensor's time",
            *(f"{shape_name(SHAPES[size])}, {unit}" for size, (unit, _) in units.items()),
        ],
        lines,
    )


def memory(rows: dict[str, Any]) -> str:
    operand = 4 * math.prod(SHAPES["largest"])
    lines = [
        [f"`{name}`", *(f"{row['bytes'][each] / operand:.1f}{TIMES}" for each in LIBRARIES)]
        for name, row in rows.items()
        if row["bytes"]["jtensor"] is not None
    ]
    return table(["Memory over one operand's, result included; less is better", *LIBRARIES], lines)


def tables(results: dict[str, Any]) -> str:
    parts = [
        "Each call is made eagerly on float32 arrays, and waited for. Where a library has several "
        "ordinary spellings of a call, the fastest counts. Jitted `jax.numpy` is the same spelling "
        "inside a `jit` of its own, with its scalars compiled in.",
        *(summary(size, rows) for size, rows in results.items()),
    ]
    for size, rows in results.items():
        parts += [f"### Each call at {shape_name(SHAPES[size])}", each_call(rows)]
    parts += ["### Time of each call", durations(results)]
    parts += [f"### Peak memory at {shape_name(SHAPES['largest'])}", memory(results["largest"])]
    return "\n\n".join(parts)
