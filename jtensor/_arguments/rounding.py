"""Keeps XLA from deleting a conversion to a narrower float and back, as it does off CPU.

This is a primitive so that each backend lowers it in its own way, and CPU pays nothing.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def keep_rounding(rounded: jax.Array) -> jax.Array:
    """Return the same values, which whatever reads them next will really see."""
    return _keep.bind(rounded)


def _opaque_identity(rounded: jax.Array) -> jax.Array:
    if rounded.dtype.itemsize == 1:
        return lax.optimization_barrier(rounded)
    # Unlike a barrier this fuses. With float16's own 5 exponent bits it could flush subnormals.
    return lax.reduce_precision(rounded, 8, jnp.finfo(rounded.dtype).nmant)


_keep = Primitive("jtensor_keep_rounding")
_keep.def_impl(lambda rounded: rounded)
_keep.def_abstract_eval(lambda rounded: rounded)
ad.deflinear2(_keep, lambda cotangent, _rounded: [cotangent])
batching.fancy_primitive_batchers[_keep] = lambda _axis, args, dims: (_keep.bind(*args), dims[0])
mlir.register_lowering(_keep, mlir.lower_fun(_opaque_identity, multiple_results=False))
mlir.register_lowering(_keep, lambda _context, rounded: [rounded], platform="cpu")
