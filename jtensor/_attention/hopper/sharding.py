"""A pass of the flash kernels on a mesh: each device takes its own rows and heads.

``shard_map`` cannot serve, because on Auto axes only the compiler knows how the operands are
sharded. Left alone, the compiler would gather them.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jtensor._attention.hopper.layout import Operands, Results, map_with_axes

Pass = Callable[[Operands], Results]
MeshAxes = tuple[str, ...]


def on_each_device(run: Pass, wanted: Results, operands: Operands) -> Results:
    """``wanted`` has None for the results that the pass does not give."""
    rows = [f"row{axis}" for axis in range(operands.scale.ndim)]

    def in_rule(arrays: Any) -> str:
        factors = map_with_axes(lambda _, axes: " ".join([*rows, *axes]), arrays)
        return ", ".join(jax.tree.leaves(factors))

    def partition(mesh: Mesh, arguments: tuple[Operands], results: Results) -> tuple[Any, ...]:
        (operands,) = arguments
        *of_rows, _, of_heads, _ = _mesh_axes(operands.query, mesh)
        shards = math.prod(mesh.shape[name] for name in of_heads)
        keys_divide = operands.key.shape[-2] % shards == 0
        sharded = {"h": of_heads, "g": of_heads if keys_divide else ()}

        def sharding(_: Any, axes: str) -> NamedSharding:
            return NamedSharding(mesh, PartitionSpec(*of_rows, *(sharded.get(a, ()) for a in axes)))

        local = run if keys_divide else _with_shared_keys(run, of_heads, operands.group)
        return mesh, local, map_with_axes(sharding, results), (map_with_axes(sharding, operands),)

    partitioned = custom_partitioning(lambda operands: run(operands))
    rule = f"{in_rule(operands)} -> {in_rule(wanted)}"
    partitioned.def_partition(partition, decode_shardings=False, sharding_rule=rule)
    return partitioned(operands)


def _mesh_axes(array: jax.ShapeDtypeStruct, mesh: Mesh) -> list[MeshAxes]:
    """For each axis of an array, the mesh axes that shard it, major first.

    After a reshape the compiler may use only part of a mesh axis. That has no ``PartitionSpec``,
    and is left out here.
    """
    parts = array.sharding.devices_indices_map(array.shape)
    starts = np.array([[each.start or 0 for each in parts[device]] for device in mesh.devices.flat])
    starts = starts.reshape(*mesh.devices.shape, array.ndim)
    found: list[MeshAxes] = []
    for axis in range(array.ndim):
        steps = {name: np.diff(starts[..., axis], axis=i) for i, name in enumerate(mesh.axis_names)}
        strides = {name: each.min() for name, each in steps.items() if each.size and each.min() > 0}
        found.append(tuple(sorted(strides, key=strides.__getitem__, reverse=True)))
    return found


def _with_shared_keys(run: Pass, of_heads: MeshAxes, group: int) -> Pass:
    """The pass for a device that has some of the query heads, and all the key heads."""

    def run_on_own_heads(operands: Operands) -> Results:
        heads, key_heads = operands.query.shape[-2], operands.key.shape[-2]
        axis = operands.scale.ndim + 1
        own = jnp.arange(0, heads, math.gcd(heads, group), dtype="int32")
        own = (own + lax.axis_index(of_heads) * heads) // group

        def select(array: jax.Array, axes: str) -> jax.Array:
            return array.take(own, axis, mode="clip") if "g" in axes else array

        def add_up(array: jax.Array, axes: str) -> jax.Array:
            if "g" not in axes:
                return array
            total = jnp.zeros((*array.shape[:-2], key_heads, array.shape[-1]), "float32")
            total = total.at[..., own, :].add(array.astype(total.dtype))
            return lax.psum(total, of_heads).astype(array.dtype)

        return map_with_axes(add_up, run(map_with_axes(select, operands)))

    return run_on_own_heads
