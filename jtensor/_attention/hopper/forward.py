"""The forward kernel: a running softmax over blocks of keys, as in FlashAttention-3."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jtensor._attention.hopper import blocks, tiles
from jtensor._attention.hopper.blocks import COMPUTING_WARPGROUPS, TILE_ROWS, Schedule
from jtensor._attention.hopper.layout import Operands, Results
from jtensor._attention.hopper.pipeline import (
    Place,
    Resident,
    Stream,
    launch,
    part,
    result_buffer,
    store,
)
from jtensor._attention.hopper.tiles import FLOAT, PER_COLUMN, PER_ROW, per_row, read
from jtensor._attention.visibility import POSITION

# Two slots of keys and two of values this size fill most of the shared memory.
_KEYS, _SLOTS = 128, 2


def forward(operands: Operands, results: Results) -> Results:
    """``value`` must be finite."""
    dtype, width, value_width = operands.key.dtype, operands.key.shape[3], operands.value.shape[3]
    # A tile with a key that was not finite takes the branch that masks, which adds the NaN.
    finite_ids = jnp.where(operands.key_nans == 0, operands.key_ids[:, None], 0)
    schedule = blocks.over_keys(operands.visibility._replace(key_ids=finite_ids), _KEYS)
    scratch = (
        Resident.allocate(operands.query),
        Stream.allocate(_SLOTS, ((_KEYS, width), dtype), ((_KEYS,), POSITION), ((_KEYS,), FLOAT)),
        Stream.allocate(_SLOTS, ((_KEYS, value_width), dtype)),
        result_buffer(operands.value),
        plgpu.Barrier(num_arrivals=COMPUTING_WARPGROUPS),
    )
    return launch("attention_forward", _load, _compute, operands, schedule, results, scratch)


def _load(place: Place, operands: Operands, schedule: Schedule, scratch: Any) -> None:
    row, head, block = place
    _, keys, values, _, _ = scratch
    key_head, start = lax.div(head, np.int32(operands.group)), schedule.start[row, block]

    @pl.loop(np.int32(0), schedule.count[row, block])
    def fill(step: jax.Array) -> None:
        positions = part(start + step, _KEYS)
        keys.fill(
            step,
            operands.key.at[row, positions, key_head],
            operands.key_ids.at[row, positions],
            operands.key_nans.at[row, key_head, positions],
        )
        values.fill(step, operands.value.at[row, positions, key_head])


def _compute(
    place: Place,
    warpgroup: jax.Array,
    operands: Operands,
    schedule: Schedule,
    results: Results,
    scratch: Any,
) -> None:
    row, head, block = place
    resident, keys, values, buffer, turn = scratch
    tile = block * COMPUTING_WARPGROUPS + warpgroup
    mine = part(tile, TILE_ROWS)
    resident.fill(warpgroup, operands.query.at[row, mine, head])
    key_head, start = lax.div(head, np.int32(operands.group)), schedule.start[row, block]
    ranges = [read(each.at[row, mine], PER_ROW) for each in operands.visibility[:3]]
    common = [each[row, tile] for each in schedule.common[:3]]
    scale, soft_cap = jax.tree.map(lambda ref: ref[row], (operands.scale, operands.soft_cap))
    sinks, count = tiles.zeros() + operands.sinks[row, head], schedule.count[row, block]
    (query,) = resident.wait(warpgroup)
    # A query that is not finite gets NaN in all its scores, and keeps it in those that it sees.
    query_nans = (tiles.widened(query) * 0).sum(1)

    def swap_turns() -> None:
        plgpu.barrier_arrive(turn)
        plgpu.barrier_wait(turn)

    def attend(step: jax.Array, state: Any) -> Any:
        output, old_max, row_sum = state
        key_block = start + step
        key_id = schedule.common.key_ids[row, key_head, key_block]
        key, key_ids, key_nans = keys.wait(step)
        (products,) = tiles.multiply_transposed((query, key), meanwhile=swap_turns)
        scores = tiles.scores_of(products, per_row(scale + query_nans, products), soft_cap)

        def mask() -> jax.Array:
            ids = read(key_ids, PER_COLUMN)
            visible = tiles.visible(ranges, ids, key_block, scores, key_axis=1)
            marked = scores + tiles.per_column(read(key_nans, PER_COLUMN), scores)
            plgpu.commit_smem()
            return lax.select(visible, marked, jnp.full_like(scores, -jnp.inf))

        scores = lax.cond(tiles.all_visible(common, key_id, key_block, _KEYS), lambda: scores, mask)
        keys.release(step)
        row_max = jnp.maximum(old_max, scores.max(1))
        weights, rescale = jnp.exp(scores - per_row(row_max, scores)), jnp.exp(old_max - row_max)
        output, row_sum = output * per_row(rescale, output), row_sum * rescale + weights.sum(1)
        # The barrier keeps LLVM from moving the softmax into the turn on the tensor cores.
        output, row_sum, weights = lax.optimization_barrier(
            (output, row_sum, weights.astype(query.dtype))
        )
        swap_turns()
        (value,) = values.wait(step)
        (output,) = tiles.multiply_add([output], (weights, value))
        values.release(step)
        return output, row_max, row_sum

    # A finite maximum keeps inf - inf out of a tile in which a query sees nothing.
    row_max = jnp.maximum(sinks, np.finfo(FLOAT).min)
    state = tiles.zeros(buffer.shape[-1]), row_max, jnp.exp(sinks - row_max)
    # One warpgroup runs half a step behind, so that its softmax overlaps the other's products.
    # Both take the same steps, and so swap turns equally often.
    pl.when(warpgroup == 1)(swap_turns)
    output, row_max, row_sum = lax.fori_loop(np.int32(0), count, attend, state)
    pl.when(warpgroup == 0)(swap_turns)
    output *= per_row(1 / lax.select(row_sum == 0, jnp.ones_like(row_sum), row_sum), output)
    store(output, buffer.at[warpgroup], results.output.at[row, mine, head])
    results.row_max[row, head, mine] = row_max
    results.row_sum[row, head, mine] = row_sum
