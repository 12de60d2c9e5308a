"""Skipping work that only rare inputs need. An accelerator would wait for its host to branch."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jtensor._arguments.shapes import is_symbolic


def can_branch(*arrays: jax.Array) -> bool:
    """True for arrays on no mesh, whose devices would have to agree on the branch."""
    return all(
        not is_symbolic(each.size) and jax.typeof(each).sharding.mesh.empty for each in arrays
    )


def rarely(
    needed: jax.Array, rare: Callable[..., Any], usual: Callable[..., Any], *operands: Any
) -> Any:
    """Run ``rare`` if any element of ``needed`` is true. It must be right for every input."""
    return lax.cond(_in_any_example(needed.any()), rare, usual, *operands)


# Under vmap a cond runs both branches, unless all the examples share its predicate.
@jax.custom_batching.custom_vmap
def _in_any_example(needed: jax.Array) -> jax.Array:
    return needed


@_in_any_example.def_vmap
def _(_size: int, _batched: list[bool], needed: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_example(needed.any()), False
