"""Values on their way into an array of a given dtype."""

from typing import Any

import jax
import numpy as np

from jtensor._arguments.arrays import as_array, as_scalar, as_source
from jtensor._arguments.casts import Cast, always_fits, extremes_fit, fits, misfit_message
from jtensor._arguments.constants import plain_scalar
from jtensor._arguments.dtypes import FLOAT, INTEGER, KIND
from jtensor._arguments.errors import ArgumentTypeError, error
from jtensor._arguments.host import host_cast
from jtensor._arguments.scalars import is_number, is_weak_scalar
from jtensor._arguments.types import JAX_ARRAY, Data
from jtensor._checking.require import Verdict, require


def storable(
    value: Any, dtype: np.dtype, name: str, cast: Cast = Cast.ROUND
) -> tuple[Data, Verdict]:
    """Check that ``dtype`` can hold a number or array.

    Host values come back converted. A JAX array comes back as it is, for the kernel to `convert`.
    """
    if (plain := plain_scalar(value, dtype)) is not None:
        return plain, None
    source: Any = as_source(value, name)
    if isinstance(source, JAX_ARRAY):
        return source, require_fits(source, dtype, name, cast)
    return host_cast(source, dtype, name, cast), None


def require_fits(array: jax.Array, dtype: np.dtype, name: str, cast: Cast) -> Verdict:
    if always_fits(array.dtype, dtype, cast) or extremes_fit(array, dtype, cast):
        return None
    return require(fits, [array], ValueError, misfit_message(name, dtype, cast), dtype, cast)


def storable_scalar(value: Any, dtype: np.dtype, name: str) -> tuple[Data, Verdict]:
    """As `storable`, for a fill or pad value."""
    if (plain := plain_scalar(value, dtype)) is not None:
        return plain, None
    return storable(value if is_number(value) else as_scalar(value, name), dtype, name)


def movable(
    values: Any, dtype: np.dtype, name: str, mask: Data | None = None, selects: bool = True
) -> tuple[Data, Verdict]:
    """As `storable`, for values that must arrive unchanged: no integer may be rounded.

    With a mask, only the values at which it equals ``selects`` are checked.
    """
    if isinstance(values, JAX_ARRAY) and values.dtype == dtype:
        return values, None
    if is_number(values) or is_weak_scalar(values):
        return storable(values, dtype, name)
    source = as_source(values, name)
    if source.ndim and KIND[source.dtype] >= FLOAT and KIND[dtype] <= INTEGER:
        raise error(
            ArgumentTypeError,
            f"{name} must be integers to go into {dtype}, got {source.dtype}; "
            "convert on purpose with astype",
        )
    if mask is None or always_fits(source.dtype, dtype, Cast.MOVE):
        return storable(source, dtype, name, Cast.MOVE)
    source = as_array(source, name)
    message = misfit_message(name, dtype, Cast.MOVE)
    return source, require(_fits_where, [source, mask], ValueError, message, dtype, selects)


def _fits_where(values: Any, mask: Any, dtype: np.dtype, selects: bool) -> Any:
    return fits(values, dtype, Cast.MOVE) | (mask != selects)
