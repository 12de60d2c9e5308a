"""Following each sequence along its row, inside a kernel. `segments.py` says what a sequence is.

Sorting a row by id makes each sequence one run of neighbours, so every result here is exact for any
ids. On CPU the sort is skipped if ids already ascend and padding is at the ends, as in every batch
that jtensor builds. An accelerator always sorts: it does so quickly, and would wait for the host to
take a branch.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.shapes import index_dtype, is_symbolic
from jtensor._arguments.types import Size
from jtensor._batches.segments import ID
from jtensor._checking.poison import poison_elements
from jtensor._cpu.choosing import with_shortcut
from jtensor._cpu.reducing import reduce_together
from jtensor._numerics.addressing import along
from jtensor._numerics.elementwise import masked

Shifted = tuple[jax.Array, jax.Array]
_WORD = 32


def ranks(ids: jax.Array) -> jax.Array:
    """How many earlier elements of its sequence each element has; 0 on padding."""

    def of_runs(ids: jax.Array) -> jax.Array:
        return masked(_since_last(_starts(ids)), ids > 0)

    def by_sorting(ids: jax.Array) -> jax.Array:
        in_order, order = _sorted(ids)
        return _unsorted(of_runs(in_order), order)

    return _sort_if_needed(of_runs, by_sorting, ids)


# Without the checkpoint, a gradient's fast branch would write out zeros for the other's residuals.
@functools.partial(jax.checkpoint, static_argnums=0, prevent_cse=False)
def shift_sequences(by: int, ids: jax.Array, data: jax.Array, fill: jax.Array) -> Shifted:
    """The element ``by`` places earlier in each sequence, or ``fill``; and whether there is one.

    Both are poison at a negative id. Only the branch that sorts can meet one, which spares the
    other a pass over the results.
    """
    of_runs, by_sorting = (functools.partial(f, by) for f in (_shift_runs, _shift_by_sorting))
    return _sort_if_needed(of_runs, by_sorting, ids, data, fill)


def ordinals(ids: jax.Array) -> jax.Array:
    """Number each row's sequences from 1 as they first appear; 0 on padding."""
    axis, in_row = ids.ndim - 1, along(ids.ndim - 1)

    def of_runs(ids: jax.Array) -> jax.Array:
        return masked(lax.cumsum(_starts(ids).astype(ID), axis), ids > 0)

    def by_sorting(ids: jax.Array) -> jax.Array:
        in_order, order = _sorted(ids)
        run_starts = _iota(ids) - _since_last(_starts(in_order)).astype(order.dtype)
        firsts = _unsorted(in_row.read(order, run_starts), order)
        appeared = lax.cumsum(((firsts == _iota(ids)) & (ids > 0)).astype(ID), axis)
        return masked(in_row.read(appeared, firsts), ids > 0)

    return _sort_if_needed(of_runs, by_sorting, ids)


def _sort_if_needed(
    of_runs: Callable[..., Any], by_sorting: Callable[..., Any], ids: jax.Array, *others: jax.Array
) -> Any:
    return with_shortcut(~_needs_sorting(ids), of_runs, by_sorting, ids, *others, on_meshes=True)


def _needs_sorting(ids: jax.Array) -> jax.Array:
    """Whether an id is negative, or a row has more than one ascending stretch of real elements."""
    # Subtracting 1 and going unsigned makes padding the largest id, so that each stretch starts
    # with a descent.
    own, before = ((each - 1).astype(f"u{ids.dtype.itemsize}") for each in (ids, _shifted(ids, 1)))
    # XLA sums two arrays in one fused loop, twice as fast as it sums one.
    flags = [(own < before).astype(ID), (ids < 0).astype(ID)]
    stretches, negatives = reduce_together(flags, 0, lax.add, (ids.ndim - 1,))
    return jnp.any((stretches > 1) | (negatives > 0))


def _starts(ids: jax.Array) -> jax.Array:
    return (ids != _shifted(ids, 1)) & (ids > 0)


def _has_source(ids: jax.Array, by: int) -> jax.Array:
    return (ids == _shifted(ids, by)) & (ids > 0)


def _shift_runs(by: int, ids: jax.Array, data: jax.Array, fill: jax.Array) -> Shifted:
    exists = _has_source(ids, by)
    return jnp.where(_for_features(exists, data), _shifted(data, by, ids.ndim - 1), fill), exists


def _shift_by_sorting(by: int, ids: jax.Array, data: jax.Array, fill: jax.Array) -> Shifted:
    in_order, order = _sorted(ids)
    # Counted from 1, so that 0 can mean that there is none.
    sources = _unsorted(masked(_shifted(order + 1, by), _has_source(in_order, by)), order)
    moved = along(ids.ndim - 1).read(data, _for_features(sources - 1, data))
    moved = jnp.where(_for_features(sources > 0, data), moved, fill)
    valid = ids >= 0
    return poison_elements(moved, _for_features(valid, data)), poison_elements(sources > 0, valid)


def _as_words(flags: jax.Array) -> jax.Array:
    """Each row's flags as the bits of words, on which a scan or a sum is 32 times shorter."""
    *rows, length = flags.shape
    width = _word_width(length)
    count = (length + width - 1) // width
    widths = [(0, 0, 0)] * len(rows) + [(0, count * width - length, 0)]
    bits = lax.pad(flags, False, widths).reshape(*rows, count, width).astype(np.uint32)
    shifts = lax.broadcasted_iota(np.uint32, bits.shape, flags.ndim)
    return lax.reduce_sum(bits << shifts, [flags.ndim])


def _word_width(length: Size) -> int:
    return _WORD if is_symbolic(length) else min(_WORD, max(length, 1))


def _since_last(flags: jax.Array) -> jax.Array:
    """The distance back to a True: within a word by counting zero bits, and else from a scan."""
    *rows, length = flags.shape
    words, width, axis = _as_words(flags), _word_width(length), len(rows)
    first = width * lax.broadcasted_iota(ID, words.shape, axis)
    last = masked(first + (_WORD - 1) - lax.clz(words).astype(ID), words != 0)
    carried = first - lax.cummax(_shifted(last, 1), axis)
    bit = lax.broadcasted_iota(ID, (*words.shape, width), axis + 1)
    so_far = words[..., None] << (_WORD - 1 - bit).astype(np.uint32)
    since = jnp.where(so_far != 0, lax.clz(so_far).astype(ID), carried[..., None] + bit)
    return lax.slice_in_dim(since.reshape(*rows, words.shape[-1] * width), 0, length, axis=axis)


def _sorted(ids: jax.Array) -> tuple[jax.Array, ...]:
    """The ids in stable order, and the position that each came from."""
    return lax.sort((ids, _iota(ids)), num_keys=1, is_stable=True)


def _unsorted(values: jax.Array, order: jax.Array) -> jax.Array:
    return along(values.ndim - 1).write(jnp.zeros_like(values), order, values)


def _for_features(values: jax.Array, data: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(values, data.shape, range(values.ndim))


def _iota(ids: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(index_dtype(ids.shape[-1]), ids.shape, ids.ndim - 1)


def _shifted(values: jax.Array, by: int, axis: int = -1) -> jax.Array:
    if not is_symbolic(length := values.shape[axis]):
        by = max(-length, min(by, length))
    widths = [(0, 0, 0)] * values.ndim
    widths[axis] = (by, -by, 0)
    return lax.pad(values, np.zeros((), values.dtype), widths)
