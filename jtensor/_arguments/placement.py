"""Devices and shardings: reading ``device=``, and putting or creating an array there."""

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.arrays import Tracer
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import DeviceLike, Shape

Creator = Callable[..., jax.Array]


def as_sharding(device: DeviceLike, shape: Shape) -> Sharding:
    """Read a ``device=`` argument for an array of this shape."""
    if isinstance(device, str):
        device = _named_device(device)
    if isinstance(device, jax.Device):
        return jax.sharding.make_single_device_sharding(device)
    if not isinstance(device, Sharding):
        raise wrong_type("device", "a jax.Device, a Sharding or a name such as 'cpu:0'", device)
    if isinstance(device, NamedSharding):
        _require_divisible(shape, device)
    return device


def _named_device(name: str) -> jax.Device:
    """``"cuda:1"`` is the device that prints so, if this process has it, or else its second."""
    backends = dict.fromkeys([jax.default_backend(), "cpu"])
    local = {backend: _local_devices(backend) for backend in backends}
    for device in itertools.chain(*local.values()):
        if str(device) == name:
            return device
    if match := re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", name):
        devices, index = _local_devices(match[1]), int(match[2] or 0)
        if index < len(devices):
            return devices[index]
    present = ", ".join(
        f"'{backend}:{index}'" for backend in local for index in range(len(local[backend]))
    )
    raise error(
        ValueError,
        f"device must be one of {present}, got {show(name)}; use one of those, or install "
        "the cuda or tpu extra on a machine that has the hardware",
    )


def _local_devices(backend: str) -> list[jax.Device]:
    try:
        return jax.local_devices(backend=backend)
    except RuntimeError:  # The backend is absent, as even the CPU is with JAX_PLATFORMS=cuda.
        return []


def mesh_axes(entry: Any) -> tuple[Any, ...]:
    """The mesh axes that one entry of a ``PartitionSpec`` names."""
    if entry is None or entry is PartitionSpec.UNCONSTRAINED:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def shard_count(mesh: Any, entry: Any) -> int:
    return math.prod(mesh.shape[axis] for axis in mesh_axes(entry))


def _require_divisible(shape: Shape, sharding: NamedSharding) -> None:
    if len(sharding.spec) > len(shape):
        message = f"device must shard at most the {len(shape)} axes of shape {shape}"
        raise error(ValueError, f"{message}, got {sharding.spec}; shorten the PartitionSpec")
    for axis, (size, entry) in enumerate(zip(shape, sharding.spec, strict=False)):
        count = shard_count(sharding.mesh, entry)
        if not is_symbolic(size) and size % count:
            raise error(
                ValueError,
                f"axis {axis} must divide evenly over the {count} devices of mesh axis {entry!r}, "
                f"got size {size} in shape {shape}; make it a multiple of {count} "
                "(pad_to_multiple, or rows= for a batch) or shard another axis",
            )


def _is_explicit(sharding: Sharding) -> bool:
    return isinstance(sharding, NamedSharding) and AxisType.Explicit in sharding.mesh.axis_types


def _replicated(sharding: Sharding) -> Sharding:
    """A whole copy in the working memory of each of a sharding's devices."""
    if isinstance(sharding, NamedSharding):
        return NamedSharding(sharding.mesh, PartitionSpec())
    return _not_offloaded(sharding)


def _not_offloaded(sharding: Sharding) -> Sharding:
    return sharding.with_memory_kind("device") if _is_offloaded(sharding) else sharding


def _is_offloaded(sharding: Sharding) -> bool:
    return sharding.memory_kind == "pinned_host"


