"""Burn's descriptions of what ``float_random`` draws."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Default:
    r"""The uniform distribution on the unit interval.

    .. math:: y \sim \mathcal{U}[0, 1)

    Example:
        >>> bool(float_ops.float_random((), float_ops.Default(), key=jax.random.key(0)) < 1)
        True
    """


@dataclass(frozen=True)
class Bernoulli:
    r"""Ones with probability ``p``, and zeros otherwise.

    .. math:: P(y = 1) = p

    Args:
        p: From 0 to 1.

    Example:
        >>> float_ops.float_random((), float_ops.Bernoulli(0.0), key=jax.random.key(0)).item()
        0.0
    """

    p: Any


@dataclass(frozen=True)
class Uniform:
    r"""The uniform distribution on an interval.

    .. math:: y \sim \mathcal{U}[\mathit{low}, \mathit{high})

    Args:
        low: The lower bound.
        high: The upper bound, which is never drawn.

    Example:
        >>> int(float_ops.float_random((), float_ops.Uniform(5, 6), key=jax.random.key(0)))
        5
    """

    low: Any
    high: Any


@dataclass(frozen=True)
class Normal:
    r"""The normal distribution.

    .. math:: y \sim \mathcal{N}(\mathit{mean}, \mathit{std}^2)

    Args:
        mean: The mean.
        std: The standard deviation.

    Example:
        >>> float_ops.float_random((), float_ops.Normal(3, 0), key=jax.random.key(0)).item()
        3.0
    """

    mean: Any
    std: Any


Distribution = Default | Bernoulli | Uniform | Normal
