"""One result for each sequence of a batch."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import convert, saturate, widened
from jtensor._arguments.dtypes import inexact_dtype, require_real, sum_dtype, working_dtype
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import as_size, index_dtype, require_allocatable
from jtensor._arguments.types import Size
from jtensor._batches.segments import as_batch_ids, require_leading_shape
from jtensor._checking.poison import poisoned_write
from jtensor._kernels import Spec, kernel, spec_of
from jtensor._ops.addressing import Scatter, adder, read_across, write_across
from jtensor._ops.extremes import flat_positions, worst_value
from jtensor._ops.reductions import average

_WAYS = ("mean", "sum", "max", "first", "last")


def pool(values: Any, segments: Any, count: Any, *, how: str = "mean") -> Any:
    r"""Reduce each sequence to one result, in input order. An empty sequence gives 0.

    .. math:: y_k = \operatorname{how} \{ \mathit{values}_{r, t} :
        \mathit{segments}_{r, t} = k + 1 \}

    Args:
        values: An array, or a dict of them, whose shape starts with that of ``segments``.
        segments: The batch's ids.
        count: The number of sequences, which is the size of the result's first axis.
        how: ``"mean"``, ``"sum"``, ``"max"``, ``"first"`` or ``"last"``.

    Raises:
        ValueError: An id is above ``count``, or the shapes do not match.

    Gradient:
        That of the reduction; padding gets 0, even where it holds NaN.

    Example:
        >>> batch = jt.pack([[1.0, 3.0], [], [5.0]], 4)
        >>> jt.pool(batch.data, batch.segments, 3)
        Array([2., 0., 5.], dtype=float32)
    """
    count, how = as_size(count, "count"), as_choice(how, _WAYS, "how")
    ids, verdict = as_batch_ids(segments, count)

    def reduce(array: Any, name: str) -> jax.Array:
        return poisoned_write(_pool(as_array(array, name), ids, count, how), verdict)

    if isinstance(values, Mapping):
        return {key: reduce(array, f"values[{key!r}]") for key, array in values.items()}
    return reduce(values, "values")


def _layout(values: jax.Array, segments: jax.Array, *_: Any) -> list[Spec]:
    return [spec_of(values)[segments.ndim :]]


@kernel("count", "how", layout=_layout)
def _pool(values: jax.Array, segments: jax.Array, count: Size, how: str) -> jax.Array:
    require_leading_shape(values.shape, segments.shape, "values")
    features = values.shape[segments.ndim :]
    require_allocatable((count, *features), values.dtype)
    # Padding becomes -1, which writes drop, so what it holds reaches no result and no gradient.
    owners = saturate(segments, index_dtype(count)) - 1

    def combine(owners: jax.Array, each: jax.Array, scatter: Scatter, initial: Any = 0) -> Any:
        start = jnp.full((count, *each.shape[owners.ndim :]), np.array(initial, each.dtype))
        return write_across(start, owners, each, 0, scatter)

    if how in ("first", "last"):
        order = flat_positions(segments.shape, tuple(range(segments.ndim)))
        order = order if how == "last" else -order
        best = combine(owners, order, lax.scatter_max, worst_value(order.dtype, largest=True))
        chosen = jnp.where(order == read_across(best, owners, 0), owners, -1)
        return convert(combine(chosen, widened(values), adder(values)), values.dtype)
    dtype = {"sum": sum_dtype, "mean": inexact_dtype}.get(how, np.dtype)(values.dtype)
    values = convert(values, working_dtype(dtype))
    sizes = combine(owners, jnp.ones_like(owners), lax.scatter_add)
    sizes = lax.expand_dims(sizes, range(1, 1 + len(features)))
    if how == "max":
        require_real(dtype, "values")
        largest = combine(owners, values, lax.scatter_max, worst_value(values.dtype, largest=True))
        return convert(jnp.where(sizes > 0, largest, jnp.zeros_like(largest)), dtype)
    total = combine(owners, values, lax.scatter_add)
    return convert(average(total, sizes) if how == "mean" else total, dtype)
