"""A check of the user's own."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jtensor._arguments.arrays import as_array, as_mask, as_source
from jtensor._arguments.errors import wrong_type
from jtensor._arguments.types import ArrayLike
from jtensor._checking.poison import poisoned
from jtensor._checking.require import require
from jtensor._kernels import kernel

Arrays = TypeVar("Arrays")


def ensure(x: Arrays, condition: ArrayLike | bool, message: str) -> Arrays:
    """Return ``x``, provided that a condition holds everywhere.

    A False is a bad value. It raises when concrete or under `checked`, and under plain ``jit`` it
    poisons all of ``x`` and its gradient, so go on with the result.

    Args:
        x: An array, a number, or a pytree of them such as gradients.
        condition: Bools of any shape.
        message: What the exception says. It is not a format string.

    Raises:
        ValueError: An element of ``condition`` is False.

    Example:
        >>> rates = jnp.array([0.1, -0.2])
        >>> jt.ensure(rates, rates > 0, "rates must be positive")
        Traceback (most recent call last):
        ValueError: ensure: rates must be positive
    """
    if not isinstance(message, str):
        raise wrong_type("message", "a string", message)
    arrays = jax.tree.map(lambda leaf: jnp.asarray(as_array(as_source(leaf, "x"), "x")), x)
    if not jax.tree.leaves(arrays):
        raise wrong_type("x", "an array or a pytree of arrays", x)
    literal = message.replace("{", "{{").replace("}", "}}")
    verdict = require(_holds, [as_mask(condition, "condition")], ValueError, literal)
    if verdict is None:
        return arrays
    everywhere = _everywhere(verdict)
    return jax.tree.map(lambda array: poisoned(array, everywhere), arrays)


def _holds(condition: Any) -> Any:
    return condition


@kernel(layout=lambda _verdict: [])
def _everywhere(verdict: jax.Array) -> jax.Array:
    return jnp.all(verdict)
