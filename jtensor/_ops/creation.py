"""New arrays: constants, and data from the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_scalar, as_template, without_gradient
from jtensor._arguments.dtypes import FLOAT, KIND, as_dtype, default_dtype
from jtensor._arguments.errors import ArgumentTypeError, error, show
from jtensor._arguments.host import host_cast, host_dtype
from jtensor._arguments.lists import as_data, as_integers
from jtensor._arguments.options import as_flag
from jtensor._arguments.placement import as_sharding, build_on, place
from jtensor._arguments.scalars import NUMBER_TYPES
from jtensor._arguments.shapes import as_shape, index_dtype
from jtensor._arguments.types import (
    ArrayLike,
    Data,
    DeviceLike,
    DTypeLike,
    Integers,
    IntsLike,
    Nested,
    Operand,
    Shape,
)
from jtensor._checking.indices import index_input, require_at_most
from jtensor._checking.poison import poisoned
from jtensor._checking.storing import storable, storable_scalar
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import broadcast_as, placed_like
from jtensor._ops.conversion import cast


def from_data(
    data: Nested,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool | None = None,
) -> jax.Array:
    r"""Copy numbers, nested lists or any framework's tensor into a JAX array.

    The result has the data's shape.

    Args:
        data: An array, a number, or nested lists of either.
        dtype: The result's dtype; by default the data's, narrowed to 32 bits when x64 is off.
        device: A device, a sharding or a name such as ``"cuda:1"``.
        requires_grad: False stops the gradient; True insists on a dtype that has one.

    Raises:
        ValueError: The lists are ragged, or ``dtype`` cannot hold a value. To truncate floats,
            use :func:`astype`.

    Gradient:
        Reaches ``data`` unless ``requires_grad`` is False.

    Example:
        >>> jt.from_data([[1, 2], [3, 4]], "float32")
        Array([[1., 2.],
               [3., 4.]], dtype=float32)
    """
    source = as_data(data, "data")
    dtype = host_dtype(source) if dtype is None else as_dtype(dtype)
    if requires_grad is not None:
        source = _with_gradient(source, dtype, requires_grad)
    sharding = None if device is None else as_sharding(device, source.shape)
    if not isinstance(source, jax.Array):
        return place(host_cast(source, dtype, "data"), sharding)
    source, verdict = storable(source, dtype, "data")
    result = poisoned(cast(source, dtype), verdict)
    return result if sharding is None else place(result, sharding)


def full(
    shape: IntsLike,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make an array that holds one value everywhere.

    .. math:: y_{i_1, \ldots, i_n} = c

    Args:
        shape: The result's shape.
        fill_value: A scalar, converted once to ``dtype``.
        dtype: The result's dtype; by default the value's.
        device: A device, a sharding or a name such as ``"cuda:1"``.
        requires_grad: Whether the gradient reaches ``fill_value``. True needs a dtype that has one.

    Raises:
        ValueError: ``dtype`` cannot hold the value, or a size is negative.

    Gradient:
        With ``requires_grad``, ``fill_value`` gets the sum of the result's gradient.

    Example:
        >>> jt.full((2,), 7, "uint8")
        Array([7, 7], dtype=uint8)
    """
    shape = as_shape(shape, "shape")
    dtype = _value_dtype(fill_value, "fill_value") if dtype is None else as_dtype(dtype)
    value, verdict = storable_scalar(fill_value, dtype, "fill_value")
    value = _with_gradient(value, dtype, requires_grad)
    return poisoned(build_on(device, shape, _full, value, shape, dtype), verdict)


