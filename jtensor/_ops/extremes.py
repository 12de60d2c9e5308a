"""Largest and smallest elements, and where they are."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import FLOAT, INTEGER, INTEGER_RANGE, KIND, require_real
from jtensor._arguments.errors import error
from jtensor._arguments.shapes import as_axis, as_int, index_dtype, replace_size
from jtensor._arguments.types import ArrayLike, Data, IntLike, IntsLike
from jtensor._cpu.choosing import is_large_and_unsharded, on_cpu
from jtensor._cpu.reducing import first_of, float_range, has_long_rows
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import Axes, comparable, integer_min_max, masked
from jtensor._ops.reductions import Mask, reduction_arguments, reduction_kernel

# On CPU these releases drop NaN from a large max or min.
_CPU_MAX_DROPS_NAN = jax.__version_info__ < (0, 12, 1)
# Block sizes for a search, best first. One that divides the axis saves a padded copy.
_BLOCKS = range(64, 7, -1)


def max(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the largest element. NaN propagates.

    .. math:: y = \max_{i \,:\, m_i} x_i

    The result has ``x``'s dtype, which must be real. Its shape and the arguments are as for
    :func:`sum`. With nothing selected it is ``-inf``, or an integer dtype's smallest value.

    Raises:
        ValueError: A reduced axis is empty and there is no ``where``.

    Gradient:
        Shared equally among ties.

    Example:
        >>> jt.max(jnp.array([1.0, 3.0, jnp.nan]), where=jnp.array([True, True, False]))
        Array(3., dtype=float32)
    """
    return _max(*reduction_arguments(x, axis, keepdims, where))


