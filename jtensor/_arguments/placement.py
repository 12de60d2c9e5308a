"""Devices and shardings."""

import math
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec, Sharding

from jtensor._arguments.arrays import Tracer
from jtensor._arguments.errors import error, show, wrong_type
from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.types import DeviceLike, Shape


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
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", name)
    if match:
        try:
            return jax.local_devices(backend=match[1])[int(match[2] or 0)]
        except (RuntimeError, IndexError):
            pass
    present = ", ".join(
        f"'{backend}:{index}'"
        for backend in dict.fromkeys([jax.default_backend(), "cpu"])
        for index in range(jax.local_device_count(backend))
    )
    raise error(
        ValueError,
        f"device must be one of {present}, got {show(name)}; use one of those, or install "
        "the cuda or tpu extra on a machine that has the hardware",
    )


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


def is_explicit(sharding: Sharding) -> bool:
    return isinstance(sharding, NamedSharding) and AxisType.Explicit in sharding.mesh.axis_types


def replicated(sharding: Sharding) -> Sharding:
    if isinstance(sharding, NamedSharding):
        return NamedSharding(sharding.mesh, PartitionSpec())
    return sharding


def place(array: Any, sharding: Sharding | None) -> jax.Array:
    """Put an array on a sharding, in buffers that the caller's array does not share."""
    if sharding is None:
        return jax.device_put(array)
    if isinstance(array, np.ndarray) and not sharding.is_fully_addressable:
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
    if not (isinstance(array, Tracer) and isinstance(sharding, NamedSharding)):
        array = jax.device_put(array, sharding, may_alias=isinstance(array, np.ndarray))
    elif jax.typeof(array).sharding.mesh != sharding.mesh.abstract_mesh:
        # Only onto the mesh: under vmap, device_put would apply the spec to the wrong axes.
        array = jax.device_put(array, replicated(sharding))
    # Under jit, device_put alone is ignored.
    return constrain(array, sharding) if isinstance(array, Tracer) else array


def constrain(array: jax.Array, sharding: Any) -> jax.Array:
    """Inside a trace, JAX has one way to set Explicit mesh axes and another for Auto ones."""
    if not is_explicit(sharding):
        return jax.lax.with_sharding_constraint(array, sharding)
    array = jax.reshard(array, restricted(sharding, sharding.mesh.explicit_axes))
    if not sharding.mesh.auto_axes:
        return array
    return jax.lax.with_sharding_constraint(array, restricted(sharding, sharding.mesh.auto_axes))


def restricted(sharding: NamedSharding, axes: tuple[Any, ...]) -> NamedSharding:
    kept = [tuple(axis for axis in mesh_axes(entry) if axis in axes) for entry in sharding.spec]
    return sharding.update(spec=PartitionSpec(*(entry or None for entry in kept)))
