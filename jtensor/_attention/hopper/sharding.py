"""A pass of the flash kernels on a mesh: each device takes its own rows and heads.

Left alone, the compiler would gather the operands of a kernel. On Auto axes only the compiler knows
how they are sharded, and ``custom_partitioning`` is the way to ask it.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jtensor._arguments.placement import shard_count
from jtensor._attention.hopper.layout import Operands, Results, map_with_axes

Pass = Callable[[Operands], Results]
MeshAxes = tuple[str, ...]


def on_each_device(run: Pass, wanted: Results, operands: Operands) -> Results:
    """``wanted`` has None for the results that the pass does not give."""
    if jax.sharding.get_abstract_mesh().manual_axes:
        return _inside_shard_map(run, wanted, operands)
    rows = [f"row{axis}" for axis in range(operands.scale.ndim)]

    def in_rule(arrays: Any) -> str:
        factors = map_with_axes(lambda _, axes: " ".join([*rows, *axes]), arrays)
        return ", ".join(jax.tree.leaves(factors))

    def partition(mesh: Mesh, arguments: tuple[Operands], results: Results) -> tuple[Any, ...]:
        (operands,) = arguments
        *of_rows, _, of_heads, _ = _mesh_axes(operands.query, mesh)
        keys_divide = operands.key.shape[-2] % shard_count(mesh, of_heads) == 0
        specs = _specs((results, operands), of_rows, of_heads, of_heads if keys_divide else ())
        of_results, of_operands = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
        own = run if keys_divide else _with_shared_keys(run, of_heads, operands.group)

        def without_mesh(operands: Operands) -> Results:
            # This is traced while compiling, where the caller's mesh may still be set.
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
                return own(operands)

        return mesh, without_mesh, of_results, (of_operands,)

    partitioned = custom_partitioning(lambda operands: run(operands))
    rule = f"{in_rule(operands)} -> {in_rule(wanted)}"
    partitioned.def_partition(partition, decode_shardings=False, sharding_rule=rule)
    return partitioned(operands)


def _specs(
    trees: tuple[Results, Operands], of_rows: list[MeshAxes], heads: MeshAxes, key_heads: MeshAxes
) -> list[Any]:
    def spec(_: Any, axes: str) -> PartitionSpec:
        return PartitionSpec(*of_rows, *({"h": heads, "g": key_heads}.get(a, ()) for a in axes))

    return [map_with_axes(spec, trees[0]), map_with_axes(spec, trees[1])]


def _inside_shard_map(run: Pass, wanted: Results, operands: Operands) -> Results:
    """Here ``custom_partitioning`` is not told the mesh, so any axes left over go by convention.

    The mesh's last axis takes heads and the others rows, or each the other if only that divides.
    """
    mesh, rank = jax.sharding.get_abstract_mesh(), operands.scale.ndim
    free = [name for name in mesh.axis_names if name not in mesh.manual_axes]
    if not free:
        return run(operands)
    sizes = (*operands.scale.shape, operands.key.shape[-2])
    taken: list[MeshAxes] = [()] * len(sizes)
    for name in free:
        for axis in (rank, *range(rank)) if name == mesh.axis_names[-1] else range(rank + 1):
            if sizes[axis] % shard_count(mesh, (*taken[axis], name)) == 0:
                taken[axis] += (name,)
                break
    out_specs, specs = _specs((wanted, operands), taken[:rank], taken[rank], taken[rank])
    return jax.shard_map(
        run, in_specs=(specs,), out_specs=out_specs, axis_names=set(free), check_vma=False
    )(operands)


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
