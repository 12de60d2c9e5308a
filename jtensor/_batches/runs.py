"""Following each sequence along its row, inside a kernel. `segments.py` says what a sequence is.

Sorting a row by id makes each sequence one run of neighbours, so every result here is exact for any
ids. On CPU the sort is skipped for a *tidy* batch, in which ids ascend and padding is at the ends,
as all builders leave it. An accelerator always sorts: it does so quickly, and would wait for the
host to take a branch.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.shapes import index_dtype, is_symbolic
from jtensor._arguments.types import Size
from jtensor._batches.segments import ID
from jtensor._cpu.choosing import on_cpu
from jtensor._cpu.fallbacks import Results, redone_if
from jtensor._numerics.addressing import read_along, write_along
from jtensor._numerics.elementwise import masked

_WORD = 32


def ranks(ids: jax.Array) -> jax.Array:
    """How many earlier elements of its sequence each element has; 0 on padding."""

    def of_runs(ids: jax.Array) -> jax.Array:
        return masked(_since_last(_starts(ids)), ids > 0)

    def by_sorting(ids: jax.Array) -> jax.Array:
        in_order, order = _sorted(ids)
        return _unsorted(of_runs(in_order), order)

    return _sorting_unless_tidy(of_runs, by_sorting, ids)


@jax.custom_jvp
def next_elements(ids: jax.Array, data: jax.Array) -> tuple[jax.Array, jax.Array]:
    """What follows each element in its sequence, or 0, and whether anything does."""
    return _sorting_unless_tidy(_next_in_runs, _next_by_sorting, ids, data)


@next_elements.defjvp
def _next_elements_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    @jax.checkpoint  # Or the quick branch would write out zeros for the other's residuals.
    def tuned(ids: jax.Array, data: jax.Array) -> tuple[jax.Array, jax.Array]:
        return lax.cond(_is_untidy(ids), _next_by_sorting, _next_in_runs, ids, data)

    ids, data = primals
    differentiable = functools.partial(on_cpu, True, tuned, _next_by_sorting, ids)
    return jax.jvp(differentiable, (data,), tangents[1:])


def ordinals(ids: jax.Array) -> jax.Array:
    """Number each row's sequences from 1 as they first appear; 0 on padding."""
    axis = ids.ndim - 1

    def of_runs(ids: jax.Array) -> jax.Array:
        return masked(lax.cumsum(_starts(ids).astype(ID), axis), ids > 0)

    def by_sorting(ids: jax.Array) -> jax.Array:
        in_order, order = _sorted(ids)
        firsts = read_along(
            order, _steps(ids) - _since_last(_starts(in_order)).astype(order.dtype), axis
        )
        firsts = _unsorted(firsts, order)
        appeared = lax.cumsum(((firsts == _steps(ids)) & (ids > 0)).astype(ID), axis)
        return masked(read_along(appeared, firsts, axis), ids > 0)

    return _sorting_unless_tidy(of_runs, by_sorting, ids)


def _sorting_unless_tidy(
    of_runs: Callable[..., Results],
    by_sorting: Callable[..., Results],
    ids: jax.Array,
    *others: jax.Array,
) -> Results:
    def tuned(ids: jax.Array, *others: jax.Array) -> Results:
        return redone_if(_is_untidy(ids), of_runs(ids, *others), by_sorting, ids, *others)

    return on_cpu(True, tuned, by_sorting, ids, *others)


def _is_untidy(ids: jax.Array) -> jax.Array:
    """Whether some row has more than one ascending stretch of real elements."""
    # Slices, because XLA would store a shifted copy that two computations share.
    before, own = ids[..., :-1], ids[..., 1:]
    openings = lax.population_count(_as_words((own > 0) & ((before <= 0) | (own < before))))
    return jnp.any(openings.sum(-1, ID) + (ids[..., :1] > 0).sum(-1, ID) > 1)


def _starts(ids: jax.Array) -> jax.Array:
    return (ids != _shifted(ids, 1)) & (ids > 0)


def _goes_on(ids: jax.Array) -> jax.Array:
    return (ids == _shifted(ids, -1)) & (ids > 0)


def _next_in_runs(ids: jax.Array, data: jax.Array) -> tuple[jax.Array, jax.Array]:
    exists = _goes_on(ids)
    return masked(_shifted(data, -1, ids.ndim - 1), _for_features(exists, data)), exists


def _next_by_sorting(ids: jax.Array, data: jax.Array) -> tuple[jax.Array, jax.Array]:
    in_order, order = _sorted(ids)
    # Position 0 follows nothing, so it can stand for the end of a sequence.
    successors = _unsorted(masked(_shifted(order, -1), _goes_on(in_order)), order)
    sources = _for_features(successors, data)
    return masked(read_along(data, sources, ids.ndim - 1), sources > 0), successors > 0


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
    """The distance back to a True."""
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
    return lax.sort((ids, _steps(ids)), num_keys=1, is_stable=True)


def _unsorted(values: jax.Array, order: jax.Array) -> jax.Array:
    return write_along(jnp.zeros_like(values), order, values, values.ndim - 1, lax.scatter_add)


def _for_features(values: jax.Array, data: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(values, data.shape, range(values.ndim))


def _steps(ids: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(index_dtype(ids.shape[-1]), ids.shape, ids.ndim - 1)


def _shifted(values: jax.Array, by: int, axis: int = -1) -> jax.Array:
    widths = [(0, 0, 0)] * values.ndim
    widths[axis] = (by, -by, 0)
    return lax.pad(values, np.zeros((), values.dtype), widths)
