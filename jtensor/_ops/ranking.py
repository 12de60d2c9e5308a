"""Sorting and selecting. All of it works on unsigned keys that have the values' order."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.dtypes import FLOAT, KIND, require_real
from jtensor._arguments.errors import error
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import as_axis, as_size, at_least, index_dtype, is_symbolic
from jtensor._arguments.types import ArrayLike, IntLike, Size
from jtensor._cpu.choosing import on_cpu, with_shortcut
from jtensor._cpu.ranking import has_few_digits, is_worth_tuning, order_by_digits, top_k_as_float32
from jtensor._kernels import kernel, like_first
from jtensor._numerics.addressing import read_along

# On CPU, XLA reduces up to this many elements in one fused loop, and stores the input of more.
_BLOCK = 32
_FEW = 4


def sort(x: ArrayLike, axis: IntLike = -1, *, descending: bool = False) -> jax.Array:
    r"""Put the elements along an axis in order.

    .. math:: y_i = x_{\pi(i)} \qquad \pi = \operatorname{argsort}(x)

    Args:
        x: A real array.
        axis: The axis to sort along.
        descending: Whether the largest comes first.

    Returns:
        An array of ``x``'s shape and dtype, in the order that :func:`argsort` defines.

    Gradient:
        Each result's goes to the element that it was copied from.

    Example:
        >>> jt.sort(jnp.array([2.0, jnp.nan, -1.0]), descending=True)
        Array([nan,  2., -1.], dtype=float32)
    """
    x = as_array(x, "x")
    return _sort(x, as_axis(axis, x.ndim), as_flag(descending, "descending"))


def argsort(x: ArrayLike, axis: IntLike = -1, *, descending: bool = False) -> jax.Array:
    r"""Find the positions that put the elements along an axis in order.

    .. math:: x_{\pi(0)} \le x_{\pi(1)} \le \ldots \qquad
        x_{\pi(i)} = x_{\pi(i + 1)} \Rightarrow \pi(i) < \pi(i + 1)

    Equal elements keep their order, in both directions. NaN of either sign is the largest value,
    and -0.0 equals 0.0.

    Args:
        x: A real array.
        axis: The axis to sort along.
        descending: Whether the largest comes first.

    Returns:
        Default integers :math:`\pi` of ``x``'s shape.

    Example:
        >>> jt.argsort(jnp.array([1, 3, 1, 3]), descending=True)
        Array([1, 3, 0, 2], dtype=int32)
    """
    x = as_array(x, "x")
    return _argsort(x, as_axis(axis, x.ndim), as_flag(descending, "descending"))


def top_k(
    x: ArrayLike, k: IntLike, axis: IntLike = -1, *, largest: bool = True
) -> tuple[jax.Array, jax.Array]:
    r"""Find the ``k`` largest or smallest elements along an axis, without sorting the rest.

    .. math:: \mathit{indices}_i = \pi(i) \qquad \mathit{values}_i = x_{\pi(i)} \qquad (i < k)

    Here :math:`\pi` is :func:`argsort` with ``descending=largest``: a tie goes to the lower
    position, and NaN is the largest value.

    Args:
        x: A real array.
        k: How many to find, known before tracing.
        axis: The axis to search along.
        largest: True for the largest, from the top down; False for the smallest, from the bottom.

    Returns:
        The values, in ``x``'s dtype, and their indices, as default integers. In both, the axis
        has size ``k``.

    Raises:
        ValueError: ``k`` is negative or above the axis's size.

    Gradient:
        Each value's goes to the element that it was copied from.

    Example:
        >>> values, indices = jt.top_k(jnp.array([4, 9, 1, 9]), 3)
        >>> values.tolist(), indices.tolist()
        ([9, 9, 4], [1, 3, 0])
    """
    x = as_array(x, "x")
    return _top_k(x, as_size(k, "k"), as_axis(axis, x.ndim), as_flag(largest, "largest"))


def top_positions(x: jax.Array, k: Size, largest: bool = True) -> jax.Array:
    """`top_k`'s indices along the last axis, for use inside a kernel."""
    keys = _keys(x, descending=not largest)
    if k == 0 or x.size == 0:
        return jnp.zeros_like(x, index_dtype(x.shape[-1]))[..., :k]
    return _top_by_blocks(keys, k)


