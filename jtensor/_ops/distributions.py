"""Burn's descriptions of what ``float_random`` draws."""

from dataclasses import dataclass

from jtensor._arguments.types import Operand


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

    Example:
        >>> float_ops.float_random((), float_ops.Bernoulli(0.0), key=jax.random.key(0)).item()
        0.0
    """

    p: Operand


@dataclass(frozen=True)
class Uniform:
    r"""The uniform distribution on an interval.

    .. math:: y \sim \mathcal{U}[\mathit{low}, \mathit{high})

    Example:
        >>> int(float_ops.float_random((), float_ops.Uniform(5, 6), key=jax.random.key(0)))
        5
    """

    low: Operand
    high: Operand


@dataclass(frozen=True)
class Normal:
    r"""The normal distribution.

    .. math:: y \sim \mathcal{N}(\mathit{mean}, \mathit{std}^2)

    Example:
        >>> float_ops.float_random((), float_ops.Normal(3, 0), key=jax.random.key(0)).item()
        3.0
    """

    mean: Operand
    std: Operand


Distribution = Default | Bernoulli | Uniform | Normal
