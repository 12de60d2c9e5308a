"""Limiting values to an interval."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_operand, as_source
from jtensor._arguments.casts import (
    Cast,
    always_fits,
    convert,
    fits,
    misfit_message,
    namespace,
    number_as_float64,
    saturate,
    widened,
)
from jtensor._arguments.constants import plain_scalar
from jtensor._arguments.dtypes import (
    FLOAT,
    FLOAT32,
    INTEGER,
    KIND,
    available,
    promote,
    require_real,
)
from jtensor._arguments.scalars import NUMBER_TYPES, arithmetic_dtype, is_weak
from jtensor._arguments.shapes import broadcast_shape
from jtensor._arguments.types import Data, Operand
from jtensor._checking.poison import poisoned
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import broadcast_as


def clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> jax.Array:
    r"""Limit each element to an interval. NaN stays NaN.

    .. math:: y_i = \min(\max(x_i, \mathit{min}_i), \mathit{max}_i)

    The result has the broadcast shape of ``x`` and the bounds. Scalar bounds keep ``x``'s dtype,
    and a bound beyond its range never applies. Integers stay integers, and are clamped exactly
    whatever the bounds' types.

    Raises:
        ValueError: ``min`` exceeds ``max``, a bound on integers is fractional, or the dtype cannot
            hold the result.

    Gradient:
        1 for ``x`` inside the interval and on its bounds; outside, it goes to the bound.

    Example:
        >>> jt.clamp(jnp.array([10, 200], "uint8"), 20, 256)
        Array([ 20, 200], dtype=uint8)
    """
    return _clamp_operand(as_operand(x, "x"), min, max)


def _clamp_operand(x: Any, min: Any, max: Any) -> jax.Array:
    if type(x) in NUMBER_TYPES:
        bounds = [as_operand(bound, "each bound") for bound in (min, max) if bound is not None]
        x = storable(x, arithmetic_dtype([x, *bounds], "x, min and max"), "x")[0]
    dtype = x.dtype
    low, high = plain_scalar(min, dtype), plain_scalar(max, dtype)
    are_plain = (low is None) == (min is None) and (high is None) == (max is None)
    if are_plain and (min is None or max is None or min <= max):
        return _clamp(x, low, high, dtype)
    given = {
        name: _as_bound(bound, name, dtype)
        for name, bound in (("min", min), ("max", max))
        if bound is not None
    }
    broadcast_shape(x=x.shape, **{name: bound.shape for name, bound in given.items()})
    dtype = _result_dtype(x.dtype, list(given.values()))
    low, low_fits = _checked_bound(given.get("min"), dtype, "min")
    high, high_fits = _checked_bound(given.get("max"), dtype, "max")
    ordered = None
    if low is not None and high is not None:
        message = "min must not exceed max, got {0} and {1}"
        ordered = require(_are_ordered, list(given.values()), ValueError, message, dtype)
    return poisoned(_clamp(x, low, high, dtype), low_fits, high_fits, ordered)


def _as_bound(value: Any, name: str, dtype: np.dtype) -> Any:
    bound = as_source(value, name)
    if bound.dtype == object:
        bound = np.asarray(number_as_float64(bound.item(), np.dtype("float32")))
    require_real(bound.dtype, name)
    # Narrowing would round a float bound on integers.
    keeps_width = bound.ndim == 0 or KIND[dtype] <= INTEGER < KIND[bound.dtype]
    return bound if keeps_width else as_array(bound, name)


def _result_dtype(dtype: np.dtype, bounds: list[Any]) -> np.dtype:
    arrays = [bound.dtype for bound in bounds if bound.ndim and not is_weak(bound)]
    if KIND[dtype] >= FLOAT:
        return promote([dtype, *arrays], "x, min and max")
    for other in arrays:
        if KIND[other] == INTEGER:
            common = np.promote_types(dtype, other)
            dtype = common if KIND[common] == INTEGER and available(common) == common else dtype
    return dtype


def _checked_bound(bound: Any, dtype: np.dtype, name: str) -> tuple[Data | None, Verdict]:
    if bound is None:
        return None, None
    verdict = None
    if not always_fits(bound.dtype, dtype, Cast.ROUND):
        message = misfit_message(name, dtype, Cast.ROUND)
        verdict = require(_is_valid_bound, [bound], ValueError, message, dtype, name == "min")
    if isinstance(bound, jax.Array):
        return bound, verdict
    with np.errstate(all="ignore"):
        return np.array(_in_dtype(bound, dtype)), verdict


def _in_dtype(bound: Any, dtype: np.dtype) -> Any:
    if dtype == jnp.float8_e4m3fn:  # It has no infinity, and would overflow to NaN.
        largest = np.float32(jnp.finfo(dtype).max)
        bound = convert(bound, FLOAT32).clip(-largest, largest)
    return saturate(bound, dtype)


def _is_valid_bound(bound: Any, dtype: np.dtype, is_lower: bool) -> Any:
    """A bound either fits, or lies beyond the dtype's range on the side where it never applies."""
    bound = widened(bound)
    harmless = bound < 0 if is_lower else bound > 0
    if KIND[dtype] <= INTEGER and KIND[bound.dtype] == FLOAT:
        harmless &= namespace(bound).floor(bound) == bound
    return fits(bound, dtype, Cast.ROUND) | harmless


def _are_ordered(low: Any, high: Any, dtype: np.dtype) -> Any:
    return ~(_in_dtype(low, dtype) > _in_dtype(high, dtype))


@kernel("dtype")
def _clamp(
    x: jax.Array, low: jax.Array | None, high: jax.Array | None, dtype: np.dtype
) -> jax.Array:
    require_real(dtype, "x")
    shape = jnp.broadcast_shapes(*(each.shape for each in (x, low, high) if each is not None))
    x = broadcast_as(x, dtype, shape)
    # These are selects because XLA's max can drop NaN on CPU, and turns an inf gradient into NaN.
    for bound, exceeds in ((low, jnp.less), (high, jnp.greater)):
        if bound is not None:
            bound = broadcast_as(_in_dtype(bound, dtype), dtype, shape)
            x = jnp.where(exceeds(x, bound) | (bound != bound), bound, x)
    return x
