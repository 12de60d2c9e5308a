"""Sorting and selecting."""

import jax
import jax.numpy as jnp

from jtensor._arguments.arrays import as_array
from jtensor._arguments.errors import error
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import as_axis, as_size, at_least
from jtensor._arguments.types import ArrayLike, IntLike, Size
from jtensor._kernels import kernel, like_first
from jtensor._numerics.addressing import read_along
from jtensor._numerics.sorting import sorted_positions, sorted_values, top_positions


def sort(x: ArrayLike, axis: IntLike = -1, *, descending: bool = False) -> jax.Array:
    r"""Put the elements along an axis in order.

    .. math:: y_i = x_{\pi(i)} \qquad \pi = \operatorname{argsort}(x)

    Args:
        x: A real array.
        axis: The axis to sort along.
        descending: Whether the largest comes first.

    Returns:
        An array of ``x``'s shape and dtype, in the order that :func:`argsort` defines.

    Gradient:
        Each result's goes to the element that it was copied from.

    Example:
        >>> jt.sort(jnp.array([2.0, jnp.nan, -1.0]), descending=True)
        Array([nan,  2., -1.], dtype=float32)
    """
    x = as_array(x, "x")
    return _sort(x, as_axis(axis, x.ndim), as_flag(descending, "descending"))


def argsort(x: ArrayLike, axis: IntLike = -1, *, descending: bool = False) -> jax.Array:
    r"""Find the positions that put the elements along an axis in order.

    .. math:: x_{\pi(0)} \le x_{\pi(1)} \le \ldots \qquad
        x_{\pi(i)} = x_{\pi(i + 1)} \Rightarrow \pi(i) < \pi(i + 1)

    Equal elements keep their order, in both directions. NaN of either sign is the largest value,
    and -0.0 equals 0.0.

    Args:
        x: A real array.
        axis: The axis to sort along.
        descending: Whether the largest comes first.

    Returns:
        Default integers :math:`\pi` of ``x``'s shape.

    Example:
        >>> jt.argsort(jnp.array([1, 3, 1, 3]), descending=True)
        Array([1, 3, 0, 2], dtype=int32)
    """
    x = as_array(x, "x")
    return _argsort(x, as_axis(axis, x.ndim), as_flag(descending, "descending"))


def top_k(
    x: ArrayLike, k: IntLike, axis: IntLike = -1, *, largest: bool = True
) -> tuple[jax.Array, jax.Array]:
    r"""Find the ``k`` largest or smallest elements along an axis, without sorting the rest.

    .. math:: \mathit{indices}_i = \pi(i) \qquad \mathit{values}_i = x_{\pi(i)} \qquad (i < k)

    Here :math:`\pi` is :func:`argsort` with ``descending=largest``: a tie goes to the lower
    position, and NaN is the largest value.

    Args:
        x: A real array.
        k: How many to find, known before tracing.
        axis: The axis to search along.
        largest: True for the largest, from the top down; False for the smallest, from the bottom.

    Returns:
        The values, in ``x``'s dtype, and their indices, as default integers. In both, the axis
        has size ``k``.

    Raises:
        ValueError: ``k`` is negative or above the axis's size.

    Gradient:
        Each value's goes to the element that it was copied from.

    Example:
        >>> values, indices = jt.top_k(jnp.array([4, 9, 1, 9]), 3)
        >>> values.tolist(), indices.tolist()
        ([9, 9, 4], [1, 3, 0])
    """
    x = as_array(x, "x")
    return _top_k(x, as_size(k, "k"), as_axis(axis, x.ndim), as_flag(largest, "largest"))


@kernel("axis", "descending", layout=like_first)
def _sort(x: jax.Array, axis: int, descending: bool) -> jax.Array:
    return jnp.moveaxis(sorted_values(jnp.moveaxis(x, axis, -1), descending), -1, axis)


@kernel("axis", "descending", layout=like_first)
def _argsort(x: jax.Array, axis: int, descending: bool) -> jax.Array:
    return jnp.moveaxis(sorted_positions(jnp.moveaxis(x, axis, -1), descending), -1, axis)


@kernel("k", "axis", "largest", layout=like_first)
def _top_k(x: jax.Array, k: Size, axis: int, largest: bool) -> tuple[jax.Array, jax.Array]:
    if not at_least(x.shape[axis], k):
        message = f"k must be at most the size of axis {axis}, {x.shape[axis]}, got {k}"
        raise error(ValueError, message)
    indices = jnp.moveaxis(top_positions(jnp.moveaxis(x, axis, -1), k, largest), -1, axis)
    return read_along(x, indices, axis), indices
