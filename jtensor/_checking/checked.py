"""``jax.jit`` with the checks on values switched on."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jtensor._arguments.arrays import Tracer
from jtensor._arguments.errors import wrong_type
from jtensor._checking.reports import checks_enabled

_DONATION = ("donate_argnums", "donate_argnames")


def checked(fn: Callable[..., Any] | None = None, **jit_options: Any) -> Callable[..., Any]:
    r"""Compile a function like ``jax.jit``, and raise where plain ``jit`` would poison.

    .. math:: \operatorname{checked}(f)(x) = \begin{cases} f(x) & \text{every check passes} \\
        \text{the first check's exception} & \text{otherwise} \end{cases}

    The checks reach through every ``jit``, ``grad``, ``vmap``, loop and ``shard_map`` in ``fn``.
    A call waits for its result. With donated arguments the checks run first, as a program of
    their own, so that a failed call consumes nothing.

    Args:
        fn: The function. Leave it out to get a decorator with options.
        **jit_options: Options of ``jax.jit``, such as ``static_argnames`` and ``donate_argnums``.

    Raises:
        IndexError: From a call, for an index out of range.
        ValueError: From a call, for any other bad value.
        TypeError: From a call that is itself traced, unless an outer ``checked`` covers it.

    Gradient:
        Differentiate inside: ``checked(jax.grad(f))``.

    Example:
        >>> lookup = jt.checked(lambda table, ids: jt.index_select(table, ids, 0))
        >>> lookup(jnp.arange(3.0), jnp.array([2, 7]))
        Traceback (most recent call last):
        IndexError: index_select: indices must be in [0, 3) along axis 0, got 7; ...
    """
    if fn is None:
        return functools.partial(checked, **jit_options)
    if not callable(fn):
        raise wrong_type("fn", "a function", fn)
    # It needs jax.extend, which takes as long to import as the rest of jtensor.
    from jtensor._checking.collecting import Outcome, run_with_outcome

    undonated = {key: value for key, value in jit_options.items() if key not in _DONATION}
    nested = jax.jit(fn, **undonated)

    @functools.wraps(fn)
    def with_outcome(*args: Any, **kwargs: Any) -> tuple[Outcome, Any]:
        with checks_enabled(True):
            return run_with_outcome(lambda: fn(*args, **kwargs))

    keeping = _jit_with_outcome(with_outcome, undonated)

    @functools.wraps(fn)
    def outcome_alone(*args: Any, **kwargs: Any) -> tuple[Outcome | None, None]:
        # A function with side effects must not run twice, so it gives up donation instead.
        if keeping.trace(*args, **kwargs).jaxpr.effects:
            return None, None
        return keeping(*args, **kwargs)[0], None

    donating: Any = (
        _jit_with_outcome(with_outcome, jit_options) if jit_options != undonated else None
    )
    rehearse = _jit_with_outcome(outcome_alone, {**undonated, "out_shardings": None})

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if checks_enabled.value:
            return nested(*args, **kwargs)
        _require_outermost((args, kwargs))
        rehearsal = None if donating is None else rehearse(*args, **kwargs)[0]
        if rehearsal is not None:
            _require_outermost(rehearsal)
            rehearsal.raise_if_failed()
            return donating(*args, **kwargs)[1]
        outcome, result = keeping(*args, **kwargs)
        _require_outermost((outcome, result))
        outcome.raise_if_failed()
        return result

    return call


def _jit_with_outcome(fn: Callable[..., Any], options: dict[str, Any]) -> Any:
    if "out_shardings" in options:
        options = {**options, "out_shardings": (None, options["out_shardings"])}
    return jax.jit(fn, **options)


def _require_outermost(values: Any) -> None:
    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values)):
        raise TypeError(
            "checked: the function must be the outermost transformation, got a call under jit, "
            "vmap, grad or scan; wrap the whole computation, as in checked(jax.grad(f))"
        )
