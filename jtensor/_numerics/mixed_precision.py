"""The dtypes and the precision of the products in attention and the losses."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import inexact_dtype, promote, require_real, working_dtype
from jtensor._arguments.errors import error, show

Result = TypeVar("Result")


class Multiplier(NamedTuple):
    """Products of operands in ``dtype``, summed in float32 or wider."""

    dtype: np.dtype
    precision: lax.PrecisionLike
    """What the user asked for. None gives full-width floats their full precision."""

    def __call__(self, axes: str, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.einsum(
            axes,
            x.astype(self.dtype),
            y.astype(self.dtype),
            precision=self._settled(),
            preferred_element_type=self.sum_dtype,
        )

    @property
    def sum_dtype(self) -> np.dtype:
        return working_dtype(self.dtype)

    def widened(self) -> "Multiplier":
        return Multiplier(self.sum_dtype, self._settled())

    def _settled(self) -> lax.PrecisionLike:
        """Never None, which would follow the default of wherever the backward pass is traced."""
        unasked = lax.Precision.DEFAULT if self.dtype.itemsize == 2 else lax.Precision.HIGHEST
        return unasked if self.precision is None else self.precision

    def for_cpu(self) -> "Multiplier":
        """A CPU has fast products of bfloat16, but not of float16.

        It gives full precision unasked, and asking makes JAX 0.12's products with a vector up to
        20 times slower.
        """
        dtype = self.dtype if self.dtype == jnp.bfloat16 else self.sum_dtype
        return Multiplier(
            dtype, lax.Precision.DEFAULT if self.precision is None else self.precision
        )


def as_precision(precision: lax.PrecisionLike) -> lax.PrecisionLike:
    """Read ``precision`` as ``jax.numpy`` does, in a form that can be a static argument."""
    if precision is None:
        return None
    precision = tuple(precision) if isinstance(precision, list) else precision
    vector = jax.ShapeDtypeStruct((1,), np.float32)
    try:
        hash(precision)
        jax.eval_shape(lambda x: lax.dot(x, x, precision=precision), vector)
    except (TypeError, ValueError):
        message = f"precision must be one that jax.numpy.matmul takes, got {show(precision)}"
        raise error(ValueError, message) from None
    return precision


def common_float(**operands: jax.Array) -> np.dtype:
    names = " and ".join(operands)
    dtype = inexact_dtype(promote([each.dtype for each in operands.values()], names))
    require_real(dtype, names)
    return dtype


def multiplier_for(dtype: np.dtype, precision: lax.PrecisionLike = None) -> Multiplier:
    """Settle the precision now, so that the backward pass gets the same."""
    asked = jax.default_matmul_precision.value if precision is None else precision
    return Multiplier(dtype if dtype.itemsize == 2 else working_dtype(dtype), asked)


def per_backend(form: Callable[[bool, Multiplier], Result], multiply: Multiplier) -> Result:
    """Run ``form(on_cpu, multiply)``."""
    return lax.platform_dependent(
        cpu=lambda: form(True, multiply.for_cpu()),
        default=lambda: form(False, multiply),
    )
