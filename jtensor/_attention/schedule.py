"""Which tiles the tiled back end computes, and in which order.

A tile is live if some query in it may see some key. The blocks of queries are taken in groups, and
a group takes as many steps as the most live tiles of any of its blocks. Blocks with like counts
share a group, so the work follows the live tiles, however they are spread.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.shapes import is_symbolic, replace_size
from jtensor._arguments.types import Shape, Size
from jtensor._attention.visibility import FAR, POSITION, Visibility, as_position
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier

# Scores in a step on an accelerator: enough to hide the launch of its kernels.
_STEP_SCORES = 2**25
# Up to this many queries, as in decoding, a tile takes many keys.
_FEW_QUERIES = 16
# Beyond this length, sequences may be long enough to repay compiling a second size of tile.
_LONG_ROW = 1024
# If a product's left side is transposed, earlier releases widen it and spread it over the cores.
_HAS_FAST_SMALL_PRODUCTS = jax.__version_info__ >= (0, 11)


class Tiling(NamedTuple):
    queries: Size
    keys: Size
    lanes: Shape
    """Into how many parts each leading axis is split. Tiles never move between these lanes, so
    rows that are sharded stay on their devices."""
    group: int
    """How many tiles of each lane a step takes."""
    head_parts: Size = 1
    """Over how many tiles the heads of the same pairs are spread."""


def cpu_tilings(
    rows: Shape, length: Size, keys: Size, key_heads: Size, is_sparse: bool
) -> list[Tiling]:
    """One tile at a time. If there are two sizes, the smaller first, the batch decides.

    Large tiles use several cores, and small ones waste less at the edges of short sequences. A
    small one has a single key head, or XLA would hand its heads to other cores, and moving them
    between caches takes longer than their products.
    """

    def tiling(most_queries: int, most_keys: int) -> Tiling:
        return Tiling(_block(length, most_queries), _block(keys, most_keys), (1,) * len(rows), 1)

    small = tiling(64, 64)
    if _HAS_FAST_SMALL_PRODUCTS and not is_symbolic(key_heads):
        small = small._replace(head_parts=key_heads)
    if is_symbolic(length) or is_symbolic(keys):
        return [small]
    large = tiling(512 if length >= _LONG_ROW else 256, 256)
    if not is_sparse or length <= _FEW_QUERIES:
        return [large]
    return [small, large] if min(length, keys) > _LONG_ROW else [small]


def cpu_multiplier(multiply: Multiplier, length: Size) -> Multiplier:
    """Keep bfloat16 only where the products repay rounding the weights to it."""
    is_faster = _HAS_FAST_SMALL_PRODUCTS and not _at_most(length, _FEW_QUERIES)
    return multiply.for_cpu() if is_faster else multiply.for_cpu().widened()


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
    # Most of a larger group would stand idle while a long sequence is finished.
    group = min(_STEP_SCORES // (heads * queries * key_size), blocks // 8)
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


def ranges_of_blocks(visibility: Visibility, size: Size) -> tuple[jax.Array, jax.Array]:
    """The first and the last key that any query of each block may see."""
    first, last = (
        in_blocks(visibility.first, -1, size, FAR),
        in_blocks(visibility.last, -1, size, -1),
    )

    def widest(one: Any, other: Any) -> tuple[jax.Array, jax.Array]:
        return lax.min(one[0], other[0]), lax.max(one[1], other[1])

    # Together they compile to one kernel on CPU, and apart to four.
    return lax.reduce((first, last), (as_position(FAR), as_position(-1)), widest, [first.ndim - 1])


class Places(NamedTuple):
    """Blocks of queries, as a loop takes them."""

    block: jax.Array
    """The block's number in its `Schedule`."""
    first: jax.Array
    tiles: jax.Array
    head_part: jax.Array
    own_queries: jax.Array
    row: tuple[jax.Array, ...]

    def packed(self) -> jax.Array:
        """As one vector for each block, which takes one kernel to read and not one a field."""
        return jnp.stack([*self[:-1], *self.row], -1)

    @classmethod
    def unpacked(cls, vector: jax.Array) -> "Places":
        block, first, tiles, head_part, own_queries, *row = jnp.unstack(vector, axis=-1)
        return cls(block, first, tiles, head_part, own_queries, tuple(row))


class Schedule(NamedTuple):
    """The live tiles of one lane. The first axis counts the blocks of queries of all its rows."""

    first_key: jax.Array
    last_key: jax.Array
    live_so_far: jax.Array | None = None
    """With a mask, the running count of live tiles over the blocks of keys."""

    @classmethod
    def of_ranges(cls, visibility: Visibility, tiling: Tiling) -> "Schedule":
        return cls(*map(jnp.ravel, ranges_of_blocks(visibility, tiling.queries)))

    def tiles(self, tiling: Tiling) -> tuple[jax.Array, jax.Array]:
        """The first block of keys in range, and the count of live tiles."""
        first, last = (lax.div(each, as_position(tiling.keys)) for each in self[:2])
        if self.live_so_far is not None:
            return first, self.live_so_far[:, -1]
        return first, masked(last - first + 1, self.last_key >= 0)

    def restricted_to(self, live: jax.Array, tiling: Tiling) -> "Schedule":
        """Keep the tiles that are set in a mask ``[blocks of queries, blocks of keys]``."""
        first, counts = self.tiles(tiling)
        rank = lax.broadcasted_iota(POSITION, live.shape, 1) - first[:, None]
        live &= (rank >= 0) & (rank < counts[:, None])
        return self._replace(live_so_far=lax.cumsum(live.astype(POSITION), 1))

    def in_groups(self, tiling: Tiling, shape: Shape) -> Places:
        """The blocks, which form this shape, as ``[groups, group]``; groups of one have no axis."""
        blocks = [lax.iota(POSITION, self.first_key.size), *self.tiles(tiling)]
        if tiling.group > 1:
            _, *blocks = lax.sort([-blocks[-1], *blocks], is_stable=False)
            # Idle blocks, which have no tiles, fill the last group.
            blocks = [in_blocks(each, 0, tiling.group, -1) for each in blocks]
        block, first, tiles = (jnp.repeat(each, tiling.head_parts, 0) for each in blocks)
        turn = lax.broadcasted_iota(POSITION, block.shape, 0)
        indices, rest = [], jnp.maximum(block, 0)
        for size in map(as_position, reversed(shape)):
            indices.append(lax.rem(rest, size))
            rest = lax.div(rest, size)
        own_queries = masked(indices[0] * as_position(tiling.queries), block >= 0, FAR)
        head_part = lax.rem(turn, as_position(tiling.head_parts))
        return Places(block, first, tiles, head_part, own_queries, tuple(indices[:0:-1]))

    def key_block(self, places: Places, rank: jax.Array) -> jax.Array:
        """The block of keys in which each block of queries has its live tile of this rank."""
        if self.live_so_far is None:
            return places.first + rank
        so_far = jnp.take(self.live_so_far, places.block, 0, mode="clip")
        return (so_far <= rank).sum(-1, POSITION)
