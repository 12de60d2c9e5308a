"""A quick form for the usual values, backed by a slow one for the rest."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import lax

Results = TypeVar("Results")


def redone_if(
    needed: jax.Array, quick: Results, redo: Callable[..., Results], *operands: jax.Array
) -> Results:
    """``redo(*operands)`` if the scalar ``needed`` holds, else ``quick``. It has no derivative.

    This is a loop that runs at most once, because under ``vmap`` a ``cond`` would always redo.
    """

    def once(state: tuple[jax.Array, Results]) -> tuple[jax.Array, Results]:
        # Tied to the loop's state, or XLA would move the work out of the loop and always do it.
        pending, tied = lax.optimization_barrier((state[0], operands))
        return ~pending, redo(*tied)

    return lax.while_loop(lambda state: state[0], once, (needed, quick))[1]
