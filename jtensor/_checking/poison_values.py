"""The poison of each dtype, and putting it in the elements that failed a check."""

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.dtypes import COMPLEX, FLOAT, INTEGER_RANGE, KIND
from jtensor._arguments.placement import in_working_memory
from jtensor._kernels import kernel


def poison_value(dtype: np.dtype) -> np.ndarray:
    if KIND[dtype] >= FLOAT:
        return np.array(complex(np.nan, np.nan) if KIND[dtype] == COMPLEX else np.nan, dtype)
    smallest, largest = INTEGER_RANGE[dtype]
    return np.array(smallest or largest, dtype)


def _factor(passed: jax.Array, dtype: np.dtype) -> jax.Array:
    return jnp.where(passed, np.ones((), dtype), poison_value(dtype))


def select(result: jax.Array, passed: jax.Array) -> jax.Array:
    return jnp.where(passed, result, poison_value(result.dtype))


# A select alone would leave the gradient finite, and a product alone would flush subnormals.
_select_with_gradient = jax.custom_jvp(select)
_select_with_gradient.defjvps(lambda t, _out, _result, passed: t * _factor(passed, t.dtype), None)


@kernel()
@in_working_memory
def poison_elements(result: jax.Array, passed: jax.Array) -> jax.Array:
    choose = _select_with_gradient if KIND[result.dtype] >= FLOAT else select
    return choose(result, jnp.broadcast_to(passed, result.shape))
