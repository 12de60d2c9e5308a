"""Fills whose shape comes from data."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.dtypes import as_dtype
from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.lists import as_integers
from jtensor._arguments.shapes import as_shape, index_dtype
from jtensor._arguments.types import DeviceLike, DTypeLike, Integers, IntsLike, Operand, Shape
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.poison import poisoned
from jtensor._checking.storing import storable_scalar
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import broadcast_as
from jtensor._ops.creation import filled, value_dtype
from jtensor._placing import build_on


def fill(
    dims: IntsLike, value: Operand, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> jax.Array:
    r"""Make an array of shape ``dims`` from one scalar, which is all that the program stores.

    .. math:: y_{i_1, \ldots, i_n} = \mathit{value} \qquad 0 \le i_k < \mathit{dims}_k

    Args:
        dims: A 1-D integer list or array: concrete values, or other arrays' sizes under ``jit``.
        value: A scalar, which may be traced.
        dtype: The result's dtype; by default the value's.
        device: A device, a sharding or a name such as ``"cuda:1"``.

    Raises:
        TypeError: ``dims`` is traced. Use :func:`fill_padded`.
        ValueError: ``dims`` is not 1-D, ``value`` is not a scalar, or ``dtype`` cannot hold it.

    Gradient:
        ``value`` gets the sum of the result's gradient.

    Example:
        >>> jt.fill([2, 3], 9)
        Array([[9, 9, 9],
               [9, 9, 9]], dtype=int32)
    """
    if type(dims) not in (tuple, list) and (type(dims) is int or getattr(dims, "ndim", 1) != 1):
        raise error(ArgumentTypeError, f"dims must be a 1-D list or array, got {show(dims)}")
    shape = as_shape(dims, "dims")
    dtype = value_dtype(value, "value") if dtype is None else as_dtype(dtype)
    value, verdict = storable_scalar(value, dtype, "value")
    return poisoned(build_on(device, shape, filled, value, shape, dtype), verdict)


def fill_padded(
    dims: Integers, value: Operand, max_shape: IntsLike, pad_value: Operand = 0
) -> tuple[jax.Array, jax.Array]:
    r"""Fill a corner whose size is only known at run time, inside an array of static shape.

    .. math:: m_{i_1, \ldots, i_n} = \bigwedge_k i_k < \mathit{dims}_k \qquad
        y_i = \begin{cases} \mathit{value} & m_i \\ \mathit{pad\_value} & \text{otherwise}
        \end{cases}

    Returns the data, in ``value``'s dtype, and the corner's bool mask. Both have ``max_shape``.

    Args:
        dims: The corner's shape, a 1-D integer list or array that may be traced.
        value: The scalar inside the corner. It sets the dtype.
        pad_value: The scalar outside the corner.

    Raises:
        ValueError: ``dims`` leaves ``max_shape``, or the dtype cannot hold ``pad_value``.

    Gradient:
        Each scalar gets the sum of the gradient over the elements that hold it.

    Example:
        >>> data, mask = jax.jit(lambda dims: jt.fill_padded(dims, 9, (4,)))(jnp.array([3]))
        >>> data
        Array([9, 9, 9, 0], dtype=int32)
    """
    shape = as_shape(max_shape, "max_shape")
    dims = as_integers(dims, "dims")
    if dims.shape != (len(shape),):
        message = f"dims must have one size for each axis of max_shape {shape}"
        raise error(ValueError, f"{message}, got an array of shape {dims.shape}")
    dtype = value_dtype(value, "value")
    value, value_fits = storable_scalar(value, dtype, "value")
    pad_value, pad_fits = storable_scalar(pad_value, dtype, "pad_value")
    data, mask = _fill_padded(index_input(dims), value, pad_value, shape, dtype)
    limits = np.array(shape, int) if all(type(size) is int for size in shape) else jnp.array(shape)
    inside = require_at_most(dims, limits, "dims", "max_shape")
    inside = None if inside is None else inside.all()
    return poisoned(data, inside, value_fits, pad_fits), poisoned(mask, inside)


@kernel("shape", "dtype", layout=lambda *_: [])
def _fill_padded(
    dims: jax.Array, value: jax.Array, pad_value: jax.Array, shape: Shape, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    mask = jnp.ones(shape, bool)
    for axis, size in enumerate(shape):
        positions = lax.broadcasted_iota(index_dtype(size), shape, axis)
        mask &= positions < dims[axis].astype(positions.dtype)
    return jnp.where(
        mask, broadcast_as(value, dtype, shape), broadcast_as(pad_value, dtype, shape)
    ), mask
