"""``jax.jit`` traces a copy of an NNX module, so a change to it is lost. This notices one."""

import sys
from typing import Any

import jax

Snapshot = list[tuple[Any, list[Any]]]
"""Each NNX object, with its leaves."""


def snapshot_modules(arguments: Any) -> Snapshot:
    return [(each, jax.tree.leaves(each)) for each in _nnx_objects(arguments)]


def require_updates_returned(before: Snapshot, result: Any) -> None:
    """Raise if an object has changed, and the result holds neither it nor its new values."""
    for argument, leaves in before:
        kept = set(map(id, [*leaves, *jax.tree.leaves(result)]))
        is_lost = not kept.issuperset(map(id, jax.tree.leaves(argument)))
        if is_lost and type(argument) not in map(type, _nnx_objects(result)):
            raise TypeError(
                f"checked: the function changes its {type(argument).__name__} argument, and that "
                "change would be lost; pass jit=nnx.jit, as in checked(step, jit=nnx.jit)"
            )


def _nnx_objects(tree: Any) -> list[Any]:
    """Modules, optimizers and variables. A ``State`` is left out, as its users work on copies."""
    nnx = sys.modules.get("flax.nnx")
    if nnx is None:
        return []
    mutable = nnx.Pytree | nnx.Variable
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, mutable | nnx.State))
    return [node for node in nodes if isinstance(node, mutable)]
