"""Leading axes in a kernel with loops: under ``vmap``, on a mesh and inside ``shard_map``."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")


def over_rows(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """``vmap`` over leading axes, which stay sharded. An axis of size 1 is shared, not copied."""
    if axes == 0:
        return function

    def mapped(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shared = [leaf.shape[0] == 1 for leaf in leaves]
        leaves = [leaf[0] if flag else leaf for leaf, flag in zip(leaves, shared, strict=True)]

        def inner(leaves: list[jax.Array]) -> Any:
            return over_rows(function, axes - 1)(*jax.tree.unflatten(tree, leaves))

        if all(shared):  # With a batch axis of size 1, XLA's CPU backend would widen bfloat16.
            return jax.tree.map(lambda each: each[None], inner(leaves))
        return jax.vmap(inner, ([None if flag else 0 for flag in shared],))(leaves)

    return mapped


@custom_vmap
def most_steps(steps: jax.Array) -> jax.Array:
    """The largest of the rows' counts, and of the examples' under ``vmap``: one loop serves all."""
    return jnp.max(steps, initial=0)


most_steps.def_vmap(lambda _size, _mapped, steps: (most_steps(steps), False))


def shared_mesh(*arrays: Any) -> tuple[Any, dict[Any, int]]:
    """The mesh that these arrays may be spread over, and the sizes of its non-manual axes."""
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(a).sharding.mesh for a in arrays)]
    mesh = next((each for each in meshes if not each.empty), meshes[0])
    return mesh, {name: size for name, size in mesh.shape.items() if name not in mesh.manual_axes}


def devices_sharing(*arrays: jax.Array) -> int:
    """Over how many devices the compiler may spread these arrays; 1 inside ``shard_map``."""
    return math.prod(shared_mesh(*arrays)[1].values())


def varying_axes(tree: Any) -> frozenset[Any]:
    """The axes of ``shard_map`` along which any of these arrays differs between devices."""
    types = map(jax.typeof, jax.tree.leaves(tree))
    return frozenset().union(*(each.manual_axis_type.varying for each in types))


def varying_over(tree: Tree, axes: Iterable[Any]) -> Tree:
    """Inside ``shard_map``, let arrays differ between the devices along ``axes``."""
    wanted = frozenset(axes)

    def vary(array: jax.Array) -> jax.Array:
        missing = tuple(sorted(wanted - varying_axes(array), key=str))
        return lax.pcast(array, missing, to="varying") if missing else array

    return jax.tree.map(vary, tree) if wanted else tree


def varying_like(tree: Tree, *others: Any) -> Tree:
    """Inside ``shard_map``, let arrays differ between devices wherever any of ``others`` does.

    A loop's state and a hand-written gradient must keep their type, of which this is a part.
    """
    return varying_over(tree, varying_axes(others))
