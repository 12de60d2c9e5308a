"""Cutting a length into blocks, and joining them again."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Size
from jtensor._attention.visibility import Sight


def even_block(length: Size, most: int) -> Size:
    """A block size of at most ``most`` that covers ``length`` with little to spare."""
    if is_symbolic(length):
        return jax.core.min_dim(length, most)
    blocks = -(-length // most)
    return min(length, -(-length // (16 * blocks)) * 16)


def split(tree: Any, axis: int, size: Size) -> Any:
    """Make ``axis`` of each array two, of which the first counts blocks. Zeros fill the last."""

    def split_one(array: jax.Array) -> jax.Array:
        length = array.shape[axis]
        blocks = -(-length // size)
        widths = replace_size(((0, 0, 0),) * array.ndim, axis, (0, blocks * size - length, 0))
        padded = lax.pad(array, jnp.zeros_like(array, shape=()), widths)
        return padded.reshape(replace_size(array.shape, axis, blocks, size))

    return jax.tree.map(split_one, tree)


def split_sight(sight: Sight, size: Size) -> Sight:
    blocks = split(sight, sight.ids.ndim - 1, size)
    return blocks.only(blocks.ids != 0)


def join(tree: Any, axis: int, length: Size) -> Any:
    def join_one(array: jax.Array) -> jax.Array:
        blocks, size, *rest = array.shape[axis:]
        joined = array.reshape(*array.shape[:axis], blocks * size, *rest)
        return lax.slice_in_dim(joined, 0, length, axis=axis)

    return jax.tree.map(join_one, tree)
