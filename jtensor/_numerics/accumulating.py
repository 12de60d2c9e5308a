"""Scatters whose sums are right at any size, and the reads that have them as their gradient."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.casts import convert, widened
from jtensor._arguments.dtypes import (
    BOOL,
    FLOAT,
    INTEGER,
    KIND,
    NARROW_FLOATS,
    sum_dtype,
)
from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Size
from jtensor._cpu.branching import can_branch, rarely
from jtensor._cpu.choosing import on_cpu
from jtensor._numerics.addressing import Way, write_along
from jtensor._numerics.elementwise import copying
from jtensor._numerics.overflow import Wrapped, largest_magnitude, may_overflow
from jtensor._numerics.routing import are_crowded, lane_slots, sampled_route
from jtensor._numerics.wide_integers import Wide, exact_total

# This many float32 additions in a row err by at most 6e-5 of the sum of magnitudes.
_DEPTH = 1024
# XLA's CPU backend is slow to sum over a short leading axis, so these few are added one by one.
_FEW_LANES = 16
# For a branch: its gradient would otherwise keep residuals, for which the other must fill in.
_recomputed = functools.partial(jax.checkpoint, prevent_cse=False)


def add_at(way: Way, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    """Add values of ``x``'s working dtype, and round each sum once. For bool, adding is "or"."""
    if KIND[x.dtype] == BOOL:
        return way.write(x, indices, values, lax.scatter_max), None
    return (_add_to_few if _are_few(way, x, indices) else _add_to_all)(way, x, indices, values)


def add_floats(
    way: Way,
    x: jax.Array,
    indices: jax.Array,
    values: jax.Array,
    rivals: Size | None = None,
    depth: int = _DEPTH,
) -> jax.Array:
    """Add in runs of about ``depth``. Only ``rivals`` indices in a row can name the same place."""
    axis, places = way.axis, x.shape[way.axis]

    def by_lanes(lanes: Size, slots: jax.Array) -> jax.Array:
        table = way.write(_zeros(x, axis, lanes * places), slots, values)
        if _is_short(lanes, _FEW_LANES):
            return functools.reduce(jnp.add, jnp.split(table, lanes, axis), x)
        return x + table.reshape(replace_size(x.shape, axis, lanes, places)).sum(axis)

    def by_route(
        targets: jax.Array, owners: jax.Array, x: jax.Array, values: jax.Array
    ) -> jax.Array:
        table = _zeros(x, axis, way.as_rows(owners).shape[-1])
        if x.size > values.size:  # Then writing twice costs less than copying x.
            x, table = way.write(x, targets, values), way.write(table, targets - places, values)
        else:
            both = way.write(jnp.concatenate([x, table], axis), targets, values)
            x, table = jnp.split(both, [places], axis)
        return add_floats(way, x, owners, table, depth=depth)

    def directly(indices: jax.Array, x: jax.Array, values: jax.Array) -> jax.Array:
        return way.write(x, indices, values)

    return _in_short_runs(way, indices, rivals, depth, directly, by_lanes, by_route, x, values)


