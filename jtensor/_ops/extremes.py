"""Largest and smallest elements, and where they are."""

import jax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.shapes import as_axis, as_int
from jtensor._arguments.types import ArrayLike, Data, IntLike, IntsLike
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import Axes
from jtensor._numerics.extremes import arg_extreme, extreme
from jtensor._ops.reductions import Mask, reduction_arguments, reduction_kernel


def max(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the largest element. NaN propagates.

    .. math:: y = \max_{i \,:\, m_i} x_i

    The result has ``x``'s dtype, which must be real. Its shape and the arguments are as for
    :func:`sum`. With nothing selected it is ``-inf``, or an integer dtype's smallest value.

    Raises:
        ValueError: A reduced axis is empty and there is no ``where``.

    Gradient:
        Shared equally among ties.

    Example:
        >>> jt.max(jnp.array([1.0, 3.0, jnp.nan]), where=jnp.array([True, True, False]))
        Array(3., dtype=float32)
    """
    return _max(*reduction_arguments(x, axis, keepdims, where))


def argmax(
    x: ArrayLike, axis: IntLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the position of the largest element: the first NaN, else the first of ties.

    .. math:: y = \min \{\, i : m_i \wedge x_i = \max_{j \,:\, m_j} x_j \,\}

    The result holds int32, or int64 with x64 on, and has ``x``'s shape without the axis. With no
    axis it is a position in the flattened array. With nothing selected by ``where`` it is -1.

    Raises:
        ValueError: The axis is empty and there is no ``where``.

    Example:
        >>> jt.argmax(jnp.array([1, 3, 3, 1]))
        Array(1, dtype=int32)
    """
    return _argmax(*_along_one_axis(x, axis, keepdims, where))


def max_with_indices(
    x: ArrayLike, axis: IntLike, *, keepdims: bool = False
) -> tuple[jax.Array, jax.Array]:
    r"""Find the largest elements along an axis, and their positions.

    .. math:: k = \operatorname{argmax}_i x_i \qquad y = x_k

    The result is the values, in ``x``'s dtype, and the indices that :func:`argmax` gives. Both have
    ``x``'s shape without the axis, which must not be empty.

    Gradient:
        All of it goes to the element at the returned index.

    Example:
        >>> jt.max_with_indices(jnp.array([[1, 5], [4, 4]]), 1)
        (Array([5, 4], dtype=int32), Array([1, 0], dtype=int32))
    """
    x = as_array(x, "x")
    return _max_with_indices(*reduction_arguments(x, as_axis(axis, x.ndim), keepdims, None))


def min(
    x: ArrayLike, axis: IntsLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the smallest element. NaN propagates.

    .. math:: y = \min_{i \,:\, m_i} x_i

    The result has ``x``'s dtype, which must be real. Its shape and the arguments are as for
    :func:`sum`. With nothing selected it is ``inf``, or an integer dtype's largest value.

    Raises:
        ValueError: A reduced axis is empty and there is no ``where``.

    Gradient:
        Shared equally among ties.

    Example:
        >>> jt.min(jnp.array([1.0, 3.0, jnp.nan]), where=jnp.array([True, True, False]))
        Array(1., dtype=float32)
    """
    return _min(*reduction_arguments(x, axis, keepdims, where))


def argmin(
    x: ArrayLike, axis: IntLike | None = None, *, keepdims: bool = False, where: Mask | None = None
) -> jax.Array:
    r"""Find the position of the smallest element: the first NaN, else the first of ties.

    .. math:: y = \min \{\, i : m_i \wedge x_i = \min_{j \,:\, m_j} x_j \,\}

    The result holds int32, or int64 with x64 on, and has ``x``'s shape without the axis. With no
    axis it is a position in the flattened array. With nothing selected by ``where`` it is -1.

    Raises:
        ValueError: The axis is empty and there is no ``where``.

    Example:
        >>> jt.argmin(jnp.array([1, 3, 3, 1]))
        Array(0, dtype=int32)
    """
    return _argmin(*_along_one_axis(x, axis, keepdims, where))


def min_with_indices(
    x: ArrayLike, axis: IntLike, *, keepdims: bool = False
) -> tuple[jax.Array, jax.Array]:
    r"""Find the smallest elements along an axis, and their positions.

    .. math:: k = \operatorname{argmin}_i x_i \qquad y = x_k

    The result is the values, in ``x``'s dtype, and the indices that :func:`argmin` gives. Both have
    ``x``'s shape without the axis, which must not be empty.

    Gradient:
        All of it goes to the element at the returned index.

    Example:
        >>> jt.min_with_indices(jnp.array([[1, 5], [4, 4]]), 1)
        (Array([1, 4], dtype=int32), Array([0, 0], dtype=int32))
    """
    x = as_array(x, "x")
    return _min_with_indices(*reduction_arguments(x, as_axis(axis, x.ndim), keepdims, None))


def _along_one_axis(
    x: ArrayLike, axis: IntLike | None, keepdims: bool, where: Mask | None
) -> tuple[Data, Data | None, Axes, bool]:
    if axis is not None and type(axis) is not int:
        axis = as_int(axis, "axis")
    return reduction_arguments(x, axis, keepdims, where)


def _extreme_and_position(
    x: jax.Array, _mask: None, axes: Axes, largest: bool
) -> tuple[jax.Array, jax.Array]:
    position = arg_extreme(x, None, axes, largest)
    return read_along(x, position, axes[0]), position


_max = reduction_kernel(extreme, largest=True)
_min = reduction_kernel(extreme, largest=False)
_argmax = reduction_kernel(arg_extreme, largest=True)
_argmin = reduction_kernel(arg_extreme, largest=False)
_max_with_indices = reduction_kernel(_extreme_and_position, largest=True)
_min_with_indices = reduction_kernel(_extreme_and_position, largest=False)
