"""From scores to a class, and from a class back to a row."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import (
    FLOAT,
    as_dtype,
    default_dtype,
    inexact_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.options import as_choice
from jtensor._arguments.random_keys import as_key
from jtensor._arguments.shapes import (
    as_size,
    is_symbolic,
    require_allocatable,
    require_broadcasts_to,
)
from jtensor._arguments.types import (
    ArrayLike,
    Data,
    DTypeLike,
    Integers,
    IntLike,
    KeyLike,
    Operand,
    Size,
)
from jtensor._checking.indices import require_below
from jtensor._checking.poison import poison_elements, poisoned, remember
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable
from jtensor._kernels import kernel
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import masked
from jtensor._numerics.random_draws import random_bits
from jtensor._numerics.sorting import top_positions
from jtensor._ops.indexing import READ_MODES, ReadMode, resolve_indices, unchecked_indices

_OUT_OF_RANGE = (
    'indices must be in [0, {1}), got {0}; for a row of zeros pass mode="fill", and for a loss '
    "with ignored labels use cross_entropy"
)
_NO_CLASS = "logits must have a class above -inf and no NaN in each row, got a largest of {0}"


def categorical(
    key: KeyLike,
    logits: ArrayLike,
    *,
    temperature: Operand = 1.0,
    top_k: IntLike | None = None,
    top_p: Operand | None = None,
    min_p: Operand | None = None,
) -> jax.Array:
    r"""Draw one class for each row of the last axis.

    .. math:: P(y = c) \propto [c \text{ is kept}] \exp(\mathit{logits}_c / \mathit{temperature})

    The temperature applies first, then ``top_k``, ``top_p`` and ``min_p``, each to what is left.
    Among equally likely classes, the lower ones are kept. A class at ``-inf`` is never drawn, and
    those at ``inf`` share all the probability.

    Args:
        key: A JAX random key.
        logits: Real scores of shape ``[..., classes]``.
        temperature: A finite number from 0 up, or one for each row; 0 gives :func:`argmax`. It may
            be traced, and a new value compiles nothing.
        top_k: Keep at most this many of the likeliest classes. It must be known before tracing.
        top_p: Keep the fewest likeliest classes whose probabilities add up to this, which is above
            0 and at most 1. Like the temperature, it may be traced and may differ between rows.
        min_p: Drop the classes whose probability is below this share of the likeliest's. It is from
            0 to 1, and may be traced and may differ between rows too.

    Returns:
        Default integers of shape ``[...]``.

    Raises:
        ValueError: A row holds NaN or only ``-inf``, or an option is out of range.

    Example:
        >>> logits = jnp.log(jnp.array([[0.1, 0.7, 0.2], [0.6, 0.0, 0.4]]))
        >>> jt.categorical(jax.random.key(0), logits, top_p=0.5)
        Array([1, 0], dtype=int32)
    """
    logits = as_array(logits, "logits")
    require_real(logits.dtype, "logits")
    if logits.shape[-1:] in ((), (0,)):
        raise error(ValueError, f"logits must have an axis of classes, got shape {logits.shape}")
    k = None if top_k is None else as_size(top_k, "top_k", 1)
    scale, verdicts = _option(
        temperature, "temperature", logits, is_nonnegative, "finite and 0 or more"
    )
    mass = floor = None
    if top_p is not None:
        mass, more = _option(top_p, "top_p", logits, _is_positive_share, "above 0 and at most 1")
        verdicts += more
    if min_p is not None:
        floor, more = _option(min_p, "min_p", logits, is_share, "from 0 to 1")
        verdicts += more
    classes, largest = _categorical(logits, as_key(key), scale, mass, floor, k)
    has_a_class = require(operator.gt, [largest], ValueError, _NO_CLASS, -np.inf)
    return poisoned(classes, *verdicts, has_a_class)


def one_hot(
    indices: Integers, classes: IntLike, *, dtype: DTypeLike | None = None, mode: ReadMode = "raise"
) -> jax.Array:
    r"""Turn each index into a row with a single 1.

    .. math:: y_{\ldots, c} = [\mathit{indices}_{\ldots} = c]

    Args:
        indices: Integers of any shape.
        classes: The size of the new last axis.
        dtype: The result's dtype, by default the default float.
        mode: For an index outside ``[0, classes)``: ``"raise"``, ``"clip"``, ``"wrap"``, or
            ``"fill"`` for a row of zeros.

    Returns:
        An array of shape ``[*indices.shape, classes]``.

    Raises:
        IndexError: An index is negative or too large, in mode ``"raise"``.

    Example:
        >>> jt.one_hot([2, -1], 3, mode="fill")
        Array([[0., 0., 1.],
               [0., 0., 0.]], dtype=float32)
    """
    given, classes = as_integers(indices, "indices"), as_size(classes, "classes")
    dtype = default_dtype(FLOAT) if dtype is None else as_dtype(dtype)
    as_choice(mode, READ_MODES, "mode")
    verdict = require_below(given, classes, IndexError, _OUT_OF_RANGE) if mode == "raise" else None
    rows = _one_hot(unchecked_indices(given, classes, mode), verdict, classes, dtype, mode)
    return rows if verdict is None else remember(rows, [jnp.expand_dims(verdict, -1)])


def _option(
    value: Operand, name: str, logits: Data, test: Callable[[Data], Data], expected: str
) -> tuple[Data, list[Verdict]]:
    dtype = working_dtype(inexact_dtype(logits.dtype))
    stored, fits = storable(value, dtype, name)
    require_broadcasts_to(stored.shape, logits.shape[:-1], name)
    stored = convert(stored, dtype)
    valid = require(test, [stored], ValueError, f"{name} must be {expected}, got {{0}}")
    return stored, [fits, valid]


def is_nonnegative(values: Data) -> Data:
    return (values >= 0) & (values < np.inf)


def is_share(values: Data) -> Data:
    return (values >= 0) & (values <= 1)


def _is_positive_share(values: Data) -> Data:
    return (values > 0) & (values <= 1)


@kernel("k", layout="... classes -> ..., ...")
def _categorical(
    logits: jax.Array,
    key: jax.Array,
    temperature: jax.Array,
    top_p: jax.Array | None,
    min_p: jax.Array | None,
    k: Size | None,
) -> tuple[jax.Array, jax.Array]:
    """The classes, and each row's largest logit."""
    logits, temperature, top_p, min_p = lax.stop_gradient((logits, temperature, top_p, min_p))
    size, axis = logits.shape[-1], logits.ndim - 1
    limited = k is not None and (is_symbolic(size) or k < size)
    kept = top_positions(logits, jax.core.min_dim(k, size) if limited else 1)
    best = convert(read_along(logits, kept, axis), temperature.dtype)
    logits, largest = best if limited else convert(logits, best.dtype), best[..., :1]
    temperature = jnp.broadcast_to(temperature, logits.shape[:-1])[..., None]
    is_greedy = temperature == 0
    below = masked(logits - largest, logits != largest)  # Also where both are inf.
    scaled = masked(below / masked(temperature, ~is_greedy, 1), below > -np.inf, -np.inf)
    scores = scaled + _gumbel(key, scaled)
    if min_p is not None:  # Only the draw leaves these out: top_p still counts their mass.
        least = jnp.log(jnp.broadcast_to(min_p, logits.shape[:-1]))[..., None]
        # A class at exactly that share stays, however it was rounded.
        slack = 8 * float(jnp.finfo(least.dtype).eps) * (1 - least)
        scores = masked(scores, scaled >= least - slack, -np.inf)
    drawn = top_positions(scores, 1)
    if top_p is not None:
        top_p = jnp.broadcast_to(top_p, logits.shape[:-1])[..., None]
        drawn = _within_nucleus(drawn, logits, jnp.exp(scaled), scores, top_p)
    drawn = read_along(kept, drawn, axis) if limited else drawn
    return jnp.where(is_greedy, kept[..., :1], drawn)[..., 0], largest[..., 0]


