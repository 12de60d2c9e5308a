"""One sweep of `linear_cross_entropy`: the counted positions, a chunk of logits at a time."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Shape, Size
from jtensor._losses.class_scores import Rows
from jtensor._numerics.mapping import devices_sharing, most_steps, over_rows, varying_like
from jtensor._numerics.mixed_precision import Multiplier, per_backend

# Positions in a chunk. Fewer would not repay reading the weight and adding to its gradient.
_FEWEST = 256
# Logits in a chunk, on each device: what a CPU's cache holds, and what keeps an accelerator busy.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 2**20, 2**28
_FEWEST_CHUNKS = 8


class Head(NamedTuple):
    """The operands of a linear loss that have gradients, or those gradients."""

    hidden: Any
    weight: Any
    bias: Any
    smoothing: Any


# Without a jit of its own, JAX 0.10 compiles the loop anew for every eager gradient.
@functools.partial(jax.jit, static_argnums=(0, 4))
def sweep(
    multiply: Multiplier, head: Head, labels: jax.Array, shares: jax.Array, wanted: Head
) -> tuple[jax.Array, Head]:
    """Each position's loss, and the gradients for which ``wanted`` holds True.

    Those for ``hidden`` and ``smoothing`` are of each position's own loss. Those for ``weight``
    and ``bias`` are of the sum of the losses, each times its share.
    """
    devices = devices_sharing(head.hidden, head.weight, labels)
    shape = _as_rows(labels.shape, devices)
    hidden = head.hidden.reshape(*shape, head.hidden.shape[-1])

    def form(on_cpu: bool, multiply: Multiplier) -> tuple[jax.Array, Head]:
        most = _CPU_LOGITS if on_cpu else _ACCELERATOR_LOGITS
        size = _chunk_size(shape, head.weight.shape[0], most, devices)
        operands = head._replace(hidden=hidden), labels.reshape(shape), shares.reshape(shape)
        return _sweep_rows(multiply, *operands, wanted, size)

    def restored(array: jax.Array) -> jax.Array:
        return array.reshape(*labels.shape, *array.shape[len(shape) :])

    losses, gradients = per_backend(form, multiply)
    hidden, smoothing = jax.tree.map(restored, (gradients.hidden, gradients.smoothing))
    return restored(losses), gradients._replace(hidden=hidden, smoothing=smoothing)


def _as_rows(shape: Shape, devices: int) -> Shape:
    """Positions move within the last axis of this shape, so on a mesh that must not be sharded."""
    positions = math.prod(shape)
    if devices == 1 or is_symbolic(positions):
        return (positions,)
    if len(shape) > 1:
        return shape
    rows = math.gcd(positions, devices)
    return rows, positions // rows


def _chunk_size(shape: Shape, classes: Size, most_logits: int, devices: int) -> Size:
    """How many positions of each row a chunk takes."""
    *rows, length = shape
    if is_symbolic(length * classes):
        return _FEWEST
    rows_on_device = -(-math.prod(rows) // devices)
    fitting = min(most_logits // classes, rows_on_device * length // _FEWEST_CHUNKS)
    size = -(-max(fitting, _FEWEST) // rows_on_device)
    chunks = -(-length // size)
    return -(-length // chunks)


def _counted_first(labels: jax.Array, size: Size) -> jax.Array:
    """The positions of each row that count, and then its length, up to a multiple of ``size``."""
    axis, length = labels.ndim - 1, labels.shape[-1]
    beyond = jnp.asarray(length, labels.dtype)
    positions = lax.broadcasted_iota(labels.dtype, labels.shape, axis)
    order = lax.sort(jnp.where(labels >= 0, positions, beyond), is_stable=False)
    return lax.pad(order, beyond, [(0, 0, 0)] * axis + [(0, -(-length // size) * size - length, 0)])


def _sweep_rows(
    multiply: Multiplier, head: Head, labels: jax.Array, shares: jax.Array, wanted: Head, size: Size
) -> tuple[jax.Array, Head]:
    axis, dtype = labels.ndim - 1, multiply.sum_dtype
    order = _counted_first(labels, size)
    weight = head.weight.astype(multiply.dtype)
    write = over_rows(lambda row, at, values: row.at[at].set(values, mode="drop"), axis)

    def step(index: jax.Array, state: tuple[jax.Array, Head]) -> tuple[jax.Array, Head]:
        chosen = lax.dynamic_slice_in_dim(order, index * size, size, axis)

        def read(array: jax.Array, fill: int = 0) -> jax.Array:
            take = over_rows(lambda row, at: jnp.take(row, at, 0, fill_value=fill), axis)
            return take(array, chosen)

        hidden, share = read(head.hidden).astype(dtype), jnp.expand_dims(read(shares), -1)
        logits = multiply("...d,vd->...v", hidden, weight)
        if head.bias is not None:
            logits += jnp.broadcast_to(head.bias.astype(dtype), logits.shape)
        rows = Rows.of(logits, read(labels, -1))
        slopes, (losses, sums) = rows.by_logits(head.smoothing), state
        if wanted.hidden:
            by_hidden = multiply("...v,vd->...d", slopes, weight)
            sums = sums._replace(hidden=write(sums.hidden, chosen, by_hidden))
        if wanted.weight:
            sums = sums._replace(weight=sums.weight + _over_chunk(multiply, slopes, hidden * share))
        if wanted.bias:
            sums = sums._replace(bias=sums.bias + _over_chunk(multiply, slopes, share)[:, 0])
        if wanted.smoothing:
            sums = sums._replace(smoothing=write(sums.smoothing, chosen, rows.by_smoothing()))
        return write(losses, chosen, rows.losses(head.smoothing)), sums

    shapes = head.hidden.shape, weight.shape, weight.shape[:1], labels.shape
    blank = Head(
        *(jnp.zeros(s, dtype) if on else None for s, on in zip(shapes, wanted, strict=True))
    )
    firsts = order.reshape(*labels.shape[:-1], order.shape[-1] // size, size)[..., 0]
    steps = most_steps((firsts < labels.shape[-1]).sum(-1, dtype=labels.dtype))
    state = varying_like((jnp.zeros(labels.shape, dtype), blank), labels)
    return lax.fori_loop(jnp.zeros_like(steps), steps, step, state)


def _over_chunk(multiply: Multiplier, slopes: jax.Array, values: jax.Array) -> jax.Array:
    axes = "abcefghijklmnopqrstuwxyz"[: slopes.ndim - 1]
    return multiply(f"{axes}v,{axes}d->vd", slopes, values)
