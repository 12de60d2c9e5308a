"""The two backward kernels: one for the queries' gradients, and one for the keys' and values'.

Each recomputes the weights. One kernel for both would save two products of seven, but would add
to the queries' gradients in no fixed order, and in a float32 copy of them.
"""

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jtensor._attention.hopper import blocks, tiles
from jtensor._attention.hopper.blocks import COMPUTING_WARPGROUPS, TILE_ROWS, Schedule
from jtensor._attention.hopper.layout import Operands, Results
from jtensor._attention.hopper.pipeline import Place, Ref, Resident, Stream, launch, part, store
from jtensor._attention.hopper.tiles import FLOAT, PER_COLUMN, PER_ROW, read
from jtensor._attention.visibility import POSITION

# The registers hold two tiles of this many columns beside two gradients.
_COLUMNS, _SLOTS = 64, 4
_FLOATS, _INTEGERS = ((_COLUMNS,), FLOAT), ((_COLUMNS,), POSITION)


def query_gradients(operands: Operands, results: Results) -> Results:
    """``query`` and ``key`` must be finite."""
    schedule = blocks.over_keys(operands.visibility, _COLUMNS)
    stream = Stream.allocate(_SLOTS, *_matrices(operands), _INTEGERS)
    scratch = Resident.allocate(operands.query, operands.d_output), stream
    return launch("attention_d_query", _load_keys, _d_query, operands, schedule, results, scratch)


def key_gradients(operands: Operands, results: Results) -> Results:
    """``query`` and ``d_output`` must be finite."""
    schedule = blocks.over_queries(operands.visibility, _COLUMNS)
    stream = Stream.allocate(_SLOTS, *_matrices(operands), *[_FLOATS] * 3, *[_INTEGERS] * 3)
    scratch = Resident.allocate(operands.key, operands.value), stream
    return launch("attention_d_key", _load_queries, _d_key, operands, schedule, results, scratch)


def _matrices(operands: Operands) -> list[Any]:
    return [((_COLUMNS, each.shape[-1]), each.dtype) for each in (operands.key, operands.value)]


def _of_queries(operands: Operands) -> tuple[Ref, Ref, Ref]:
    return operands.row_max, operands.inverse_sum, operands.delta


def _load_keys(place: Place, operands: Operands, schedule: Schedule, scratch: Any) -> None:
    row, head, block = place
    _, stream = scratch
    key_head, start = lax.div(head, np.int32(operands.group)), schedule.start[row, block]

    @pl.loop(np.int32(0), schedule.count[row, block])
    def fill(step: jax.Array) -> None:
        positions = part(start + step, _COLUMNS)
        stream.fill(
            step,
            operands.key.at[row, positions, key_head],
            operands.value.at[row, positions, key_head],
            operands.key_ids.at[row, positions],
        )


def _d_query(
    place: Place,
    warpgroup: jax.Array,
    operands: Operands,
    schedule: Schedule,
    results: Results,
    scratch: Any,
) -> None:
    row, head, block = place
    resident, stream = scratch
    tile = block * COMPUTING_WARPGROUPS + warpgroup
    mine = part(tile, TILE_ROWS)
    resident.fill(warpgroup, *(x.at[row, mine, head] for x in (operands.query, operands.d_output)))
    start, count = schedule.start[row, block], schedule.count[row, block]
    ranges = [read(each.at[row, mine], PER_ROW) for each in operands.visibility[:3]]
    common = [each[row, tile] for each in schedule.common[:3]]
    scale, soft_cap = jax.tree.map(lambda ref: ref[row], (operands.scale, operands.soft_cap))
    of_queries = [read(each.at[row, head, mine], PER_ROW) for each in _of_queries(operands)]
    query, d_output = resident.wait(warpgroup)

    def accumulate(step: jax.Array, totals: Any) -> Any:
        d_query, d_soft_cap = totals
        key_block = start + step
        key_id = schedule.common.key_ids[row, key_block]
        key, value, key_ids = stream.wait(step)
        products, d_weights = tiles.multiply_transposed((query, key), (d_output, value))
        spread = [tiles.per_row(each, products) for each in of_queries]
        _, d_scaled, d_cap = tiles.gradients(products, d_weights, spread, scale, soft_cap)

        def make_mask() -> jax.Array:
            ids = read(key_ids, PER_COLUMN)
            plgpu.commit_smem()
            return tiles.visible(ranges, ids, key_block, products, key_axis=1)

        is_all_visible = tiles.all_visible(common, key_id, key_block, _COLUMNS)
        unmasked = d_scaled, None if d_soft_cap is None else d_cap
        d_scaled, d_cap = tiles.zero_hidden(unmasked, is_all_visible, make_mask)
        if d_soft_cap is not None:
            d_soft_cap += d_cap.sum(1)
        (d_query,) = tiles.multiply_add([d_query], (d_scaled.astype(key.dtype), key))
        stream.release(step)
        return d_query, d_soft_cap

    totals = tiles.zeros(query.shape[-1]), None if results.d_soft_cap is None else tiles.zeros()
    d_query, d_soft_cap = lax.fori_loop(np.int32(0), count, accumulate, totals)
    if results.d_scale is not None:
        # Until it is scaled, d_query is the gradient of scale * query.
        results.d_scale[row, head, mine] = (d_query * tiles.widened(query)).sum(1)
    if d_soft_cap is not None:
        results.d_soft_cap[row, head, mine] = d_soft_cap
    store(d_query * scale, query, results.d_query.at[row, mine, head])


