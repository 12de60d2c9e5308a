"""One warpgroup's arithmetic on a tile of scores in its registers.

The formulas are those of the other back ends' tile. They are written again because in Mosaic GPU
products are asynchronous, read shared memory, and need each broadcast spelled out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jtensor._attention.hopper.blocks import TILE_ROWS
from jtensor._attention.hopper.pipeline import Ref
from jtensor._attention.visibility import POSITION

FLOAT = np.dtype("float32")
_LAST_BITS = 2.0**-20
# How registers hold a tile, one number for each of its rows, and one for each of its columns.
TILE = plgpu.Layout.WGMMA
PER_ROW, PER_COLUMN = TILE.reduce(1), TILE.reduce(0)
Ranges = Sequence[jax.Array]
"""The queries' part of a `Visibility`: ``ids``, ``first`` and ``last``."""
# Typed as Any, since JAX 0.10, on which the types are checked, has another signature.
_load: Any = plgpu.load


def read(ref: Ref, layout: Any) -> jax.Array:
    return _load(ref, layout=layout, optimized=False)


def widened(matrix: Ref) -> jax.Array:
    return _load(matrix, layout=TILE).astype(FLOAT)


def per_row(vector: jax.Array, tile: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(vector, tile.shape, (0,))


def per_column(vector: jax.Array, tile: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(vector, tile.shape, (1,))


def zeros(*columns: int) -> jax.Array:
    return plgpu.layout_cast(jnp.zeros((TILE_ROWS, *columns), FLOAT), TILE if columns else PER_ROW)


def multiply_transposed(
    *pairs: tuple[Ref, Ref], meanwhile: Callable[[], None] = lambda: None
) -> list[jax.Array]:
    """``a @ b.T`` for each pair. ``meanwhile`` runs while the tensor cores work."""

    def multiply(*totals: Ref) -> list[jax.Array]:
        for total, (a, b) in zip(totals, pairs, strict=True):
            plgpu.wgmma(total, a, b.transpose((1, 0)))
        meanwhile()
        return [total[...] for total in totals]  # Reading waits for the products.

    return pl.run_scoped(multiply, *(plgpu.ACC((TILE_ROWS, b.shape[0]), FLOAT) for _, b in pairs))


def multiply_add(totals: Sequence[jax.Array], *pairs: tuple[jax.Array, Ref]) -> list[jax.Array]:
    """``total + a @ b`` for each pair. It returns once the products have ended."""

    def multiply(totals: Sequence[Ref]) -> None:
        for total, (a, b) in zip(totals, pairs, strict=True):
            plgpu.wgmma(total, a, b)

    return pl.run_state(multiply)([plgpu.ACC.init(total) for total in totals])


def all_visible(ranges: Ranges, key_id: jax.Array, key_block: jax.Array, size: int) -> jax.Array:
    """From one tile's entries in `Schedule.common`."""
    common_id, first, last = ranges
    start = key_block * size
    return (common_id == key_id) & (first <= start) & (start + (size - 1) <= last)


def visible(
    ranges: Ranges, key_ids: jax.Array, key_block: jax.Array, tile: jax.Array, key_axis: int
) -> jax.Array:
    ids, first, last = ranges
    per_query, per_key = (per_row, per_column) if key_axis else (per_column, per_row)
    start = key_block * tile.shape[key_axis]
    positions = plgpu.broadcasted_iota(POSITION, tile.shape, key_axis, layout=TILE)
    return (
        (per_query(ids, tile) == per_key(key_ids, tile))
        & (per_query(first - start, tile) <= positions)
        & (positions <= per_query(last - start, tile))
    )


def zero_hidden(tiles: Any, is_all_visible: jax.Array, make_mask: Callable[[], jax.Array]) -> Any:
    """A select and not a product, since a hidden pair may hold NaN."""

    def select() -> Any:
        mask = make_mask()
        return jax.tree.map(lambda tile: lax.select(mask, tile, jnp.zeros_like(tile)), tiles)

    return lax.cond(is_all_visible, lambda: tiles, select)


def scores_of(products: jax.Array, scale: jax.Array, soft_cap: jax.Array | None) -> jax.Array:
    if soft_cap is None:
        return products * scale
    return jnp.tanh(products * (scale / soft_cap)) * soft_cap


def gradients(
    products: jax.Array,
    d_weights: jax.Array,
    of_queries: Sequence[jax.Array],
    scale: jax.Array,
    soft_cap: jax.Array | None,
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The weights, and the gradients of ``scale * products`` and of the cap, all unmasked."""
    row_max, inverse_sum, delta = of_queries
    shifted = scores_of(products, scale, soft_cap) - row_max
    # Recomputed, the largest score may miss row_max in its last bits. If it is huge, that would
    # turn its weight into 0 or infinity.
    is_largest = shifted >= jnp.abs(row_max) * -_LAST_BITS
    weights = jnp.exp(lax.select(is_largest, jnp.zeros_like(shifted), shifted)) * inverse_sum
    d_scores = weights * (d_weights - delta)
    if soft_cap is None:
        return weights, d_scores, None
    ratio = products * (scale / soft_cap)
    tanh = jnp.tanh(ratio)
    d_scaled = d_scores * (1 - tanh * tanh)
    return weights, d_scaled, d_scores * tanh - d_scaled * ratio
