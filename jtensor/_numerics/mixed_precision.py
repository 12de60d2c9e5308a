"""How the fused kernels multiply, and which form of a kernel a backend gets."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import inexact_dtype, promote, require_real, working_dtype
from jtensor._numerics.products import full_precision

Result = TypeVar("Result")


class Multiplier(NamedTuple):
    """Products of operands in ``dtype``, summed in float32 or wider."""

    dtype: np.dtype
    precision: lax.Precision | None

    def __call__(self, axes: str, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.einsum(
            axes,
            x.astype(self.dtype),
            y.astype(self.dtype),
            precision=self.precision,
            preferred_element_type=self.sum_dtype,
        )

    @property
    def sum_dtype(self) -> np.dtype:
        return working_dtype(self.dtype)

    def widened(self) -> "Multiplier":
        return self._replace(dtype=self.sum_dtype)

    def for_cpu(self) -> "Multiplier":
        """Only an accelerator gains from half-precision operands, or needs `full_precision`."""
        return Multiplier(self.sum_dtype, None)


def common_float(**operands: jax.Array) -> np.dtype:
    names = " and ".join(operands)
    dtype = inexact_dtype(promote([each.dtype for each in operands.values()], names))
    require_real(dtype, names)
    return dtype


def multiplier_for(dtype: np.dtype) -> Multiplier:
    if dtype.itemsize == 2:
        return Multiplier(dtype, None)
    return Multiplier(working_dtype(dtype), full_precision())


def per_backend(form: Callable[[bool, Multiplier], Result], multiply: Multiplier) -> Result:
    """Run ``form(on_cpu, multiply)``."""
    return lax.platform_dependent(
        cpu=lambda: form(True, multiply.for_cpu()),
        default=lambda: form(False, multiply),
    )
