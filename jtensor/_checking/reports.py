"""How a check is recorded in a traced program, and how its record becomes an exception again.

A record is a vector of 32-bit words: a code, which is 0 if the check passed, then the bits of the
values that failed it, then their position.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import working_dtype
from jtensor._arguments.errors import show
from jtensor._kernels import kernel

# None outside `checked`, else "values" or "strict". It is part of jit's cache key, so the user's
# own jitted functions are traced again with their checks.
checking = jax.make_user_context(None)


@dataclass(frozen=True)
class Check:
    """All that is known of a check before it runs."""

    kind: type[Exception]
    function: str
    message: str
    layout: np.dtype
    """Of the record after its code: a field for each operand that the message names."""
    rank: int

    def exception(self, words: np.ndarray, mapped_axes: int) -> tuple[Exception, tuple[int, ...]]:
        """What the eager call would have raised, and where. ``vmap``'s axes come first."""
        size = self.layout.itemsize // 4
        values = np.frombuffer(words.tobytes(), self.layout, 1)[0] if size else {}
        text = fill_in(self.message, {int(name): values[name] for name in self.layout.names or ()})
        own, mapped = np.split(words[size : size + self.rank + mapped_axes], [self.rank])
        return self.kind(f"{self.function}: {text}"), (*mapped.tolist(), *own.tolist())


def named_in(message: str) -> tuple[int, ...]:
    """Which operands a message shows."""
    return tuple(sorted({int(part[1]) for part in string.Formatter().parse(message) if part[1]}))


def fill_in(message: str, failing: dict[int, Any]) -> str:
    last = max(failing, default=-1)
    return message.format(*(show(failing.get(index)) for index in range(last + 1)))


def recorded(
    passed: jax.Array,
    operands: Sequence[jax.Array],
    kind: type[Exception],
    function: str,
    message: str,
) -> tuple[jax.Array, Check]:
    """The record of a verdict, and the `Check` that turns it into an exception."""
    shown = {index: operands[index] for index in named_in(message)}
    layout = np.dtype([(str(index), _word_dtype(each.dtype)) for index, each in shown.items()])
    check = Check(kind, function, message, layout, passed.ndim)
    return _record(passed, list(shown.values())), check


@kernel(layout=lambda _passed, _shown: [])
def _record(passed: jax.Array, shown: list[jax.Array]) -> jax.Array:
    first, position = first_where(~passed)
    scalars = [~jnp.all(passed), *(only(first, each) for each in shown), *position]
    # Concatenation leaves vmap's axes in front, so the words are always on the last axis.
    return jnp.concatenate([_as_words(each.astype(_word_dtype(each.dtype))) for each in scalars])


@kernel(layout=lambda _records: [])
def first_record(records: jax.Array) -> jax.Array:
    """The first failure among the records of several examples or devices, then its position."""
    first, position = first_where(records[..., 0] != 0)
    chosen = jnp.where(jnp.expand_dims(first, -1), records, 0)
    return jnp.concatenate(
        [chosen.sum(range(first.ndim), dtype=records.dtype), *map(_as_words, position)]
    )


def first_where(mask: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
    """A mask of only the first True, and its position. Reductions gather no sharded mask."""
    position = []
    for axis in range(mask.ndim):
        places = lax.broadcasted_iota(np.int32, mask.shape, axis)
        position.append(jnp.min(places, where=mask, initial=np.iinfo(np.int32).max))
        mask &= places == position[-1]
    return mask, position


def only(mask: jax.Array, values: jax.Array) -> jax.Array:
    """The value at a mask's one True."""
    if not values.ndim:
        return values
    return jnp.sum(jnp.broadcast_to(values, mask.shape), where=mask, dtype=values.dtype)


def in_device_memory(value: Any) -> Any:
    """JAX cannot combine an array that was offloaded to the host with one on the device."""
    device = jax.memory.Space.Device
    return value if jax.typeof(value).memory_space == device else jax.device_put(value, device)


def _word_dtype(dtype: np.dtype) -> np.dtype:
    dtype = working_dtype(dtype)
    return np.dtype("int32") if dtype.itemsize < 4 else dtype


def _as_words(scalar: jax.Array) -> jax.Array:
    if jnp.iscomplexobj(scalar):
        scalar = jnp.stack([scalar.real, scalar.imag])
    return lax.bitcast_convert_type(scalar, np.uint32).reshape(-1)
