"""The loop over the counted positions of one device, a chunk at a time."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.dtypes import working_dtype
from jtensor._arguments.shapes import index_dtype, is_symbolic
from jtensor._arguments.types import Shape, Size
from jtensor._numerics.addressing import read_across
from jtensor._numerics.elementwise import masked
from jtensor._tracing.leaves import has_gradient, only_of, scattered
from jtensor._tracing.mapping import varying_like, varying_over
from jtensor._tracing.primitives import tuned_for_platform

# Elements of a chunk's largest intermediate: what a CPU's cache holds, and what keeps an
# accelerator busy.
_CPU_ELEMENTS, _ACCELERATOR_ELEMENTS = 2**20, 2**28
# A smaller chunk would not repay reading the weights and adding to their gradients.
_FEWEST_POSITIONS = 256
# The last chunk is computed whole, so it should be a small part of the work.
_FEWEST_CHUNKS = 8


class Operands(NamedTuple):
    function: Any
    """A callable pytree, from a chunk of each array to a list of results for that chunk."""
    arrays: list[Any]


class Plan(NamedTuple):
    """What is known of a call before tracing."""

    summed: tuple[bool, ...]
    """For each result, whether it is summed over the positions or kept for each."""
    width: Size
    """The elements of one position's largest intermediate."""
    chunk: int | None = None
    rescalable: bool = True
    """Whether the backward pass may run on a multiple of the cotangent, and be scaled after."""
    objective: int | None = 0
    """The first result that is a float scalar: the one most likely to be differentiated."""
    read_only: tuple[int, ...] = ()
    """The function's leaves that get no gradient, because it goes to a wider copy of them."""
    position_spec: tuple[Any, ...] = ()
    """The Explicit mesh axes that shard the last axes of ``where``."""
    example_axes: int = 0
    """How many leading axes come from ``vmap``. Sums keep them."""


class Outputs(NamedTuple):
    results: list[Any]
    gradients: list[Any]
    """For each leaf of the operands; None if it is not wanted."""


def loop_over_chunks(
    plan: Plan,
    wanted: tuple[bool, ...],
    operands: Operands,
    where: jax.Array,
    cotangents: list[Any],
    examples: Size,
) -> Outputs:
    """The results, and the wanted gradients for these cotangents, in float32 or wider.

    Arrays have one axis of positions. Sums and their cotangents have one axis of ``examples``,
    each of which owns an equal run of positions.
    """

    def loop(on_cpu: bool, operands: Operands, where: jax.Array, cotangents: list[Any]) -> Outputs:
        size = _chunk_size(plan, where.size, _CPU_ELEMENTS if on_cpu else _ACCELERATOR_ELEMENTS)
        return _loop(plan, wanted, operands, where, cotangents, examples, size)

    return tuned_for_platform(loop, varying_like(operands, where), where, cotangents)


