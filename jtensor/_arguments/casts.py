"""Which values a dtype can hold, and conversion that rounds only once.

Each function serves NumPy and JAX arrays alike, so the host and the device agree.
"""

import enum
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT,
    FLOAT32,
    INTEGER,
    INTEGER_RANGE,
    KIND,
    NARROW_FLOATS,
    X64_HINT,
    working_dtype,
)
from jtensor._arguments.rounding import keep_rounding
from jtensor._arguments.views import surely_within


class Cast(enum.StrEnum):
    """What a conversion may do to a value. None may wrap an integer."""

    ROUND = "floats round to nearest and must not overflow"
    MOVE = "as ROUND, and an integer that becomes a float must stay exact"
    TRUNCATE = "floats truncate to integers, and may overflow in a narrower float"


def namespace(values: Any) -> Any:
    return jnp if isinstance(values, jax.Array) else np


def widened(values: Any) -> Any:
    return values.astype(FLOAT32) if values.dtype in NARROW_FLOATS else values


def _real_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(jnp.finfo(dtype).dtype) if KIND[dtype] == COMPLEX else dtype


def _overflow_threshold(dtype: np.dtype) -> int:
    """The smallest magnitude that rounds past the dtype's largest finite value."""
    info = jnp.finfo(dtype)
    return int(float(info.max)) + 2 ** (info.maxexp - info.nmant - 2)


def _has_infinity(dtype: np.dtype) -> bool:
    return dtype != jnp.float8_e4m3fn


@functools.cache
def always_fits(source: np.dtype, target: np.dtype, cast: Cast) -> bool:
    if source == target or KIND[source] == BOOL:
        return True
    if KIND[target] == BOOL:
        return cast is Cast.TRUNCATE
    if KIND[source] == COMPLEX and KIND[target] != COMPLEX:
        return False
    if KIND[target] == INTEGER:
        return KIND[source] == INTEGER and bool(np.can_cast(source, target))
    if cast is Cast.TRUNCATE:
        return True
    if KIND[source] >= FLOAT:
        return _overflow_threshold(source) <= _overflow_threshold(target)
    largest = INTEGER_RANGE[source][1]
    if cast is Cast.MOVE:
        return largest < 2 ** (jnp.finfo(target).nmant + 1)
    return largest < _overflow_threshold(target)


def integer_bounds(source: np.dtype, low: int, high: int) -> tuple[Any, Any]:
    """The outermost values of ``source`` within ``[low, high]``, a range that includes 0."""
    if KIND[source] <= INTEGER:
        smallest, largest = INTEGER_RANGE[source]
        return source.type(max(low, smallest)), source.type(min(high, largest))
    spare_bits = max(high.bit_length() - jnp.finfo(source).nmant - 1, 0)
    return source.type(low), source.type(high >> spare_bits << spare_bits)


@functools.cache
def _integer_limits(source: np.dtype, target: np.dtype, cast: Cast) -> tuple[Any, Any]:
    """The outermost values of ``source`` that the cast takes into the range of ``target``."""
    # By name, because NumPy's longlong equals int64, but JAX refuses its scalars.
    source = working_dtype(np.dtype(source.name))
    smallest, largest = INTEGER_RANGE[target]
    low, high = integer_bounds(source, smallest, largest)
    if cast is not Cast.TRUNCATE or KIND[source] != FLOAT:
        return low, high
    # Truncation also accepts fractions up to, but not including, the next whole numbers.
    below, above = (
        np.nextafter(source.type(n), source.type(0)) for n in (smallest - 1, largest + 1)
    )
    return min(low, below), max(high, above)


def extremes_fit(values: Any, dtype: np.dtype, cast: Cast) -> bool:
    """True if the least and the greatest value show that an integer dtype holds them all.

    NumPy finds those of an array on a CPU in a third of the time that XLA needs to test each.
    """
    kind = KIND[source := values.dtype]
    if KIND[dtype] == INTEGER and (kind == INTEGER or (kind == FLOAT and cast is Cast.TRUNCATE)):
        low, high = _integer_limits(source, dtype, cast)
        return surely_within(values, low, high)
    return False


def fits(values: Any, dtype: np.dtype, cast: Cast) -> Any:
    """For each element, whether ``dtype`` can hold it."""
    xp = namespace(values)
    values = widened(values)
    source = values.dtype
    if always_fits(source, dtype, cast):
        return xp.ones_like(values, bool)
    if KIND[source] == COMPLEX:
        part = _real_dtype(dtype)
        imaginary = fits(values.imag, part, cast) if part != dtype else values.imag == 0
        return fits(values.real, part, cast) & imaginary
    if KIND[dtype] <= INTEGER:
        low, high = _integer_limits(source, dtype, cast)
        in_range = (values >= low) & (values <= high)
        if cast is Cast.TRUNCATE or KIND[source] != FLOAT:
            return in_range
        return in_range & (xp.floor(values) == values)
    threshold = _overflow_threshold(dtype)
    if KIND[source] == FLOAT:
        overflows = xp.abs(values) >= source.type(threshold)
        return ~(overflows & xp.isfinite(values)) if _has_infinity(dtype) else ~overflows
    low, high = integer_bounds(source, 1 - threshold, threshold - 1)
    in_range = (values >= low) & (values <= high)
    precision = jnp.finfo(dtype).nmant + 1
    if cast is Cast.ROUND or precision >= 8 * source.itemsize:
        return in_range
    magnitude = xp.abs(values).astype(f"uint{8 * source.itemsize}")
    lowest_bit = magnitude & (~magnitude + 1)
    return in_range & ((magnitude >> precision < lowest_bit) | (magnitude == 0))


