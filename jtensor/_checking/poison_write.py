"""Poisoning the whole result of a write in place, so that a valid write pays nothing for it.

It is a primitive because its fast forms can be neither mapped nor differentiated.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jtensor._arguments.placement import in_working_memory
from jtensor._arguments.shapes import is_symbolic
from jtensor._checking.poison import poison_elements, poison_value, remember, select
from jtensor._checking.require import Verdict
from jtensor._kernels import kernel, like_first

_TILE = 8


def poisoned_write(result: jax.Array, *verdicts: Verdict) -> jax.Array:
    """Poison the whole result if anything failed, at no cost to a valid write."""
    given = [each for each in verdicts if each is not None]
    return remember(_poison_all(result, given), given, whole=True) if given else result


@kernel(layout=like_first)
@in_working_memory
def _poison_all(result: jax.Array, verdicts: list[jax.Array]) -> jax.Array:
    return _poison_unless.bind(result, functools.reduce(jnp.logical_and, map(jnp.all, verdicts)))


def _transpose(cotangent: Any, _result: Any, passed: jax.Array) -> list[Any]:
    is_zero = type(cotangent) is ad.Zero
    return [cotangent if is_zero else _poison_unless.bind(cotangent, passed), None]


def _batched(_axis_data: Any, operands: list[jax.Array], axes: list[int | None]) -> Any:
    if axes[1] is None:
        return _poison_unless.bind(*operands), axes[0]
    return jax.vmap(poison_elements, tuple(axes))(*operands), 0


def _by_loop(result: jax.Array, passed: jax.Array) -> jax.Array:
    """A loop over small tiles, which has no iterations if the checks passed.

    XLA compiles a scan whose body touches few bytes into one CPU kernel, several times faster than
    its parts. A branch that could fill the array would count as touching all of it.
    """
    on_mesh = not jax.typeof(result).sharding.mesh.empty
    if on_mesh or is_symbolic(result.size) or not (result.ndim and 0 < result.size < 2**31):
        # With the branches the other way round, JAX 0.10 copies the result even when all is well.
        return lax.cond(~passed, lambda bad: select(bad, passed), lambda kept: kept, result)
    *outer, width = result.shape
    tile = np.full([1] * len(outer) + [min(width, _TILE)], poison_value(result.dtype))
    grid = (*outer, -(-width // _TILE))

    def fill_tile(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        left = rest = state[0] - 1
        corner = []
        for count, size in zip(grid[::-1], tile.shape[::-1], strict=True):
            corner.append(lax.rem(rest, np.int32(count)) * size)
            rest = lax.div(rest, np.int32(count))
        # A row's last tile is moved back to fit.
        filled = lax.dynamic_update_slice(
            state[1], tile, corner[::-1], allow_negative_indices=False
        )
        return left, filled

    tiles = jnp.where(passed, 0, np.int32(math.prod(grid)))
    return lax.while_loop(lambda state: state[0] > 0, fill_tile, (tiles, result))[1]


def _by_scatter(result: jax.Array, passed: jax.Array) -> jax.Array:
    """A write of the whole array, which is dropped if all is well.

    On a GPU a branch waits for the host, and a select after a scatter copies the array. XLA would
    turn a single write into that select, so there is a second one, which is always dropped.
    """
    starts = jnp.where(passed, -1, np.array([[0], [-1]], np.int32))
    poison = jnp.full((2, *result.shape), poison_value(result.dtype))
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, poison.ndim)), (0,), (0,))
    return lax.scatter(result[None], starts, poison, numbers, unique_indices=True, mode="drop")[0]


_FORMS = {None: select, "cpu": _by_loop, "cuda": _by_scatter}

_poison_unless = Primitive("poison_unless")
"""Takes an array and one bool."""
_poison_unless.def_impl(select)
_poison_unless.def_abstract_eval(lambda result, _passed: result)
# It multiplies by 1 or by NaN, so it is its own derivative and its own transpose.
ad.defjvp(_poison_unless, lambda tangent, _, passed: _poison_unless.bind(tangent, passed), None)
ad.primitive_transposes[_poison_unless] = _transpose
batching.fancy_primitive_batchers[_poison_unless] = _batched
for platform, form in _FORMS.items():
    mlir.register_lowering(_poison_unless, mlir.lower_fun(form, multiple_results=False), platform)