def _top_by_blocks(keys: jax.Array, k: Size) -> jax.Array:
    """The k largest keys lie in the k blocks with the largest maxima, so search only those."""
    *rows, size = keys.shape
    axis = len(rows)
    if is_symbolic(size) or is_symbolic(k) or size < 4 * k * _BLOCK:
        return _top(keys, k)
    whole = size - size % _BLOCK
    maxima = keys[..., :whole].reshape(*rows, whole // _BLOCK, _BLOCK).max(-1)
    # In their own order, so that ties still go to the lower position.
    starts = lax.sort(_top_by_blocks(maxima, k)) * _BLOCK
    inside = starts[..., None] + lax.broadcasted_iota(starts.dtype, (*rows, k, _BLOCK), axis + 1)
    tail = whole + lax.broadcasted_iota(index_dtype(size), (*rows, size - whole), axis)
    candidates = jnp.concatenate([inside.reshape(*rows, k * _BLOCK), tail], axis)
    return read_along(candidates, _top(read_along(keys, candidates, axis), k), axis)


def _top(keys: jax.Array, k: Size) -> jax.Array:
    size, mesh = keys.shape[-1], jax.typeof(keys).sharding.mesh
    if not is_symbolic(k) and k <= _FEW:
        return _top_one_by_one(keys, k)
    # lax.top_k would gather sharded rows, and counts in int32.
    if mesh.auto_axes or (not is_symbolic(size) and size >= 2**31):
        return _order(~keys)[..., :k]
    tuned = functools.partial(top_k_as_float32, k=k)
    indices = on_cpu(keys.itemsize <= 4, tuned, lambda keys: lax.top_k(keys, k)[1], keys)
    return indices.astype(index_dtype(size))


def _top_one_by_one(keys: jax.Array, k: int) -> jax.Array:
    """Two plain reductions for each, which vectorise as a heap and ``argmax`` do not."""
    steps = lax.broadcasted_iota(index_dtype(keys.shape[-1]), keys.shape, keys.ndim - 1)
    left, found = jnp.ones_like(keys, bool), []
    for _ in range(k):
        best = jnp.max(keys, -1, keepdims=True, where=left, initial=0)
        is_best = left & (keys == best)
        found.append(
            jnp.min(steps, -1, keepdims=True, where=is_best, initial=np.iinfo(steps.dtype).max)
        )
        left = (keys < best) | ((keys == best) & (steps > found[-1]))
    return jnp.concatenate(found, -1)


def _sign_bit(dtype: np.dtype) -> np.unsignedinteger:
    return np.dtype(f"uint{8 * dtype.itemsize}").type(1 << 8 * dtype.itemsize - 1)


def _bits(x: jax.Array) -> jax.Array:
    unsigned = _sign_bit(x.dtype).dtype
    return x.astype(unsigned) if x.dtype == bool else lax.bitcast_convert_type(x, unsigned)


def _keys(x: jax.Array, descending: bool) -> jax.Array:
    require_real(x.dtype, "x")
    keys, sign = _bits(lax.stop_gradient(x)), _sign_bit(x.dtype)
    if KIND[x.dtype] == FLOAT:
        magnitude = keys & ~sign
        ordered = jnp.where(keys >= sign, sign - magnitude, sign + magnitude)
        keys = jnp.where(x != x, sign | ~sign, ordered)
    elif x.dtype.kind == "i":
        keys ^= sign
    return ~keys if descending else keys


def _values(keys: jax.Array, dtype: np.dtype, descending: bool) -> jax.Array:
    """Undo `_keys`, but for the sign of a zero and the bits of a NaN."""
    bits, sign = ~keys if descending else keys, _sign_bit(dtype)
    if KIND[dtype] == FLOAT:
        number = jnp.where(bits < sign, (sign - bits) | sign, bits - sign)
        bits = jnp.where(bits == sign | ~sign, np.array(np.nan, dtype).view(sign.dtype), number)
    elif dtype.kind == "i":
        bits ^= sign
    return bits != 0 if dtype.kind == "b" else lax.bitcast_convert_type(bits, dtype)


def _order(keys: jax.Array) -> jax.Array:
    dtype = index_dtype(keys.shape[-1])

    def general(keys: jax.Array) -> jax.Array:
        steps = lax.broadcasted_iota(dtype, keys.shape, keys.ndim - 1)
        return lax.sort((keys, steps), num_keys=1, is_stable=True)[1]

    return on_cpu(has_few_digits(keys), lambda k: order_by_digits(k).astype(dtype), general, keys)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _sorted(x: jax.Array, descending: bool) -> jax.Array:
    def general(x: jax.Array) -> jax.Array:
        return lax.sort((_keys(x, descending), x), num_keys=1, is_stable=True)[1]

    def of_keys_alone(x: jax.Array) -> jax.Array:
        keys = _keys(x, descending)
        values = _values(lax.sort(keys, is_stable=True), x.dtype, descending)
        if KIND[x.dtype] != FLOAT:
            return values
        # Keys do not keep the sign of a zero or the bits of a NaN.
        lossless = _bits(_values(keys, x.dtype, descending)) == _bits(x)
        return with_shortcut(lossless, lambda _: values, lambda x: _with_order(x, descending)[0], x)

    return on_cpu(is_worth_tuning(x), of_keys_alone, general, x)


@_sorted.defjvp
def _sorted_jvp(
    descending: bool, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    values, order = _with_order(primals[0], descending)
    return values, read_along(tangents[0], order, order.ndim - 1)


def _with_order(x: jax.Array, descending: bool) -> tuple[jax.Array, jax.Array]:
    order = _order(_keys(x, descending))
    return read_along(x, order, x.ndim - 1), order


@kernel("axis", "descending", layout=like_first)
def _sort(x: jax.Array, axis: int, descending: bool) -> jax.Array:
    return jnp.moveaxis(_sorted(jnp.moveaxis(x, axis, -1), descending), -1, axis)


@kernel("axis", "descending", layout=like_first)
def _argsort(x: jax.Array, axis: int, descending: bool) -> jax.Array:
    return jnp.moveaxis(_order(_keys(jnp.moveaxis(x, axis, -1), descending)), -1, axis)


@kernel("k", "axis", "largest", layout=like_first)
def _top_k(x: jax.Array, k: Size, axis: int, largest: bool) -> tuple[jax.Array, jax.Array]:
    if not at_least(x.shape[axis], k):
        message = f"k must be at most the size of axis {axis}, {x.shape[axis]}, got {k}"
        raise error(ValueError, message)
    indices = jnp.moveaxis(top_positions(jnp.moveaxis(x, axis, -1), k, largest), -1, axis)
    return read_along(x, indices, axis), indices