def _gumbel(key: jax.Array, like: jax.Array) -> jax.Array:
    """Finite Gumbel noise. Unlike JAX's, it uses all the bits, so rare classes get their share."""
    info = jnp.finfo(like.dtype)
    tail = ((~random_bits(key, like.shape, like.dtype)).astype(like.dtype) + 0.5) * 2.0**-info.bits
    return -jnp.log(-jnp.log1p(-jnp.minimum(tail, 1 - float(info.epsneg))))


def _within_nucleus(
    drawn: jax.Array, logits: jax.Array, weights: jax.Array, scores: jax.Array, top_p: jax.Array
) -> jax.Array:
    """The best score among the fewest likeliest classes whose mass reaches ``top_p``.

    A class is outside them if those ahead of it already reach that mass, and then they are all
    ahead of it. So look again among those, which takes a few passes and no sort.
    """
    axis = logits.ndim - 1
    steps = lax.broadcasted_iota(drawn.dtype, logits.shape, axis)
    # A little less, so that 0.5 and 0.3 reach 0.8 however they were rounded.
    enough = top_p * (1 - 8 * float(jnp.finfo(top_p.dtype).eps)) * weights.sum(-1, keepdims=True)

    def ahead_of(drawn: jax.Array) -> jax.Array:
        own = read_along(logits, drawn, axis)
        return (logits > own) | ((logits == own) & (steps < drawn))

    def tested(drawn: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The draw, and whether it lies outside the nucleus."""
        mass = masked(weights, ahead_of(drawn)).sum(-1, keepdims=True)
        return drawn, (mass >= enough) & (mass > 0) & (top_p < 1)

    def redraw(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        drawn, is_outside = state
        better = top_positions(masked(scores, ahead_of(drawn), -np.inf), 1)
        return tested(jnp.where(is_outside, better, drawn))

    return lax.while_loop(lambda state: state[1].any(), redraw, tested(drawn))[0]


@kernel("classes", "dtype", "mode", layout="... -> ... classes")
def _one_hot(
    indices: jax.Array, in_range: Verdict, classes: Size, dtype: np.dtype, mode: str
) -> jax.Array:
    require_allocatable((*indices.shape, classes), dtype)
    indices = resolve_indices(indices, classes, mode)
    steps = lax.broadcasted_iota(indices.dtype, (*indices.shape, classes), indices.ndim)
    if in_range is None:
        return (steps == indices[..., None]).astype(dtype)
    # On CPU, poisoning short rows afterwards takes three times as long.
    on, off = (poison_elements(jnp.full(indices.shape, each, dtype), in_range) for each in (1, 0))
    return jnp.where(steps == indices[..., None], on[..., None], off[..., None])
