"""What turns a function into a kernel: ``jit``, strong types, size limits and meshes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jtensor._arguments.placement import mesh_axes, shard_count
from jtensor._arguments.shapes import require_allocatable
from jtensor._arguments.signatures import Signature, by_name, parse_signature, require_signature
from jtensor._arguments.types import Shape

Kernel = Callable[..., Any]
Spec = tuple[Any, ...]
"""For each axis of an array, the Explicit mesh axes that shard it."""
Layout = Callable[..., list[Spec] | tuple[list[Spec], ...]]
"""From a kernel's arguments, the specs that its results inherit, most preferred first.

One list serves all results; a tuple has a list for each.
"""
OWN_CALL = "jtensor_call"
"""The name of jtensor's own primitives that stand for their ``jaxpr``."""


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


def _named_layout(signature: Signature) -> Layout:
    """Each axis of a result is sharded as the operands' axes of its name are."""

    def layout(*arguments: Any) -> tuple[list[Spec], ...]:
        pairs = zip(signature.operands, arguments, strict=False)
        given = [by_name(pattern, spec_of(array)) for pattern, array in pairs if array is not None]
        blank = {name: (None,) * len(spec) for specs in given for name, spec in specs.items()}
        return tuple(
            [sum(((blank | specs).get(name, (None,)) for name in result), ()) for specs in given]
            for result in signature.results
        )

    return layout


def kernel(*static: str, layout: Layout | str | None = None) -> Callable[[Kernel], Kernel]:
    """Compile a function, whose ``static`` and keyword-only arguments are part of the cache key.

    The body runs once for each signature, so checks on shapes and dtypes placed there cost a
    repeated call nothing. It sees strongly typed arrays and, on an Explicit mesh, Auto axes:
    the compiler partitions it, and ``layout`` says how the results are sharded.

    A layout such as ``"... width, classes width -> ..."`` names the axes of the first arguments,
    whose shapes it also checks, and of the results. A function serves axes that depend on an
    option. Without a layout, the results must line up with the operands, as in broadcasting.
    """
    signature = parse_signature(layout) if isinstance(layout, str) else Signature((), ())
    specs = _named_layout(signature) if isinstance(layout, str) else layout or like_operands

    def compile_body(body: Kernel) -> Kernel:
        parameters = inspect.signature(body).parameters
        positions = tuple(list(parameters).index(name) for name in static)
        keywords = [name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY]

        @functools.wraps(body)
        def traced(*arguments: Any, **options: Any) -> Any:
            def run(operands: list[Any]) -> Any:
                merged = [arguments[i] if i in positions else o for i, o in enumerate(operands)]
                return jax.tree.map(_checked_result, body(*merged, **options))

            require_signature(signature, dict(zip(parameters, arguments, strict=False)))
            operands = [None if i in positions else a for i, a in enumerate(arguments)]
            operands = jax.tree.map(_strongly_typed, operands)
            # Even an operand that looks unsharded may be one row of a sharded vmap axis.
            meshes = (jax.typeof(array).sharding.mesh for array in _arrays_in(operands))
            mesh = next((each for each in meshes if each.explicit_axes), None)
            if mesh is None:
                return run(operands)
            return _run_with_auto_axes(run, operands, mesh, lambda: specs(*arguments))

        # Inlined as jax.numpy's functions are: nested calls cost a training step several percent.
        return jax.jit(traced, static_argnums=positions, static_argnames=keywords, inline=True)

    return compile_body


def _strongly_typed(array: Any) -> jax.Array:
    if isinstance(array, jax.Array) and not getattr(array, "weak_type", False):
        return array
    return lax.convert_element_type(array, jax.typeof(array).dtype)


def _checked_result(result: jax.Array) -> jax.Array:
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
        shardings = [_result_sharding(r.shape, mesh, s) for r, s in zip(results, each, strict=True)]
        return auto(out_sharding=jax.tree.unflatten(tree, shardings))(operands)


def _result_sharding(shape: Shape, mesh: Any, specs: Sequence[Spec]) -> NamedSharding:
    """Shard each axis as the first spec does whose mesh axes are unused and divide its size."""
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
