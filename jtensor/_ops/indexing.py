"""Reading and adding at positions given by integer arrays."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import saturate
from jtensor._arguments.dtypes import NARROW_FLOATS, working_dtype
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import (
    MAX_RANK,
    as_axis,
    at_least,
    index_dtype,
    is_symbolic,
    replace_size,
    require_broadcasts_to,
)
from jtensor._arguments.types import ArrayLike, Data, Shape, Size
from jtensor._checking.indices import as_positions, require_below
from jtensor._checking.poison import poisoned, poisoned_write
from jtensor._checking.require import Verdict
from jtensor._checking.storing import movable, storable, storable_scalar
from jtensor._kernels import Kernel, Spec, kernel, like_first, spec_of
from jtensor._ops.addressing import add_across, add_along, read_across, read_along
from jtensor._ops.numerics import copying, spread

_READ_MODES = ("raise", "clip", "wrap", "fill")
_WRITE_MODES = ("raise", "clip", "wrap", "drop")
_READ_MESSAGES, _WRITE_MESSAGES = (
    [
        f"indices must be in [0, {{1}}) along axis {axis}, got {{0}}; {hint}, "
        'and to count from the end mode="wrap"'
        for axis in range(MAX_RANK)
    ]
    for hint in ('for ignored labels pass mode="fill"', 'to skip such writes pass mode="drop"')
)


def gather(
    x: ArrayLike, indices: Any, axis: Any, *, mode: str = "raise", fill_value: Any = 0
) -> jax.Array:
    r"""Pick one element for each index along an axis, as ``torch.gather`` does.

    .. math:: y_{i, j} = x_{i,\ \mathit{indices}_{i, j}} \qquad (\mathit{axis} = 1)

    Args:
        x: An array.
        indices: Integers of ``x``'s rank, on no other axis larger. The result has their shape.
        axis: The axis that they index.
        mode: For an index outside ``[0, size)``: ``"raise"``, ``"clip"``, ``"wrap"`` or ``"fill"``.
        fill_value: The scalar that ``"fill"`` gives.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.
        ValueError: The shapes do not match.

    Gradient:
        Each element of ``x`` gets the sum over its reads, accumulated in float32 or wider.

    Example:
        >>> scores = jnp.array([[0.1, 0.9], [0.7, 0.3]])
        >>> jt.gather(scores, [[1], [-100]], 1, mode="fill")
        Array([[0.9],
               [0. ]], dtype=float32)
    """
    x = as_array(x, "x")
    return poisoned(*_read(_gather, x, indices, as_axis(axis, x.ndim), mode, fill_value))


def index_select(
    x: ArrayLike, indices: Any, axis: Any, *, mode: str = "raise", fill_value: Any = 0
) -> jax.Array:
    r"""Pick a whole slice for each index, as an embedding lookup does.

    .. math:: y_{i, j, k} = x_{\mathit{indices}_{i, j},\ k} \qquad (\mathit{axis} = 0)

    Args:
        x: An array.
        indices: Integers of any rank. Their shape replaces the axis.
        axis: The axis that they index.
        mode: For an index outside ``[0, size)``: ``"raise"``, ``"clip"``, ``"wrap"`` or ``"fill"``.
        fill_value: The scalar that ``"fill"`` gives.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.
        TypeError: The indices are not integers.

    Gradient:
        Each slice of ``x`` gets the sum over its reads, accumulated in float32 or wider.

    Example:
        >>> jt.index_select(jnp.array([[1, 2], [3, 4]]), [1, 1, 0], 0)
        Array([[3, 4],
               [3, 4],
               [1, 2]], dtype=int32)
    """
    x = as_array(x, "x")
    axis = as_axis(axis, x.ndim)
    result, verdict = _read(_index_select, x, indices, axis, mode, fill_value)
    if verdict is None:
        return result
    return poisoned(result, lax.expand_dims(verdict, range(axis + 1 - x.ndim, 0)))


def scatter_add(
    x: ArrayLike, indices: Any, values: Any, axis: Any, *, mode: str = "raise"
) -> jax.Array:
    r"""Add one value at each index along an axis, as ``torch.scatter_add`` does.

    .. math:: y_{i, k} = x_{i, k} + \sum_{j \,:\, \mathit{indices}_{i, j} = k}
        \mathit{values}_{i, j} \qquad (\mathit{axis} = 1)

    Duplicates accumulate, in float32 for half precision. The result keeps ``x``'s dtype.

    Args:
        x: An array.
        indices: Integers of ``x``'s rank, on no other axis larger.
        values: A scalar, or an array that broadcasts to the indices' shape or contains it.
        axis: The axis that they index.
        mode: For an index outside ``[0, size)``: ``"raise"``, ``"clip"``, ``"wrap"`` or ``"drop"``.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.
        ValueError: The shapes do not match, or ``x``'s dtype cannot hold a value.

    Gradient:
        Passes through to ``x``; ``values`` gets the :func:`gather` of it.

    Example:
        >>> jt.scatter_add(jnp.zeros(3), [0, 2, 2], jnp.array([1.0, 2.0, 3.0]), 0)
        Array([1., 0., 5.], dtype=float32)
    """
    return _write(_scatter_add, x, indices, values, axis, mode)


def index_add(
    x: ArrayLike, indices: Any, values: Any, axis: Any, *, mode: str = "raise"
) -> jax.Array:
    r"""Add a whole slice at each index.

    .. math:: y_{k, j} = x_{k, j} + \sum_{i \,:\, \mathit{indices}_i = k} \mathit{values}_{i, j}
        \qquad (\mathit{axis} = 0)

    Duplicates accumulate, in float32 for half precision. The result keeps ``x``'s dtype.

    Args:
        x: An array.
        indices: Integers of any rank.
        values: A scalar, or an array that broadcasts to the shape :func:`index_select` would give.
        axis: The axis that they index.
        mode: For an index outside ``[0, size)``: ``"raise"``, ``"clip"``, ``"wrap"`` or ``"drop"``.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.
        ValueError: The shapes do not match, or ``x``'s dtype cannot hold a value.

    Gradient:
        Passes through to ``x``; ``values`` gets the :func:`index_select` of it.

    Example:
        >>> jt.index_add(jnp.zeros((2, 2)), [1, 1], jnp.array([1.0, 2.0]), 0)
        Array([[0., 0.],
               [2., 4.]], dtype=float32)
    """
    return _write(_index_add, x, indices, values, axis, mode)


def _read(
    reader: Kernel, x: Data, indices: Any, axis: int, mode: str, fill_value: Any
) -> tuple[jax.Array, Verdict]:
    """The result, and the verdict on the one thing that the mode leaves to check."""
    indices, size = as_integers(indices, "indices"), x.shape[axis]
    if type(mode) is str and mode == "raise":
        # The check comes second, so that it overlaps with the kernel.
        result = reader(x, as_positions(indices), None, axis, mode)
        return result, require_below(indices, size, IndexError, _READ_MESSAGES[axis])
    fill, fits = None, None
    if as_choice(mode, _READ_MODES, "mode") == "fill":
        fill, fits = storable_scalar(fill_value, x.dtype, "fill_value")
    return reader(x, _unchecked(indices, size, mode), fill, axis, mode), fits


def _write(writer: Kernel, x: Any, indices: Any, values: Any, axis: Any, mode: str) -> jax.Array:
    x, indices = as_array(x, "x"), as_integers(indices, "indices")
    shape, dtype = x.shape, x.dtype
    axis, mode = as_axis(axis, len(shape)), as_choice(mode, _WRITE_MODES, "mode")
    addends, fits = movable(values, dtype, "values")
    if dtype in NARROW_FLOATS and not isinstance(values, jax.Array):
        addends = storable(values, working_dtype(dtype), "values")[0]
    if mode != "raise":
        result = writer(x, _unchecked(indices, shape[axis], mode), addends, axis, mode)
        return poisoned_write(result, fits)
    result = writer(x, as_positions(indices), addends, axis, mode)
    in_range = require_below(indices, shape[axis], IndexError, _WRITE_MESSAGES[axis])
    return poisoned_write(result, fits, in_range)


def _unchecked(indices: Any, size: Size, mode: str) -> Data:
    if mode == "wrap" and not isinstance(indices, jax.Array) and not is_symbolic(size) and size:
        # Before narrowing, which would change the remainder.
        wide = indices.astype(np.int64) if indices.itemsize < 8 else indices
        indices = np.asarray(wide % size)
    return as_positions(indices)


def _resolve(indices: jax.Array, size: Size, mode: str) -> jax.Array:
    """Bring indices of any width to the index dtype, clipped or wrapped if the mode says so."""
    dtype = index_dtype(size)
    if mode in ("clip", "wrap") and size == 0 and indices.size != 0:
        raise error(IndexError, f"the axis must have elements for mode {mode!r}, got size 0")
    if mode == "wrap":
        wide = np.dtype(f"uint{8 * dtype.itemsize}") if indices.dtype.kind == "u" else dtype
        return (indices.astype(wide) % jnp.asarray(size, wide)).astype(dtype)
    indices = saturate(indices, dtype)
    return jnp.clip(indices, 0, size - 1) if mode == "clip" else indices


def _corner_for(x: jax.Array, indices: jax.Array, axis: int) -> Shape:
    """The part of ``x`` that indices along ``axis`` can reach."""
    if indices.ndim == x.ndim:
        corner = replace_size(indices.shape, axis, x.shape[axis])
        if all(map(at_least, x.shape, corner)):
            return corner
    raise error(
        ValueError,
        f"indices must have the rank of x and fit in its shape {x.shape} on every axis but {axis}, "
        f"got shape {indices.shape}; for whole slices use index_select or index_add",
    )


def _crop(array: jax.Array, shape: Shape) -> jax.Array:
    return array if array.shape == shape else lax.slice(array, (0,) * len(shape), shape)


def _take(read: Any, x: jax.Array, indices: jax.Array, fill: Any, axis: int, mode: str) -> Any:
    size = x.shape[axis]
    indices = _resolve(indices, size, mode)
    result = copying(functools.partial(read, axis=axis), x, indices)
    if fill is None:
        return result
    first = 0 if read is read_along else axis
    axes = range(first, first + indices.ndim)
    inside = lax.broadcast_in_dim((indices >= 0) & (indices < size), result.shape, axes)
    return jnp.where(inside, result, spread(fill, x.dtype, result.shape))


def _gather_layout(
    x: jax.Array, indices: jax.Array, _fill: Any, axis: int, _mode: str
) -> list[Spec]:
    return [replace_size(spec_of(x), axis, None), spec_of(indices)]


def _select_layout(
    x: jax.Array, indices: jax.Array, _fill: Any, axis: int, _mode: str
) -> list[Spec]:
    return [
        replace_size((None,) * x.ndim, axis, *spec_of(indices)),
        replace_size(spec_of(x), axis, *(None,) * indices.ndim),
    ]


@kernel("axis", "mode", layout=_gather_layout)
def _gather(x: jax.Array, indices: jax.Array, fill: Any, axis: int, mode: str) -> jax.Array:
    return _take(read_along, _crop(x, _corner_for(x, indices, axis)), indices, fill, axis, mode)


@kernel("axis", "mode", layout=_select_layout)
def _index_select(x: jax.Array, indices: jax.Array, fill: Any, axis: int, mode: str) -> jax.Array:
    return _take(read_across, x, indices, fill, axis, mode)


@kernel("axis", "mode", layout=like_first)
def _scatter_add(x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, mode: str) -> Any:
    corner = _corner_for(x, indices, axis)
    if values.ndim == indices.ndim and values.shape != indices.shape:
        sizes = zip(values.shape, indices.shape, strict=True)
        values = _crop(values, tuple(m if n != 1 and at_least(n, m) else n for n, m in sizes))
    require_broadcasts_to(values.shape, indices.shape, "values")
    values = spread(values, working_dtype(x.dtype), indices.shape)
    indices = _resolve(indices, x.shape[axis], mode)
    updated = add_along(_crop(x, corner), indices, values, axis)
    return updated if corner == x.shape else lax.dynamic_update_slice(x, updated, (0,) * x.ndim)


@kernel("axis", "mode", layout=like_first)
def _index_add(x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, mode: str) -> Any:
    shape = replace_size(x.shape, axis, *indices.shape)
    require_broadcasts_to(values.shape, shape, "values")
    values = spread(values, working_dtype(x.dtype), shape)
    return add_across(x, _resolve(indices, x.shape[axis], mode), values, axis)
