"""Which tiles the tiled back end computes, and in which order.

A tile is live if some query in it may see some key. The live tiles form one list, by row and then
by block of queries. It is cut into as many equal parts as a step takes tiles, and each step takes
the next tile of every part. So the work follows the live tiles, however they are spread.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Shape, Size
from jtensor._attention.visibility import FAR, POSITION, Visibility
from jtensor._numerics.elementwise import masked

# Scores in a step on an accelerator: enough to hide the launch of its kernels.
_STEP_SCORES = 2**25
# Up to this many queries, as in decoding, a tile takes many keys.
_FEW_QUERIES = 16
# Beyond this length, sequences may be long enough to repay compiling a second size of tile.
_LONG_ROW = 1024


class Tiling(NamedTuple):
    queries: Size
    keys: Size
    lanes: Shape
    """Into how many parts each leading axis is split. Tiles never move between these lanes, so
    rows that are sharded stay on their devices."""
    group: int
    """How many tiles of each lane a step takes."""


def cpu_tilings(rows: Shape, length: Size, keys: Size, is_sparse: bool) -> list[Tiling]:
    """One tile at a time. If there are two sizes, the smaller first, the batch decides.

    Large tiles use several cores, and small ones waste less at the edges of short sequences.
    """

    def tiling(most_queries: int, most_keys: int) -> Tiling:
        return Tiling(_block(length, most_queries), _block(keys, most_keys), (1,) * len(rows), 1)

    small = tiling(64, 64)
    if is_symbolic(length) or is_symbolic(keys):
        return [small]
    large = tiling(512 if length >= _LONG_ROW else 256, 256)
    if not is_sparse or length <= _FEW_QUERIES:
        return [large]
    return [small, large] if min(length, keys) > _LONG_ROW else [small]


def parallel_tiling(rows: Shape, length: Size, keys: Size, heads: Size, devices: int) -> Tiling:
    """Few, large steps, for accelerators and meshes."""
    if _at_most(length, 256) or _at_most(keys, 256):
        # Each row is one tile, whose size is still linear in the longer side.
        return Tiling(length, keys, rows, 1)
    lanes = tuple(
        1 if devices == 1 else size if is_symbolic(size) else math.gcd(size, devices)
        for size in rows
    )
    queries, key_size = _block(length, 256), _block(keys, 256)
    blocks = math.prod(rows) // math.prod(lanes) * block_count(length, queries)
    if is_symbolic(blocks) or is_symbolic(heads * key_size):
        return Tiling(queries, key_size, lanes, 8)
    # A block of queries takes a step for each of its tiles, so a larger group would stand idle
    # while a long sequence is finished.
    group = min(_STEP_SCORES // (heads * queries * key_size), blocks // 4)
    return Tiling(queries, key_size, lanes, max(group, 1))


def _at_most(size: Size, limit: int) -> bool:
    return not is_symbolic(size) and size <= limit


def _block(length: Size, most: int) -> Size:
    """A block size of at most ``most`` that covers ``length`` with little to spare."""
    if is_symbolic(length):
        return jax.core.min_dim(length, most)
    return min(length, block_count(length, 16 * block_count(length, most)) * 16)


def block_count(length: Size, size: Size) -> Size:
    return -(-length // size)


def in_blocks(array: jax.Array, axis: int, size: Size, fill: int) -> jax.Array:
    """Split ``axis`` in two, of which the first counts blocks."""
    axis, length = axis % array.ndim, array.shape[axis]
    blocks = block_count(length, size)
    widths = replace_size(((0, 0, 0),) * array.ndim, axis, (0, blocks * size - length, 0))
    padded = lax.pad(array, jnp.full_like(array, fill, shape=()), widths)
    return padded.reshape(replace_size(array.shape, axis, blocks, size))


class Schedule(NamedTuple):
    """The live tiles of one lane. The first axis counts the blocks of queries of all its rows."""

    first: jax.Array
    """The first block of keys in range."""
    counts: jax.Array
    ends: jax.Array
    """The running total of ``counts``."""
    live_so_far: jax.Array | None
    """With a mask, the running count of live tiles over the blocks of keys."""

    @classmethod
    def of_ranges(cls, visibility: Visibility, tiling: Tiling) -> "Schedule":
        first = in_blocks(visibility.first, -1, tiling.queries, FAR).min(-1).ravel()
        last = in_blocks(visibility.last, -1, tiling.queries, -1).max(-1).ravel()
        size = jnp.asarray(tiling.keys, POSITION)
        counts = masked(lax.div(last, size) - lax.div(first, size) + 1, last >= 0)
        return cls(lax.div(first, size), counts, lax.cumsum(counts), None)

    def restricted_to(self, live: jax.Array) -> "Schedule":
        """Keep the tiles that are set in a mask ``[blocks of queries, blocks of keys]``."""
        rank = lax.broadcasted_iota(POSITION, live.shape, 1) - self.first[:, None]
        live &= (rank >= 0) & (rank < self.counts[:, None])
        so_far = lax.cumsum(live.astype(POSITION), 1)
        return Schedule(self.first, so_far[:, -1], lax.cumsum(so_far[:, -1]), so_far)

    def steps(self, group: int) -> jax.Array:
        """No fewer than any block of queries has tiles, so that two never fall in one step."""
        return jnp.maximum(-(-self.ends[..., -1].max() // group), self.counts.max())

    def tile(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The blocks of queries and keys. Past the list's end, the first is past its end too."""
        is_done = self.ends <= index
        block = is_done.sum(dtype=POSITION)

        def at_block(array: jax.Array) -> jax.Array:
            return lax.dynamic_index_in_dim(array, block, 0, False, allow_negative_indices=False)

        rank = index - at_block(self.ends) + at_block(self.counts)
        if self.live_so_far is None:
            return block, at_block(self.first) + rank
        return block, (at_block(self.live_so_far) <= rank).sum(dtype=POSITION)
