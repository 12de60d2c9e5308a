"""``vmap`` over only the positions that count, a chunk at a time."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jtensor._arguments.arrays import as_array, as_mask
from jtensor._arguments.dtypes import FLOAT, KIND, default_dtype
from jtensor._arguments.errors import ArgumentTypeError, error, wrong_type
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import as_size, is_symbolic
from jtensor._arguments.types import ArrayLike, Data, IntLike, Size
from jtensor._kernels import Spec, kernel, spec_of
from jtensor._losses.chunks import Operands, Plan
from jtensor._losses.per_position import PerPosition
from jtensor._losses.transformations import map_chunks
from jtensor._ops import reductions
from jtensor._tracing.closures import Closure, closure_of
from jtensor._tracing.mapping import varying_axes, varying_over

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def map_tokens(
    fn: Callable[..., Any],
    *arrays: Any,
    where: ArrayLike,
    reduction: Reduction = "none",
    chunk: IntLike | None = None,
) -> Any:
    r"""Apply a function to each position that counts, a chunk of positions at a time.

    .. math:: y_i = \begin{cases} f(a_i, b_i, \ldots) & \mathit{where}_i \\
        0 & \text{otherwise} \end{cases}

    It is ``vmap`` that skips the other positions, and holds ``fn``'s intermediates for one chunk
    only, backward too. So a loss of any form never holds all the logits. Whatever an uncounted
    position holds, it affects no result, gradient or check.

    Args:
        fn: A pure function of one position of each array, which returns an array or a pytree of
            them. It may close over arrays and modules, such as the model's head.
        *arrays: Arrays, or pytrees of them, whose shapes start with that of ``where``.
        where: Bools, True at the positions that count.
        reduction: ``"none"``, or the ``"sum"`` or ``"mean"`` over the counted positions, which is
            0 if there are none. Sums are taken in float32 or wider.
        chunk: The most positions that a device takes at a time. By default it follows from the
            size of ``fn``'s intermediates and the backend.

    Returns:
        What ``fn`` returns, with the axes of ``where`` in front for ``"none"``. The dtypes of a
        reduction are those of :func:`sum` and :func:`mean`.

    Raises:
        ValueError: An array's shape does not start with that of ``where``.
        TypeError: ``where`` is not bool, or ``fn`` returns something other than arrays.

    Gradient:
        First-order reverse mode, for the arrays and whatever ``fn`` closes over. Any other
        derivative is right or raises: for those, use ``jax.vmap``.

    Example:
        >>> head = jnp.array([[1.0, 0.0], [0.0, 1.0]])
        >>> def entropy(hidden):
        ...     log_p = jt.log_softmax(head @ hidden)
        ...     return -jnp.sum(jnp.exp(log_p) * log_p)
        >>> hidden = jnp.array([[0.0, 0.0], [jnp.nan, 0.0]])
        >>> jt.map_tokens(entropy, hidden, where=jnp.array([True, False]))
        Array([0.6931472, 0.       ], dtype=float32)
    """
    if not callable(fn):
        raise wrong_type("fn", "a function", fn)
    as_choice(reduction, get_args(Reduction), "reduction")
    chunk = None if chunk is None else as_size(chunk, "chunk", 1)
    mask = as_mask(where, "where")
    leaves, tree = _read_arrays(arrays, mask)
    closure = _trace(fn, tree, leaves, mask)
    mask = varying_over(mask, _independent_axes(closure, leaves, mask))
    options = {"reduction": reduction, "chunk": chunk}
    results = _map_tokens(closure, leaves, mask, position_spec(mask, *leaves), **options)
    if reduction != "none":
        results = [_reduce_integers(each, mask, reduction) for each in results]
    return jax.tree.unflatten(closure.program.results, results)


def position_spec(where: Data, *arrays: Data) -> Spec:
    """The Explicit mesh axes that shard the positions."""
    specs = (
        spec_of(each)[: where.ndim] for each in (*arrays, where) if isinstance(each, jax.Array)
    )
    return next((spec for spec in specs if any(spec)), (None,) * where.ndim)


def _read_arrays(arrays: tuple[Any, ...], where: Data) -> tuple[list[Data], Any]:
    named, tree = jax.tree.flatten_with_path(arrays)
    if not named:
        raise error(ArgumentTypeError, "there must be an array to map over, got none")
    leaves = []
    for path, leaf in named:
        name = f"arrays{jax.tree_util.keystr(path)}"
        leaves.append(leaf if _is_key(leaf) else as_array(leaf, name))
        if leaves[-1].shape[: where.ndim] != where.shape:
            raise error(
                ValueError,
                f"the shape of where must be the leading shape of every array, got {where.shape} "
                f"for where and {leaves[-1].shape} for {name}; give where one value for each "
                "position, and let fn close over what all positions share",
            )
    return leaves, tree


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _trace(fn: Callable[..., Any], tree: Any, leaves: list[Data], where: Data) -> Closure:
    from jtensor._tracing.jaxprs import unsharded_type  # It relies on JAX's internals.

    def as_result(value: Any) -> jax.Array:
        if isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex):
            return jnp.asarray(value if np.isscalar(value) else as_array(value, "fn's result"))
        raise wrong_type("fn's result", "an array or a pytree of arrays", value)

    def at_one_position(*values: jax.Array) -> Any:
        results = fn(*tree.unflatten(values))
        return jax.tree.map(as_result, results) if jax.tree.leaves(results) else as_result(results)

    types = [jax.typeof(each) for each in leaves]
    return closure_of(
        at_one_position,
        *(unsharded_type(t, t.shape[where.ndim :], t.sharding.mesh) for t in types),
        source=fn,
    )


def _independent_axes(closure: Closure, leaves: list[Data], where: Data) -> frozenset[Any]:
    """The axes of a surrounding ``shard_map`` along which each device can run its own loop."""
    from jtensor._checking.internals import collective_axes

    communicating = collective_axes(closure.jaxpr)
    if shared := communicating & varying_axes(where):
        raise error(
            ValueError,
            f"fn must not use the mesh axis {shared.pop()!r}, along which devices count different "
            "positions; gather or sum before the call, and let fn close over the result",
        )
    return varying_axes((leaves, where)) - communicating


def _reduce_integers(result: jax.Array, where: Data, reduction: str) -> jax.Array:
    """Integers come back for each position, so that their sums are exact or a bad value."""
    if KIND[result.dtype] >= FLOAT:
        return result
    axes = tuple(range(where.ndim))
    if reduction == "sum":
        return reductions.sum(result, axes)
    counted = where.reshape(where.shape + (1,) * (result.ndim - where.ndim))
    return reductions.mean(result, axes, where=counted)


def _layout(closure: Closure, _leaves: Any, _where: Any, spec: Spec) -> tuple[list[Spec], ...]:
    # A spec is read from its end, so a sum takes only the part that it has axes for.
    types = jax.tree.leaves(closure.result_types)
    return tuple(
        [(*spec, *each.sharding.spec, *[None] * each.ndim)[: len(spec) + each.ndim]]
        for each in types
    )


@kernel("spec", layout=_layout)
def _map_tokens(
    closure: Closure,
    leaves: list[jax.Array],
    where: jax.Array,
    spec: Spec,
    *,
    reduction: str,
    chunk: int | None,
) -> list[jax.Array]:
    types = jax.tree.leaves(closure.result_types)
    is_scalar = [each.ndim == 0 and KIND[each.dtype] == FLOAT for each in types]
    plan = Plan(
        summed=tuple(reduction != "none" and KIND[each.dtype] >= FLOAT for each in types),
        width=_largest_intermediate(closure.jaxpr, set(closure.jaxpr.invars[-len(leaves) :])),
        chunk=chunk,
        rescalable=_is_rescalable(closure.jaxpr),
        objective=is_scalar.index(True) if any(is_scalar) else None,
        position_spec=spec,
    )
    count = jnp.maximum(where.sum(), 1) if reduction == "mean" else jnp.ones((), int)
    factor = 1 / count.astype(default_dtype(FLOAT))
    results = map_chunks(plan, Operands(PerPosition(closure), leaves), where, factor)
    return [
        (each / count.astype(each.dtype)).astype(like.dtype) if summed else each
        for each, like, summed in zip(results, types, plan.summed, strict=True)
    ]


def _largest_intermediate(jaxpr: Any, by_position: set[Any]) -> Size:
    """The elements of the largest value that depends on the variables ``by_position``."""
    sizes = [1]
    for equation in jaxpr.eqns:
        depends = [isinstance(x, core.Var) and x in by_position for x in equation.invars]
        if any(depends):
            by_position.update(equation.outvars)
            for inner in core.jaxprs_in_params(equation.params):
                # The inputs of a call, a branch or a loop are the last of the equation's.
                pairs = zip(reversed(inner.invars), reversed(depends), strict=False)
                sizes.append(_largest_intermediate(inner, {var for var, on in pairs if on}))
    sizes += [math.prod(getattr(var.aval, "shape", ())) for var in by_position]
    return next((size for size in sizes if is_symbolic(size)), None) or max(sizes)


def _is_rescalable(jaxpr: Any) -> bool:
    """float16 may overflow at another scale, and a hand-written gradient need not be linear."""
    from jtensor._checking.internals import all_equations, may_have_custom_vjp

    equations = all_equations(jaxpr)
    variables = [*jaxpr.invars, *(var for each in equations for var in each.outvars)]
    has_float16 = any(getattr(var.aval, "dtype", None) == np.float16 for var in variables)
    return not has_float16 and not any(map(may_have_custom_vjp, equations))
