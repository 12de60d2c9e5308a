"""A read whose gradient is as accurate as `add_floats`.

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
from jtensor._arguments.dtypes import FLOAT, KIND
from jtensor._arguments.types import Shape
from jtensor._cpu.choosing import is_large_and_unsharded
from jtensor._numerics.accumulating import add_floats
from jtensor._numerics.addressing import Indexer
from jtensor._numerics.mapping import varying_like


def take(indexer: Indexer, x: jax.Array, indices: jax.Array) -> jax.Array:
    """``indexer.read(x, indices)``."""
    if KIND[x.dtype] < FLOAT:
        return indexer.read(x, indices)
    return _take.bind(*varying_like((x, indices), x, indices), indexer=indexer, batch_axes=0)


def _vmapped(function: Callable[..., jax.Array], batch_axes: int) -> Callable[..., jax.Array]:
    return jax.vmap(_vmapped(function, batch_axes - 1)) if batch_axes else function


def _read(x: jax.Array, indices: jax.Array, *, indexer: Indexer, batch_axes: int) -> jax.Array:
    """Both operands start with ``batch_axes`` axes from ``vmap``."""
    return _vmapped(indexer.read, batch_axes)(x, indices)


def _abstract_eval(x: Any, indices: Any, *, indexer: Indexer, batch_axes: int) -> Any:
    return jax.make_jaxpr(_vmapped(indexer.read, batch_axes))(x, indices).out_avals[0]


def _transpose(
    cotangent: Any, x: Any, indices: jax.Array, *, indexer: Indexer, batch_axes: int
) -> list[jax.Array | None]:
    if type(cotangent) is ad.Zero:
        return [None, None]
    shape = x.aval.shape[batch_axes:]
    return [_gradient(cotangent, indices, indexer, batch_axes, shape), None]


# Compiled, or an eager gradient would run its steps one by one.
@functools.partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def _gradient(
    cotangent: jax.Array, indices: jax.Array, indexer: Indexer, batch_axes: int, shape: Shape
) -> jax.Array:
    def add_up(indices: jax.Array, values: jax.Array) -> jax.Array:
        zeros = _zeros_after(values, shape)
        return add_floats(indexer, zeros, jnp.clip(indices, 0, shape[indexer.axis] - 1), values)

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
    axis_data: Any, operands: Any, dims: Any, *, indexer: Indexer, batch_axes: int
) -> tuple[jax.Array, int | None]:
    bind = functools.partial(_take.bind, indexer=indexer, batch_axes=batch_axes)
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
_take.def_impl(jax.jit(_read, static_argnames=("indexer", "batch_axes")))
_take.def_abstract_eval(_abstract_eval)
ad.defjvp(_take, lambda tangent, _x, indices, **rest: _take.bind(tangent, indices, **rest), None)
ad.primitive_transposes[_take] = _transpose
batching.fancy_primitive_batchers[_take] = _batch
mlir.register_lowering(_take, mlir.lower_fun(_read, multiple_results=False))
