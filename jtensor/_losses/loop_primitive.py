"""One run of the loop as a primitive, so that devices get their shares after every ``vmap``.

Until then it is not known which axes there are, and ``shard_map`` cannot take a mesh axis that a
surrounding ``vmap`` maps over.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jtensor._losses.chunks import Operands, Outputs, Plan
from jtensor._losses.sharding import Call, free_axes, run_on_devices
from jtensor._tracing.mapping import shared_mesh
from jtensor._tracing.primitives import call_primitive, evaluate_jaxpr


# Without a jit of its own, JAX 0.10 compiles the loop anew for every eager gradient.
@functools.partial(jax.jit, static_argnums=(0, 1))
def run_loop(
    plan: Plan,
    wanted: tuple[bool, ...],
    operands: Operands,
    where: jax.Array,
    cotangents: list[Any],
) -> Outputs:
    leaves, tree = jax.tree.flatten((operands, where, cotangents))
    return _bind(Call(plan, wanted, tree), leaves)


def _bind(call: Call, leaves: Any) -> Outputs:
    run = functools.partial(run_on_devices, call)
    jaxpr, outputs = jax.make_jaxpr(run, return_shape=True)(*leaves)
    has_all_axes = len(free_axes(*leaves)) == len(shared_mesh(*leaves)[1])
    results = _loop.bind(*leaves, jaxpr=jaxpr, call=call, has_all_axes=has_all_axes)
    return jax.tree.unflatten(jax.tree.structure(outputs), results)


def _evaluate(*leaves: Any, jaxpr: Any, call: Call, has_all_axes: bool) -> list[Any]:
    if has_all_axes:
        return evaluate_jaxpr(*leaves, jaxpr=jaxpr)
    return jax.tree.leaves(run_on_devices(call, *leaves))


def _batch(leaves: Any, axes: Any, *, call: Call, **_: Any) -> list[Any]:
    pairs = zip(leaves, axes, strict=True)
    in_front = [leaf if axis is None else jnp.moveaxis(leaf, axis, 0) for leaf, axis in pairs]
    is_mapped = tuple(axis is not None for axis in axes)
    return jax.tree.leaves(_bind(call._replace(vmaps=(is_mapped, *call.vmaps)), in_front))


_loop = call_primitive(_evaluate, None, _batch)
