"""Sizes, axes and broadcasting. A size may be one of ``jax.export``'s symbolic dimensions."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jtensor._arguments.arrays import Tracer, as_source
from jtensor._arguments.dtypes import INTEGER, INTEGER_RANGE, KIND, X64_HINT, default_dtype
from jtensor._arguments.errors import called_function, error, show, wrong_type
from jtensor._arguments.host import on_host
from jtensor._arguments.types import Shape, Size

Entry = TypeVar("Entry")

MAX_RANK = 64
# XLA aborts the process when a buffer, with its temporaries, nears 2**63 bytes.
_MAX_BYTES = 2**56
_MAX_INT = 2**63 - 1
_ADVICE_FOR_TRACED = {
    function: advice
    for functions, advice in {
        ("fill", "full", "zeros", "ones", "empty"): "use fill_padded",
        ("pool", "sequence_lengths", "sequence_mask"): "pass the largest that can occur",
        ("arange", "narrow", "top_k"): "take the largest, and hide the rest with sequence_mask",
    }.items()
    for function in functions
}

is_symbolic: Callable[[Any], bool] = jax.export.is_symbolic_dim


def as_int(value: Any, name: str) -> Size:
    if type(value) is not int:
        if is_symbolic(value):
            return value
        value = _read_int(value, name)
    if abs(value) > _MAX_INT:
        raise error(ValueError, f"{name} must be below 2**63 in magnitude, got {show(value)}")
    return value


def _read_int(value: Any, name: str) -> int:
    if isinstance(value, Tracer):
        raise traced_size(name)
    if isinstance(value, int) or hasattr(value, "dtype"):
        array = as_source(value, name)
        if array.ndim == 0 and KIND.get(array.dtype) == INTEGER:
            return int(on_host(array, name))
    raise wrong_type(name, "an integer", value)


def traced_size(name: str) -> Exception:
    message = f"{name} must be known before tracing, got a traced value; mark it static"
    function = called_function().removeprefix("float_")
    if name not in ("axis", "axes", "dim"):
        message += ", or take it from an array's .shape"
        if advice := _ADVICE_FOR_TRACED.get(function):
            message += f"; for one that is only known at run time, {advice}"
    return error(TypeError, message)


def as_size(value: Any, name: str, minimum: int = 0) -> Size:
    size = as_int(value, name)
    if not at_least(size, minimum):
        raise error(ValueError, f"{name} must be at least {minimum}, got {size}")
    return size


def as_ints(values: Any, name: str) -> Shape:
    """Read one integer, or a list or 1-D array of them."""
    if not isinstance(values, tuple | list | range):
        if isinstance(values, Tracer):
            raise traced_size(name)
        if hasattr(values, "as_list") and values.is_fully_defined():  # A TensorShape.
            return tuple(values.as_list())
        if len(getattr(values, "shape", ())) != 1:
            return (as_int(values, name),)
        values = on_host(as_source(values, name), name)
    if len(values[: MAX_RANK + 1]) > MAX_RANK:
        raise error(ValueError, f"{name} must have at most {MAX_RANK} entries, got more")
    return tuple([as_int(value, name) for value in values])


def as_shape(values: Any, name: str) -> Shape:
    if type(values) in (tuple, list) and len(values) <= MAX_RANK:
        for size in values:
            if type(size) is not int or not 0 <= size <= _MAX_INT:
                break
        else:
            return tuple(values)
    shape = as_ints(values, name)
    if not all(at_least(size, 0) for size in shape):
        raise error(ValueError, f"{name} must have no negative size, got {shape}")
    return shape


def as_axis(axis: Any, rank: int, name: str = "axis") -> int:
    if type(axis) is not int:
        axis = _read_int(axis, name)
    if -rank <= axis < rank:
        return axis % rank
    expected = f"from {-rank} to {rank - 1} for rank {rank}" if rank else "absent for a 0-d array"
    raise error(ValueError, f"{name} must be {expected}, got {show(axis)}")


def as_axes(axes: Any, rank: int, name: str = "axis") -> tuple[int, ...]:
    given = as_ints(axes, name)
    normal = tuple(as_axis(axis, rank, name) for axis in given)
    if len(set(normal)) < len(normal):
        raise error(ValueError, f"{name} must not repeat an axis, got {given}")
    return normal


def at_least(size: Size, bound: Size) -> bool:
    try:
        return size >= bound
    except jax.errors.InconclusiveDimensionOperation:
        raise error(
            ValueError,
            f"symbolic sizes must satisfy {size} >= {bound}, which is not known; pass "
            f"constraints=['{size} >= {bound}'] to jax.export.symbolic_shape",
        ) from None


def replace_size(shape: tuple[Entry, ...], axis: int, *sizes: Entry) -> tuple[Entry, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_shape(**shapes: Shape) -> Shape:
    try:
        return jax.lax.broadcast_shapes(*shapes.values())
    except (TypeError, ValueError):
        found = " and ".join(map(str, shapes.values()))
        message = f"{' and '.join(shapes)} must broadcast together, got shapes {found}"
        raise error(ValueError, message) from None


def require_broadcasts_to(shape: Shape, target: Shape, name: str) -> None:
    trailing = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size not in (1, full) for size, full in trailing):
        raise error(ValueError, f"{name} must broadcast to shape {target}, got shape {shape}")


def require_allocatable(shape: Shape, dtype: np.dtype) -> None:
    known = (size for size in shape if not is_symbolic(size) and size)
    if math.prod(known) * dtype.itemsize > _MAX_BYTES:
        message = f"the result must take at most 2**56 bytes, got shape {shape} of {dtype}"
        raise error(ValueError, message)
    if len(shape) > MAX_RANK:
        raise error(ValueError, f"the result must have at most {MAX_RANK} axes, got {len(shape)}")


def index_dtype(size: Size) -> np.dtype:
    """The dtype of positions along an axis, which must hold the axis's size."""
    dtype = default_dtype(INTEGER)
    if not is_symbolic(size) and size > INTEGER_RANGE[dtype][1]:
        raise error(ValueError, f"positions must fit {dtype}, got {size} of them; {X64_HINT}")
    return dtype
