"""When a kernel takes its CPU form."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jtensor._arguments.shapes import is_symbolic

_LARGE = range(2**16, 2**30)


def is_large_and_whole(*arrays: jax.Array) -> bool:
    """True for arrays worth tuning that are on no mesh, where reshaping could gather them."""
    return all(
        not is_symbolic(array.size)
        and array.size in _LARGE
        and jax.typeof(array).sharding.mesh.empty
        for array in arrays
    )


def on_cpu(
    worthwhile: bool, tuned: Callable[..., Any], general: Callable[..., Any], *operands: Any
) -> Any:
    if not worthwhile:
        return general(*operands)
    return lax.platform_dependent(*operands, cpu=tuned, default=general)