def misfit_message(name: str, dtype: np.dtype, cast: Cast) -> str:
    """Say why a value was refused. ``{0}`` stands for the value."""
    if KIND[dtype] <= INTEGER:
        low, high = INTEGER_RANGE[dtype]
        limit, hint = f"whole numbers from {low} to {high}", "use a dtype that holds it"
    else:
        info = jnp.finfo(dtype)
        limit = f"{'real ' if KIND[dtype] == FLOAT else ''}magnitudes up to {float(info.max):g}"
        hint = "use a wider dtype or, for masking, -inf or where="
        if cast is Cast.MOVE:
            limit += f", integers exactly up to {2 ** (info.nmant + 1)}"
            hint = "use a wider dtype, or round on purpose with astype"
    if dtype.name in ("int32", "uint32", "float32", "complex64") and not jax.enable_x64.value:
        hint += f"; {X64_HINT}"
    return f"{name} must fit {dtype} ({limit}), got {{0}}; {hint}"


def _with_sticky_bit(bits: Any, position: int) -> Any:
    """Round to odd: clear the bits below ``position`` and record whether any was set."""
    low = bits.dtype.type(2**position - 1)
    return (bits | ((bits & low) + low)) & ~low


def _odd_float32(values: Any) -> Any:
    """A float32 that rounds to any narrower float as the wide value itself would."""
    xp = namespace(values)
    if KIND[values.dtype] == FLOAT:
        # This works on float32's bits, since TPUs refuse 64-bit bitcasts.
        nearest = values.astype(FLOAT32)
        nearest = keep_rounding(nearest) if xp is jnp else nearest
        back = nearest.astype(values.dtype)
        truncated = nearest.view("uint32") - (xp.abs(back) > xp.abs(values)).astype("uint32")
        return (truncated | (back != values).astype("uint32")).view(FLOAT32)
    for size in range(24, 8 * values.dtype.itemsize, 14):
        low, high = integer_bounds(values.dtype, -(2**size), 2**size)
        large = (values < low) | (values > high)
        values = xp.where(large, _with_sticky_bit(values, size - 10), values)
    return values.astype(FLOAT32)


_differentiable_odd_float32 = jax.custom_jvp(_odd_float32)
_differentiable_odd_float32.defjvps(lambda tangent, _result, _values: tangent.astype(FLOAT32))


def convert(values: Any, dtype: np.dtype) -> Any:
    """Convert with one rounding. Elements that do not fit become unspecified values."""
    source = values.dtype
    if source == dtype:
        return values
    if KIND[dtype] == BOOL:
        return values != 0
    if KIND[source] == COMPLEX and KIND[dtype] != COMPLEX:
        return convert(values.real, dtype)
    if dtype in NARROW_FLOATS and working_dtype(source) != FLOAT32:
        on_device = isinstance(values, jax.Array) and KIND[source] == FLOAT
        values = _differentiable_odd_float32(values) if on_device else _odd_float32(values)
    converted = widened(values).astype(dtype)
    rounds = dtype in NARROW_FLOATS or (
        dtype == FLOAT32 and KIND[source] == FLOAT and source.itemsize == 8
    )
    return keep_rounding(converted) if rounds and isinstance(values, jax.Array) else converted


def saturate(values: Any, dtype: np.dtype) -> Any:
    """Convert whole numbers, sending those beyond the dtype's range to its nearer end."""
    if KIND[dtype] >= FLOAT or always_fits(values.dtype, dtype, Cast.ROUND):
        return convert(values, dtype)
    xp = namespace(values)
    values = widened(values)
    smallest, largest = INTEGER_RANGE[dtype]
    low, high = integer_bounds(values.dtype, smallest, largest)
    return xp.where(values > high, dtype.type(largest), xp.clip(values, low, high).astype(dtype))


def number_as_float64(number: int | float, dtype: np.dtype) -> float:
    """A float64 that rounds to ``dtype`` as ``number`` would, however large an integer it is."""
    if isinstance(number, int) and jnp.finfo(dtype).bits < 64:
        spare_bits = max(number.bit_length() - 52, 0)
        number = (number >> spare_bits | bool(number % 2**spare_bits)) << spare_bits
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf
