"""Choosing elements by a mask."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_mask, as_operand
from jtensor._arguments.dtypes import promote
from jtensor._arguments.scalars import arithmetic_dtype, is_weak_scalar
from jtensor._arguments.shapes import broadcast_shape, require_broadcasts_to
from jtensor._arguments.types import ArrayLike, Data, Operand
from jtensor._checking.poison import poisoned
from jtensor._checking.poison_write import poisoned_write
from jtensor._checking.storing import movable, storable
from jtensor._kernels import kernel, like_operands
from jtensor._numerics.elementwise import broadcast_as


def where(mask: ArrayLike | bool, x: Operand, y: Operand) -> jax.Array:
    r"""Take ``x`` where the mask is true and ``y`` elsewhere.

    .. math:: z_i = \begin{cases} x_i & \mathit{mask}_i \\ y_i & \text{otherwise} \end{cases}

    The result has the broadcast shape of all three, and the common dtype of ``x`` and ``y``. A
    scalar takes the dtype of the other operand, so ``where(mask, 0.0, ids)`` keeps integer ids.

    Raises:
        ValueError: The result's dtype cannot hold a chosen value.

    Gradient:
        Goes to the chosen operand; the other gets 0, even where it holds NaN.

    Example:
        >>> jt.where(jnp.array([True, False]), 0.0, jnp.array([5, 16777217]))
        Array([       0, 16777217], dtype=int32)
    """
    return _choose(as_mask(mask, "mask"), as_operand(x, "x"), as_operand(y, "y"))


def _choose(mask: Data, x: Any, y: Any) -> jax.Array:
    arrays = [operand.dtype for operand in (x, y) if not is_weak_scalar(operand)]
    if len(arrays) == 2 and arrays[0] == arrays[1]:
        return _where(mask, x, y, arrays[0])
    dtype = promote(arrays, "x and y") if arrays else arithmetic_dtype((x, y), "x and y")
    if len(arrays) == 2:
        broadcast_shape(mask=mask.shape, x=x.shape, y=y.shape)
    x, x_fits = movable(x, dtype, "x", mask)
    y, y_fits = movable(y, dtype, "y", mask, selects=False)
    return poisoned_write(_where(mask, x, y, dtype), x_fits, y_fits)


def mask_fill(x: ArrayLike, mask: ArrayLike | bool, value: Operand) -> jax.Array:
    r"""Replace the elements where the mask is true.

    .. math:: y_i = \begin{cases} \mathit{value}_i & \mathit{mask}_i \\ x_i & \text{otherwise}
        \end{cases}

    The result has ``x``'s dtype and the broadcast shape of ``x`` and the bool ``mask``, as in
    PyTorch. ``value`` is a scalar, or an array that broadcasts to that shape.

    Raises:
        ValueError: ``x``'s dtype cannot hold a written value.

    Gradient:
        Replaced elements of ``x`` get 0, even where they hold NaN; ``value`` gets their share.

    Example:
        >>> jt.mask_fill(jnp.ones(3), jnp.array([False, True, False]), -jnp.inf)
        Array([  1., -inf,   1.], dtype=float32)
    """
    x, mask = as_array(x, "x"), as_mask(mask, "mask")
    if not (shape := tuple(getattr(value, "shape", ()))):
        value, verdict = storable(value, x.dtype, "value")
        return poisoned(_mask_fill(x, mask, value), verdict)
    require_broadcasts_to(shape, broadcast_shape(x=x.shape, mask=mask.shape), "value")
    value, verdict = movable(value, x.dtype, "value", mask)
    return poisoned_write(_mask_fill(x, mask, value), verdict)


@kernel("dtype", layout=lambda mask, x, y, _dtype: like_operands(x, y, mask))
def _where(mask: jax.Array, x: jax.Array, y: jax.Array, dtype: np.dtype) -> jax.Array:
    shape = broadcast_shape(mask=mask.shape, x=x.shape, y=y.shape)
    return jnp.where(
        jnp.broadcast_to(mask, shape), broadcast_as(x, dtype, shape), broadcast_as(y, dtype, shape)
    )


@kernel()
def _mask_fill(x: jax.Array, mask: jax.Array, value: jax.Array) -> jax.Array:
    broadcast_shape(x=x.shape, mask=mask.shape)
    return _where(mask, value, x, x.dtype)
