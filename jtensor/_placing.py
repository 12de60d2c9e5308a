"""Running a kernel that creates an array on the device or sharding that the caller chose."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from jtensor._arguments.placement import (
    as_sharding,
    constrain,
    is_explicit,
    place,
    replicated,
    restricted,
)
from jtensor._arguments.types import DeviceLike, Shape
from jtensor._kernels import Kernel


def build_on(
    device: DeviceLike | None, shape: Shape, creator: Kernel, *arguments: Any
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
    everywhere = replicated(sharding)
    if sharding.is_fully_addressable:
        return _build(jax.device_put(arrays, everywhere), creator, static, sharding)
    return _build({i: place(a, everywhere) for i, a in arrays.items()}, creator, static, sharding)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _build(
    arrays: dict[int, jax.Array], creator: Kernel, static: tuple[Any, ...], sharding: Any
) -> jax.Array:
    def run(arrays: dict[int, jax.Array]) -> jax.Array:
        return creator(*(arrays.get(i, argument) for i, argument in enumerate(static)))

    if not is_explicit(sharding):
        return constrain(run(arrays), sharding)
    mesh = sharding.mesh.abstract_mesh
    target = restricted(NamedSharding(mesh, sharding.spec), mesh.explicit_axes)
    with jax.sharding.use_abstract_mesh(mesh):
        built = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=target)(arrays)
        return constrain(built, sharding)
