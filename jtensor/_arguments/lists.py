"""Nested Python lists as arrays, with every number kept exact."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import NUMBER_OR_ARRAY, Tracer, as_source
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import COMPLEX, FLOAT, INTEGER, KIND
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.host import host_cast, host_dtype, on_host
from jtensor._arguments.scalars import NUMBER_TYPES, arithmetic_dtype
from jtensor._arguments.shapes import MAX_RANK
from jtensor._arguments.types import JAX_ARRAY

_INT32 = np.dtype("int32")
LIST_TYPES = (list, tuple, range)
_TEXT_TYPES = (str, bytes, bytearray)
# Lists that share their rows can describe more elements than any memory holds.
_MAX_ELEMENTS = 2**28


def as_data(value: Any, name: str, depth: int = 0) -> Any:
    """Read an array, a number or nested lists. Host values keep their width and are not copied."""
    if not isinstance(value, LIST_TYPES):
        if not is_list_like(value):
            return as_source(value, name, f"a list, {NUMBER_OR_ARRAY}")
        value = as_list(value, name)
    shape = _leading_shape(value, name, depth)
    items: Sequence[Any] = value
    for axis, size in enumerate(shape[1:], 1):
        if not all(isinstance(item, LIST_TYPES) for item in items):
            shape = shape[:axis]
            break
        for item in items:
            if len(item) != size:
                raise _ragged(name, f"lengths {size} and {len(item)} on axis {axis}")
        items = list(itertools.chain.from_iterable(items))
    types = set(map(type, items))
    if types <= NUMBER_TYPES.keys():
        return _numbers(items, types).reshape(shape)
    stacked = _stack(items, name, depth + len(shape))
    return stacked.reshape(*shape, *stacked.shape[1:])


def as_integers(value: Any, name: str) -> Any:
    """As `as_data`, for indices and lengths. An empty list counts as integers."""
    if isinstance(value, JAX_ARRAY) and value.dtype is _INT32:
        return value
    data = as_data(value, name)
    if KIND.get(data.dtype) == INTEGER:
        return data
    if data.size == 0 and is_list_like(value):
        return np.zeros(data.shape, np.int32)
    dtype = host_dtype(data) if data.dtype == object else data.dtype
    if KIND[dtype] != INTEGER:
        raise error(ArgumentTypeError, f"{name} must be integers, got {dtype}")
    return data


def is_list_like(value: Any) -> bool:
    """True for lists, and for their like such as a dataset or its column. Arrays are not."""
    if hasattr(value, "dtype") or hasattr(value, "keys") or isinstance(value, _TEXT_TYPES):
        return False
    return isinstance(value, Sized) and hasattr(value, "__getitem__")


def as_list(items: Any, name: str) -> list[Any]:
    if (count := len(items)) > _MAX_ELEMENTS:  # Such as a dataset that repeats for ever.
        raise error(ValueError, f"{name} must have at most {_MAX_ELEMENTS} entries, got {count}")
    return list(iterate(items))


def iterate(items: Any) -> Iterator[Any]:
    """As ``iter``, but what has a length and no ``__iter__`` is read by index.

    Python would read such an object up to its first IndexError, which a PyTorch dataset may raise
    too early or never.
    """
    if isinstance(items, Iterable) or not isinstance(items, Sized):
        return iter(items)

    def item(index: int) -> Any:
        try:
            return items[index]  # type: ignore[index]
        except StopIteration as stop:
            raise RuntimeError(f"item {index} raised StopIteration") from stop

    return map(item, range(len(items)))


def _leading_shape(value: Any, name: str, depth: int) -> list[int]:
    shape: list[int] = []
    while isinstance(value, LIST_TYPES):
        shape.append(len(value[: _MAX_ELEMENTS + 1]) if type(value) is range else len(value))
        if depth + len(shape) > MAX_RANK:
            raise error(ValueError, f"{name} must nest at most {MAX_RANK} lists deep, got more")
        value = value[0] if value else None
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        message = f"{name} must have at most {_MAX_ELEMENTS} elements as a list, got more"
        raise error(ValueError, f"{message}; pass an array")
    return shape


def _ragged(name: str, found: str) -> Exception:
    message = f"{name} must be rectangular, got {found}; batch ragged data with pad_stack or pack"
    return error(ValueError, message)


def _numbers(numbers: Sequence[Any], types: set[type]) -> np.ndarray:
    array = np.array(numbers)
    inexact = KIND.get(array.dtype, INTEGER) >= FLOAT
    # Among floats, a large integer would be rounded before anything could check it.
    if inexact and int in types and any(type(n) is int and abs(n) > 2**24 for n in numbers):
        return np.array(numbers, object)
    return array


def _stack(items: Sequence[Any], name: str, depth: int) -> Any:
    parts = [as_data(item, name, depth) for item in items]
    for part in parts:
        if part.shape != parts[0].shape:
            raise _ragged(name, f"items of shapes {parts[0].shape} and {part.shape}")
    if any(isinstance(part, Tracer) for part in parts):
        return _stack_traced(items, parts, name)
    parts = [on_host(part, name) for part in parts]
    dtypes = {part.dtype for part in parts}
    if len(dtypes) == 1:
        return np.array(parts)
    if all(FLOAT <= KIND.get(dtype, INTEGER) < COMPLEX for dtype in dtypes):
        return np.array([np.asarray(part, np.float64) for part in parts])
    return as_data([part.tolist() for part in parts], name)


def _stack_traced(items: Sequence[Any], parts: list[Any], name: str) -> Any:
    parts = [p if isinstance(p, jax.Array) else host_cast(p, host_dtype(p), name) for p in parts]
    # Python numbers take the arrays' dtype; a traced integer keeps its own, and so cannot wrap.
    operands = [
        item if type(item) in NUMBER_TYPES else jax.ShapeDtypeStruct((), part.dtype)
        for item, part in zip(items, parts, strict=True)
    ]
    dtype = arithmetic_dtype(operands, name)
    return jnp.stack(
        [
            convert(p, dtype) if isinstance(p, jax.Array) else host_cast(p, dtype, name)
            for p in parts
        ]
    )
