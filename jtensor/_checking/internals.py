"""All that `checked` assumes of JAX, Flax and Equinox beyond their public interfaces.

A new release may rename any of it, and a name that no longer matches must not switch a check off
in silence. So each fact is either read off a small traced program, or tested on one before use.
"""

import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.sharding import AbstractMesh, AxisType, use_abstract_mesh

from jtensor._checking.poison_values import poison_value

JAX = Path(jax.__file__).parent

EquationPath = tuple[core.JaxprEqn, ...]
"""An equation, after the calls, loops and branches that hold it."""


def descendants(path: EquationPath) -> Iterator[EquationPath]:
    """An equation and all those in its nested jaxprs."""
    yield path
    for jaxpr in core.jaxprs_in_params(path[-1].params):
        for equation in jaxpr.eqns:
            yield from descendants((*path, equation))


def _paths_in(jaxpr: Any) -> list[EquationPath]:
    return [path for equation in jaxpr.eqns for path in descendants((equation,))]


# Primitives


CALLS = (
    *("jit", "call", "closed_call", "eval_jaxpr", "remat2", "remat_opt"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call"),
)
COND, SCAN, WHILE, SHARD_MAP = "cond", "scan", "while", "shard_map"
LINEAR_SOLVE = "custom_linear_solve"
# These hold their bodies as Python functions. The second is equinox.internal.noinline.
HIDDEN_CALLS = _HIJAX_CALL, _NOINLINE = "call_hi_primitive", "noinline"


def hidden_body(equation: core.JaxprEqn, operands: Sequence[Any]) -> Any:
    """The jaxpr of one of `HIDDEN_CALLS`, closed over its operands, if it can be traced."""
    primitive, params = equation.primitive, equation.params
    if primitive.name == _HIJAX_CALL:
        if any(atom.aval.is_high for atom in (*equation.invars, *equation.outvars)):
            return None
        return jax.make_jaxpr(lambda: primitive.to_lojax(*operands, **params))()
    which, *arrays = operands
    if isinstance(which, jax.core.Tracer):
        raise TypeError(
            "checked: a function under noinline must be known when it is traced, got one as an "
            "argument, whose checks could not raise; close over it instead"
        )
    which = np.asarray(which)
    return jax.make_jaxpr(lambda: primitive.impl(which, *map(jnp.asarray, arrays), **params))()


def is_backward(path: EquationPath) -> bool:
    return any("transpose(" in str(equation.source_info.name_stack) for equation in path)


# Effects


def _print() -> None:
    jax.debug.callback(lambda: None)
    jax.debug.print("", ordered=True)


def _use_ref(x: jax.Array) -> None:
    ref = jax.new_ref(x)
    jax.ref.addupdate(ref, ..., jax.ref.swap(ref, ..., ref[...]))


_SCALAR = jax.ShapeDtypeStruct((), np.float32)
_PRINTING, _USING_REF = jax.make_jaxpr(_print)(), jax.make_jaxpr(_use_ref)(_SCALAR)
PRINTS = {equation.primitive for equation in _PRINTING.eqns}
DEBUG_EFFECTS = set(_PRINTING.eqns[0].effects)
_REF_ACCESSES = {equation.primitive for equation in _USING_REF.eqns if "tree" in equation.params}
_UNDOABLE = {type(effect) for each in _PRINTING.eqns + _USING_REF.eqns for effect in each.effects}


def can_repeat(jaxpr: Any) -> bool:
    """Whether it only prints and uses Refs: a run can leave out the one and restore the other."""
    return all(type(effect) in _UNDOABLE for effect in jaxpr.effects)


def writes_hijax_state(jaxpr: Any) -> bool:
    """Whether it sets a mutable argument that is not a Ref, such as Flax's hijax variables."""
    return any(jax.typeof(each).is_high for each in jaxpr.consts) and any(
        not equation.outvars and any(atom.aval.is_high for atom in equation.invars)
        for *_, equation in _paths_in(jaxpr)
    )


# Call stacks


class Frame(NamedTuple):
    code: CodeType
    offset: int

    @property
    def file(self) -> Path:
        return Path(self.code.co_filename)

    @property
    def span(self) -> tuple[int | None, ...]:
        """First line, last line, first column and last column of the running expression."""
        return next(itertools.islice(self.code.co_positions(), self.offset // 2, None))


def frames_of(path: EquationPath) -> Iterator[Frame]:
    """The call stack of an equation, from the inside out. JAX ends each one at its own trace."""
    for equation in reversed(path):
        if (stack := equation.source_info.traceback) is not None:
            yield from map(Frame, *stack.raw_frames())


# Reads


_READERS = {"rewriting_take": "indexing", "_take": "take", "take_along_axis": "take_along_axis"}
# Where JAX's own array functions are, apart from the two modules that lead to the readers.
_LIBRARIES = {"numpy", "scipy", "nn", "random", "ops", "image", "sparse", "third_party", "linalg"}
_READING_MODULES = ("indexing", "array_methods")
REF_INDEXING = "indexing a Ref"


class Index(NamedTuple):
    """A read of ``width`` elements from ``start``, along an axis of ``size``."""

    start: Any
    width: int
    size: int


def default_read(path: EquationPath) -> str | None:
    """The name of the read that made an equation, unless JAX made it or it has a chosen mode."""
    equation = path[-1]
    if equation.primitive in _REF_ACCESSES:
        return REF_INDEXING if equation.params["tree"].num_leaves else None
    if equation.primitive not in (lax.gather_p, lax.dynamic_slice_p):
        return None
    name, sliced = None, False
    for frame in itertools.takewhile(lambda each: each.file.is_relative_to(JAX), frames_of(path)):
        module = frame.file.relative_to(JAX).with_suffix("")
        if name and module.name not in _READING_MODULES and _LIBRARIES & set(module.parts):
            return None
        name = name or _READERS.get(frame.code.co_name)
        sliced |= frame.code.co_name == "dynamic_slice"  # vmap makes it a gather that clips.
    return name if sliced or not _has_chosen_mode(equation) else None


def _has_chosen_mode(equation: Any) -> bool:
    mode, dtype = equation.params.get("mode"), equation.outvars[0].aval.dtype
    if mode != lax.GatherScatterMode.FILL_OR_DROP:
        return mode == lax.GatherScatterMode.CLIP
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        return False
    # JAX's default fill is jtensor's poison.
    fill, default = equation.params["fill_value"], poison_value(dtype)
    return not (fill != fill or fill == default)


def indices_of(equation: Any, operands: Sequence[Any]) -> Iterator[Index]:
    """One for each axis that a `default_read` indexes."""
    params, shape = equation.params, equation.invars[0].aval.shape
    if equation.primitive is lax.dynamic_slice_p:
        yield from map(Index, operands[1:], params["slice_sizes"], shape)
    elif equation.primitive is lax.gather_p:
        starts = jnp.unstack(jnp.asarray(operands[1]), axis=-1)
        for axis, start in zip(params["dimension_numbers"].start_index_map, starts, strict=True):
            yield Index(start, params["slice_sizes"][axis], shape[axis])
    else:
        for view in params["tree"].unflatten(operands[-params["tree"].num_leaves :]):
            # A reshape or a transpose of a Ref has no indices.
            for axis, index in enumerate(getattr(view, "indices", ())):
                size = view.shape[axis]
                if not hasattr(index, "stride"):
                    yield Index(index, 1, size)
                elif index.size:
                    yield Index(index.start, (index.size - 1) * index.stride + 1, size)


# Flax


def is_nnx_jitted(function: object) -> bool:
    return type(function).__module__.startswith("flax.nnx.transforms")


def wrap_inner_jit(nnx_jitted: Any, wrap: Callable[[Any], Any]) -> None:
    """``nnx.jit`` splits its modules, calls a ``jax.jit``, and updates them. Wrap that ``jit``."""

    def interrupt() -> None:
        raise InterruptedError

    sample = sys.modules["flax.nnx"].jit(lambda: None)
    sample.jitted_fn = interrupt
    try:
        sample()
    except InterruptedError:
        if hasattr(nnx_jitted, "jitted_fn"):
            nnx_jitted.jitted_fn = wrap(nnx_jitted.jitted_fn)
            return
    raise RuntimeError(_unrecognized("flax", "the jax.jit inside nnx.jit", "so it cannot check it"))


# Tests of the names above


_INDEXING_SAMPLES = {
    "indexing": lambda x, i: x[i],
    "take": lambda x, i: jnp.take(x, i),
    "take_along_axis": lambda x, i: jnp.take_along_axis(x, i.ravel(), 0),
    REF_INDEXING: lambda x, i: jax.new_ref(x)[i],
}


def _sample_reads(read: Callable[..., Any]) -> Iterator[list[EquationPath]]:
    """JAX takes a different route for an array of indices, for one index, and under ``vmap``."""
    x = jax.ShapeDtypeStruct((3,), np.float32)
    for function, shape in ((read, (2,)), (read, ()), (jax.vmap(read, (None, 0)), (2,))):
        yield _sample_paths(function, x, jax.ShapeDtypeStruct(shape, np.int32))


def _sample_constructs(x: jax.Array) -> None:
    with_jvp, with_vjp = jax.custom_jvp(lax.neg), jax.custom_vjp(lax.neg)
    with_jvp.defjvps(lambda tangent, *_: -tangent)
    with_vjp.defvjp(lambda x: (-x, None), lambda _, cotangent: (-cotangent,))
    for call in (jax.jit(lax.neg), jax.checkpoint(lax.neg), with_jvp, with_vjp):
        call(x)
    lax.cond(x > 0, lax.neg, lax.neg, x)
    lax.fori_loop(0, 2, lambda _, x: -x, x)
    lax.while_loop(lambda x: x > 0, lax.neg, x)
    jax.shard_map(lax.neg, in_specs=jax.P(), out_specs=jax.P())(x)


def _sample_paths(function: Callable[..., Any], *arguments: Any) -> list[EquationPath]:
    # JAX lets a mesh replace the user's only if it has the same size, or is empty.
    empty = use_abstract_mesh(AbstractMesh((), ()))
    mesh = AbstractMesh((1,), ("sample",), (AxisType.Auto,))
    with empty, use_abstract_mesh(mesh), jax.disable_jit(False):
        return _paths_in(jax.make_jaxpr(function)(*arguments))


@functools.cache
def require_strict_support() -> None:
    """Raise unless ``strict=True`` finds every kind of read, inside every kind of construct."""
    missing = [
        name
        for name, read in _INDEXING_SAMPLES.items()
        if any(name not in map(default_read, paths) for paths in _sample_reads(read))
    ]
    paths = _sample_paths(_sample_constructs, _SCALAR)
    constructs = {equation.primitive.name for path in paths for equation in path[:-1]}
    missing += sorted(constructs - {*CALLS, COND, SCAN, WHILE, SHARD_MAP, *HIDDEN_CALLS})
    if missing:
        consequence = "so strict=True would miss reads out of range"
        raise RuntimeError(_unrecognized("jax", ", ".join(missing), consequence))


@functools.cache
def warn_if_stacks_are_unreadable() -> None:
    """JAX reuses traces, so a stack that went on past its trace would show an earlier caller."""
    nested = [path[-1:] for path in _sample_paths(_sample_constructs, _SCALAR) if path[:-1]]
    if any(each.code is _sample_constructs.__code__ for path in nested for each in frames_of(path)):
        consequence = "so its errors may show the wrong lines"
        warnings.warn(_unrecognized("jax", "where a trace starts", consequence), stacklevel=2)


def _unrecognized(package: str, what: str, consequence: str) -> str:
    return (
        f"checked: this jtensor does not recognize {what} in {package} "
        f"{sys.modules[package].__version__}, {consequence}; upgrade jtensor, or use an earlier "
        f"{package}"
    )
