"""What turns a function into a kernel: ``jit``, strong types, size limits and meshes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jtensor._arguments.placement import (
    DeviceLike,
    as_sharding,
    constrain,
    is_explicit,
    mesh_axes,
    place,
    replicated,
    restricted,
    shard_count,
)
from jtensor._arguments.shapes import Shape, require_allocatable

Kernel = Callable[..., Any]
Spec = tuple[Any, ...]
"""For each axis of an array, the Explicit mesh axes that shard it."""
Layout = Callable[..., list[Spec] | tuple[list[Spec], ...]]
"""From a kernel's arguments, the specs that its results inherit, most preferred first.

One list serves all results; a tuple has a list for each.
"""


def spec_of(array: Any) -> Spec:
    spec = tuple(jax.typeof(array).sharding.spec)
    return spec + (None,) * (array.ndim - len(spec))


def _arrays_in(arguments: Any) -> list[jax.Array]:
    return [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]


def like_operands(*arguments: Any) -> list[Spec]:
    """The layout of a kernel whose results line up with its operands, as in broadcasting."""
    return [spec_of(array) for array in _arrays_in(arguments)]


def like_first(operand: jax.Array, *_: Any) -> list[Spec]:
    """The layout of a kernel that changes or cuts its first operand."""
    return [spec_of(operand)]


def kernel(*static: str, layout: Layout = like_operands) -> Callable[[Kernel], Kernel]:
    """Compile a function, whose ``static`` arguments are part of the cache key.

    The body runs once for each signature, so checks on shapes and dtypes placed there cost a
    repeated call nothing. It sees strongly typed arrays and, on an Explicit mesh, Auto axes:
    the compiler partitions it, and ``layout`` says how the results are sharded.
    """

    def compile_body(body: Kernel) -> Kernel:
        names = list(inspect.signature(body).parameters)
        positions = tuple(names.index(name) for name in static)

        @functools.wraps(body)
        def traced(*arguments: Any) -> Any:
            def run(operands: list[Any]) -> Any:
                merged = [arguments[i] if i in positions else o for i, o in enumerate(operands)]
                return jax.tree.map(_finished, body(*merged))

            operands = [None if i in positions else a for i, a in enumerate(arguments)]
            operands = jax.tree.map(_strongly_typed, operands)
            # Even an operand that looks unsharded may be one row of a sharded vmap axis.
            meshes = (jax.typeof(array).sharding.mesh for array in _arrays_in(operands))
            mesh = next((each for each in meshes if each.explicit_axes), None)
            if mesh is None:
                return run(operands)
            return _run_with_auto_axes(run, operands, mesh, lambda: layout(*arguments))

        # Inlined as jax.numpy's functions are: nested calls cost a training step several percent.
        return jax.jit(traced, static_argnums=positions, inline=True)

    return compile_body


def _strongly_typed(array: Any) -> jax.Array:
    if isinstance(array, jax.Array) and not getattr(array, "weak_type", False):
        return array
    return lax.convert_element_type(array, jax.typeof(array).dtype)


def _finished(result: jax.Array) -> jax.Array:
    require_allocatable(result.shape, result.dtype)
    return _strongly_typed(result)


def _run_with_auto_axes(run: Kernel, operands: Any, mesh: Any, layout: Layout) -> Any:
    auto = functools.partial(jax.sharding.auto_axes, run, axes=mesh.explicit_axes)
    with jax.sharding.use_abstract_mesh(mesh):
        results, tree = jax.tree.flatten(
            jax.eval_shape(auto(out_sharding=PartitionSpec()), operands)
        )
        specs = layout()
        each = specs if isinstance(specs, tuple) else [specs] * len(results)
        shardings = [_inherited(r.shape, mesh, s) for r, s in zip(results, each, strict=True)]
        return auto(out_sharding=jax.tree.unflatten(tree, shardings))(operands)


def _inherited(shape: Shape, mesh: Any, specs: Sequence[Spec]) -> NamedSharding:
    """Give each axis, counted from the end, the first mesh axes that are free and divide it."""
    entries: list[Any] = [None] * len(shape)
    taken: set[Any] = set()
    for spec in specs:
        for axis in range(-min(len(spec), len(shape)), 0):
            names = mesh_axes(spec[axis])
            free = entries[axis] is None and taken.isdisjoint(names)
            if free and shape[axis] % shard_count(mesh, spec[axis]) == 0:
                entries[axis] = spec[axis]
                taken.update(names)
    return NamedSharding(mesh, PartitionSpec(*entries))


def build_on(device: DeviceLike, shape: Shape, creator: Kernel, *arguments: Any) -> jax.Array:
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
    return _build(jax.device_put(arrays, replicated(sharding)), creator, static, sharding)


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
