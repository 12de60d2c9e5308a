"""Reading and adding at positions given by integer arrays."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import Tracer, as_array
from jtensor._arguments.casts import saturate
from jtensor._arguments.dtypes import FLOAT, KIND, NARROW_FLOATS, working_dtype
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
from jtensor._arguments.types import ArrayLike, Data, Integers, IntLike, Operand, Shape, Size
from jtensor._checking.indices import index_input, require_below
from jtensor._checking.poison import inherited, poisoned
from jtensor._checking.poison_write import poisoned_write
from jtensor._checking.require import Verdict
from jtensor._checking.storing import movable, storable, storable_scalar
from jtensor._kernels import Kernel, Layout, Spec, kernel, like_first, spec_of
from jtensor._numerics.accumulating import add_at
from jtensor._numerics.addressing import Indexer, across, along, is_inside
from jtensor._numerics.elementwise import broadcast_as
from jtensor._numerics.overflow import Wrapped, require_no_overflow
from jtensor._numerics.take import take

ReadMode = Literal["raise", "clip", "wrap", "fill"]
WriteMode = Literal["raise", "clip", "wrap", "drop"]
READ_MODES, _WRITE_MODES = get_args(ReadMode), get_args(WriteMode)
_DEVICE = jax.memory.Space.Device
_READ_MESSAGES, _WRITE_MESSAGES = (
    [
        f"indices must be in [0, {{1}}) along axis {axis}, got {{0}}; {hint}, "
        'and to count from the end mode="wrap"'
        for axis in range(MAX_RANK)
    ]
    for hint in (
        'for a loss with ignored labels use cross_entropy; to read a default pass mode="fill"',
        'to skip such writes pass mode="drop"',
    )
)


def gather(
    x: ArrayLike,
    indices: Integers,
    axis: IntLike,
    *,
    mode: ReadMode = "raise",
    fill_value: Operand = 0,
) -> jax.Array:
    r"""Pick one element for each index along an axis, as ``torch.gather`` does.

    .. math:: y_{i, j} = x_{i,\ \mathit{indices}_{i, j}} \qquad (\mathit{axis} = 1)

    The result has the shape of ``indices`` and the dtype of ``x``. For a loss with ignored labels,
    use :func:`cross_entropy`, which tells them from labels that are out of range.

    Args:
        indices: Integers of ``x``'s rank, on no other axis larger.
        mode: What an index outside ``[0, size)`` does. ``"clip"`` moves it to the nearer end,
            ``"wrap"`` takes it modulo the size, and ``"fill"`` gives the scalar ``fill_value``.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.

    Gradient:
        The :func:`scatter_add` of the result's gradient, with that function's accuracy.

    Example:
        >>> jt.gather(jnp.array([[1, 2], [3, 4]]), [[1], [0]], 1)
        Array([[2],
               [3]], dtype=int32)
    """
    x = as_array(x, "x")
    return poisoned(*_read(_gather, x, indices, as_axis(axis, x.ndim), mode, fill_value))


def index_select(
    x: ArrayLike,
    indices: Integers,
    axis: IntLike,
    *,
    mode: ReadMode = "raise",
    fill_value: Operand = 0,
) -> jax.Array:
    r"""Pick a whole slice for each index, as an embedding lookup does.

    .. math:: y_{i, j, k} = x_{\mathit{indices}_{i, j},\ k} \qquad (\mathit{axis} = 0)

    The result has ``x``'s dtype, and its shape with that of ``indices`` in place of the axis.
    ``mode`` and ``fill_value`` are as for :func:`gather`.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.

    Gradient:
        The :func:`index_add` of the result's gradient, with that function's accuracy.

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
    x: ArrayLike, indices: Integers, values: Operand, axis: IntLike, *, mode: WriteMode = "raise"
) -> jax.Array:
    r"""Add one value at each index along an axis, as ``torch.scatter_add`` does.

    .. math:: y_{i, k} = x_{i, k} + \sum_{j \,:\, \mathit{indices}_{i, j} = k}
        \mathit{values}_{i, j} \qquad (\mathit{axis} = 1)

    The result has ``x``'s shape and dtype. However many values meet in one place, an integer sum is
    exact and a float32 sum is within 1e-4 of the sum of their magnitudes. Half precision adds up in
    float32. If ``jax.export`` leaves the number of values symbolic, the float32 bound holds only
    for an axis of size 1,024 or less.

    Args:
        indices: Integers of ``x``'s rank, on no other axis larger.
        values: A scalar, or an array that broadcasts to the indices' shape or contains it.
        mode: What an index outside ``[0, size)`` does. ``"clip"`` moves it to the nearer end,
            ``"wrap"`` takes it modulo the size, and ``"drop"`` skips its value.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.
        ValueError: ``x``'s dtype cannot hold a value, or an integer sum.

    Example:
        >>> jt.scatter_add(jnp.zeros(3), [0, 2, 2], jnp.array([1.0, 2.0, 3.0]), 0)
        Array([1., 0., 5.], dtype=float32)
    """
    return _write(_scatter_add, x, indices, values, axis, mode)