def argmax(
    x: ArrayLike, axis: IntLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the position of the largest element: the first NaN, else the first of ties.

    .. math:: y = \min \{\, i : m_i \wedge x_i = \max_{j \,:\, m_j} x_j \,\}

    The result holds int32, or int64 with x64 on, and has ``x``'s shape without the axis. With no
    axis it is a position in the flattened array. With nothing selected by ``where`` it is -1.

    Raises:
        ValueError: The axis is empty and there is no ``where``.

    Example:
        >>> jt.argmax(jnp.array([1, 3, 3, 1]))
        Array(1, dtype=int32)
    """
    return _argmax(*_along_one_axis(x, axis, keepdims, where))


def max_with_indices(
    x: ArrayLike, axis: IntLike, *, keepdims: bool = False
) -> tuple[jax.Array, jax.Array]:
    r"""Find the largest elements along an axis, and their positions.

    .. math:: k = \operatorname{argmax}_i x_i \qquad y = x_k

    The result is the values, in ``x``'s dtype, and the indices that :func:`argmax` gives. Both have
    ``x``'s shape without the axis, which must not be empty.

    Gradient:
        All of it goes to the element at the returned index.

    Example:
        >>> jt.max_with_indices(jnp.array([[1, 5], [4, 4]]), 1)
        (Array([5, 4], dtype=int32), Array([1, 0], dtype=int32))
    """
    x = as_array(x, "x")
    return _max_with_indices(*reduction_arguments(x, as_axis(axis, x.ndim), keepdims, None))


def min(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the smallest element. NaN propagates.

    .. math:: y = \min_{i \,:\, m_i} x_i

    The result has ``x``'s dtype, which must be real. Its shape and the arguments are as for
    :func:`sum`. With nothing selected it is ``inf``, or an integer dtype's largest value.

    Raises:
        ValueError: A reduced axis is empty and there is no ``where``.

    Gradient:
        Shared equally among ties.

    Example:
        >>> jt.min(jnp.array([1.0, 3.0, jnp.nan]), where=jnp.array([True, True, False]))
        Array(1., dtype=float32)
    """
    return _min(*reduction_arguments(x, axis, keepdims, where))


def argmin(
    x: ArrayLike, axis: IntLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the position of the smallest element: the first NaN, else the first of ties.

    .. math:: y = \min \{\, i : m_i \wedge x_i = \min_{j \,:\, m_j} x_j \,\}

    The result holds int32, or int64 with x64 on, and has ``x``'s shape without the axis. With no
    axis it is a position in the flattened array. With nothing selected by ``where`` it is -1.

    Raises:
        ValueError: The axis is empty and there is no ``where``.

    Example:
        >>> jt.argmin(jnp.array([1, 3, 3, 1]))
        Array(0, dtype=int32)
    """
    return _argmin(*_along_one_axis(x, axis, keepdims, where))


def min_with_indices(
    x: ArrayLike, axis: IntLike, *, keepdims: bool = False
) -> tuple[jax.Array, jax.Array]:
    r"""Find the smallest elements along an axis, and their positions.

    .. math:: k = \operatorname{argmin}_i x_i \qquad y = x_k

    The result is the values, in ``x``'s dtype, and the indices that :func:`argmin` gives. Both have
    ``x``'s shape without the axis, which must not be empty.

    Gradient:
        All of it goes to the element at the returned index.

    Example:
        >>> jt.min_with_indices(jnp.array([[1, 5], [4, 4]]), 1)
        (Array([1, 4], dtype=int32), Array([0, 0], dtype=int32))
    """
    x = as_array(x, "x")
    return _min_with_indices(*reduction_arguments(x, as_axis(axis, x.ndim), keepdims, None))


def _along_one_axis(
    x: ArrayLike, axis: IntLike | None, keepdims: bool, where: Mask | None
) -> tuple[Data, Data | None, Axes, bool]:
    if axis is not None and type(axis) is not int:
        axis = as_int(axis, "axis")
    return reduction_arguments(x, axis, keepdims, where)


def worst_value(dtype: np.dtype, largest: bool) -> Any:
    """The value that every other one beats."""
    if KIND[dtype] == FLOAT:
        return -np.inf if largest else np.inf
    return INTEGER_RANGE[dtype][0 if largest else 1]


def _require_candidates(x: jax.Array, mask: jax.Array | None, axes: Axes) -> None:
    require_real(x.dtype, "x")
    if mask is None and any(x.shape[axis] == 0 for axis in axes):
        raise error(
            ValueError,
            f"x must have elements along the reduced axes {axes}, got shape {x.shape}; "
            "pass where= to allow an empty selection",
        )


def _best(values: jax.Array, axes: Axes, largest: bool) -> jax.Array:
    """The extreme, which may overlook NaN."""
    if KIND[values.dtype] == INTEGER:
        return integer_min_max(values, axes)[largest]
    initial = np.array(worst_value(values.dtype, largest), values.dtype)
    return (jnp.max if largest else jnp.min)(values, axes, keepdims=True, initial=initial)


def _best_or_nan(values: jax.Array, axes: Axes, largest: bool) -> jax.Array:
    def keeping_nan(values: jax.Array) -> jax.Array:
        if has_long_rows(values, axes, 256):
            low, high = float_range(values, axes)
            best, other = (high, low) if largest else (low, high)
        else:
            # Squares cannot cancel as inf - inf does, so their sum is NaN only if a value is.
            best = _best(values, axes, largest)
            other = lax.square(widened(values)).sum(axes, keepdims=True).astype(values.dtype)
        return jnp.where(other != other, other, best)

    drops_nan = _CPU_MAX_DROPS_NAN and KIND[values.dtype] == FLOAT
    return on_cpu(drops_nan, keeping_nan, lambda values: _best(values, axes, largest), values)


def _winners(x: jax.Array, mask: jax.Array | None, best: jax.Array) -> jax.Array:
    wins = (x == best) | (x != x)
    return wins if mask is None else wins & mask


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _float_extreme(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    return _best_or_nan(masked(x, mask, worst_value(x.dtype, largest)), axes, largest)


@_float_extreme.defjvp
def _share_among_ties(axes: Axes, largest: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    x, mask = primals
    best = _float_extreme(x, mask, axes, largest)
    wins = _winners(x, mask, best)
    tangent = masked(widened(tangents[0]), wins).sum(axes, keepdims=True)
    ties = jnp.maximum(wins.sum(axes, keepdims=True, dtype=tangent.dtype), 1)
    return best, (tangent / ties).astype(x.dtype)


def _extreme(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    _require_candidates(x, mask, axes)
    if KIND[x.dtype] == FLOAT:
        return convert(_float_extreme(comparable(x), mask, axes, largest), x.dtype)
    return _best(masked(x, mask, worst_value(x.dtype, largest)), axes, largest)


def flat_positions(shape: tuple[int, ...], axes: Axes) -> jax.Array:
    dtype = index_dtype(math.prod(shape[axis] for axis in axes))
    positions = jnp.zeros(shape, dtype)
    for axis in axes:
        positions = positions * shape[axis] + lax.broadcasted_iota(dtype, shape, axis)
    return positions


def _first_extreme(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    _require_candidates(x, mask, axes)
    x = comparable(lax.stop_gradient(x))
    is_long = (
        is_large_and_unsharded(x) and math.prod(x.shape[axis] for axis in axes) >= 4 * _BLOCKS[0]
    )
    return on_cpu(
        is_long and mask is None,
        lambda x: _search_blocks(x, axes, largest),
        lambda x: _search(x, mask, axes, largest),
        x,
    )


def _search_blocks(x: jax.Array, axes: Axes, largest: bool) -> jax.Array:
    """Search only the block that holds the extreme; finding each block's own is much faster."""
    if len(axes) > 1:
        return _search_blocks(x.ravel(), (0,), largest).reshape((1,) * x.ndim)
    (axis,) = axes
    if axis == x.ndim - 1:
        return first_of(x, _best(x, axes, largest)).astype(index_dtype(x.size))
    size = x.shape[axis]
    block = next((each for each in _BLOCKS if size % each == 0), _BLOCKS[0])
    config = replace_size(((0, 0, 0),) * x.ndim, axis, (0, -size % block, 0))
    x = lax.pad(x, np.array(worst_value(x.dtype, largest), x.dtype), config)
    blocks = x.reshape(replace_size(x.shape, axis, -1, block))
    which = _search(_best_or_nan(blocks, (axis + 1,), largest), None, axes, largest)
    chosen = read_along(
        blocks, jnp.broadcast_to(which, replace_size(x.shape, axis, 1, block)), axis
    )
    return (which * block + _search(chosen, None, (axis + 1,), largest)).squeeze(axis)


def _search(x: jax.Array, mask: jax.Array | None, axes: Axes, largest: bool) -> jax.Array:
    """Two plain reductions, which shard and vectorise where a single paired one does not."""
    positions = flat_positions(x.shape, axes)
    lowest, nowhere = INTEGER_RANGE[positions.dtype]
    best = _best(masked(x, mask, worst_value(x.dtype, largest)), axes, largest)
    # NaNs move below every position, in order, so that the first of them wins.
    ranks = jnp.where(x != x, positions + lowest, positions)
    first = _best(masked(ranks, _winners(x, mask, best), nowhere), axes, largest=False)
    return jnp.where(first == nowhere, -1, first & nowhere)


def _with_index(x: jax.Array, axes: Axes, largest: bool) -> tuple[jax.Array, jax.Array]:
    index = _first_extreme(x, None, axes, largest)
    return read_along(x, index, axes[0]), index


@reduction_kernel
def _max(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    return _extreme(x, mask, axes, largest=True)


@reduction_kernel
def _min(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    return _extreme(x, mask, axes, largest=False)


@reduction_kernel
def _argmax(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    return _first_extreme(x, mask, axes, largest=True)


@reduction_kernel
def _argmin(x: jax.Array, mask: jax.Array | None, axes: Axes) -> jax.Array:
    return _first_extreme(x, mask, axes, largest=False)


@reduction_kernel
def _max_with_indices(x: jax.Array, _mask: None, axes: Axes) -> tuple[jax.Array, jax.Array]:
    return _with_index(x, axes, largest=True)


@reduction_kernel
def _min_with_indices(x: jax.Array, _mask: None, axes: Axes) -> tuple[jax.Array, jax.Array]:
    return _with_index(x, axes, largest=False)
