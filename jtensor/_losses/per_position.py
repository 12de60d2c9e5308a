"""A user's function of one position, as the function of a chunk that the loop runs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from jtensor._arguments.dtypes import FLOAT32, NARROW_FLOATS
from jtensor._arguments.types import Shape
from jtensor._losses.chunks import Operands
from jtensor._tracing.closures import Closure


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerPosition:
    closure: Closure
    """Constants that are None differ between positions, and come first among the arrays."""

    def __call__(self, *arrays: jax.Array) -> list[jax.Array]:
        def at_one_position(*values: jax.Array) -> Any:
            remaining = iter(values)
            constants = [next(remaining) if c is None else c for c in self.closure.constants]
            return dataclasses.replace(self.closure, constants=constants)(*remaining)

        return jax.tree.leaves(jax.vmap(at_one_position)(*arrays))


def constants_as_arrays(operands: Operands, chosen: Sequence[bool], shape: Shape) -> Operands:
    """Give each position its own copy of the chosen leaves of a `PerPosition`."""
    closure, remaining, is_chosen = operands.function.closure, iter(operands.arrays), iter(chosen)
    constants, arrays = list(closure.constants), []
    for place, constant in enumerate(closure.constants):
        if constant is None:
            arrays.append(next(remaining))
        elif next(is_chosen):
            arrays.append(_copies(constant, shape))
            constants[place] = None
    function = PerPosition(dataclasses.replace(closure, constants=constants))
    return Operands(function, [*arrays, *remaining])


def _copies(constant: jax.Array, shape: Shape) -> jax.Array:
    """Made in float32 or wider, in which their gradients are then summed."""
    if constant.dtype in NARROW_FLOATS:
        return lax.broadcast(constant.astype(FLOAT32), shape).astype(constant.dtype)
    return lax.broadcast(constant, shape)