def add_integers(
    way: Way, x: jax.Array, indices: jax.Array, values: jax.Array, rivals: Size
) -> Wrapped:
    """The flag is one for the whole result, as a failed write poisons all of it."""

    def all_fit(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        def add_up(digits: list[jax.Array]) -> list[jax.Array]:
            return [way.write(jnp.zeros(x.shape, each.dtype), indices, each) for each in digits]

        total = exact_total(add_up, values, rivals).plus(Wide.of(x.astype(sum_dtype(x.dtype))))
        return total.narrowed(x.dtype)[1].all()

    def unless_small(x: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
        large = may_overflow(
            largest_magnitude(x) + float(rivals) * largest_magnitude(values), x.dtype
        )
        return rarely(large, all_fit, lambda *_: jnp.asarray(True), x, indices, values)

    fits = on_cpu(can_branch(x, indices, values), unless_small, all_fit, x, indices, values)
    return way.write(x, indices, convert(values, x.dtype)), fits


def take(way: Way, x: jax.Array, indices: jax.Array) -> jax.Array:
    """Read, with a gradient that is as accurate as `add_floats`."""
    if KIND[x.dtype] < FLOAT or _is_short(way.as_rows(indices).shape[-1], _DEPTH):
        return copying(way.read, x, indices)
    return _take(way, x, indices)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _take(way: Way, x: jax.Array, indices: jax.Array) -> jax.Array:
    return way.read(x, indices)


@_take.defjvp
def _take_jvp(way: Way, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    x, indices = primals
    inside = jnp.clip(indices, 0, x.shape[way.axis] - 1)
    is_large_table = can_branch(x, indices) and x.shape[way.axis] > way.as_rows(indices).shape[-1]
    forms = (functools.partial(form, way) for form in (_read_then_share, _read_by_slots))
    tangent = on_cpu(is_large_table, *forms, widened(tangents[0]), inside)
    return _take(way, x, indices), tangent.astype(x.dtype)


def _read_then_share(way: Way, x: jax.Array, indices: jax.Array) -> jax.Array:
    """One plain read, after which each slot's values are replaced by one of them, which they equal.

    In reverse mode a branch then adds up the slots and never touches ``x``, so XLA can still add
    the gradient in place to that from another use, as of a tied embedding.
    """
    places = x.shape[way.axis]

    @_recomputed
    def shared(values: jax.Array, rows: jax.Array) -> jax.Array:
        if rows.shape[-1] <= _DEPTH:
            return values
        targets, owners = sampled_route(rows, places, _DEPTH)
        slots = jnp.where(targets < places, -1, targets - places)
        steps = lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1)
        chosen = write_along(
            jnp.full_like(owners, -1), slots, steps, rows.ndim - 1, lax.scatter_max
        )
        table = way.read(values, way.from_rows(chosen, (-1,)))
        table, slots = shared(table, jnp.where(chosen < 0, -1, owners)), way.from_rows(slots, (-1,))
        return jnp.where(way.spread(slots < 0, values.shape), values, way.read(table, slots))

    rows = way.as_rows(indices)
    values = way.read(x, way.from_rows(rows, (-1,)))
    values = rarely(are_crowded(rows, places, _DEPTH), shared, lambda same, _: same, values, rows)
    return values.reshape(jax.eval_shape(way.read, x, indices).shape)


def _read_by_slots(way: Way, x: jax.Array, indices: jax.Array) -> jax.Array:
    """The mirror image of `add_floats`, which is what JAX makes of it in reverse mode."""
    axis, places = way.axis, x.shape[way.axis]

    def by_lanes(lanes: Size, slots: jax.Array) -> jax.Array:
        if _is_short(lanes, _FEW_LANES):
            return way.read(jnp.concatenate([x] * lanes, axis), slots)
        shape = replace_size(x.shape, axis, lanes, places)
        table = jnp.broadcast_to(jnp.expand_dims(x, axis), shape)
        return way.read(table.reshape(replace_size(x.shape, axis, lanes * places)), slots)

    def by_route(targets: jax.Array, owners: jax.Array, x: jax.Array) -> jax.Array:
        table = _read_by_slots(way, x, owners)
        if x.size <= jax.eval_shape(way.read, x, targets).size:
            return way.read(jnp.concatenate([x, table], axis), targets)
        direct, slotted = way.read(x, targets), way.read(table, targets - places)
        return jnp.where(way.spread(targets < places, direct.shape), direct, slotted)

    def directly(indices: jax.Array, x: jax.Array) -> jax.Array:
        return way.read(x, indices)

    return _in_short_runs(way, indices, None, _DEPTH, directly, by_lanes, by_route, x)


def _in_short_runs(
    way: Way,
    indices: jax.Array,
    rivals: Size | None,
    depth: int,
    directly: Callable[..., jax.Array],
    by_lanes: Callable[[Size, jax.Array], jax.Array],
    by_route: Callable[..., jax.Array],
    *operands: jax.Array,
) -> jax.Array:
    """Choose the cheapest form that keeps runs short. The first operand is the one indexed."""
    rows, places = way.as_rows(indices), operands[0].shape[way.axis]
    rivals = rows.shape[-1] if rivals is None else rivals
    if _is_short(rivals, depth) or 0 in (*operands[0].shape, *indices.shape):
        return directly(indices, *operands)
    lanes = (rivals + depth - 1) // depth
    is_known = not any(map(is_symbolic, (places, *rows.shape)))
    if lanes * places <= 2 * rows.shape[-1] if is_known else _is_short(places, depth):
        slots = lane_slots(rows, places, rivals, depth)
        return by_lanes(lanes, way.from_rows(slots, indices.shape))
    if not is_known:
        return directly(indices, *operands)

    @_recomputed
    def routed(indices: jax.Array, *operands: jax.Array) -> jax.Array:
        targets, owners = sampled_route(way.as_rows(indices), places, depth)
        targets, owners = way.from_rows(targets, indices.shape), way.from_rows(owners, (-1,))
        return by_route(targets, owners, *operands)

    def if_crowded(indices: jax.Array, *operands: jax.Array) -> jax.Array:
        crowded = are_crowded(way.as_rows(indices), places, depth)
        return rarely(crowded, routed, _recomputed(directly), indices, *operands)

    return on_cpu(can_branch(indices, *operands), if_crowded, routed, indices, *operands)


def _is_short(size: Size, depth: int) -> bool:
    return not is_symbolic(size) and size <= depth


def _zeros(x: jax.Array, axis: int, size: Size) -> jax.Array:
    return jnp.zeros(replace_size(x.shape, axis, size), x.dtype)


def _add_to_all(way: Way, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    if KIND[x.dtype] == INTEGER:
        return add_integers(way, x, indices, values, way.as_rows(indices).shape[-1])
    return convert(add_floats(way, widened(x), indices, values), x.dtype), None


def _are_few(way: Way, x: jax.Array, indices: jax.Array) -> bool:
    """Whether comparing each index with its rivals costs less than widening all of ``x``."""
    widens = x.dtype in NARROW_FLOATS or KIND[x.dtype] == INTEGER
    if not widens or is_symbolic(x.size) or is_symbolic(indices.size):
        return False
    rivals = way.as_rows(indices).shape[-1]
    return 0 < 4 * rivals <= x.shape[way.axis] and 0 < indices.size * rivals <= x.size


def _add_to_few(way: Way, x: jax.Array, indices: jax.Array, values: jax.Array) -> Wrapped:
    """Widen only the elements that change. Duplicates add up in the first of them."""
    rows = way.as_rows(indices)
    first = jnp.argmax(rows[..., :, None] == rows[..., None, :], -1).astype(rows.dtype)
    first = jnp.where((rows >= 0) & (rows < x.shape[way.axis]), first, -1)
    is_first = first == lax.broadcasted_iota(first.dtype, first.shape, first.ndim - 1)
    places = way.from_rows(jnp.where(is_first, rows, -1), (-1,))
    sums, fits = _add_to_all(way, way.read(x, places), way.from_rows(first, indices.shape), values)
    return way.write(x, places, sums, functools.partial(lax.scatter, unique_indices=True)), fits
