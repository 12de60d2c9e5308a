"""Which dtypes exist, how they are named, and how they combine."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.foreign import foreign_dtype_name
from jtensor._arguments.types import DTypeLike

BOOL, INTEGER, FLOAT, COMPLEX = range(4)
KIND: dict[np.dtype, int] = {
    jnp.dtype(name): kind
    for kind, names in {
        BOOL: "bool",
        INTEGER: "int8 int16 int32 int64 uint8 uint16 uint32 uint64",
        FLOAT: "float8_e4m3fn float8_e5m2 bfloat16 float16 float32 float64",
        COMPLEX: "complex64 complex128",
    }.items()
    for name in names.split()
}
INTEGER_RANGE: dict[np.dtype, tuple[int, int]] = {
    dtype: (0, 1) if kind == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    for dtype, kind in KIND.items()
    if kind <= INTEGER
}
FLOAT32 = np.dtype("float32")
NARROW_FLOATS = frozenset(d for d, kind in KIND.items() if kind == FLOAT and d.itemsize < 4)
_NARROWED = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in [
        ("int64", "int32"),
        ("uint64", "uint32"),
        ("float64", "float32"),
        ("complex128", "complex64"),
    ]
}
ALWAYS_AVAILABLE = frozenset(KIND.keys() - _NARROWED.keys())
_WIDEST = tuple(map(np.dtype, ("bool", "int64", "float64", "complex128")))
_DEFAULTS = tuple(_NARROWED.get(dtype, dtype) for dtype in _WIDEST)
_PYTHON_KINDS = {"bool": BOOL, "int": INTEGER, "float": FLOAT, "complex": COMPLEX}
_BY_NAME: dict[object, np.dtype] = {
    key: dtype for dtype in ALWAYS_AVAILABLE for key in (dtype, dtype.name, dtype.type)
}
X64_HINT = "for 64 bits call jax.config.update('jax_enable_x64', True)"


def available(dtype: np.dtype) -> np.dtype:
    """The dtype itself, or its 32-bit counterpart when x64 is off."""
    return dtype if dtype in ALWAYS_AVAILABLE or jax.enable_x64.value else _NARROWED[dtype]


def default_dtype(kind: int) -> np.dtype:
    return (_WIDEST if jax.enable_x64.value else _DEFAULTS)[kind]


def parse_dtype(dtype: DTypeLike, name: str = "dtype") -> np.dtype:
    """Read any framework's way to name a dtype, whatever the x64 setting."""
    description = foreign_dtype_name(dtype) or dtype
    if isinstance(description, str | type | np.dtype):
        try:
            parsed = jnp.dtype(description).newbyteorder("=")
        except (TypeError, ValueError, SyntaxError):
            parsed = None
        if parsed in KIND:
            return np.dtype(parsed.name)
    raise error(
        ArgumentTypeError,
        f"{name} must be a bool, integer, float or complex dtype such as 'float32', "
        f"got {show(dtype)}",
    )


def as_dtype(dtype: DTypeLike) -> np.dtype:
    """Read a ``dtype=`` argument. Python's number types mean JAX's defaults."""
    if isinstance(dtype, (str, type, np.dtype)) and (known := _BY_NAME.get(dtype)) is not None:
        return known
    word = dtype.__name__ if isinstance(dtype, type) else dtype
    if isinstance(word, str) and word in _PYTHON_KINDS:
        return default_dtype(_PYTHON_KINDS[word])
    parsed = parse_dtype(dtype)
    if available(parsed) != parsed:
        raise error(
            ArgumentTypeError,
            f"dtype must be at most 32 bits wide while x64 is off, got {parsed}; "
            f"use {available(parsed)}, or {X64_HINT}",
        )
    return parsed


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype that arithmetic runs in: half precision is only storage."""
    return FLOAT32 if dtype in NARROW_FLOATS else dtype


def inexact_dtype(dtype: np.dtype) -> np.dtype:
    if KIND[dtype] >= FLOAT:
        return dtype
    return _WIDEST[FLOAT] if dtype.itemsize == 8 else FLOAT32


def sum_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of a sum: small integers widen, as in NumPy."""
    if KIND[dtype] >= FLOAT:
        return dtype
    return available(np.dtype("uint64" if dtype.kind == "u" else "int64"))


def promote(dtypes: Iterable[np.dtype], name: str) -> np.dtype:
    """JAX's common type of strongly typed operands, refused where JAX would wrap."""
    distinct = sorted(set(dtypes), key=lambda dtype: (-KIND[dtype], dtype.name))
    result = distinct[0]
    for dtype in distinct[1:]:
        if KIND[dtype] == BOOL:
            continue
        pair = f"{name} must have a common dtype, got {result} and {dtype}"
        try:
            common = np.dtype(jnp.promote_types(result, dtype))
        except ValueError:
            message = f"{pair}, which JAX's promotion setting does not mix; cast one with astype"
            raise error(ArgumentTypeError, message) from None
        if KIND[result] == INTEGER:
            common = np.promote_types(result, dtype)
            if available(common) != common:
                raise error(ArgumentTypeError, f"{pair}; cast one with astype, or {X64_HINT}")
        result = available(common)
    return result


def require_real(dtype: np.dtype, name: str) -> None:
    if KIND[dtype] == COMPLEX:
        raise error(ArgumentTypeError, f"{name} must be real, got {dtype}")
