"""What segment ids mean. Every function that takes ``segments`` reads them here.

- An id is an integer. 0 marks padding, and a negative id is a bad value.
- In a row, the elements with one id are one sequence, whatever stands between them: padding, or
  other sequences. `attention_mask` is this rule written out, and everything else agrees with it.
- Functions that work within rows (`as_segments`) accept ids that restart in each row.
- Functions with a result for each sequence (`as_batch_ids`) take id ``k + 1`` for sequence ``k`` of
  the batch. There an id in two rows is a bad value, since it would merge two sequences.
- A batch whose fields differ in length has a dict of ids, with an array for each such field.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import saturate
from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.host import host_cast, host_dtype
from jtensor._arguments.lists import as_data, as_integers
from jtensor._arguments.shapes import at_least, index_dtype, require_allocatable
from jtensor._arguments.types import Data, Integers, Size
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.require import Verdict, require
from jtensor._cpu.choosing import is_unsharded, on_cpu
from jtensor._numerics.addressing import across

Segments: TypeAlias = Integers | Mapping[Any, Integers]
"""One array of ids, or one for each field."""
Key = TypeVar("Key")
CheckedIds: TypeAlias = tuple[Data, Verdict]
ID = np.dtype("int32")
NO_KEY = object()
"""The key of the only field, where data is not a dict."""
_IN_TWO_ROWS = (
    "segments must have each id in one row only, got {0} in several; if ids restart in each row, "
    "as in Grain's output, pass renumber(segments), with the fields of pairs together in a dict"
)


class FieldWithIds(NamedTuple):
    name: str
    array: Any
    ids: CheckedIds | None
    """None for a scalar field, which has an entry for each sequence and not for each slot."""


def as_segments(value: Integers, name: str = "segments") -> CheckedIds:
    """Read ids ``[..., length]`` as a kernel input. The verdict has their shape."""
    ids = _as_ids(value, name)
    if not isinstance(ids, jax.Array):
        ids = host_cast(ids, host_dtype(ids), name)
    if ids.dtype.kind == "u":
        return ids, None
    message = f"{name} must be 0 for padding or a positive id, got {{0}}"
    return ids, require(_is_id, [ids], ValueError, message)


def as_batch_ids(value: Integers, count: Size) -> CheckedIds:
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


def fields_with_ids(
    values: Any,
    segments: Any,
    name: str,
    read_ids: Callable[[Any], CheckedIds] = as_segments,
    read_array: Callable[[Any, str], Any] = as_array,
) -> dict[Hashable, FieldWithIds]:
    """Match a dict's arrays with their ids. A bare array has the key `NO_KEY`."""
    shared = None
    if not (isinstance(values, Mapping) and isinstance(segments, Mapping)):
        shared = read_ids(segments)
    fields = {}
    for key, value in values.items() if isinstance(values, Mapping) else [(NO_KEY, values)]:
        own_name = name if key is NO_KEY else f"{name}[{key!r}]"
        array = read_array(value, own_name)
        ids = shared or (read_ids(segments[key]) if key in segments else None)
        if ids is None and array.ndim != 1:
            message = f"segments must have ids for {own_name}, got the keys {show(list(segments))}"
            raise error(ValueError, message)
        if shared and key is not NO_KEY and array.ndim == 1 < shared[0].ndim:
            ids = None
        if ids and array.shape[: ids[0].ndim] != ids[0].shape:
            message = f"{own_name} must start with the shape of segments, {ids[0].shape}"
            raise error(ValueError, f"{message}, got shape {array.shape}")
        fields[key] = FieldWithIds(own_name, array, ids)
    return fields


def for_each_key(option: Any, keys: list[Hashable], name: str, default: Any) -> dict[Hashable, Any]:
    """An option for each field, from one for all or from a dict."""
    if not isinstance(option, Mapping):
        return dict.fromkeys(keys, option)
    known = [key for key in keys if key is not NO_KEY]
    if not option.keys() <= set(known):
        message = f"{name} must use only the fields' keys {show(known)}"
        raise error(ValueError, f"{message}, got {show(list(option))}")
    return {key: option.get(key, default) for key in keys}


def require_field_length(array: Data, count: Size, name: str) -> None:
    """A scalar field may be longer than ``count``, as it is in a batch with empty rows."""
    if not at_least(array.shape[0], count):
        message = f"{name} must have an entry for each of count ({count}) sequences"
        raise error(ValueError, f"{message}, got shape {array.shape}")


def sequence_indices(ids: jax.Array, count: Size) -> jax.Array:
    """Each element's sequence, from 0. Padding is -1, which a write drops."""
    return jnp.maximum(saturate(ids, index_dtype(count)), 0) - 1


def _as_ids(value: Integers, name: str) -> Any:
    if isinstance(value, Mapping):
        message = f"{name} must be one array here, got a dict with the keys {show(list(value))}"
        raise error(ArgumentTypeError, f"{message}; pass the ids of one field")
    try:
        ids = as_integers(value, name)
    except ArgumentTypeError:
        if as_data(value, name).dtype != bool:
            raise
        message = f"{name} must be integers, got bool, which cannot tell packed sequences apart"
        hint = "if each row holds one sequence and none is empty, pass renumber(mask)"
        raise error(ArgumentTypeError, f"{message}; {hint}") from None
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
    # An entry for padding is faster than dropping its writes.
    ids, by_id = sequence_indices(ids, count) + 1, across(0)
    own_rows = lax.broadcasted_iota(index_dtype(ids.shape[0]), ids.shape, 0)
    # On CPU it is faster to let any write win, but devices can only combine a maximum.
    overwrite, maximum = (partial(by_id.write, scatter=s) for s in (lax.scatter, lax.scatter_max))
    zeros = jnp.zeros(count + 1, own_rows.dtype)
    written = on_cpu(is_unsharded(ids), overwrite, maximum, zeros, ids, own_rows)
    return (by_id.read(written, ids) == own_rows) | (ids == 0)
