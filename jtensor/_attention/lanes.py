"""Splitting the rows into lanes, each with its own schedule, so that no tile leaves its device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import replace_size
from jtensor._arguments.types import Shape
from jtensor._tracing.mapping import over_rows


class Lanes:
    def __init__(self, parts: Shape) -> None:
        """``parts`` says into how many each leading axis is split."""
        self._parts = {axis: count for axis, count in enumerate(parts) if count != 1}
        self._places = [axis + before for before, axis in enumerate(self._parts)]
        self.shape = tuple(self._parts.values())
        self.ndim = len(self.shape)

    def split(self, array: jax.Array) -> jax.Array:
        """Give an array leading axes for the lanes, and after them for the rows of a lane."""
        for axis, count in reversed(self._parts.items()):
            size = array.shape[axis]
            sizes = (1, 1) if size == 1 else (count, size // count)
            array = array.reshape(replace_size(array.shape, axis, *sizes))
        return jnp.moveaxis(array, self._places, range(self.ndim))

    def merge(self, array: jax.Array) -> jax.Array:
        array = jnp.moveaxis(array, range(self.ndim), self._places)
        for axis in self._parts:
            array = lax.collapse(array, axis, axis + 2)
        return array

    def map(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return over_rows(function, self.ndim)