def _chunk_size(plan: Plan, positions: Size, elements: int) -> int:
    if plan.chunk is not None:
        most = plan.chunk
    elif is_symbolic(positions * plan.width):
        most = _FEWEST_POSITIONS
    else:
        fitting = min(elements // plan.width, positions // _FEWEST_CHUNKS)
        most = max(fitting, min(_FEWEST_POSITIONS, _ACCELERATOR_ELEMENTS // plan.width), 1)
    if is_symbolic(positions) or positions == 0:
        return most
    return math.ceil(positions / math.ceil(positions / most))


def _loop(
    plan: Plan,
    wanted: tuple[bool, ...],
    operands: Operands,
    where: jax.Array,
    cotangents: list[Any],
    examples: Size,
    size: int,
) -> Outputs:
    positions = where.shape[0]
    index = index_dtype(positions + 2 * size)
    end = jnp.asarray(positions, index)
    # XLA's CPU backend has a quick routine only for the stable sort.
    counted_first = lax.sort(jnp.where(where, lax.iota(index, positions), end), is_stable=True)
    listed = lax.pad(counted_first, end, [(0, 2 * size, 0)])  # To beyond the last chunk.
    shared_count = len(wanted) - len(operands.arrays)

    def chunk_at(start: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(listed, start, size, allow_negative_indices=False)

    def evaluate(start: jax.Array) -> tuple[Outputs, jax.Array, jax.Array]:
        places = chunk_at(start)
        is_real = places < end
        # Copies of a counted position fill the last chunk, so nothing else is ever evaluated.
        # The barrier keeps XLA from working this out again for each element that it reads.
        chosen = lax.optimization_barrier(jnp.where(is_real, places, places[0]))
        example = lax.div(chosen, jnp.asarray(positions // jax.core.max_dim(examples, 1), index))
        chunk_cotangents = [
            None if each is None else _real(_take(each, example if summed else chosen), is_real)
            for each, summed in zip(cotangents, plan.summed, strict=True)
        ]
        chunk = operands._replace(arrays=[_take(each, chosen) for each in operands.arrays])
        outputs = _value_and_gradients(chunk, wanted, chunk_cotangents)
        return outputs, places, example

    def add_chunk(start: jax.Array, state: Outputs) -> Outputs:
        outputs, places, example = run_chunk(start)

        def write(buffer: jax.Array, values: jax.Array) -> jax.Array:
            return buffer.at[places].set(values.astype(buffer.dtype), mode="drop")

        def add_result(sums: jax.Array, values: jax.Array) -> jax.Array:
            values = _real(values.astype(sums.dtype), places < end)
            if examples == 1:
                return sums + values.sum(0, keepdims=True)
            return sums + jnp.zeros_like(sums).at[example].add(values)

        results = zip(state.results, outputs.results, plan.summed, strict=True)
        gradients = enumerate(zip(state.gradients, outputs.gradients, strict=True))
        return Outputs(
            [(add_result if summed else write)(old, new) for old, new, summed in results],
            [
                None if old is None
                else old + new.astype(old.dtype) if leaf < shared_count
                else write(old, new)
                for leaf, (old, new) in gradients
            ],
        )  # fmt: skip

    # Traced once, for both the types of the loop's state and its body.
    run_chunk = jax.jit(evaluate, inline=True)
    first = jnp.zeros_like(listed, shape=())
    traced, structure = jax.make_jaxpr(run_chunk, return_shape=True)(first)
    types = jax.tree.unflatten(jax.tree.structure(structure), traced.out_avals)[0]
    initial = Outputs(
        [
            _zeros(each, (examples if summed else positions, *each.shape[1:]))
            for each, summed in zip(types.results, plan.summed, strict=True)
        ],
        [
            None if each is None else _zeros(each, leaf.shape)
            for each, leaf in zip(types.gradients, jax.tree.leaves(operands), strict=True)
        ],
    )
    _, final = lax.while_loop(
        lambda carried: chunk_at(carried[0])[0] < end,
        lambda carried: (carried[0] + size, add_chunk(*carried)),
        (first, initial),
    )
    results = zip(final.results, types.results, plan.summed, strict=True)
    return final._replace(
        results=[each if summed else each.astype(like.dtype) for each, like, summed in results]
    )


def _value_and_gradients(
    chunk: Operands, wanted: tuple[bool, ...], cotangents: list[Any]
) -> Outputs:
    leaves, tree = jax.tree.flatten(chunk)
    if not any(wanted):
        return Outputs(chunk.function(*chunk.arrays), [None] * len(leaves))

    def differentiated(*leaves: Any) -> tuple[list[Any], list[Any]]:
        function, arrays = jax.tree.unflatten(tree, leaves)
        results = function(*arrays)
        return [r for r, c in zip(results, cotangents, strict=True) if c is not None], results

    partial, chosen = only_of(differentiated, leaves, wanted)
    used, pull_back, results = jax.vjp(partial, *chosen, has_aux=True)
    pairs = zip((each for each in cotangents if each is not None), used, strict=True)
    gradients = pull_back([varying_like(c.astype(r.dtype), r) for c, r in pairs])
    return Outputs(results, scattered(gradients, wanted))


def _take(array: jax.Array, rows: jax.Array) -> jax.Array:
    return read_across(array, rows, axis=0)


def _real(values: jax.Array, is_real: jax.Array) -> jax.Array:
    return masked(values, lax.broadcast_in_dim(is_real, values.shape, (0,)))


def _zeros(like: Any, shape: Shape) -> jax.Array:
    """Wide, also where nothing is added: a CPU writes half precision by converting the buffer."""
    dtype = working_dtype(like.dtype) if has_gradient(like) else like.dtype
    return varying_over(jnp.zeros(shape, dtype), like.manual_axis_type.varying)
