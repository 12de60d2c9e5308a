"""A read of floats whose gradient is as accurate as `add_floats`.

It is a primitive because only those can define their own transpose and keep forward mode.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jtensor._arguments.casts import widened
from jtensor._arguments.types import Shape
from jtensor._checking.poison import poison_value
from jtensor._cpu.choosing import is_large_and_unsharded
from jtensor._cpu.copies import copy_bits
from jtensor._cpu.reducing import reduce_together
from jtensor._numerics.accumulating import add_floats
from jtensor._numerics.addressing import Indexer, is_inside
from jtensor._tracing.mapping import varying_like


def take(indexer: Indexer, x: jax.Array, indices: jax.Array, poison: bool) -> jax.Array:
    """``indexer.read(x, indices)``. With ``poison``, an index out of range gives NaN.

    So does the gradient at the nearer end of the axis. Poisoning the result afterwards would do the
    same, but at the cost of a copy of its cotangent.
    """
    operands = varying_like((x, indices), x, indices)
    return _take.bind(*operands, indexer=indexer, poison=poison, batch_axes=0)


def _vmapped(function: Callable[..., jax.Array], batch_axes: int) -> Callable[..., jax.Array]:
    return jax.vmap(_vmapped(function, batch_axes - 1)) if batch_axes else function


def _read(
    x: jax.Array, indices: jax.Array, *, indexer: Indexer, poison: bool, batch_axes: int
) -> jax.Array:
    """Both operands start with ``batch_axes`` axes from ``vmap``."""

    def read_or_poison(table: jax.Array, indices: jax.Array) -> jax.Array:
        result, inside = indexer.read(table, indices), is_inside(indices, table.shape[indexer.axis])
        nan = poison_value(x.dtype).view(table.dtype)
        return jnp.where(indexer.broadcast(inside, result.shape), result, nan)

    if not poison:
        return _vmapped(indexer.read, batch_axes)(x, indices)
    return copy_bits(lambda table: _vmapped(read_or_poison, batch_axes)(table, indices), x)


def _abstract_eval(x: Any, indices: Any, *, indexer: Indexer, poison: bool, batch_axes: int) -> Any:
    return jax.make_jaxpr(_vmapped(indexer.read, batch_axes))(x, indices).out_avals[0]


def _transpose(cotangent: Any, x: Any, indices: jax.Array, **options: Any) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None, None]
    return [_gradient(cotangent, indices, x.aval.shape[options["batch_axes"] :], **options), None]


# Compiled, or an eager gradient would run its steps one by one.
@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5), inline=True)
def _gradient(
    cotangent: jax.Array,
    indices: jax.Array,
    shape: Shape,
    indexer: Indexer,
    poison: bool,
    batch_axes: int,
) -> jax.Array:
    last = shape[indexer.axis] - 1

    def add_up(indices: jax.Array, values: jax.Array) -> jax.Array:
        start = _zeros_after(values, shape)
        if poison:
            axes = (indexer.axis,) if indexer.is_along else (0,)
            own = indices if indexer.is_along else indices.ravel()
            ends = reduce_together([own < 0, own > last], False, lax.bitwise_or, axes)
            below, above = (jnp.broadcast_to(each, shape) for each in ends)
            steps = lax.broadcasted_iota(indices.dtype, shape, indexer.axis)
            is_poisoned = (below & (steps == 0)) | (above & (steps == last))
            start = jnp.where(is_poisoned, poison_value(start.dtype), start)
        return add_floats(indexer, start, jnp.clip(indices, 0, last), values)

    return _vmapped(add_up, batch_axes)(indices, widened(cotangent)).astype(cotangent.dtype)


def _zeros_after(values: jax.Array, shape: Shape) -> jax.Array:
    """Zeros that seem to depend on the values.

    XLA's CPU backend would otherwise fill them first, and hold them through a whole training step.
    """
    if not is_large_and_unsharded(values):
        return varying_like(jnp.zeros(shape, values.dtype), values)
    never = lax.optimization_barrier(False)
    return lax.broadcast(jnp.where(never, values[(0,) * values.ndim], 0), shape)


def _batch(
    axis_data: Any, operands: Any, dims: Any, *, indexer: Indexer, poison: bool, batch_axes: int
) -> tuple[jax.Array, int | None]:
    bind = functools.partial(_take.bind, indexer=indexer, poison=poison, batch_axes=batch_axes)
    (x, indices), (x_dim, indices_dim) = operands, dims
    if x_dim is None and indices_dim is None:
        return bind(x, indices), None
    if x_dim is not None:
        x = jnp.moveaxis(x, x_dim, 0)
        if indices_dim is None:
            indices, indices_dim = lax.broadcast(indices, (axis_data.size,)), 0
        return bind(x, jnp.moveaxis(indices, indices_dim, 0), batch_axes=batch_axes + 1), 0
    # The examples share x, so their indices become those of one read, with one gradient.
    axis = batch_axes + indexer.axis
    if not indexer.is_along:
        return bind(x, jnp.moveaxis(indices, indices_dim, batch_axes)), axis
    indices = jnp.moveaxis(indices, indices_dim, axis)
    return bind(x, lax.collapse(indices, axis, axis + 2)).reshape(indices.shape), axis


_take = Primitive("jtensor_take")
_take.def_impl(jax.jit(_read, static_argnames=("indexer", "poison", "batch_axes")))
_take.def_abstract_eval(_abstract_eval)
ad.defjvp(_take, lambda tangent, _x, indices, **rest: _take.bind(tangent, indices, **rest), None)
ad.primitive_transposes[_take] = _transpose
batching.fancy_primitive_batchers[_take] = _batch
mlir.register_lowering(_take, mlir.lower_fun(_read, multiple_results=False))
