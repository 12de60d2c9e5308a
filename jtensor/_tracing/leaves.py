"""Choosing the arguments that are differentiated, by a flag for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal


@jax.tree_util.register_static
@dataclass(frozen=True)
class Wanted:
    """Which leaves need a gradient. It is static, so it can stand among a rule's residuals."""

    flags: tuple[bool, ...]

    @classmethod
    def of(cls, marked: Any) -> "Wanted":
        """From the arguments of a ``custom_vjp``'s forward rule that has ``symbolic_zeros``."""
        leaves = jax.tree.leaves(marked, lambda each: isinstance(each, CustomVJPPrimal))
        return cls(tuple(each.perturbed and has_gradient(each.value) for each in leaves))


def has_gradient(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def only_of(
    function: Callable[..., Any], arguments: Sequence[Any], wanted: Sequence[bool]
) -> tuple[Callable[..., Any], list[Any]]:
    """``function`` with all but the wanted arguments fixed, and those arguments."""

    def partial(*chosen: Any) -> Any:
        return function(*scattered(chosen, wanted, arguments))

    return partial, [each for each, is_wanted in zip(arguments, wanted, strict=True) if is_wanted]


def scattered(
    values: Sequence[Any], places: Sequence[bool], others: Sequence[Any] = ()
) -> list[Any]:
    """The values in the places that hold True. The rest keep ``others``, or hold None."""
    remaining, pairs = iter(values), zip(places, others or [None] * len(places), strict=True)
    return [next(remaining) if is_taken else other for is_taken, other in pairs]
