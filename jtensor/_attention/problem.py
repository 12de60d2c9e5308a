"""One description of a call to `attention`, which every back end is given."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax

from jtensor._arguments.types import Shape
from jtensor._attention.dropout import Dropout
from jtensor._attention.visibility import Visibility
from jtensor._numerics.mixed_precision import Multiplier
from jtensor._tracing.closures import Closure

Pairwise: TypeAlias = jax.Array | Closure
"""A mask or a bias: an array ``[..., heads, length, key_length]``, or a function of one pair."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Hints:
    """What is known of a call before it runs. Only its speed depends on this."""

    is_sparse: bool
    """Whether ids, a window or a mask may leave a query with few of the keys."""


class Problem(NamedTuple):
    """Every array starts with the same leading axes, written ``...``, which hold the rows.

    So do the arrays that a function closes over. In ``mask`` and ``bias``, an axis may have size 1
    and is then broadcast.
    """

    query: jax.Array
    """``[..., length, heads, width]``"""
    key: jax.Array
    """``[..., key_length, key_heads, width]``"""
    value: jax.Array
    """``[..., key_length, key_heads, value_width]``"""
    visibility: Visibility
    scale: jax.Array
    """``[...]``"""
    soft_cap: jax.Array | None
    """``[...]``"""
    sinks: jax.Array | None
    """``[..., heads]``"""
    mask: Pairwise | None
    bias: Pairwise | None
    dropout: Dropout | None
    row: jax.Array
    """``[...]``: the number that a mask or bias function is given for each row."""
    offset: jax.Array
    """``[...]``: the position of the first query."""
    hints: Hints
    live_cells: jax.Array | None = None
    """Where ``mask`` leaves anything, once the tiled back end has found out."""

    @property
    def rows(self) -> Shape:
        return self.scale.shape


class Softmax(NamedTuple):
    """The result of a forward pass, in the terms of FlashAttention."""

    output: jax.Array
    """``[..., length, heads, value_width]``"""
    row_max: jax.Array
    """``[..., length, heads]``: what was subtracted from the scores. It is never ``-inf``."""
    row_sum: jax.Array
    """``[..., length, heads]``: the sum of their exponentials, 0 if there is no key and no sink.

    A single log-sum-exp would lose this to rounding where all of a query's scores are huge.
    """


class Cotangents(NamedTuple):
    """What a backward pass is given beside the problem."""

    d_output: jax.Array
    row_max: jax.Array
    inverse_sum: jax.Array
    """``1 / row_sum``, or NaN for a query whose result or cotangent is not finite."""
    delta: jax.Array
    """The product of ``d_output`` and the output, less the cotangent of the log-sum-exp."""


class Backend(NamedTuple):
    """One value of ``implementation=``."""

    attend: Callable[[Problem, Multiplier], tuple[jax.Array, jax.Array]]
    """Gives the output, in any float dtype, and the log-sum-exp. It is differentiable."""
    unsupported: Callable[[Problem, Multiplier], str | None] = lambda _problem, _multiply: None
    """Why it cannot serve a call, as the end of a sentence that starts with its name."""


def wanted_leaves(problem: Problem, wanted: tuple[bool, ...]) -> list[Any]:
    """Those of a problem's leaves whose flag is set."""
    return list(itertools.compress(jax.tree.leaves(problem), wanted))