def index_add(
    x: ArrayLike, indices: Integers, values: Operand, axis: IntLike, *, mode: WriteMode = "raise"
) -> jax.Array:
    r"""Add a whole slice at each index.

    .. math:: y_{k, j} = x_{k, j} + \sum_{i \,:\, \mathit{indices}_i = k} \mathit{values}_{i, j}
        \qquad (\mathit{axis} = 0)

    The result has ``x``'s shape and dtype. Accuracy, ``mode`` and errors are as for
    :func:`scatter_add`.

    Args:
        indices: Integers of any rank.
        values: A scalar, or an array that broadcasts to the shape :func:`index_select` would give.

    Example:
        >>> jt.index_add(jnp.zeros((2, 2)), [1, 1], jnp.array([1.0, 2.0]), 0)
        Array([[0., 0.],
               [2., 4.]], dtype=float32)
    """
    return _write(_index_add, x, indices, values, axis, mode)


def _read(
    reader: Kernel, x: Data, indices: Integers, axis: int, mode: str, fill_value: Operand
) -> tuple[jax.Array, Verdict]:
    """The result, and the verdict that is still to be applied to it."""
    indices, size = as_integers(indices, "indices"), x.shape[axis]
    if type(mode) is str and mode == "raise":
        on_device = isinstance(indices, Tracer) and jax.typeof(indices).memory_space == _DEVICE
        if on_device and KIND[x.dtype] >= FLOAT:  # `take` poisons the result itself.
            in_range = require_below(indices, size, IndexError, _READ_MESSAGES[axis])
            return reader(x, indices, in_range, None, axis, mode), None
        # The check comes second, so that it overlaps with the kernel.
        result = reader(x, index_input(indices), None, None, axis, mode)
        return result, require_below(indices, size, IndexError, _READ_MESSAGES[axis])
    fill, fits = None, None
    if as_choice(mode, READ_MODES, "mode") == "fill":
        fill, fits = storable_scalar(fill_value, x.dtype, "fill_value")
    return reader(x, unchecked_indices(indices, size, mode), None, fill, axis, mode), fits


def _write(
    writer: Kernel, x: ArrayLike, indices: Integers, values: Operand, axis: IntLike, mode: str
) -> jax.Array:
    x, indices = as_array(x, "x"), as_integers(indices, "indices")
    shape, dtype = x.shape, x.dtype
    axis, mode = as_axis(axis, len(shape)), as_choice(mode, _WRITE_MODES, "mode")
    addends, fits = movable(values, dtype, "values")
    if dtype in NARROW_FLOATS and not isinstance(values, jax.Array):
        addends = storable(values, working_dtype(dtype), "values")[0]
    wrapped = writer(x, unchecked_indices(indices, shape[axis], mode), addends, axis, mode)
    in_range = None
    if mode == "raise":
        in_range = require_below(indices, shape[axis], IndexError, _WRITE_MESSAGES[axis])
    exact = require_no_overflow(wrapped)
    return poisoned_write(wrapped[0], fits, in_range, exact, inherited(x), inherited(values))


def unchecked_indices(indices: Any, size: Size, mode: str) -> Data:
    """Indices as a kernel's input, with no check of their range."""
    if mode == "wrap" and not isinstance(indices, jax.Array) and not is_symbolic(size) and size:
        # Before narrowing, which would change the remainder.
        wide = indices.astype(np.int64) if indices.itemsize < 8 else indices
        indices = np.asarray(wide % size)
    return index_input(indices)


