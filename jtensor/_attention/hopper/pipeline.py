"""How a thread block of the flash kernels moves data: one warpgroup loads while two compute.

A warpgroup is 128 GPU threads, which Pallas programs as one. The loading warpgroup copies blocks
from global to shared memory, and the computing ones share each block that it brings.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.typing import DTypeLike

from jtensor._attention.hopper.blocks import BLOCK, COMPUTING_WARPGROUPS, TILE_ROWS, Schedule
from jtensor._attention.hopper.layout import Operands, Results

Ref = Any
"""A Pallas reference to memory or to a barrier. Pallas has no one public type for these."""

# Three warpgroups start with 168 registers a thread, and the loading one gives up most of its own.
_COMPUTING_REGISTERS, _LOADING_REGISTERS = 240, 24


class Place(NamedTuple):
    """The work of one thread block."""

    row: jax.Array
    head: jax.Array
    block: jax.Array


def part(index: jax.Array, size: int) -> Any:
    return pl.ds(index * size, size)


def _shared_memory(copies: int, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """Matrices are laid out as the tensor cores read them."""
    swizzled = (plgpu.TilingTransform((8, 64)), plgpu.SwizzleTransform(128))
    return plgpu.SMEM((copies, *shape), dtype, transforms=swizzled if len(shape) == 2 else ())


class Stream(NamedTuple):
    """A ring of slots in shared memory, which the loading warpgroup fills ahead of their use.

    For each step in turn, it calls `fill`, and each computing warpgroup `wait` and `release`.
    """

    buffers: Sequence[Ref]
    filled: Ref
    released: Ref

    @classmethod
    def allocate(cls, slots: int, *blocks: tuple[tuple[int, ...], DTypeLike]) -> "Stream":
        return cls(
            [_shared_memory(slots, *block) for block in blocks],
            plgpu.Barrier(num_arrivals=len(blocks), num_barriers=slots),
            plgpu.Barrier(num_arrivals=COMPUTING_WARPGROUPS, num_barriers=slots),
        )

    def _slot(self, step: jax.Array) -> jax.Array:
        return lax.rem(step, np.int32(self.buffers[0].shape[0]))

    def fill(self, step: jax.Array, *sources: Ref) -> None:
        slot = self._slot(step)
        pl.when(step != slot)(lambda: plgpu.barrier_wait(self.released.at[slot]))
        for source, buffer in zip(sources, self.buffers, strict=True):
            plgpu.copy_gmem_to_smem(source, buffer.at[slot], self.filled.at[slot])

    def wait(self, step: jax.Array) -> list[Ref]:
        slot = self._slot(step)
        plgpu.barrier_wait(self.filled.at[slot])
        return [buffer.at[slot] for buffer in self.buffers]

    def release(self, step: jax.Array) -> None:
        """Call this once the products that read the slot have ended.

        If it was also read into registers, ``commit_smem`` must come between, or the next copy
        could overtake those reads.
        """
        plgpu.barrier_arrive(self.released.at[self._slot(step)])


class Resident(NamedTuple):
    """Matrices of which each computing warpgroup keeps its own in shared memory."""

    buffers: Sequence[Ref]
    filled: Ref

    @classmethod
    def allocate(cls, *arrays: jax.Array) -> "Resident":
        return cls(
            [result_buffer(array) for array in arrays],
            plgpu.Barrier(num_arrivals=len(arrays), num_barriers=COMPUTING_WARPGROUPS),
        )

    def fill(self, warpgroup: jax.Array, *sources: Ref) -> None:
        for source, buffer in zip(sources, self.buffers, strict=True):
            plgpu.copy_gmem_to_smem(source, buffer.at[warpgroup], self.filled.at[warpgroup])

    def wait(self, warpgroup: jax.Array) -> list[Ref]:
        plgpu.barrier_wait(self.filled.at[warpgroup])
        return [buffer.at[warpgroup] for buffer in self.buffers]


def result_buffer(like: jax.Array) -> Any:
    """Shared memory for each computing warpgroup's rows of such an array."""
    return _shared_memory(COMPUTING_WARPGROUPS, (TILE_ROWS, like.shape[-1]), like.dtype)


def store(matrix: jax.Array, buffer: Ref, target: Ref) -> None:
    """Start writing a matrix to global memory, by way of shared memory."""
    buffer[...] = matrix.astype(buffer.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(buffer, target)


def launch(
    name: str,
    load: Callable[[Place, Operands, Schedule, Any], None],
    compute: Callable[[Place, jax.Array, Operands, Schedule, Results, Any], None],
    operands: Operands,
    schedule: Schedule,
    results: Results,
    scratch: Any,
) -> Results:
    """Run a thread block for each row, head and block of the first of ``results``.

    ``compute`` also gets the index of its warpgroup.
    """
    tree = jax.tree.structure((operands, schedule, results, scratch))
    out_type = jax.tree.leaves(results)
    rows, length, heads, _ = out_type[0].shape
    blocks = length // BLOCK

    def body(*refs: Ref) -> None:
        operands, schedule, results, scratch = jax.tree.unflatten(tree, refs)
        index, warpgroup = lax.axis_index("index"), lax.axis_index("warpgroup")
        # Blocks of one head run side by side, so that they find each other's reads in the cache.
        rest, block = lax.div(index, np.int32(blocks)), lax.rem(index, np.int32(blocks))
        if results.d_key is None:
            block = blocks - 1 - block  # In a causal row these have the most work.
        place = Place(lax.div(rest, np.int32(heads)), lax.rem(rest, np.int32(heads)), block)

        @pl.when(warpgroup < COMPUTING_WARPGROUPS)
        def _() -> None:
            plgpu.set_max_registers(_COMPUTING_REGISTERS, action="increase")
            compute(place, warpgroup, operands, schedule, results, scratch)
            plgpu.wait_smem_to_gmem(0)

        @pl.when(warpgroup == COMPUTING_WARPGROUPS)
        def _() -> None:
            plgpu.set_max_registers(_LOADING_REGISTERS, action="decrease")
            load(place, operands, schedule, scratch)

    arrays = plgpu.kernel(
        body,
        out_type=out_type,
        scratch_types=jax.tree.leaves(scratch),
        grid=(rows * heads * blocks,),  # One axis, since CUDA limits the others to 65,535.
        grid_names=("index",),
        num_threads=COMPUTING_WARPGROUPS + 1,
        thread_name="warpgroup",
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )(*jax.tree.leaves((operands, schedule)))
    return jax.tree.unflatten(jax.tree.structure(results), arrays)
