"""The public `attention`: from its arguments to a `Problem`, and the choice of a back end."""

import math
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import convert
from jtensor._arguments.errors import error
from jtensor._arguments.options import as_choice, as_flag
from jtensor._arguments.random_keys import typed_key
from jtensor._arguments.shapes import is_symbolic, require_broadcasts_to
from jtensor._arguments.types import ArrayLike, Integers, IntLike, KeyLike, Operand, Shape
from jtensor._attention.arguments import (
    Options,
    PairFunction,
    Reader,
    as_offset,
    as_pairwise,
    is_positive,
)
from jtensor._attention.dense import DENSE
from jtensor._attention.dropout import dropout_for
from jtensor._attention.hopper import HOPPER
from jtensor._attention.problem import Backend, Hints, Pairwise, Problem
from jtensor._attention.tiled import TILED
from jtensor._attention.visibility import POSITION, query_offset, visibility_of
from jtensor._checking.poison import poisoned
from jtensor._kernels import kernel
from jtensor._numerics.mixed_precision import (
    Multiplier,
    as_precision,
    common_float,
    multiplier_for,
)
from jtensor._tracing.closures import Closure
from jtensor._tracing.mapping import varying_like

Implementation: TypeAlias = Literal["auto", "tiled", "dense", "hopper"]
_BACKENDS = {"tiled": TILED, "dense": DENSE, "hopper": HOPPER}
# Up to this length, skipping pairs saves less than recomputing the others costs.
_SHORT = 128


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    segments: Integers | None = None,
    *,
    causal: bool = False,
    window: IntLike | None = None,
    scale: Operand | None = None,
    key_segments: Integers | None = None,
    offset: Integers | None = None,
    mask: ArrayLike | PairFunction | None = None,
    bias: ArrayLike | PairFunction | None = None,
    soft_cap: Operand | None = None,
    sinks: ArrayLike | None = None,
    dropout_rate: Operand = 0.0,
    dropout_rng: KeyLike | None = None,
    broadcast_dropout: bool = False,
    deterministic: bool = False,
    return_logsumexp: bool = False,
    precision: lax.PrecisionLike = None,
    implementation: Implementation = "auto",
) -> Any:
    r"""Let each query average the values of its own sequence, at no cost for the other pairs.

    .. math:: y_i = \sum_{j \text{ seen by } i} \operatorname{softmax}_j(s_{ij}) \; v_j

    .. math:: s_{ij} = \operatorname{cap}(\mathit{scale} \; q_i \cdot k_j) + \mathit{bias}_{ij}

    A query sees the keys with its own id, and never padding. One that sees nothing gives zeros.
    NaN or infinity in a token reaches only the queries that see it. As in flash attention, memory
    is linear in the length, backward too. Half precision is summed in float32.

    Args:
        query: ``[..., length, heads, width]``.
        key: ``[..., key_length, key_heads, width]``. ``key_heads`` divides ``heads``, and
            consecutive query heads share a key head.
        value: ``[..., key_length, key_heads, value_width]``.
        segments: The ids ``[..., length]`` of a batch. Without them a row is one sequence.
        causal: Whether keys after the query are hidden.
        window: Hides the keys that are this far from the query or farther, on either side. It may
            be traced.
        scale: A scalar; by default ``width ** -0.5``.
        key_segments: The keys' ids ``[..., key_length]``, for a cache or an encoder's output;
            by default ``segments``.
        offset: Query ``i`` stands at key position ``offset + i``. An integer, or one for each
            row, which may be traced; by default ``key_length - length``.
        mask: Hides further pairs where it is False. Bools that broadcast to
            ``[..., heads, length, key_length]``, or an elementwise function
            ``f(row, head, i, j)`` of the flattened leading axes, the query's head, and the
            positions of the query and the key. It may be called on hidden pairs too.
        bias: Added to the scores, as an array or a function like ``mask``. ``-inf`` hides a pair.
        soft_cap: Makes :math:`\operatorname{cap}(s) = c \tanh(s / c)` for this :math:`c`.
        sinks: ``[heads]``: one more score for each query, whose value is zero.
        dropout_rate: The share of the weights to drop after the softmax. The rest are scaled up.
        dropout_rng: A random key. The draws depend only on it and on ``(row, head, i, j)``.
        broadcast_dropout: Whether all rows and heads drop the same pairs, as Flax's do by default.
        deterministic: Turns dropout off, for evaluation.
        return_logsumexp: Whether to return the log-sum-exp of each query's scores too, with which
            results for parts of the keys can be merged. It includes ``sinks``, comes before
            dropout, and is ``-inf`` where there is no score.
        precision: That of the products, as in ``jax.numpy``, backward too. By default it is
            ``jax.default_matmul_precision`` at the call, or else full.
        implementation: ``"tiled"`` is plain XLA, ``"dense"`` holds all scores, and ``"hopper"`` is
            a flash kernel for the H100. ``"auto"`` is ``"dense"`` for up to 128 tokens, and
            ``"tiled"`` beyond.

    Returns:
        ``[..., length, heads, value_width]``, in the operands' common float dtype. With
        ``return_logsumexp``, a pair of that and ``[..., length, heads]`` in float32 or wider.

    Raises:
        ValueError: The shapes do not match, a number is out of range, an id is negative, or the
            implementation cannot serve the call. With ``key_segments``: a query's id is not among
            its row's keys and ``return_logsumexp`` is not set, or there are no ``segments`` and a
            row of keys has two ids.

    Gradient:
        First-order reverse mode, for every float argument and the arrays that ``bias`` closes
        over. Padding gets 0, even where it holds NaN. Any other derivative is right or raises, and
        ``"dense"`` has them all. What is kept has the ``checkpoint_name`` ``"attention"``.

    Example:
        >>> x = jnp.array([2.0, 4.0, 7.0, jnp.nan]).reshape(4, 1, 1)
        >>> jt.attention(0 * x, x, x, jnp.array([1, 1, 2, 0]), causal=True).ravel()
        Array([2., 3., 7., 0.], dtype=float32)
        >>> jt.attention(0 * x, x, x, [1, 1, 1, 0], mask=lambda row, head, i, j: i != j).ravel()
        Array([5.5, 4.5, 3. , 0. ], dtype=float32)
    """
    operands = as_array(query, "query"), as_array(key, "key"), as_array(value, "value")
    read, in_parts = Reader(), as_flag(return_logsumexp, "return_logsumexp")
    ids, key_ids = read.ids(segments, "segments"), read.ids(key_segments, "key_segments")
    options = Options(
        read.number(scale, "scale"),
        read.number(soft_cap, "soft_cap", is_positive, "positive and finite, or None"),
        as_offset(offset),
        read.window(window),
        as_pairwise(mask, "mask", *operands),
        as_pairwise(bias, "bias", *operands),
        *read.dropout(0 if as_flag(deterministic, "deterministic") else dropout_rate, dropout_rng),
    )
    output, logsumexp = _attention(
        *operands,
        ids,
        key_ids,
        None if sinks is None else as_array(sinks, "sinks"),
        options,
        causal=as_flag(causal, "causal"),
        broadcast_dropout=as_flag(broadcast_dropout, "broadcast_dropout"),
        precision=as_precision(precision),
        implementation=as_choice(implementation, get_args(Implementation), "implementation"),
    )
    read.require_paired(ids, key_ids, in_parts)
    output = poisoned(output, *read.verdicts(3))
    return (output, poisoned(logsumexp, *read.verdicts(2))) if in_parts else output


