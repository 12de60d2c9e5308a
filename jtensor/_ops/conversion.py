"""Changing an array's dtype, place or link to gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.sharding import Sharding

from jtensor._arguments.arrays import Tracer, as_array, as_template
from jtensor._arguments.casts import Cast, convert
from jtensor._arguments.dtypes import ALWAYS_AVAILABLE, as_dtype
from jtensor._arguments.errors import error
from jtensor._arguments.host import host_array
from jtensor._arguments.placement import as_sharding, place
from jtensor._arguments.types import JAX_ARRAY, ArrayLike, DeviceLike, DTypeLike, Operand
from jtensor._checking.poison import poisoned
from jtensor._checking.storing import require_fits, storable
from jtensor._kernels import kernel


def astype(x: Operand, dtype: DTypeLike) -> jax.Array:
    r"""Convert to another dtype, refusing integers that would wrap.

    .. math:: y_i = \begin{cases} \operatorname{trunc}(x_i) & \text{integer dtype} \\
        x_i \ne 0 & \text{bool} \\ \operatorname{round}(x_i) & \text{float dtype} \end{cases}

    The result has the shape of ``x``. ``dtype`` is a string, or a NumPy, JAX, PyTorch or TensorFlow
    dtype. A narrower float may overflow to infinity. Gradients pass between float dtypes.

    Raises:
        ValueError: A value is NaN or out of range for an integer dtype, or has an imaginary part
            that a real dtype would drop.

    Example:
        >>> jt.astype(jnp.array([2.7, -2.7]), "int8")
        Array([ 2, -2], dtype=int8)
    """
    dtype = as_dtype(dtype)
    if isinstance(x, JAX_ARRAY) and x.dtype in ALWAYS_AVAILABLE:
        # The check comes second, so that it overlaps with the kernel.
        return poisoned(cast(x, dtype), require_fits(x, dtype, "x", Cast.TRUNCATE))
    x, verdict = storable(x, dtype, "x", Cast.TRUNCATE)
    return poisoned(cast(x, dtype), verdict)


def into_data(x: ArrayLike) -> np.ndarray:
    r"""Copy an array to the host, as a NumPy array that you may write to.

    The result has the shape and dtype of ``x``, even a 64-bit one.

    Raises:
        TypeError: ``x`` is traced.

    Example:
        >>> jt.into_data(jnp.arange(3))
        array([0, 1, 2], dtype=int32)
    """
    return host_array(x, "x").copy()


def to_device(x: ArrayLike, device: DeviceLike) -> jax.Array:
    r"""Copy an array to a device or a sharding. Under a trace this is a sharding constraint.

    The result has the shape and dtype of ``x``, and gradients pass through. ``device`` may be a
    name such as ``"cuda:1"``.

    Raises:
        ValueError: The device is absent, or a size does not divide over the mesh.

    Example:
        >>> jt.device_of(jt.to_device(jnp.ones(2), "cpu")).platform
        'cpu'
    """
    x = as_array(x, "x")
    if getattr(x, "weak_type", False):
        x = cast(x, x.dtype)
    return place(x, as_sharding(device, x.shape))


def device_of(x: ArrayLike) -> jax.Device | Sharding:
    r"""Say where an array is: its ``jax.Device``, or its ``Sharding`` if it spans several.

    Another framework's array is on the device that jtensor would copy it to.

    Raises:
        TypeError: ``x`` is traced.

    Example:
        >>> jt.device_of(jt.zeros(2, device="cpu")).platform
        'cpu'
    """
    x = as_template(x, "x")
    if isinstance(x, Tracer):
        raise error(
            TypeError,
            "x must be concrete, got a traced value, which has no device yet; "
            "zeros_like and full_like inherit placement under a trace",
        )
    if isinstance(x, jax.Array):
        return x.device
    with jax.ensure_compile_time_eval():
        return jax.device_put(False).device


def detach(x: ArrayLike) -> jax.Array:
    r"""Copy an array's values without its gradient.

    .. math:: y_i = x_i \qquad \partial y_i / \partial x_j = 0

    The result has the shape and dtype of ``x``.

    Example:
        >>> jax.grad(lambda x: x * jt.detach(x))(3.0).item()
        3.0
    """
    return _detach(as_array(x, "x"))


@kernel("dtype")
def cast(x: jax.Array, dtype: np.dtype) -> jax.Array:
    return convert(x, dtype)


@kernel()
def _detach(x: jax.Array) -> jax.Array:
    return lax.stop_gradient(x)


@jax.custom_jvp
def _has_tangent(x: jax.Array) -> jax.Array:
    return jnp.array(False)


def _has_tangent_jvp(_primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    return jnp.array(not isinstance(tangents[0], SymbolicZero)), np.zeros((), jax.dtypes.float0)


_has_tangent.defjvp(_has_tangent_jvp, symbolic_zeros=True)


@kernel()
def is_differentiated(x: jax.Array) -> jax.Array:
    """Decided when JAX differentiates, not when it traces, so it is right under grad(jit(f))."""
    return _has_tangent(x)
