"""All that jtensor assumes of JAX, Flax and Equinox beyond their public interfaces.

A new release may rename any of it, and a name that no longer matches must not switch a check off
in silence. So each fact is read off a small traced program, tested on one before use, or looked up
in a way that raises once it is gone.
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
from jax.extend import core, source_info_util
from jax.extend.core import primitives
from jax.sharding import AbstractMesh, AxisType, use_abstract_mesh

from jtensor._checking.poison import poison_value
from jtensor._kernels import OWN_CALL

JAX = Path(jax.__file__).parent

Values = Sequence[Any]
EquationPath = tuple[core.JaxprEqn, ...]
"""An equation, after the calls, loops and branches that hold it."""


# Walking and running jaxprs


def descendants(path: EquationPath) -> Iterator[EquationPath]:
    """An equation and all those in its nested jaxprs."""
    yield path
    for jaxpr in core.jaxprs_in_params(path[-1].params):
        for equation in jaxpr.eqns:
            yield from descendants((*path, equation))


def all_equations(jaxpr: Any) -> list[core.JaxprEqn]:
    return [path[-1] for equation in jaxpr.eqns for path in descendants((equation,))]


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def interpret(
    program: Any, arguments: Values, apply: Callable[[core.JaxprEqn, Values], Values]
) -> list[Any]:
    """Run an open or closed jaxpr, with ``apply`` giving the results of each equation."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atoms: Values) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        names = source_info_util.current_name_stack() + equation.source_info.name_stack
        with source_info_util.set_name_stack(names), equation.ctx.manager:
            results = apply(equation, read(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def bind(equation: core.JaxprEqn, operands: Values, **changed_params: Any) -> Values:
    primitive, params = equation.primitive, equation.params | changed_params
    results = primitive.bind(*operands, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def at_source_of(equation: core.JaxprEqn) -> Any:
    """A context in which new equations are attributed to the line that made this one."""
    return source_info_util.user_context(equation.source_info.traceback)


# Primitives and effects that jax.extend does not export


_MESH = AbstractMesh((2,), ("sample",), (AxisType.Explicit,))


def _sample(function: Callable[..., Any], *arguments: Any) -> list[core.JaxprEqn]:
    """The equations of a function of ``arguments``, or of one scalar, whatever the user's mesh."""
    with use_abstract_mesh(AbstractMesh((), ())), jax.disable_jit(False):
        # A new function each time, since JAX caches traces.
        return jax.make_jaxpr(lambda *each: function(*each))(*arguments or [np.float32(0)]).eqns


def _on_each_device(x: jax.Array) -> jax.Array:
    def total(x: jax.Array) -> jax.Array:
        return lax.psum(lax.pcast(x, "sample", to="varying"), "sample")

    return jax.shard_map(total, mesh=_MESH, in_specs=jax.P(), out_specs=jax.P())(x)


def _with_custom_rules(x: jax.Array) -> None:
    with_jvp, with_vjp = jax.custom_jvp(lax.neg), jax.custom_vjp(lax.neg)
    with_jvp.defjvps(lambda tangent, *_: -tangent)
    with_vjp.defvjp(lambda x: (-x, None), lambda _, cotangent: (-cotangent,))
    with_jvp(with_vjp(x))


def _print(x: jax.Array) -> None:
    jax.debug.callback(lambda _: None, x)
    jax.debug.print("{}", x, ordered=True)


def _use_ref(x: jax.Array) -> None:
    ref = jax.new_ref(x)
    jax.ref.addupdate(ref, ..., jax.ref.swap(ref, ..., ref[...]))


(_SHARD_MAP,) = _sample(_on_each_device)
_PVARY, _PSUM = _SHARD_MAP.params["jaxpr"].eqns
_PRINTING, _USING_REF = _sample(_print), _sample(_use_ref)
SHARD_MAP, PVARY, PSUM = _SHARD_MAP.primitive, _PVARY.primitive, _PSUM.primitive
_SHARDED = jax.NamedSharding(_MESH, jax.P("sample"))
RESHARD = _sample(lambda x: jax.reshard(x, _SHARDED), np.zeros(2, np.float32))[-1].primitive
PRINTS = {equation.primitive for equation in _PRINTING}
DEBUG_EFFECTS = set(_PRINTING[0].effects)
_CUSTOM_VJP = _sample(_with_custom_rules)[0].primitive
_REF_ACCESSES = {equation.primitive for equation in _USING_REF if "tree" in equation.params}
_UNDOABLE = {type(effect) for each in _PRINTING + _USING_REF for effect in each.effects}
_COLLECTIVE_EFFECT: Any = type(next(iter(_PSUM.effects)))
# The search for a NaN skips these to compile faster, so a stale name costs only time.
MAKE_NO_NAN = {
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy", "stop_gradient"),
    *("slice", "dynamic_slice", "dynamic_update_slice", "concatenate", "split", "pad", "stack"),
    *("select_n", "max", "min", "reduce_max", "reduce_min", "neg", "abs", "sign", "square"),
    *("exp", "tanh", "logistic", "integer_pow", "iota", "optimization_barrier", "name"),
    "device_put",
}


def collective_axes(jaxpr: Any) -> set[Any]:
    """The mesh axes over which it communicates."""
    return {effect.name for effect in jaxpr.effects if type(effect) is _COLLECTIVE_EFFECT}


def may_have_custom_vjp(equation: core.JaxprEqn) -> bool:
    return equation.primitive in (primitives.custom_vjp_call_p, _CUSTOM_VJP) or hides_body(equation)


def can_repeat(jaxpr: Any) -> bool:
    """Whether it only prints and uses Refs: a run can leave out the one and restore the other."""
    return all(type(effect) in _UNDOABLE for effect in jaxpr.effects)


def writes_hijax_state(jaxpr: Any) -> bool:
    """Whether it sets a mutable argument that is not a Ref, such as Flax's hijax variables."""
    return any(jax.typeof(each).is_high for each in jaxpr.consts) and any(
        not equation.outvars and any(atom.aval.is_high for atom in equation.invars)
        for equation in all_equations(jaxpr)
    )


# Calls


# `checked` refuses a check inside a call that it does not know, and warns of a read there.
_CALLS = {
    *(primitives.remat_p.name, primitives.call_p.name, primitives.closed_call_p.name),
    *(primitives.custom_jvp_call_p.name, primitives.custom_vjp_call_p.name),
    *("custom_vmap_call", "remat_opt", "eval_jaxpr"),
}
_HIJAX_CALL = "call_hi_primitive"


def hides_body(equation: core.JaxprEqn) -> bool:
    """Whether it holds its body as a Python function, as Equinox's ``noinline`` does."""
    equinox: Any = sys.modules.get("equinox.internal")
    is_noinline = hasattr(equinox, "noinline") and equation.primitive is equinox.noinline_p
    return is_noinline or equation.primitive.name == _HIJAX_CALL


def call_body(equation: core.JaxprEqn, operands: Values) -> tuple[Any, Values] | None:
    """The jaxpr and the arguments of a call other than ``jit``, if its body can be traced."""
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        (body,) = filter(is_jaxpr, params.values())
        return body, operands
    if primitive is primitives.linear_solve_p:
        counts = params["const_lengths"]
        constants = operands[counts.matvec + counts.vecmat :][: counts.solve]
        return params["jaxprs"].solve, [*constants, *operands[sum(counts) :]]
    if primitive.name == OWN_CALL:
        return jax.make_jaxpr(lambda: primitive.impl(*operands, **params))(), []
    atoms = [*equation.invars, *equation.outvars]
    if not hides_body(equation) or any(atom.aval.is_high for atom in atoms):
        return None
    if primitive.name == _HIJAX_CALL:
        return jax.make_jaxpr(lambda: primitive.to_lojax(*operands, **params))(), []
    if isinstance(operands[0], jax.core.Tracer):
        raise TypeError(
            "checked: a function under noinline must be known when it is traced, got one as an "
            "argument, whose checks could not raise; close over it instead"
        )
    which, arrays = np.asarray(operands[0]), map(jnp.asarray, operands[1:])
    return jax.make_jaxpr(lambda: primitive.impl(which, *arrays, **params))(), []


# Call stacks


def is_backward(path: EquationPath) -> bool:
    return any("transpose(" in str(equation.source_info.name_stack) for equation in path)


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


# From the name of a function inside JAX to that of the read which it implements.
_READERS = {"rewriting_take": "indexing", "_take": "take", "take_along_axis": "take_along_axis"}
# A read made for a function in one of these packages of JAX is not the user's. A user's own read
# passes only through _READING_MODULES.
_LIBRARIES = {"numpy", "scipy", "nn", "random", "ops", "image", "sparse", "third_party", "linalg"}
_READING_MODULES = ("indexing", "array_methods")
REF_INDEXING = "indexing a Ref"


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


def indices_of(equation: Any, operands: Values) -> Iterator[tuple[Any, int, int]]:
    """For each axis that a `default_read` indexes: the start, the width read, and the size."""
    params, shape = equation.params, equation.invars[0].aval.shape
    if equation.primitive is lax.dynamic_slice_p:
        yield from zip(operands[1:], params["slice_sizes"], shape, strict=True)
    elif equation.primitive is lax.gather_p:
        starts = jnp.unstack(jnp.asarray(operands[1]), axis=-1)
        for axis, start in zip(params["dimension_numbers"].start_index_map, starts, strict=True):
            yield start, params["slice_sizes"][axis], shape[axis]
    else:
        for view in params["tree"].unflatten(operands[-params["tree"].num_leaves :]):
            # A reshape or a transpose of a Ref has no indices.
            for axis, index in enumerate(getattr(view, "indices", ())):
                size = view.shape[axis]
                if not hasattr(index, "stride"):
                    yield index, 1, size
                elif index.size:
                    yield index.start, (index.size - 1) * index.stride + 1, size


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


def _is_found(name: str, read: Callable[..., Any]) -> bool:
    """JAX takes a different route for an array of indices, for one index, and under ``vmap``."""
    x, indices = np.zeros(3, np.float32), np.zeros(2, np.int32)
    routes = (read, indices), (read, indices[0]), (jax.vmap(read, (None, 0)), indices)
    return all(
        any(default_read(path) == name for e in _sample(f, x, i) for path in descendants((e,)))
        for f, i in routes
    )


def _sample_constructs(x: jax.Array) -> None:
    _with_custom_rules(jax.jit(lax.neg)(jax.checkpoint(lax.neg)(_on_each_device(x))))


@functools.cache
def require_strict_support() -> None:
    """Raise unless ``strict=True`` finds every kind of read, and sees into JAX's constructs."""
    missing = [name for name, read in _INDEXING_SAMPLES.items() if not _is_found(name, read)]
    missing += [
        equation.primitive.name
        for equation in _sample(_sample_constructs)
        if not (hides_body(equation) or list(core.jaxprs_in_params(equation.params)))
    ]
    if missing:
        consequence = "so strict=True would miss reads out of range"
        raise RuntimeError(_unrecognized("jax", ", ".join(missing), consequence))


@functools.cache
def warn_if_stacks_are_unreadable() -> None:
    """JAX reuses traces, so a stack that went on past its trace would show an earlier caller."""
    nested = [path[-1:] for e in _sample(_sample_constructs) for path in [*descendants((e,))][1:]]
    if any(each.code is _sample_constructs.__code__ for path in nested for each in frames_of(path)):
        consequence = "so its errors may show the wrong lines"
        warnings.warn(_unrecognized("jax", "where a trace starts", consequence), stacklevel=2)


def _unrecognized(package: str, what: str, consequence: str) -> str:
    return (
        f"checked: this jtensor does not recognize {what} in {package} "
        f"{sys.modules[package].__version__}, {consequence}; upgrade jtensor, or use an earlier "
        f"{package}"
    )
