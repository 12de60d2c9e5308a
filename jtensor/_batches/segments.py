"""What segment ids mean. Every function that takes ``segments`` reads them here.

- An id is an integer. 0 marks padding, and a negative id is a bad value.
- In a row, the elements with one id are one sequence, whatever stands between them: padding, or
  other sequences. `attention_mask` is this rule written out, and everything else agrees with it.
- Functions that work within rows (`as_segments`) accept ids that restart in each row.
- Functions with a result for each sequence (`as_batch_ids`) take id ``k + 1`` for sequence ``k`` of
  the batch. There an id in two rows is a bad value, since it would merge two sequences.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.casts import saturate
from jtensor._arguments.errors import error
from jtensor._arguments.host import host_cast, host_dtype
from jtensor._arguments.lists import as_integers
from jtensor._arguments.shapes import at_least, index_dtype, require_allocatable
from jtensor._arguments.types import Data, Integers, Shape, Size
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.require import Verdict, require
from jtensor._numerics.addressing import read_across, write_across

ID = np.dtype("int32")
_IN_TWO_ROWS = (
    "segments must have each id in one row only, got {0} in several; if ids restart in each row, "
    "as in an attention mask or Grain's output, pass renumber(segments)"
)


def as_segments(value: Integers, name: str = "segments") -> tuple[Data, Verdict]:
    """Read ids ``[..., length]`` as a kernel input. The verdict has their shape."""
    ids = _as_ids(value, name)
    if not isinstance(ids, jax.Array):
        ids = host_cast(ids, host_dtype(ids), name)
    if ids.dtype.kind == "u":
        return ids, None
    message = f"{name} must be 0 for padding or a positive id, got {{0}}"
    return ids, require(_is_id, [ids], ValueError, message)


def as_batch_ids(value: Integers, count: Size) -> tuple[Data, Verdict]:
    """Read the ids of a batch of ``count`` sequences, with rows on axis 0 unless they are 1-D."""
    ids = _as_ids(value, "segments")
    verdict = require_at_most(ids, count, "segments", "count")
    ids = index_input(ids)
    if ids.ndim == 1 or ids.shape[0] == 1:
        return ids, verdict
    require_allocatable((count,), index_dtype(count))
    in_one_row = require(_is_in_one_row, [ids], ValueError, _IN_TWO_ROWS, count)
    if verdict is None or in_one_row is None:
        return ids, in_one_row if verdict is None else verdict
    return ids, verdict & in_one_row


def require_leading_shape(shape: Shape, segments: Shape, name: str) -> None:
    if shape[: len(segments)] != segments:
        message = f"{name} must start with the shape of segments, {segments}, got shape {shape}"
        raise error(ValueError, message)


def is_scalar_field(array: Data, ids: Data) -> bool:
    """Whether a dict's array has an entry for each sequence, as a label has, not for each slot."""
    return array.ndim == 1 < ids.ndim


def require_field_length(array: Data, count: Size, name: str) -> None:
    """A scalar field may be longer than ``count``, as it is in a batch with empty rows."""
    if not at_least(array.shape[0], count):
        message = f"{name} must have an entry for each of count ({count}) sequences"
        raise error(ValueError, f"{message}, got shape {array.shape}")


def owners_of(ids: jax.Array, count: Size) -> jax.Array:
    """Each element's sequence, from 0. Padding is -1, which a write drops."""
    return jnp.maximum(saturate(ids, index_dtype(count)), 0) - 1


def _as_ids(value: Integers, name: str) -> Any:
    ids = as_integers(value, name)
    if ids.ndim == 0:
        raise error(ValueError, f"{name} must have an axis for the length, got a scalar")
    return ids


def _is_id(ids: Data) -> Data:
    return ids >= 0


def _is_in_one_row(ids: Data, count: Size) -> Data:
    """Write each id's row into a table, and see whether all its elements read their own back."""
    if isinstance(ids, np.ndarray):
        rows = np.arange(len(ids)).reshape(-1, *[1] * (ids.ndim - 1))
        table = np.empty(int(ids.max(initial=0)) + 1, rows.dtype)
        table[ids] = rows
        return (table[ids] == rows) | (ids == 0)
    ids = owners_of(ids, count) + 1  # An entry for padding is faster than dropping its writes.
    own_rows = lax.broadcasted_iota(index_dtype(ids.shape[0]), ids.shape, 0)
    last_rows = write_across(
        jnp.zeros(count + 1, own_rows.dtype), ids, own_rows, 0, lax.scatter_max
    )
    return (read_across(last_rows, ids, 0) == own_rows) | (ids == 0)
