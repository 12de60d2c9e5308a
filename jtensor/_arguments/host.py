"""Values on the host: reading them at their own width, and casting them with checks."""

import math
from typing import Any

import jax
import numpy as np

from jtensor._arguments.casts import (
    Cast,
    always_fits,
    convert,
    extremes_fit,
    fits,
    misfit_message,
    number_as_float64,
)
from jtensor._arguments.dtypes import COMPLEX, FLOAT, INTEGER, KIND, available, default_dtype
from jtensor._arguments.errors import ArgumentTypeError, error, show, wrong_type
from jtensor._arguments.foreign import foreign_values, is_flax_variable, is_tensorflow, is_torch
from jtensor._arguments.scalars import NUMBER_TYPES

ARRAY_TYPES = "a JAX, NumPy, PyTorch or TensorFlow array"


def host_array(value: Any, name: str, expected: str = ARRAY_TYPES) -> np.ndarray:
    """Read an array's values at their own width. The result may share memory with it."""
    if isinstance(value, np.ndarray | np.generic):
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise wrong_type(name, ARRAY_TYPES, value, "; pass its .filled() values and a mask")
        array = np.asarray(value)
    elif isinstance(value, jax.Array):
        array = on_host(value, name)
    elif is_torch(value) or is_tensorflow(value):
        array = foreign_values(value, name)
    elif is_flax_variable(value):
        raise wrong_type(name, expected, value, "; add [...] to read its array, as in param[...]")
    else:
        convertible = isinstance(value, list | tuple | range | int | float | complex)
        raise wrong_type(name, expected, value, "; make one with from_data" * convertible)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    require_known_dtype(array.dtype, name)
    return array


def on_host(value: Any, name: str) -> np.ndarray:
    """Fetch a JAX array. What is on the host already passes through."""
    if not isinstance(value, jax.Array):
        return value
    if isinstance(value, jax.core.Tracer):
        raise error(
            TypeError,
            f"{name} must be concrete because this function runs on the host, got a traced "
            "value; call it outside jit, vmap, grad and scan",
        )
    require_known_dtype(value.dtype, name)
    if not (value.is_fully_addressable or value.is_fully_replicated):
        raise error(
            ValueError,
            f"{name} must be readable by this process, got an array that spans several; "
            "use its addressable_shards or jax.experimental.multihost_utils.process_allgather",
        )
    # NumPy hangs or aborts on a buffer whose allocation failed; waiting raises XLA's error.
    return np.asarray(value.block_until_ready())


def require_known_dtype(dtype: Any, name: str) -> None:
    if dtype not in KIND:
        message = f"{name} must hold bool, integer, float or complex values, got dtype {dtype}"
        raise error(ArgumentTypeError, message)


def host_dtype(array: np.ndarray) -> np.dtype:
    """The dtype that host values get when none is asked for."""
    if array.dtype == object:
        return default_dtype(max(NUMBER_TYPES.get(type(each), INTEGER) for each in array.flat))
    return available(array.dtype)


def host_cast(array: np.ndarray, dtype: np.dtype, name: str, cast: Cast = Cast.ROUND) -> np.ndarray:
    """Copy host values into ``dtype``, or name the first that does not fit.

    An object array holds Python numbers that no NumPy dtype holds exactly.
    """
    if array.dtype == dtype:
        return array.copy()
    if array.dtype.kind in "iu" and extremes_fit(array, dtype, cast):
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        if array.dtype == object:
            numbers = [_cast_number(number, dtype, name, cast) for number in array.flat]
            return np.array(numbers, dtype).reshape(array.shape)
        if not always_fits(array.dtype, dtype, cast):
            held = fits(array, dtype, cast)
            if not held.all():
                raise _misfit(array.flat[held.argmin()], dtype, name, cast)
        return np.asarray(convert(array, dtype))


def _cast_number(number: Any, dtype: np.dtype, name: str, cast: Cast) -> np.ndarray:
    array = np.asarray(number)
    if array.dtype != object:
        return host_cast(array, dtype, name, cast)
    if KIND[dtype] in (FLOAT, COMPLEX):
        nearest = np.asarray(number_as_float64(number, dtype))
        if math.isfinite(nearest) and fits(nearest, dtype, cast):
            return convert(nearest, dtype)
    raise _misfit(number, dtype, name, cast)


def _misfit(value: Any, dtype: np.dtype, name: str, cast: Cast) -> Exception:
    return error(ValueError, misfit_message(name, dtype, cast).replace("{0}", show(value)))
