"""The largest or smallest element and its position, with NaN and masks. The reduced axes stay."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import FLOAT, INTEGER, INTEGER_RANGE, KIND, require_real
from jtensor._arguments.errors import error
from jtensor._arguments.shapes import index_dtype, replace_size
from jtensor._cpu.choosing import is_large_and_unsharded, on_cpu
from jtensor._cpu.reducing import reduce_integers
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import Axes, masked, widened_if_float8

# On CPU these releases drop NaN from a large max or min.
_CPU_MAX_DROPS_NAN = jax.__version_info__ < (0, 12, 1)


def worst_value(dtype: np.dtype, largest: bool) -> Any:
    """The identity of ``max`` if ``largest``, else of ``min``."""
    if KIND[dtype] == FLOAT:
        return -np.inf if largest else np.inf
    return INTEGER_RANGE[dtype][0 if largest else 1]


def _require_real_elements(x: jax.Array, mask: jax.Array | None, axes: Axes) -> None:
    require_real(x.dtype, "x")
    if mask is None and any(x.shape[axis] == 0 for axis in axes):
        raise error(
            ValueError,
            f"x must have elements along the reduced axes {axes}, got shape {x.shape}; "
            "pass where= to allow an empty selection",
        )


def reduce_extreme(values: jax.Array, axes: Axes, largest: bool) -> jax.Array:
    """XLA's own ``max`` or ``min``, which may overlook NaN."""
    worst, combine = worst_value(values.dtype, largest), lax.max if largest else lax.min

    def plain(values: jax.Array) -> jax.Array:
        initial = np.array(worst, values.dtype)
        return (jnp.max if largest else jnp.min)(values, axes, keepdims=True, initial=initial)

    def in_float64(values: jax.Array) -> jax.Array:
        with jax.enable_x64(True):
            return plain(values.astype(np.float64)).astype(values.dtype)

    if KIND[values.dtype] != INTEGER:
        return plain(values)
    # A CPU vectorises long rows of integers in a reduction of several arrays, and short ones never.
    if len(axes) == values.ndim > 1 and is_large_and_unsharded(values):
        return reduce_extreme(values.ravel(), (0,), largest).reshape((1,) * values.ndim)
    is_row = is_large_and_unsharded(values) and axes == (values.ndim - 1,)
    if is_row and 16 <= values.shape[-1] < 64:
        return on_cpu(values.itemsize == 4, in_float64, plain, values)
    return combine(*reduce_integers([values, values], worst, combine, axes))


def _reduce_keeping_nan(values: jax.Array, axes: Axes, largest: bool) -> jax.Array:
    def keeping_nan(values: jax.Array) -> jax.Array:
        # Squares cannot cancel as inf - inf does, so their sum is NaN only if a value is.
        squares = lax.square(widened(values)).sum(axes, keepdims=True).astype(values.dtype)
        return jnp.where(squares != squares, squares, reduce_extreme(values, axes, largest))

    drops_nan = _CPU_MAX_DROPS_NAN and KIND[values.dtype] == FLOAT
    return on_cpu(
        drops_nan, keeping_nan, lambda values: reduce_extreme(values, axes, largest), values
    )


def _is_extreme(x: jax.Array, mask: jax.Array | None, best: jax.Array) -> jax.Array:
    ties = (x == best) | (x != x)
    return ties if mask is None else ties & mask


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _float_extreme(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    return _reduce_keeping_nan(masked(x, mask, worst_value(x.dtype, largest)), axes, largest)


@_float_extreme.defjvp
def _float_extreme_jvp(axes: Axes, largest: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    x, mask = primals
    best = _float_extreme(x, mask, axes, largest)
    ties = _is_extreme(x, mask, best)
    tangent = masked(widened(tangents[0]), ties).sum(axes, keepdims=True)
    count = jnp.maximum(ties.sum(axes, keepdims=True, dtype=tangent.dtype), 1)
    return best, (tangent / count).astype(x.dtype)


def extreme(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    _require_real_elements(x, mask, axes)
    if KIND[x.dtype] == FLOAT:
        return convert(_float_extreme(widened_if_float8(x), mask, axes, largest), x.dtype)
    return reduce_extreme(masked(x, mask, worst_value(x.dtype, largest)), axes, largest)


def flat_positions(shape: tuple[int, ...], axes: Axes) -> jax.Array:
    """Each element's row-major position within ``axes``."""
    dtype = index_dtype(math.prod(shape[axis] for axis in axes))
    positions = jnp.zeros(shape, dtype)
    for axis in axes:
        positions = positions * shape[axis] + lax.broadcasted_iota(dtype, shape, axis)
    return positions


def arg_extreme(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    _require_real_elements(x, mask, axes)
    x = widened_if_float8(lax.stop_gradient(x))
    general = functools.partial(_search, axes=axes, largest=largest)
    if mask is not None or len(axes) != 1 or not is_large_and_unsharded(x):
        return general(x, mask)
    (axis,) = axes
    block = next((each for each in range(64, 7, -1) if x.shape[axis] % each == 0), 0)
    tuned = functools.partial(_search_by_blocks, axis=axis, block=block, largest=largest)
    return on_cpu(block > 0 and axis < x.ndim - 1 and x.shape[axis] >= 256, tuned, general, x, mask)


def _search_by_blocks(x: jax.Array, mask: None, axis: int, block: int, largest: bool) -> jax.Array:
    """Down a column, finding extremes is much faster than a search, so search only one block."""
    blocks = x.reshape(replace_size(x.shape, axis, -1, block))
    which = _search(_reduce_keeping_nan(blocks, (axis + 1,), largest), None, (axis,), largest)
    chosen = read_along(
        blocks, jnp.broadcast_to(which, replace_size(x.shape, axis, 1, block)), axis
    )
    return (which * block + _search(chosen, None, (axis + 1,), largest)).squeeze(axis)


def _search(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    """Two plain reductions, which shard and vectorise where a single paired one does not."""
    positions = flat_positions(x.shape, axes)
    lowest, nowhere = INTEGER_RANGE[positions.dtype]
    best = reduce_extreme(masked(x, mask, worst_value(x.dtype, largest)), axes, largest)
    # NaNs move below every position, in order, so that the first of them ties.
    ranks = jnp.where(x != x, positions + lowest, positions)
    ranks = masked(ranks, _is_extreme(x, mask, best), nowhere)
    first = lax.min(*reduce_integers([ranks, ranks], nowhere, lax.min, axes))
    return jnp.where(first == nowhere, -1, first & nowhere)
