"""``jit`` with the checks on values switched on."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import jax

from jtensor._arguments.errors import wrong_type
from jtensor._arguments.options import as_flag

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Jit = Callable[..., Any]


class CheckedFunction(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R_co]: ...

    def lower(self, *args: Any, **kwargs: Any) -> Any: ...

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any: ...


@overload
def checked(
    fn: Callable[P, R], *, jit: Jit = ..., strict: bool = ..., **jit_options: object
) -> CheckedFunction[P, R]: ...
@overload
def checked(
    fn: None = None, *, jit: Jit = ..., strict: bool = ..., **jit_options: object
) -> Callable[[Callable[P, R]], CheckedFunction[P, R]]: ...
def checked(
    fn: Callable[..., Any] | None = None,
    *,
    jit: Jit = jax.jit,
    strict: bool = False,
    **jit_options: object,
) -> Any:
    r"""Compile a function like ``jit``, and raise where plain ``jit`` would poison.

    The checks reach through every ``jit``, ``grad``, ``vmap``, loop and ``shard_map`` in ``fn``,
    so differentiate inside: ``checked(jax.grad(f))``. A call waits for its result. An exception's
    notes give your file and line, and the position of the first bad element.
    ``.lower(...).compile()`` gives a compiled function that raises too.

    A failed call leaves arguments, modules and ``jax.Ref`` objects as they were. To that end a Ref
    that is written is copied, and with donated arguments the checks run first, as a program of
    their own. Nothing is donated with ``strict=True``, under ``jax_debug_nans``, or if ``fn`` has
    side effects other than Refs and ``jax.debug``, such as an ``io_callback``.

    Args:
        fn: The function. Leave it out to get a decorator with options.
        jit: ``jax.jit``, ``flax.nnx.jit`` or ``equinox.filter_jit``.
        strict: Also check code that is not jtensor's, for a read out of range by ``x[i]``,
            ``jnp.take`` or ``jnp.take_along_axis``, for an index out of range in a ``jax.Ref``, and
            for a NaN that reaches a result.
        **jit_options: Options of ``jit``, such as ``static_argnames`` and ``donate_argnums``.

    Raises:
        IndexError: From a call, for an index out of range.
        ValueError: From a call, for any other bad value, or an argument that 32 bits cannot hold.
        FloatingPointError: From a strict call, for a NaN in a result.
        TypeError: From a call under another transformation, unless an outer ``checked`` covers
            it; for a check inside a construct that cannot report it; or for a change to an NNX
            module that would be lost without ``jit=nnx.jit``.
        RuntimeError: The installed JAX or Flax has changed in a way that would hide a check.

    Example:
        >>> lookup = jt.checked(lambda table, ids: jt.index_select(table, ids, 0))
        >>> try:
        ...     lookup(jnp.arange(3.0), jnp.array([2, 7]))
        ... except IndexError as error:
        ...     print(error, error.__notes__[0], sep="\n")
        index_select: indices must be in [0, 3) along axis 0, got 7; ...
        The first bad element is at position (1,).
    """
    if not callable(jit):
        raise wrong_type("jit", "a function such as jax.jit", jit)
    strict = as_flag(strict, "strict")
    if fn is None:
        return functools.partial(checked, jit=jit, strict=strict, **jit_options)
    if not callable(fn):
        raise wrong_type("fn", "a function", fn)
    # Imported on first use, because these trace sample programs and rely on JAX's internals.
    from jtensor._checking.internals import is_nnx_jitted, wrap_inner_jit
    from jtensor._checking.running import Checked, Settings

    if isinstance(jit, functools.partial) and not jit.args:
        jit_options, jit = jit.keywords | jit_options, jit.func
    nnx_jit: Any = getattr(sys.modules.get("flax.nnx"), "jit", None)
    if jit is jax.jit and is_nnx_jitted(fn):
        jit = nnx_jit
    if not (is_nnx_jitted(jitted := jit(fn, **jit_options)) or jit is nnx_jit):
        return Checked(fn, Settings(jit, strict, jit_options))
    # The checks go inside nnx.jit, so that a failure comes before any update of a module.
    options = {k: v for k, v in jit_options.items() if k.startswith(("static_", "donate_"))}
    wrap_inner_jit(jitted, lambda inner: Checked(inner, Settings(jax.jit, strict, options)))
    return jitted
