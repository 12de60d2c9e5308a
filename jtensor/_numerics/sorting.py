"""Sorting and top-k along the last axis, through unsigned keys that have the values' order."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import FLOAT, KIND, require_real
from jtensor._arguments.shapes import index_dtype, is_symbolic
from jtensor._arguments.types import Size
from jtensor._cpu.choosing import on_cpu, with_shortcut
from jtensor._cpu.sorting import has_few_digits, is_worth_tuning, radix_argsort, top_k_as_float32
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import masked
from jtensor._numerics.extremes import arg_extreme

# On CPU, XLA reduces up to this many elements in one fused loop, and stores the input of more.
_BLOCK = 32
# Up to this k, repeated reductions beat a general top-k.
_FEW = 4


def sorted_positions(x: jax.Array, descending: bool) -> jax.Array:
    return _argsort(_to_keys(x, descending))


def top_positions(x: jax.Array, k: Size, largest: bool = True) -> jax.Array:
    """`top_k`'s indices."""
    keys = _to_keys(x, descending=not largest)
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
    if not is_symbolic(k) and k == 1:
        # Whatever computes the keys would be fused into a lone paired reduction, unvectorised.
        return arg_extreme(keys, None, (keys.ndim - 1,), largest=True)
    if not is_symbolic(k) and k <= _FEW:
        return _top_one_by_one(keys, k)
    # lax.top_k would gather sharded rows, and counts in int32.
    if mesh.auto_axes or (not is_symbolic(size) and size >= 2**31):
        return _argsort(~keys)[..., :k]
    tuned = functools.partial(top_k_as_float32, k=k)
    indices = on_cpu(keys.itemsize <= 4, tuned, lambda keys: lax.top_k(keys, k)[1], keys)
    return indices.astype(index_dtype(size))


def _top_one_by_one(keys: jax.Array, k: int) -> jax.Array:
    """Like ``argmax`` k times, but an element once found loses every tie, even at a key of 0."""
    axis, dtype = keys.ndim - 1, index_dtype(keys.shape[-1])
    positions, nowhere = lax.broadcasted_iota(dtype, keys.shape, axis), np.iinfo(dtype).max
    worst = keys.dtype.type(0), dtype.type(nowhere)

    def better(a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
        a_wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return lax.max(a[0], b[0]), lax.select(a_wins, a[1], b[1])

    found = []
    for _ in range(k):
        found.append(lax.reduce((keys, positions), worst, better, (axis,))[1][..., None])
        is_left = positions != found[-1]
        keys, positions = masked(keys, is_left, 0), masked(positions, is_left, nowhere)
    return jnp.concatenate(found, -1)


def _sign_bit(dtype: np.dtype) -> np.unsignedinteger:
    return np.dtype(f"uint{8 * dtype.itemsize}").type(1 << 8 * dtype.itemsize - 1)


def _bits(x: jax.Array) -> jax.Array:
    unsigned = _sign_bit(x.dtype).dtype
    return x.astype(unsigned) if x.dtype == bool else lax.bitcast_convert_type(x, unsigned)


def _to_keys(x: jax.Array, descending: bool) -> jax.Array:
    require_real(x.dtype, "x")
    keys, sign = _bits(lax.stop_gradient(x)), _sign_bit(x.dtype)
    if KIND[x.dtype] == FLOAT:
        magnitude = keys & ~sign
        ordered = jnp.where(keys >= sign, sign - magnitude, sign + magnitude)
        keys = jnp.where(x != x, sign | ~sign, ordered)
    elif x.dtype.kind == "i":
        keys ^= sign
    return ~keys if descending else keys


def _from_keys(keys: jax.Array, dtype: np.dtype, descending: bool) -> jax.Array:
    """Undo `_to_keys`, but for the sign of a zero and the bits of a NaN."""
    bits, sign = ~keys if descending else keys, _sign_bit(dtype)
    if KIND[dtype] == FLOAT:
        number = jnp.where(bits < sign, (sign - bits) | sign, bits - sign)
        bits = jnp.where(bits == sign | ~sign, np.array(np.nan, dtype).view(sign.dtype), number)
    elif dtype.kind == "i":
        bits ^= sign
    return bits != 0 if dtype.kind == "b" else lax.bitcast_convert_type(bits, dtype)


def _argsort(keys: jax.Array) -> jax.Array:
    dtype = index_dtype(keys.shape[-1])

    def general(keys: jax.Array) -> jax.Array:
        steps = lax.broadcasted_iota(dtype, keys.shape, keys.ndim - 1)
        return lax.sort((keys, steps), num_keys=1, is_stable=True)[1]

    return on_cpu(has_few_digits(keys), lambda k: radix_argsort(k).astype(dtype), general, keys)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def sorted_values(x: jax.Array, descending: bool) -> jax.Array:
    def general(x: jax.Array) -> jax.Array:
        return lax.sort((_to_keys(x, descending), x), num_keys=1, is_stable=True)[1]

    def sort_keys_only(x: jax.Array) -> jax.Array:
        keys = _to_keys(x, descending)
        values = _from_keys(lax.sort(keys, is_stable=True), x.dtype, descending)
        if KIND[x.dtype] != FLOAT:
            return values
        # Keys do not keep the sign of a zero or the bits of a NaN.
        lossless = _bits(_from_keys(keys, x.dtype, descending)) == _bits(x)
        return with_shortcut(
            lossless, lambda _: values, lambda x: _values_and_positions(x, descending)[0], x
        )

    return on_cpu(is_worth_tuning(x), sort_keys_only, general, x)


@sorted_values.defjvp
def _sorted_values_jvp(
    descending: bool, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    values, order = _values_and_positions(primals[0], descending)
    return values, read_along(tangents[0], order, order.ndim - 1)


def _values_and_positions(x: jax.Array, descending: bool) -> tuple[jax.Array, jax.Array]:
    order = sorted_positions(x, descending)
    return read_along(x, order, x.ndim - 1), order