def zeros(
    shape: IntsLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make an array of zeros.

    .. math:: y_{i_1, \ldots, i_n} = 0

    The result has the given ``shape``, and ``dtype`` or else JAX's default float. ``device`` and
    ``requires_grad`` are as in :func:`full`.

    Example:
        >>> jt.zeros((3,))
        Array([0., 0., 0.], dtype=float32)
    """
    return full(shape, 0.0, dtype, device, requires_grad)


def ones(
    shape: IntsLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make an array of ones.

    .. math:: y_{i_1, \ldots, i_n} = 1

    The result has the given ``shape``, and ``dtype`` or else JAX's default float. ``device`` and
    ``requires_grad`` are as in :func:`full`.

    Example:
        >>> jt.ones((2,), "int32")
        Array([1, 1], dtype=int32)
    """
    return full(shape, 1.0, dtype, device, requires_grad)


def empty(
    shape: IntsLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make an array to be filled later. It holds zeros: XLA has no uninitialised arrays.

    .. math:: y_{i_1, \ldots, i_n} = 0

    The result has the given ``shape``, and ``dtype`` or else JAX's default float. ``device`` and
    ``requires_grad`` are as in :func:`full`.

    Example:
        >>> jt.empty((2, 3)).shape
        (2, 3)
    """
    return zeros(shape, dtype, device, requires_grad)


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
    dtype = _value_dtype(value, "value") if dtype is None else as_dtype(dtype)
    value, verdict = storable_scalar(value, dtype, "value")
    return poisoned(build_on(device, shape, _full, value, shape, dtype), verdict)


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
    dtype = _value_dtype(value, "value")
    value, value_fits = storable_scalar(value, dtype, "value")
    pad_value, pad_fits = storable_scalar(pad_value, dtype, "pad_value")
    data, mask = _fill_padded(index_input(dims), value, pad_value, shape, dtype)
    limits = np.array(shape, int) if all(type(size) is int for size in shape) else jnp.array(shape)
    inside = require_at_most(dims, limits, "dims", "max_shape")
    inside = None if inside is None else inside.all()
    return poisoned(data, inside, value_fits, pad_fits), poisoned(mask, inside)


def full_like(
    input: ArrayLike,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make a constant array with the shape, dtype and placement of another.

    .. math:: y_{i_1, \ldots, i_n} = c \qquad 0 \le i_k < \mathit{input}.\mathrm{shape}_k

    Args:
        input: The reference array. Its values are not read.
        fill_value: A scalar, converted straight to the result's dtype, never through ``input``'s.
        dtype: Overrides the dtype.
        device: Overrides the device or sharding.
        requires_grad: Whether the gradient reaches ``fill_value``. True needs a dtype that has one.

    Raises:
        ValueError: The result's dtype cannot hold the value.

    Gradient:
        None reaches ``input``. With ``requires_grad``, ``fill_value`` gets the sum of the result's.

    Example:
        >>> jt.full_like(jnp.arange(3), 2.5, dtype="float32")
        Array([2.5, 2.5, 2.5], dtype=float32)
    """
    template = as_template(input, "input")
    dtype = template.dtype if dtype is None else as_dtype(dtype)
    value, verdict = storable_scalar(fill_value, dtype, "fill_value")
    value = _with_gradient(value, dtype, requires_grad)
    if device is None and type(template) is not jax.ShapeDtypeStruct:
        return poisoned(_full_like(template, value, dtype), verdict)
    return poisoned(build_on(device, template.shape, _full, value, template.shape, dtype), verdict)


def zeros_like(
    tensor: ArrayLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make zeros with the shape, dtype and placement of another array.

    .. math:: y_{i_1, \ldots, i_n} = 0 \qquad 0 \le i_k < \mathit{tensor}.\mathrm{shape}_k

    The values of ``tensor`` are not read, and no gradient reaches it. The other arguments are as in
    :func:`full_like`: ``dtype`` and ``device`` override those of ``tensor``.

    Raises:
        ValueError: ``tensor`` is not an array. The exception is a ``TypeError`` too.

    Example:
        >>> jt.zeros_like(np.array([[0, 1], [2, 3]]), dtype="float32")
        Array([[0., 0.],
               [0., 0.]], dtype=float32)
    """
    return _constant_like(tensor, 0, dtype, device, requires_grad)


def ones_like(
    tensor: ArrayLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make ones with the shape, dtype and placement of another array.

    .. math:: y_{i_1, \ldots, i_n} = 1 \qquad 0 \le i_k < \mathit{tensor}.\mathrm{shape}_k

    The values of ``tensor`` are not read, and no gradient reaches it. The other arguments are as in
    :func:`full_like`: ``dtype`` and ``device`` override those of ``tensor``.

    Example:
        >>> jt.ones_like(jnp.arange(2))
        Array([1, 1], dtype=int32)
    """
    return _constant_like(tensor, 1, dtype, device, requires_grad)


def empty_like(
    tensor: ArrayLike,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> jax.Array:
    r"""Make an array like another, to be filled later. It holds zeros, as :func:`empty` does.

    .. math:: y_{i_1, \ldots, i_n} = 0 \qquad 0 \le i_k < \mathit{tensor}.\mathrm{shape}_k

    The values of ``tensor`` are not read, and no gradient reaches it. The other arguments are as in
    :func:`full_like`: ``dtype`` and ``device`` override those of ``tensor``.

    Example:
        >>> jt.empty_like(jnp.ones((2, 3))).shape
        (2, 3)
    """
    return _constant_like(tensor, 0, dtype, device, requires_grad)


def _constant_like(
    tensor: Any, number: int, dtype: Any, device: Any, requires_grad: bool
) -> jax.Array:
    template = as_template(tensor, "tensor")
    if type(template) is jax.ShapeDtypeStruct or device is not None or requires_grad is not False:
        return full_like(tensor, number, dtype, device, requires_grad)
    return _static_full_like(template, number, None if dtype is None else as_dtype(dtype))


def _value_dtype(value: Operand, name: str) -> np.dtype:
    """The dtype that a fill value brings with it."""
    kind = NUMBER_TYPES.get(type(value))
    return host_dtype(as_scalar(value, name)) if kind is None else default_dtype(kind)


def _with_gradient(values: Data, dtype: np.dtype, requires_grad: bool) -> Data:
    if requires_grad is False or not as_flag(requires_grad, "requires_grad"):
        return without_gradient(values)
    if KIND[dtype] < FLOAT:
        message = f"requires_grad=True needs a float or complex dtype, got {dtype}; pass dtype="
        raise error(ArgumentTypeError, message)
    return values


@kernel("shape", "dtype")
def _full(value: jax.Array, shape: Shape, dtype: np.dtype) -> jax.Array:
    return broadcast_as(value, dtype, shape)


@kernel("dtype")
def _full_like(template: jax.Array, value: jax.Array, dtype: np.dtype) -> jax.Array:
    return placed_like(template, broadcast_as(value, dtype, template.shape))


@kernel("number", "dtype")
def _static_full_like(template: jax.Array, number: int, dtype: np.dtype | None) -> jax.Array:
    """With the number compiled in, which makes a small eager call a fifth faster."""
    dtype = template.dtype if dtype is None else dtype
    return placed_like(template, jnp.full(template.shape, number, dtype))


@kernel("shape", "dtype", layout=lambda *_: [])
def _fill_padded(
    dims: jax.Array, value: jax.Array, pad_value: jax.Array, shape: Shape, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    mask = jnp.ones(shape, bool)
    for axis, size in enumerate(shape):
        positions = lax.broadcasted_iota(index_dtype(size), shape, axis)
        mask &= positions < dims[axis].astype(positions.dtype)
    inside, outside = broadcast_as(value, dtype, shape), broadcast_as(pad_value, dtype, shape)
    return jnp.where(mask, inside, outside), mask