@kernel(
    layout="... length heads width, ... key_length key_heads width, "
    "... key_length key_heads value_width, ... length, ... key_length, heads "
    "-> ... length heads value_width, ... length heads"
)
def _attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    segments: jax.Array | None,
    key_segments: jax.Array | None,
    sinks: jax.Array | None,
    options: Any,
    *,
    causal: bool,
    broadcast_dropout: bool,
    precision: lax.PrecisionLike,
    implementation: str,
) -> tuple[jax.Array, jax.Array]:
    rows, (length, heads, width) = query.shape[:-3], query.shape[-3:]
    keys, key_heads = key.shape[-3:-1]
    if heads % key_heads if key_heads else heads:
        message = f"key must have a number of heads that divides query's {heads}, got {key_heads}"
        raise error(ValueError, f"{message}; the axes are [..., length, heads, width]")
    dtype = common_float(query=query, key=key, value=value)
    multiply = multiplier_for(dtype, precision)
    wide = multiply.sum_dtype

    def for_rows(array: jax.Array | None, *shape: int) -> Any:
        return None if array is None else jnp.broadcast_to(convert(array, wide), (*rows, *shape))

    if sinks is not None:
        common_float(sinks=sinks)
    scale = options.scale
    if scale is None:
        scale = jnp.asarray(jax.core.max_dim(width, 1), wide) ** -0.5
    row = lax.iota(POSITION, math.prod(rows)).reshape(rows)
    offset = query_offset(rows, length, keys, options.offset)
    if key_segments is None and segments is not None and keys != length:
        message = f"key_segments must be given for {keys} keys and {length} queries, got None"
        raise error(ValueError, f"{message}; segments has the ids of the queries only")
    key_segments = segments if key_segments is None else key_segments
    mask = _with_leading_axes(lax.stop_gradient(options.mask), "mask", (*rows, heads, length, keys))
    bias = _with_leading_axes(options.bias, "bias", (*rows, heads, length, keys))
    if 0 in (*query.shape[:-1], keys):
        no_score = jnp.expand_dims(
            for_rows(jnp.array(-jnp.inf) if sinks is None else sinks, heads), -2
        )
        logsumexp = jnp.broadcast_to(no_score, query.shape[:-1])
        return jnp.zeros((*logsumexp.shape, value.shape[-1]), dtype), logsumexp
    rate, dropout = options.dropout_rate, None
    if rate is not None:
        rate = convert(rate, wide)
        dropout = dropout_for(typed_key(options.dropout_rng), rate, row, heads, broadcast_dropout)
    # Integers that meet half precision would lose digits in it.
    query, key, value = (x if x.dtype == dtype else convert(x, wide) for x in (query, key, value))
    visibility = visibility_of(length, keys, segments, key_segments, offset, causal, options.window)
    problem = Problem(
        query,
        key,
        value,
        visibility,
        for_rows(scale),
        for_rows(options.soft_cap),
        for_rows(sinks, heads),
        mask,
        bias,
        dropout,
        row,
        offset,
        Hints(is_sparse=any(each is not None for each in (key_segments, options.window, mask))),
    )
    if any(each.dtype != dtype for each in (query, key, value)):
        multiply = multiply.widened()
    backend = _backend(implementation, problem, multiply)
    if key_segments is not None and backend is not DENSE:
        problem = problem._replace(visibility=visibility.narrowed_to_ids())
    output, logsumexp = backend.attend(varying_like(problem, problem), multiply)
    if rate is not None:
        output = convert(output, wide) * (1 / (1 - rate))
    return convert(output, dtype), logsumexp


def _with_leading_axes(pairwise: Pairwise | None, name: str, shape: Shape) -> Pairwise | None:
    if pairwise is None:
        return None
    if isinstance(pairwise, Closure):
        return jax.tree.map(lambda each: jnp.expand_dims(each, range(len(shape) - 3)), pairwise)
    require_broadcasts_to(pairwise.shape, shape, name)
    return jnp.expand_dims(pairwise, range(len(shape) - pairwise.ndim))


def _backend(implementation: str, problem: Problem, multiply: Multiplier) -> Backend:
    if implementation == "auto":
        lengths = problem.query.shape[-3], problem.key.shape[-3]
        return DENSE if all(not is_symbolic(each) and each <= _SHORT for each in lengths) else TILED
    backend = _BACKENDS[implementation]
    if reason := backend.unsupported(problem, multiply):
        raise error(ValueError, f"implementation={implementation!r} {reason}")
    return backend
