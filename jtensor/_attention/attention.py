"""Attention that computes only the pairs that can see each other."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array
from jtensor._arguments.casts import convert
from jtensor._arguments.dtypes import FLOAT, default_dtype
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import as_size, is_symbolic, require_broadcasts_to
from jtensor._arguments.types import ArrayLike, Integers, IntLike, Operand
from jtensor._attention import cpu_schedule, diagonal_schedule
from jtensor._attention.tiles import Problem, Softmax, attend_at_once, upstream_of
from jtensor._attention.visibility import FAR, work_out_sight
from jtensor._batches.segments import as_segments
from jtensor._checking.indices import index_input
from jtensor._checking.poison import poisoned
from jtensor._checking.require import Verdict
from jtensor._checking.storing import storable_scalar
from jtensor._cpu.choosing import on_cpu
from jtensor._kernels import kernel
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mapping import devices_sharing, varying_like, vmap_adds_rows
from jtensor._numerics.mixed_precision import Multiplier, common_float, multiplier_for, per_backend

# Up to this length, skipping pairs saves less than recomputing the others costs.
_SHORT = 128


class _Plan(NamedTuple):
    multiply: Multiplier
    cpu_tile_sizes: tuple[cpu_schedule.Sizes, ...]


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
) -> jax.Array:
    r"""Let each query average the values of its own sequence, at no cost for the other pairs.

    .. math:: y_i = \sum_{j \text{ seen by } i}
        \operatorname{softmax}_j(\mathit{scale} \; q_i \cdot k_j) \; v_j

    A query sees the keys with its own id, and never padding. One that sees nothing gives zeros.
    Memory is linear in the length, backward too. Half precision is summed in float32.

    Args:
        query: ``[..., length, heads, width]``.
        key: ``[..., key_length, key_heads, width]``. ``key_heads`` divides ``heads``, and
            consecutive query heads share a key head.
        value: ``[..., key_length, key_heads, value_width]``.
        segments: The ids ``[..., length]`` of a batch. Without them a row is one sequence.
        causal: Whether keys after the query are hidden.
        window: Hides the keys that are this far from the query or farther, on either side.
        scale: A scalar; by default ``width ** -0.5``.
        key_segments: The keys' ids ``[..., key_length]``, for a cache or an encoder's output;
            by default ``segments``.
        offset: Query ``i`` stands at key position ``offset + i``. An integer, or one for each
            row, which may be traced; by default ``key_length - length``.

    Returns:
        ``[..., length, heads, value_width]``, in the operands' common float dtype.

    Raises:
        ValueError: The shapes do not match, ``window`` is below 1, or an id is negative.

    Gradient:
        First-order reverse mode, for ``query``, ``key``, ``value`` and ``scale``. Padding gets 0,
        even where it holds NaN. Any other derivative is right or raises: for those, use
        :func:`softmax` with ``where=`` :func:`attention_mask`.

    Example:
        >>> x = jnp.array([2.0, 4.0, 7.0, jnp.nan]).reshape(4, 1, 1)
        >>> jt.attention(0 * x, x, x, jnp.array([1, 1, 2, 0]), causal=True).ravel()
        Array([2., 3., 7., 0.], dtype=float32)
    """
    query, key, value = as_array(query, "query"), as_array(key, "key"), as_array(value, "value")
    ids, ids_valid = (None, None) if segments is None else as_segments(segments)
    key_ids, key_ids_valid = (
        (None, None) if key_segments is None else as_segments(key_segments, "key_segments")
    )
    factor, fits = (
        (None, None) if scale is None else storable_scalar(scale, default_dtype(FLOAT), "scale")
    )
    start = None if offset is None else index_input(as_integers(offset, "offset"))
    reach = None if window is None else np.int32(min(as_size(window, "window", 1), FAR))
    result = _attention(
        query, key, value, ids, key_ids, factor, start, reach, causal=as_flag(causal, "causal")
    )
    return poisoned(result, _of_rows(ids_valid), _of_rows(key_ids_valid), fits)


def _of_rows(verdict: Verdict) -> Verdict:
    return None if verdict is None else jnp.expand_dims(verdict.all(-1), (-3, -2, -1))


@kernel(
    layout="... length heads width, ... key_length key_heads width, "
    "... key_length key_heads value_width, ... length, ... key_length "
    "-> ... length heads value_width"
)
def _attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    segments: jax.Array | None,
    key_segments: jax.Array | None,
    scale: jax.Array | None,
    offset: jax.Array | None,
    window: jax.Array | None,
    *,
    causal: bool,
) -> jax.Array:
    (*rows, length, heads, width), (keys, key_heads, _) = query.shape, key.shape[-3:]
    shape = (*rows, length, heads, value.shape[-1])
    if heads % key_heads if key_heads else heads:
        message = f"key must have a number of heads that divides query's {heads}, got {key_heads}"
        raise error(ValueError, f"{message}; the axes are [..., length, heads, width]")
    if key_segments is None and segments is not None and keys != length:
        message = f"key_segments must be given for {keys} keys and {length} queries, got None"
        raise error(ValueError, f"{message}; segments has the ids of the queries only")
    if offset is not None:
        require_broadcasts_to(offset.shape, tuple(rows), "offset")
    dtype = common_float(query=query, key=key, value=value)
    if 0 in shape or keys == 0:
        return jnp.zeros(shape, dtype)
    multiply = multiplier_for(dtype)
    if scale is None:
        scale = jnp.asarray(jax.core.max_dim(width, 1), multiply.sum_dtype) ** -0.5
    key_segments = segments if key_segments is None else key_segments
    # Integers that meet half precision would lose digits in it.
    query, key, value = (
        each if each.dtype == dtype else convert(each, multiply.sum_dtype)
        for each in (query, key, value)
    )
    problem = Problem(
        query,
        key,
        value,
        jnp.broadcast_to(convert(scale, multiply.sum_dtype), rows),
        *work_out_sight((*rows, length), keys, segments, key_segments, offset, causal, window),
    )
    if not is_symbolic(length * keys) and max(length, keys) <= _SHORT:
        tuned, general = (
            functools.partial(attend_at_once, multiply=each)
            for each in (multiply.for_cpu(), multiply.widened())
        )
        return convert(on_cpu(length == 1, tuned, general, problem), dtype)
    unbroken = key_segments is None and window is None
    plan = _Plan(multiply, cpu_schedule.tile_sizes(length, keys, unbroken))
    return convert(_attend(plan, varying_like(problem, problem)), dtype)


# Each pass is a function of its own, so that a model's layers trace and lower it once.
@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(direction: Literal["forward", "backward"], plan: _Plan, *arguments: Any) -> Any:
    @vmap_adds_rows
    def run(*arguments: Any) -> Any:
        def form(is_cpu: bool, multiply: Multiplier) -> Any:
            if is_cpu and devices_sharing(*jax.tree.leaves(arguments)) == 1:
                tiled = functools.partial(getattr(cpu_schedule, direction), multiply, *arguments)
                return cpu_schedule.with_best_tiles(tiled, plan.cpu_tile_sizes, arguments[0].sight)
            return getattr(diagonal_schedule, direction)(multiply, *arguments)

        return per_backend(form, plan.multiply)

    return run(*arguments)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(plan: _Plan, problem: Problem) -> jax.Array:
    return _run("forward", plan, problem).mixed


def _attend_and_keep(plan: _Plan, problem: Problem) -> tuple[jax.Array, tuple[Problem, Softmax]]:
    result = _run("forward", plan, problem)
    return result.mixed, (problem, result)


def _pull_back(plan: _Plan, kept: tuple[Problem, Softmax], cotangent: jax.Array) -> tuple[Problem]:
    problem, result = kept
    query, key, value = _run("backward", plan, problem, upstream_of(result, cotangent))
    scale = jnp.expand_dims(problem.scale, (-3, -2, -1))
    by_scale = masked(query * problem.query.astype(query.dtype), result.total != 0)
    gradients = jax.tree.map(lambda _: None, problem)._replace(
        query=(query * scale).astype(problem.query.dtype),
        key=(key * scale).astype(problem.key.dtype),
        value=value.astype(problem.value.dtype),
        scale=by_scale.sum((-3, -2, -1)),
    )
    return (gradients,)


_attend.defvjp(_attend_and_keep, _pull_back)