def _load_queries(place: Place, operands: Operands, schedule: Schedule, scratch: Any) -> None:
    row, key_head, block = place
    _, stream = scratch
    start, group = schedule.start[row, block], np.int32(operands.group)

    @pl.loop(np.int32(0), schedule.count[row, block] * group)
    def fill(step: jax.Array) -> None:
        positions = part(start + lax.div(step, group), _COLUMNS)
        head = key_head * group + lax.rem(step, group)
        stream.fill(
            step,
            operands.query.at[row, positions, head],
            operands.d_output.at[row, positions, head],
            *(each.at[row, head, positions] for each in _of_queries(operands)),
            *(each.at[row, positions] for each in operands.visibility[:3]),
        )


def _d_key(
    place: Place,
    warpgroup: jax.Array,
    operands: Operands,
    schedule: Schedule,
    results: Results,
    scratch: Any,
) -> None:
    """Tiles have the keys as rows here. Each query head of the group takes its own steps."""
    row, key_head, block = place
    resident, stream = scratch
    tile = block * COMPUTING_WARPGROUPS + warpgroup
    mine = part(tile, TILE_ROWS)
    resident.fill(warpgroup, *(x.at[row, mine, key_head] for x in (operands.key, operands.value)))
    start, count = schedule.start[row, block], schedule.count[row, block]
    key_ids = read(operands.key_ids.at[row, mine], PER_ROW)
    key_id = schedule.common.key_ids[row, tile]
    scale, soft_cap = jax.tree.map(lambda ref: ref[row], (operands.scale, operands.soft_cap))
    group = np.int32(operands.group)
    key, value = resident.wait(warpgroup)

    def accumulate(step: jax.Array, totals: Any) -> Any:
        query_block = start + lax.div(step, group)
        common = [each[row, query_block] for each in schedule.common[:3]]
        query, d_output, *of_queries, ids, first, last = stream.wait(step)
        products, d_weights = tiles.multiply_transposed((key, query), (value, d_output))
        spread = [tiles.per_column(read(each, PER_COLUMN), products) for each in of_queries]
        *unmasked, _ = tiles.gradients(products, d_weights, spread, scale, soft_cap)

        def make_mask() -> jax.Array:
            ranges = [read(each, PER_COLUMN) for each in (ids, first, last)]
            return tiles.visible(ranges, key_ids, tile, products, key_axis=0)

        # Narrowed first, the two tiles leave registers free for the mask.
        narrowed = jax.tree.map(lambda each: each.astype(key.dtype), unmasked)
        is_all_visible = tiles.all_visible(common, key_id, tile, TILE_ROWS)
        weights, d_scaled = tiles.zero_hidden(narrowed, is_all_visible, make_mask)
        totals = tiles.multiply_add(totals, (d_scaled, query), (weights, d_output))
        plgpu.commit_smem()
        stream.release(step)
        return totals

    totals = [tiles.zeros(key.shape[-1]), tiles.zeros(value.shape[-1])]
    d_key, d_value = lax.fori_loop(np.int32(0), count * group, accumulate, totals)
    store(d_key * scale, key, results.d_key.at[row, mine, key_head])
    store(d_value, value, results.d_value.at[row, mine, key_head])
