"""The flash kernels' arrays, and the way from a call's shapes to theirs and back.

The kernels take one axis of rows and lengths that `BLOCK` divides. An array with one number for
each position and head has the heads first there, so that a block of it is contiguous.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._attention.hopper.blocks import BLOCK
from jtensor._attention.visibility import POSITION, Visibility


class Operands(NamedTuple):
    """Arrays outside a kernel, and references to them inside. What a pass does not use is None."""

    query: Any
    key: Any
    value: Any
    scale: Any
    soft_cap: Any
    ids: Any
    first: Any
    last: Any
    key_ids: Any
    sinks: Any = None
    key_nans: Any = None
    """NaN for a key whose key or value is not finite, and 0 for the others."""
    d_output: Any = None
    row_max: Any = None
    inverse_sum: Any = None
    delta: Any = None

    @property
    def visibility(self) -> Visibility:
        return Visibility(self.ids, self.first, self.last, self.key_ids)

    @property
    def group(self) -> int:
        """How many query heads share a key head."""
        return self.query.shape[-2] // self.key.shape[-2]


class Results(NamedTuple):
    """The gradients of the scale and the cap are still to be summed over queries and heads."""

    output: Any = None
    row_max: Any = None
    row_sum: Any = None
    d_query: Any = None
    d_key: Any = None
    d_value: Any = None
    d_scale: Any = None
    d_soft_cap: Any = None


Kernel = Callable[[Operands, Results], Results]
"""Is given the shapes and dtypes of the results that are wanted."""
Arrays = TypeVar("Arrays", Operands, Results)

# The axes after the leading ones: q and k are positions, h and g heads, and d and e widths.
AXES = {
    name: axes
    for axes, names in {
        "qhd": "query d_query",
        "qhe": "output d_output",
        "kgd": "key d_key",
        "kge": "value d_value",
        "qh": "row_max row_sum inverse_sum delta d_scale d_soft_cap",
        "kg": "key_nans",
        "q": "ids first last",
        "k": "key_ids",
        "h": "sinks",
        "": "scale soft_cap",
    }.items()
    for name in names.split()
}


def map_with_axes(function: Callable[[Any, str], Any], arrays: Arrays) -> Arrays:
    present = {name: each for name, each in arrays._asdict().items() if each is not None}
    return arrays._replace(**{name: function(each, AXES[name]) for name, each in present.items()})


def in_kernel_layout(kernel: Kernel, wanted: Results, operands: Operands) -> Results:
    """``wanted`` has None for the results to leave out."""
    leading = operands.scale.shape
    lengths = {"q": operands.query.shape[-3], "k": operands.key.shape[-3]}

    def to_kernel(array: jax.Array, axes: str) -> jax.Array:
        array = array.reshape(math.prod(leading), *array.shape[len(leading) :])
        padding = [(0, -lengths.get(axis, 0) % BLOCK) for axis in axes]
        array = jnp.pad(array, [(0, 0), *padding])
        return array.swapaxes(1, 2) if len(axes) == 2 else array

    def from_kernel(array: jax.Array, axes: str) -> jax.Array:
        array = array.swapaxes(1, 2) if len(axes) == 2 else array
        array = array[:, : lengths[axes[0]]]
        return array.reshape(*leading, *array.shape[1:])

    operands = map_with_axes(to_kernel, operands)
    ids, key_ids = _in_32_bits(operands.ids, operands.key_ids)
    _, first, last, _ = operands.visibility.of_queries(ids != 0)
    operands = operands._replace(ids=ids, first=first, last=last, key_ids=key_ids)
    rows, *query_shape = operands.query.shape
    size = dict(zip("qhdkge", (*query_shape, *operands.value.shape[1:]), strict=True))

    def result_type(_: Any, axes: str) -> jax.ShapeDtypeStruct:
        if len(axes) == 2:
            return jax.ShapeDtypeStruct((rows, size["h"], size["q"]), operands.scale.dtype)
        return jax.ShapeDtypeStruct((rows, *(size[axis] for axis in axes)), operands.query.dtype)

    return map_with_axes(from_kernel, kernel(operands, map_with_axes(result_type, wanted)))


def _in_32_bits(ids: jax.Array, key_ids: jax.Array) -> list[jax.Array]:
    """Ids that are equal, and 0, where the given ones are."""
    if ids.dtype == POSITION:
        return [ids, key_ids]
    in_order = lax.sort(jnp.concatenate([ids, key_ids], -1))
    return [
        jnp.where(each == 0, 0, 1 + jax.vmap(jnp.searchsorted)(in_order, each).astype(POSITION))
        for each in (ids, key_ids)
    ]