def resolve_indices(indices: jax.Array, size: Size, mode: str) -> jax.Array:
    """Bring indices of any width to the index dtype, clipped or wrapped if the mode says so."""
    dtype = index_dtype(size)
    if mode in ("clip", "wrap") and size == 0 and indices.size != 0:
        raise error(IndexError, f"the axis must have elements for mode {mode!r}, got size 0")
    if mode == "wrap":
        wide = np.dtype(f"uint{8 * dtype.itemsize}") if indices.dtype.kind == "u" else dtype
        return (indices.astype(wide) % jnp.asarray(size, wide)).astype(dtype)
    indices = saturate(indices, dtype)
    return jnp.clip(indices, 0, size - 1) if mode == "clip" else indices


def _reachable_shape(x: jax.Array, indices: jax.Array, axis: int) -> Shape:
    """The part of ``x`` that indices along ``axis`` can reach."""
    if indices.ndim == x.ndim:
        reachable = replace_size(indices.shape, axis, x.shape[axis])
        if all(map(at_least, x.shape, reachable)):
            return reachable
    raise error(
        ValueError,
        f"indices must have the rank of x and fit in its shape {x.shape} on every axis but {axis}, "
        f"got shape {indices.shape}; for whole slices use index_select or index_add",
    )


def _crop(array: jax.Array, shape: Shape) -> jax.Array:
    return array if array.shape == shape else lax.slice(array, (0,) * len(shape), shape)


def _gather_layout(
    x: jax.Array, indices: jax.Array, _in_range: Any, _fill: Any, axis: int, _mode: str
) -> list[Spec]:
    return [replace_size(spec_of(x), axis, None), spec_of(indices)]


def _select_layout(
    x: jax.Array, indices: jax.Array, _in_range: Any, _fill: Any, axis: int, _mode: str
) -> list[Spec]:
    return [
        replace_size((None,) * x.ndim, axis, *spec_of(indices)),
        replace_size(spec_of(x), axis, *(None,) * indices.ndim),
    ]


def _reading_kernel(indexer_of: Callable[[int], Indexer], layout: Layout) -> Kernel:
    @kernel("axis", "mode", layout=layout)
    def read(
        x: jax.Array, indices: jax.Array, in_range: Verdict, fill: Any, axis: int, mode: str
    ) -> jax.Array:
        indexer, size = indexer_of(axis), x.shape[axis]
        x = _crop(x, _reachable_shape(x, indices, axis)) if indexer.is_along else x
        indices = resolve_indices(indices, size, mode)
        if in_range is not None:  # `checked` finds a verdict only if the result depends on it.
            indices = jnp.where(in_range | (indices < 0), indices, size)
        if KIND[x.dtype] >= FLOAT:
            result = take(indexer, x, indices, poison=in_range is not None)
        else:
            result = indexer.read(x, indices)
        if fill is None:
            return result
        inside = indexer.broadcast(is_inside(indices, size), result.shape)
        return jnp.where(inside, result, broadcast_as(fill, x.dtype, result.shape))

    return read


_gather = _reading_kernel(along, _gather_layout)
_index_select = _reading_kernel(across, _select_layout)


@kernel("axis", "mode", layout=like_first)
def _scatter_add(
    x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, mode: str
) -> Wrapped:
    reachable = _reachable_shape(x, indices, axis)
    if values.ndim == indices.ndim and values.shape != indices.shape:
        sizes = zip(values.shape, indices.shape, strict=True)
        values = _crop(values, tuple(m if n != 1 and at_least(n, m) else n for n, m in sizes))
    require_broadcasts_to(values.shape, indices.shape, "values")
    values = broadcast_as(values, working_dtype(x.dtype), indices.shape)
    indices = resolve_indices(indices, x.shape[axis], mode)
    updated, fits = add_at(along(axis), _crop(x, reachable), indices, values)
    if reachable != x.shape:
        updated = lax.dynamic_update_slice(x, updated, (0,) * x.ndim)
    return updated, fits


@kernel("axis", "mode", layout=like_first)
def _index_add(
    x: jax.Array, indices: jax.Array, values: jax.Array, axis: int, mode: str
) -> Wrapped:
    shape = replace_size(x.shape, axis, *indices.shape)
    require_broadcasts_to(values.shape, shape, "values")
    values = broadcast_as(values, working_dtype(x.dtype), shape)
    return add_at(across(axis), x, resolve_indices(indices, x.shape[axis], mode), values)
