"""Eager float32 calls in jtensor, ``jax.numpy``, PyTorch and NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import peak_bytes, race

import jtensor as jt

SHAPES = {"small": (8, 16), "large": (1500, 1500), "largest": (4744, 4744)}
ROUNDS = {"small": 21, "large": 13, "largest": 3}
LIBRARIES = ("jtensor", "jax.numpy", "PyTorch", "NumPy")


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


def make_operands(shape: tuple[int, int]) -> list[Operands]:
    """The same values for each library, in its own usual types."""
    rng, (height, width) = np.random.default_rng(0), shape
    x, y = rng.standard_normal((2, *shape), np.float32)
    mask = rng.random(shape) < 0.5
    mask[:, 0] = True
    host = Operands(
        x=x,
        y=y,
        mask=mask,
        corner=y[: 3 * height // 4, : 3 * width // 4].copy(),
        indices=rng.integers(width, size=shape),
        rows=rng.integers(height, size=height),
        row_numbers=np.arange(height)[:, None],
        transposed=y.T.copy(),
    )
    if jax.default_backend() == "gpu" and torch.cuda.is_available():
        torch.set_default_device("cuda")
    in_jax = Operands(*map(jnp.array, host))
    return [in_jax, in_jax, Operands(*map(torch.tensor, host)), host]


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


def calls(shape: tuple[int, int]) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """The headline calls and the others: one function of the operands for each library."""
    height, width = shape
    below, beside = height - 3 * height // 4, width - 3 * width // 4
    ranges = [(1, 1 + height - below), (2, 2 + width - beside)]
    window = tuple(slice(*each) for each in ranges)
    widths, key, rng = [(0, below), (0, beside)], jax.random.key(0), np.random.default_rng(0)
    # fmt: off
    headline = {
        "zeros_like": [lambda o: jt.zeros_like(o.x), lambda o: jnp.zeros_like(o.x), lambda o: torch.zeros_like(o.x), lambda o: np.zeros_like(o.x)],
        "full_like": [lambda o: jt.full_like(o.x, 2.5), lambda o: jnp.full_like(o.x, 2.5), lambda o: torch.full_like(o.x, 2.5), lambda o: np.full_like(o.x, 2.5)],
        "fill": [lambda o: jt.fill(shape, 2.5), lambda o: jnp.full(shape, 2.5), lambda o: torch.full(shape, 2.5), lambda o: np.full(shape, 2.5, np.float32)],
        "pad_constant_like": [lambda o: jt.pad_constant_like(o.x, o.corner), lambda o: jnp.pad(o.corner, widths), lambda o: torch.nn.functional.pad(o.corner, (0, beside, 0, below)), lambda o: np.pad(o.corner, widths)],
        "randn": [lambda o: jt.randn(key, shape), lambda o: jax.random.normal(key, shape), lambda o: torch.randn(shape), lambda o: rng.standard_normal(shape, np.float32)],
        "add": [lambda o: jt.add(o.x, o.y), *[lambda o: o.x + o.y] * 3],
        "div": [lambda o: jt.div(o.x, 3.0), *[lambda o: o.x / 3.0] * 3],
        "exp": [lambda o, m=m: m.exp(o.x) for m in (jt, jnp, torch, np)],
        "tanh": [lambda o, m=m: m.tanh(o.x) for m in (jt, jnp, torch, np)],
        "clamp": [lambda o, f=f: f(o.x, -1.0, 1.0) for f in (jt.clamp, jnp.clip, torch.clamp, np.clip)],
        "mask_fill": [lambda o: jt.mask_fill(o.x, o.mask, -1.0), lambda o: jnp.where(o.mask, -1.0, o.x), lambda o: o.x.masked_fill(o.mask, -1.0), lambda o: np.where(o.mask, -1.0, o.x)],
        "softmax, masked": [lambda o: jt.softmax(o.x, where=o.mask), lambda o: jax.nn.softmax(o.x, where=o.mask), lambda o: torch.where(o.mask, o.x, -np.inf).softmax(-1), numpy_softmax],
        "sum": [lambda o, m=m: m.sum(o.x) for m in (jt, jnp, torch, np)],
        "max": [lambda o, m=m: m.max(o.x) for m in (jt, jnp, torch, np)],
        "argmax, axis 0": [lambda o, m=m: m.argmax(o.x, 0) for m in (jt, jnp, torch, np)],
        "matmul": [lambda o, f=f: f(o.x, o.transposed) for f in (jt.matmul, jnp.matmul, torch.matmul, np.matmul)],
        "gather": [lambda o: jt.gather(o.x, o.indices, 1), lambda o: jnp.take_along_axis(o.x, o.indices, 1), lambda o: o.x.gather(1, o.indices), lambda o: np.take_along_axis(o.x, o.indices, 1)],
        "scatter_add": [lambda o: jt.scatter_add(o.x, o.indices, o.y, 1), lambda o: o.x.at[o.row_numbers, o.indices].add(o.y), lambda o: o.x.scatter_add(1, o.indices, o.y), lambda o: numpy_add_at(o.x, (o.row_numbers, o.indices), o.y)],
        "index_select": [lambda o: jt.index_select(o.x, o.rows, 0), lambda o: o.x[o.rows], lambda o: o.x.index_select(0, o.rows), lambda o: o.x[o.rows]],
        "index_add": [lambda o: jt.index_add(o.x, o.rows, o.y, 0), lambda o: o.x.at[o.rows].add(o.y), lambda o: o.x.index_add(0, o.rows, o.y), lambda o: numpy_add_at(o.x, o.rows, o.y)],
        "slice": [lambda o: jt.slice(o.x, ranges), lambda o: o.x[window], lambda o: o.x[window].clone(), lambda o: o.x[window].copy()],
        "slice_assign": [lambda o: jt.slice_assign(o.x, ranges, o.corner), lambda o: o.x.at[window].set(o.corner), lambda o: assigned(o.x.clone(), window, o.corner), lambda o: assigned(o.x.copy(), window, o.corner)],
        "cat": [lambda o, f=f: f([o.x, o.y]) for f in (jt.cat, jnp.concatenate, torch.cat, np.concatenate)],
    }
    others = {
        "astype, to int32": [lambda o: jt.astype(o.x, "int32"), lambda o: o.x.astype("int32"), lambda o: o.x.int(), lambda o: o.x.astype("int32")],
        "sin": [lambda o, m=m: m.sin(o.x) for m in (jt, jnp, torch, np)],
        "less": [lambda o: jt.less(o.x, 0.5), *[lambda o: o.x < 0.5] * 3],
        "argmax, last axis": [lambda o, m=m: m.argmax(o.x, 1) for m in (jt, jnp, torch, np)],
        "mean, masked": [lambda o: jt.mean(o.x, 1, where=o.mask), lambda o: jnp.mean(o.x, 1, where=o.mask), lambda o: (o.x * o.mask).sum(1) / o.mask.sum(1), lambda o: np.mean(o.x, 1, where=o.mask)],
        "swap_axes": [lambda o: jt.swap_axes(o.x, 0, 1), lambda o: jnp.swapaxes(o.x, 0, 1), lambda o: o.x.T.contiguous(), lambda o: o.x.T.copy()],
        "sequence_mask": [lambda o: jt.sequence_mask(o.rows, width), *[lambda o, m=m: m.arange(width) < o.rows[:, None] for m in (jnp, torch, np)]],
    }
    # fmt: on
    return headline, others


def require_same_values(name: str, contenders: dict[str, Callable[[], Any]]) -> None:
    ours, *theirs = (jt.into_data(call()) for call in contenders.values())
    if name == "randn":  # Only JAX shares the generator.
        theirs = theirs[:1]
    scale = np.sqrt(ours.size if name == "matmul" else 1) * 1e-6 + (name == "sum") * 0.05
    for other in theirs:
        np.testing.assert_allclose(ours, other, rtol=1e-5, atol=1e-5 + scale, err_msg=name)


def measure(size: str) -> dict[str, Any]:
    operands, (headline, others) = make_operands(SHAPES[size]), calls(SHAPES[size])
    rows, empty_call, x = {}, jax.jit(lambda x: x), jnp.zeros(SHAPES["small"])
    for name, functions in (headline | others).items():
        triples = zip(LIBRARIES, functions, operands, strict=True)
        contenders = {library: (lambda f=f, o=o: f(o)) for library, f, o in triples}
        require_same_values(name, contenders)
        references = {"control": contenders["jtensor"]}
        if size == "small":
            references["floor"] = lambda: empty_call(x)
        times = race(contenders | references, ROUNDS[size])
        rows[name] = {"headline": name in headline, "seconds": times}
        if size == "largest":
            rows[name]["bytes"] = {key: peak_bytes(call) for key, call in contenders.items()}
        print(size, name, {key: f"{value * 1e6:.1f}" for key, value in times.items()}, flush=True)
    return rows
