"""Evenly spaced values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import Tracer, as_scalar
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import (
    BOOL,
    FLOAT,
    FLOAT32,
    INTEGER,
    KIND,
    as_dtype,
    default_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.errors import ArgumentTypeError, error, show, wrong_type
from jtensor._arguments.host import host_cast, on_host
from jtensor._arguments.placement import build_on
from jtensor._arguments.shapes import (
    as_int,
    index_dtype,
    is_symbolic,
    require_allocatable,
    traced_size,
)
from jtensor._arguments.types import DeviceLike, DTypeLike, Operand, Size
from jtensor._kernels import kernel


def arange(
    start: Operand,
    stop: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> jax.Array:
    r"""Count from ``start`` up to, and never including, ``stop``.

    .. math:: y_i = \mathit{start} + i \cdot \mathit{step} \qquad
        0 \le i < \lceil (\mathit{stop} - \mathit{start}) / \mathit{step} \rceil

    With float arguments, a last value that rounding takes to ``stop`` is left out.

    The result has one axis.

    Args:
        start: The first value; on its own, the end of a range that starts at 0.
        step: The spacing, which may be negative.
        dtype: By default JAX's default integer, or its default float if an argument is a float.
        device: A device, a sharding or a name such as ``"cuda:1"``.

    Raises:
        ValueError: ``step`` is 0, or ``dtype`` cannot hold a value.
        TypeError: An argument is traced, so that the length is unknown.

    Example:
        >>> jt.arange(1, 1.3, 0.1)
        Array([1. , 1.1, 1.2], dtype=float32)
    """
    if stop is None:
        start, stop = 0, start
    bounds = _as_bound(start, "start"), _as_bound(stop, "stop"), _as_bound(step, "step")
    return _arange(*bounds, dtype, device)


def _arange(
    start: Any, stop: Any, step: Any, dtype: DTypeLike | None, device: DeviceLike | None
) -> jax.Array:
    """Each bound is a Python integer or float, or a symbolic size."""
    whole = not any(isinstance(bound, float) for bound in (start, stop, step))
    dtype = default_dtype(INTEGER if whole else FLOAT) if dtype is None else as_dtype(dtype)
    if KIND[dtype] not in (INTEGER, FLOAT):
        raise error(ArgumentTypeError, f"dtype must be an integer or float dtype, got {dtype}")
    if step == 0:
        raise error(ValueError, "step must not be 0")
    if any(map(is_symbolic, (start, stop, step))):
        length = jax.core.max_dim(-((as_int(start, "start") - as_int(stop, "stop")) // step), 0)
        terms: Any = jnp.array([start, as_int(step, "step")])
        return build_on(device, (length,), _integer_range, terms, length, dtype)
    length = _length(start, stop, step, dtype, whole)
    last = start + max(length - 1, 0) * step
    for end in (start, last)[:length]:
        host_cast(np.asarray(end), dtype, "each value")
    if KIND[dtype] == FLOAT:
        terms = _split(start, step if length > 1 else 0, last, working_dtype(dtype))
        return build_on(device, (length,), _float_range, terms, length, dtype)
    if length > 1 and step != int(step):
        raise error(ValueError, f"step must be a whole number for {dtype}, got {step}")
    # Unsigned arithmetic wraps, so it is exact wherever the true value fits.
    bits = 8 * max(dtype.itemsize, 4)
    terms = np.array([int(start) % 2**bits, int(step) % 2**bits], f"uint{bits}")
    return build_on(device, (length,), _integer_range, terms, length, dtype)


def _as_bound(value: Any, name: str) -> Any:
    if is_symbolic(value):
        return value
    if isinstance(value, Tracer):
        raise traced_size(name)
    scalar = as_scalar(value, name)
    if scalar.dtype != object:
        require_real(scalar.dtype, name)
        if KIND[scalar.dtype] == BOOL:
            raise wrong_type(name, "an integer or a float", value)
    number = on_host(scalar, name).item()
    if not abs(number) < 2**1000:
        raise error(ValueError, f"{name} must be finite and below 2**1000, got {show(number)}")
    return number


def _length(start: Any, stop: Any, step: Any, dtype: np.dtype, whole: bool) -> int:
    steps = -((start - stop) // step) if whole else (stop - start) / step
    length = math.ceil(min(max(steps, 0), 2**63))
    require_allocatable((length,), dtype)
    index_dtype(length)
    if whole or length < 2:
        return length
    ends = np.array([start + (length - 1) * step, stop], np.float64)
    with np.errstate(all="ignore"):
        last, end = convert(ends, dtype) if KIND[dtype] == FLOAT else ends
    return length - bool(last >= end if step > 0 else last <= end)


def _split(start: Any, step: Any, last: Any, dtype: np.dtype) -> np.ndarray:
    """Write start and step as sums of short floats, whose products with a position are exact."""
    if dtype != FLOAT32:
        return np.array([start, 0, step, 0, 0, last], dtype)
    host_cast(np.asarray(float(last - start)), dtype, "the range's width")
    start_high, step_high = float(np.float32(start)), _leading_bits(step)
    step_middle = _leading_bits(step - step_high)
    step_low = step - step_high - step_middle
    return np.array([start_high, start - start_high, step_high, step_middle, step_low, last], dtype)


def _leading_bits(value: float) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(math.trunc(fraction * 2**12), exponent - 12)


@kernel("length", "dtype")
def _integer_range(terms: jax.Array, length: Size, dtype: np.dtype) -> jax.Array:
    return convert(terms[0] + lax.iota(terms.dtype, length) * terms[1], dtype)


@kernel("length", "dtype")
def _float_range(terms: jax.Array, length: int, dtype: np.dtype) -> jax.Array:
    start_high, start_low, step_high, step_middle, step_low, last = terms
    position = lax.iota(index_dtype(length), length)
    i = position.astype(terms.dtype)
    values = (start_high + i * step_high) + i * step_middle + (start_low + i * step_low)
    return convert(jnp.where(position == length - 1, last, values), dtype)
