"""Which device loops over which positions.

Each device gets a share of the positions and a whole copy of what the function closes over. So
the loop holds no communication, and sums and shared gradients are all-reduced once, after it.
"""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import P, lax

from jtensor._arguments.placement import mesh_axes
from jtensor._arguments.shapes import replace_size
from jtensor._arguments.types import Shape
from jtensor._losses.chunks import Operands, Outputs, Plan, loop_over_chunks
from jtensor._tracing.mapping import shared_mesh, varying_over


class Call(NamedTuple):
    """All that is static about one run of the loop."""

    plan: Plan
    wanted: tuple[bool, ...]
    """For each leaf of the operands, whether its gradient is wanted."""
    tree: Any
    """The structure of the operands, ``where`` and the cotangents."""
    vmaps: tuple[tuple[bool, ...], ...] = ()
    """For each ``vmap`` whose examples run in turn, outermost first, the leaves that it maps."""


def free_axes(*arrays: Any) -> dict[Any, int]:
    """The mesh axes that a ``shard_map`` may take here, and their sizes.

    Under a ``vmap`` over an Explicit axis that is not all of them, and only a trial tells which.
    """
    mesh, sizes = shared_mesh(*arrays)
    if math.prod(sizes.values()) == 1:
        return {}
    manual: list[Any] = []

    def trial() -> None:
        manual.extend(jax.sharding.get_abstract_mesh().manual_axes)

    with contextlib.suppress(ValueError):  # JAX 0.12 raises if no axis is free.
        jax.eval_shape(jax.shard_map(trial, mesh=mesh, in_specs=(), out_specs=None))
    return {name: size for name, size in sizes.items() if name in manual}


def run_on_devices(call: Call, *leaves: Any) -> Outputs:
    """The results, and for the cotangents that are not None, the wanted operands' gradients."""
    if call.vmaps:
        return _split_examples(call, list(leaves))
    return _split_positions(call.plan, call.wanted, *call.tree.unflatten(leaves))


def _split_examples(call: Call, leaves: list[Any]) -> Outputs:
    """One loop for all would evaluate uncounted positions of an example that has run out."""
    is_mapped, inner = call.vmaps[0], call._replace(vmaps=call.vmaps[1:])
    mesh, sizes = shared_mesh(*leaves)[0], free_axes(*leaves)
    axes = _assign_axes((leaves[is_mapped.index(True)].shape[0], 1), (), sizes)[0]

    def in_turn(leaves: list[Any]) -> Outputs:
        leaves = varying_over(leaves, axes)

        def one(slices: list[Any]) -> Outputs:
            pairs = zip(slices, leaves, strict=True)
            return run_on_devices(inner, *(whole if own is None else own for own, whole in pairs))

        return lax.map(one, [x if on else None for x, on in zip(leaves, is_mapped, strict=True)])

    if not axes:
        return in_turn(leaves)
    specs = [P(axes) if each else P() for each in is_mapped]
    options = {"mesh": mesh, "axis_names": set(sizes), "in_specs": (specs,), "out_specs": P(axes)}
    return jax.shard_map(in_turn, **options)(leaves)


def _assign_axes(shape: Shape, known: tuple[Any, ...], sizes: dict[Any, int]) -> list[Any]:
    """For each axis of positions, the mesh axes that split it.

    An Auto mesh does not tell how an array is sharded, so each mesh axis takes the first axis that
    it divides, or else the last. Where that is not the array's own, the positions move once.
    """
    split: list[tuple[Any, ...]] = [()] * (len(shape) - len(known))
    split += [tuple(name for name in mesh_axes(entry) if name in sizes) for entry in known]
    for name, size in sizes.items():
        if size > 1 and not any(name in names for names in split):
            shares = [size * math.prod(sizes[each] for each in names) for names in split]
            dividing = (axis for axis, count in enumerate(shares) if shape[axis] % count == 0)
            split[next(dividing, -1)] += (name,)
    return split


def _split_positions(
    plan: Plan,
    wanted: tuple[bool, ...],
    operands: Operands,
    where: jax.Array,
    cotangents: list[Any],
) -> Outputs:
    run, arguments = functools.partial(_on_device, plan, wanted), (operands, where, cotangents)
    leaves = jax.tree.leaves(arguments)
    mesh, sizes = shared_mesh(*leaves)[0], free_axes(*leaves)
    if math.prod(sizes.values()) == 1 or where.ndim == 0 or where.size == 0:
        return run(*arguments)

    # Each array's spec has an entry for each of the axes of ``where`` that the array has.
    split = _assign_axes(where.shape, plan.position_spec, sizes)
    entries = [names or None for names in split]
    by_position, by_example = P(*entries), P(*entries[: plan.example_axes])
    result_specs = [by_example if summed else by_position for summed in plan.summed]
    operand_specs = Operands(
        jax.tree.map(lambda _: P(), operands.function), [by_position] * len(operands.arrays)
    )
    in_specs = operand_specs, by_position, result_specs
    out_specs = Outputs(result_specs, jax.tree.leaves(operand_specs))
    length, last = where.shape[-1], where.ndim - 1
    padding = -length % math.prod(sizes[name] for name in split[last])

    def pad(spec: P, array: Any) -> Any:
        if array is None or len(spec) <= last or padding == 0:
            return array
        shape = replace_size(array.shape, last, padding)
        return jnp.concatenate([array, jnp.zeros_like(array, shape=shape)], last)

    def unpad(spec: P, array: Any) -> Any:
        if array is None or len(spec) <= last or padding == 0:
            return array
        return lax.slice_in_dim(array, 0, length, axis=last)

    def all_reduce(spec: P, array: Any) -> Any:
        axes = sum(split[len(spec) :], ())
        return lax.psum(array, axes) if axes and array is not None else array

    def on_each_device(*shares: Any) -> Outputs:
        return jax.tree.map(all_reduce, out_specs, run(*shares))

    outputs = jax.shard_map(
        on_each_device, mesh=mesh, axis_names=set(sizes), in_specs=in_specs, out_specs=out_specs
    )(*jax.tree.map(pad, in_specs, arguments))
    return jax.tree.map(unpad, out_specs, outputs)


def _on_device(
    plan: Plan,
    wanted: tuple[bool, ...],
    operands: Operands,
    where: jax.Array,
    cotangents: list[Any],
) -> Outputs:
    """Flatten the axes of positions and of examples for the loop, and restore them."""
    examples = where.shape[: plan.example_axes]
    leading = [examples if summed else where.shape for summed in plan.summed]

    def flat(array: Any, shape: Shape = where.shape) -> Any:
        return (
            None if array is None else array.reshape(math.prod(shape), *array.shape[len(shape) :])
        )

    results, gradients = loop_over_chunks(
        plan,
        wanted,
        operands._replace(arrays=list(map(flat, operands.arrays))),
        flat(where),
        list(map(flat, cotangents, leading)),
        math.prod(examples),
    )
    pairs = zip(gradients, jax.tree.leaves(operands), strict=True)
    return Outputs(
        [
            each.reshape(shape + each.shape[1:])
            for each, shape in zip(results, leading, strict=True)
        ],
        [None if each is None else each.reshape(leaf.shape) for each, leaf in pairs],
    )