def place(array: Any, sharding: Sharding | None) -> jax.Array:
    """Put an array on a sharding, in buffers that the caller's array does not share."""
    if sharding is None:
        return jax.device_put(array)
    if not sharding.is_fully_addressable and _is_local(array):
        # device_put would gather every process's array to compare them, and NaN equals nothing.
        return jax.make_array_from_callback(array.shape, sharding, lambda at: array[at].copy())
    if not (isinstance(array, Tracer) and isinstance(sharding, NamedSharding)):
        array = jax.device_put(array, sharding, may_alias=isinstance(array, np.ndarray))
    elif jax.typeof(array).sharding.mesh != sharding.mesh.abstract_mesh:
        # Replicate first, because under vmap device_put would apply the spec to the wrong axes.
        array = jax.device_put(array, _replicated(sharding))
    # Under jit, device_put alone is ignored.
    return _constrain(array, sharding) if isinstance(array, Tracer) else array


def _is_local(array: Any) -> bool:
    """Whether this process holds all of an array's values, and no ``jit`` is being traced."""
    if isinstance(array, Tracer) or isinstance(jax.lax.iota("int32", 0), Tracer):
        return False
    return isinstance(array, np.ndarray | np.generic) or array.is_fully_addressable


def _constrain(array: jax.Array, sharding: Any) -> jax.Array:
    """Inside a trace, JAX sets Explicit mesh axes, Auto ones and the memory each in its own way."""
    offloaded, sharding = _is_offloaded(sharding), _not_offloaded(sharding)
    array = _in_memory_space(array, jax.memory.Space.Device)
    if not _is_explicit(sharding):
        array = jax.lax.with_sharding_constraint(array, sharding)
    else:
        array = jax.reshard(array, _only_axes(sharding, sharding.mesh.explicit_axes))
        if sharding.mesh.auto_axes:
            auto = _only_axes(sharding, sharding.mesh.auto_axes)
            array = jax.lax.with_sharding_constraint(array, auto)
    return _in_memory_space(array, jax.memory.Space.Host) if offloaded else array


def _in_memory_space(array: jax.Array, space: Any) -> jax.Array:
    return array if jax.typeof(array).memory_space == space else jax.device_put(array, space)


def in_working_memory(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Let a traced function take a first operand in pinned host memory, and answer there."""

    @functools.wraps(function)
    def moving(array: jax.Array, *others: Any) -> jax.Array:
        result = function(_in_memory_space(array, jax.memory.Space.Device), *others)
        return _in_memory_space(result, jax.typeof(array).memory_space)

    return moving


def _only_axes(sharding: NamedSharding, axes: tuple[Any, ...]) -> NamedSharding:
    kept = [tuple(axis for axis in mesh_axes(entry) if axis in axes) for entry in sharding.spec]
    return sharding.update(spec=PartitionSpec(*(entry or None for entry in kept)))


def build_on(
    device: DeviceLike | None, shape: Shape, creator: Creator, *arguments: Any
) -> jax.Array:
    """Run a kernel that creates an array of ``shape``, each shard on its own device."""
    if device is None:
        return creator(*arguments)
    sharding = as_sharding(device, shape)
    ambient = jax.sharding.get_abstract_mesh()
    if not ambient.empty and ambient.size != sharding.num_devices:
        # Under jax.set_mesh, every kernel runs on that mesh.
        return place(creator(*arguments), sharding)
    arrays = {i: a for i, a in enumerate(arguments) if isinstance(a, jax.Array | np.ndarray)}
    static = tuple(None if i in arrays else a for i, a in enumerate(arguments))
    everywhere = _replicated(sharding)
    if sharding.is_fully_addressable:
        return _build(jax.device_put(arrays, everywhere), creator, static, sharding)
    return _build({i: place(a, everywhere) for i, a in arrays.items()}, creator, static, sharding)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _build(
    arrays: dict[int, jax.Array], creator: Creator, static: tuple[Any, ...], sharding: Any
) -> jax.Array:
    def run(arrays: dict[int, jax.Array]) -> jax.Array:
        return creator(*(arrays.get(i, argument) for i, argument in enumerate(static)))

    if not _is_explicit(sharding):
        return _constrain(run(arrays), sharding)
    mesh = sharding.mesh.abstract_mesh
    target = _only_axes(NamedSharding(mesh, sharding.spec), mesh.explicit_axes)
    with jax.sharding.use_abstract_mesh(mesh):
        built = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=target)(arrays)
        return _constrain(built, sharding)
