"""Choosing a kernel's CPU form: when it is compiled, and again from the values when it runs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jtensor._arguments.shapes import is_symbolic

_LARGE = range(2**16, 2**30)


def is_unsharded(*arrays: jax.Array) -> bool:
    """True for arrays of known size that are on no mesh, where a reshape could gather them."""
    return all(
        not is_symbolic(each.size) and jax.typeof(each).sharding.mesh.empty for each in arrays
    )


def is_large_and_unsharded(*arrays: jax.Array) -> bool:
    return is_unsharded(*arrays) and all(each.size in _LARGE for each in arrays)


def on_cpu(
    worthwhile: bool, tuned: Callable[..., Any], general: Callable[..., Any], *operands: Any
) -> Any:
    """Run ``tuned`` if it is ``worthwhile`` and the program is for a CPU, else ``general``."""
    if not worthwhile:
        return general(*operands)
    # Without a jit of its own, JAX 0.10 compiles the choice anew for every eager gradient.
    return jax.jit(functools.partial(lax.platform_dependent, cpu=tuned, default=general))(*operands)


def with_shortcut(
    applies: jax.Array,
    shortcut: Callable[..., Any],
    general: Callable[..., Any],
    *operands: Any,
    on_meshes: bool = False,
) -> Any:
    """On CPU, run ``shortcut`` if all of ``applies`` is true. Otherwise run ``general``.

    An accelerator would wait for its host to branch, so it always runs ``general``. So do the
    devices of a mesh, which would have to agree on the branch, unless ``on_meshes`` is set.
    """
    general = jax.jit(general, inline=True)  # Then its two uses share one trace.

    def branch(applies: jax.Array, *operands: Any) -> Any:
        return lax.cond(_in_any_example(~applies.all()), general, shortcut, *operands)

    worthwhile = on_meshes or is_unsharded(applies, *jax.tree.leaves(operands))
    return on_cpu(worthwhile, branch, lambda _, *each: general(*each), applies, *operands)


# Under vmap a cond runs both branches, unless all the examples share its predicate.
@jax.custom_batching.custom_vmap
def _in_any_example(flag: jax.Array) -> jax.Array:
    return flag


_in_any_example.def_vmap(lambda _size, _mapped, flag: (_in_any_example(flag.any()), False))
