"""When a kernel takes its CPU form."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import Size

_LARGE = range(2**16, 2**30)


def is_large_and_whole(*arrays: jax.Array, growth: Size = 1) -> bool:
    """True for arrays worth tuning that are on no mesh, where reshaping could gather them.

    ``growth`` is how many times larger the result is.
    """
    return all(
        not is_symbolic(array.size * growth)
        and array.size * growth in _LARGE
        and jax.typeof(array).sharding.mesh.empty
        for array in arrays
    )


def on_cpu(
    worthwhile: bool, tuned: Callable[..., Any], general: Callable[..., Any], *operands: Any
) -> Any:
    if not worthwhile:
        return general(*operands)
    # Without a jit of its own, JAX 0.10 compiles the choice anew for every eager gradient.
    return jax.jit(functools.partial(lax.platform_dependent, cpu=tuned, default=general))(*operands)
