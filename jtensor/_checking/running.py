"""The compiled programs behind a checked function, and the order in which a call runs them."""

import contextlib
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jtensor._arguments.dtypes import KIND, available
from jtensor._arguments.host import host_cast
from jtensor._checking.collecting import Outcome, TracedCall, run_checks
from jtensor._checking.internals import require_strict_support, warn_if_stacks_are_unreadable
from jtensor._checking.marker import refuse_to_run
from jtensor._checking.nan_origin import find_origin
from jtensor._checking.nnx_updates import require_updates_returned, snapshot_modules
from jtensor._checking.reports import checking

Function = Callable[..., Any]


class Settings(NamedTuple):
    jit: Function
    strict: bool
    jit_options: dict[str, Any]

    def options_without(self, *prefixes: str) -> dict[str, Any]:
        return {key: each for key, each in self.jit_options.items() if not key.startswith(prefixes)}


@dataclass(frozen=True)
class Programs:
    """The programs of a checked function, all jitted, traced, lowered or compiled.

    It stands in for JAX's stages: any other attribute is that of the program that gives the result.
    """

    narrowed: tuple[type, ...]
    """The types of argument that ``jit`` would convert to 32 bits."""
    undonated: Any
    """Gives the outcome of the checks, and the result."""
    donating: Any = None
    """The same with donation, for when ``checks_only`` has passed."""
    checks_only: Any = None
    """Gives the outcome, or None if side effects rule out running the function twice."""
    nan_search: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.donating or object.__getattribute__(self, "undonated"), name)

    def _map(self, function: Function) -> "Programs":
        programs = self.undonated, self.donating, self.checks_only, self.nan_search
        return Programs(self.narrowed, *(each and function(each) for each in programs))

    def trace(self, /, *args: Any, **kwargs: Any) -> "Programs":
        return self._map(lambda each: each.trace(*args, **kwargs))

    def lower(self, /, *args: Any, **kwargs: Any) -> "Programs":
        return self._map(lambda each: each.lower(*args, **kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> "Programs":
        def now_or_when_needed(lowered: Any) -> Function:
            compiled = functools.cache(lambda: lowered.compile(*args, **kwargs))
            if lowered is self.checks_only or lowered is (self.donating or self.undonated):
                return compiled()
            return lambda *arguments, **keywords: compiled()(*arguments, **keywords)

        return self._map(now_or_when_needed)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _require_intact(jax.tree.leaves((args, kwargs)), self.narrowed)
        return self.run(args, kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if jax.debug_nans.value:
            with jax.debug_nans(False):
                return self.run(args, kwargs)
        main = self.undonated
        if self.checks_only and (outcome := self.checks_only(*args, **kwargs)):
            _raise_if_failed(outcome, None)
            main = self.donating
        outcome, result = main(*args, **kwargs)
        if _raise_if_failed(outcome, result):
            del result
            self.nan_search(*args, **kwargs).raise_if_failed()
        return result


class Checked:
    """What `checked` returns."""

    def __init__(self, fn: Function, settings: Settings) -> None:
        functools.update_wrapper(self, fn, updated=())  # This also keeps fn alive.
        self._strict = settings.strict
        self._plain, self._programs_for = _cached_jits(fn, settings)
        self._static = _static_arguments(fn, settings.jit_options)

    def _programs(self) -> Programs:
        # JAX's own search for a NaN would stop inside the checks, far from the user's line.
        return self._programs_for(self._strict or jax.debug_nans.value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if checking.value is not None:
            if self._strict and checking.value != "strict":
                raise TypeError(
                    "checked: strict=True must be given to the outermost checked function, got it "
                    "only on an inner one; move it out"
                )
            return self._plain(*args, **kwargs)
        arguments = (*enumerate(args), *kwargs.items())
        leaves = jax.tree.leaves([value for key, value in arguments if key not in self._static])
        if _any_traced(leaves):
            refuse_to_run()
            return self._plain(*args, **kwargs)
        programs = self._programs()
        _require_intact(leaves, programs.narrowed)
        return programs.run(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._plain.eval_shape(*args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Programs:
        return self._programs().trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Programs:
        return self._programs().lower(*args, **kwargs)


Jits = tuple[Any, Callable[[bool], Programs]]
"""A function under plain ``jit``, and its programs with and without the search for NaN."""

# By the function's id. As in jit's own cache, an entry lasts as long as its function.
_JITS: dict[int, list[tuple[Settings, Jits]]] = {}


def _cached_jits(fn: Function, settings: Settings) -> Jits:
    try:
        weak = weakref.proxy(fn)
    except TypeError:
        return _make_jits(_noticing_nnx_updates(fn, fn), settings)
    if id(fn) not in _JITS:
        weakref.finalize(fn, _JITS.pop, id(fn), None)
    entries = _JITS.setdefault(id(fn), [])
    for earlier, jits in entries:
        if earlier == settings:
            return jits
    entries.append((settings, jits := _make_jits(_noticing_nnx_updates(weak, fn), settings)))
    return jits


def _noticing_nnx_updates(fn: Function, original: Function) -> Function:
    """``fn`` with the signature of ``original``, raising if it would lose an NNX update."""

    @functools.wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        before = snapshot_modules((args, kwargs))
        result = fn(*args, **kwargs)
        require_updates_returned(before, result)
        return result

    with contextlib.suppress(ValueError):  # Some built-in functions have none.
        vars(call)["__signature__"] = inspect.signature(original)
    return call


def _make_jits(fn: Function, settings: Settings) -> Jits:
    # All the programs call this one jit, so that fn is traced only once.
    plain = settings.jit(fn, **settings.options_without("donate", "compiler_options"))
    return plain, functools.cache(functools.partial(_make_programs, plain, fn, settings))


def _make_programs(plain: Function, fn: Function, settings: Settings, finds_nan: bool) -> Programs:
    jit, strict, options = settings
    warn_if_stacks_are_unreadable()
    if strict:
        require_strict_support()

    def jitted(run: Callable[[TracedCall], Any], options: dict[str, Any]) -> Any:
        @functools.wraps(fn, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            with checking("strict" if strict else "values"), jax.disable_jit(False):
                return run(TracedCall(lambda: plain(*args, **kwargs)))

        return jit(call, **options)

    def checks_and_result(call: TracedCall) -> tuple[Outcome, Any]:
        return run_checks(call, strict, finds_nan, dry_run=False)

    def checks_only(call: TracedCall) -> Outcome | None:
        return run_checks(call, strict, False, dry_run=True)[0] if call.can_repeat else None

    undonated = settings.options_without("donate")
    no_result = settings.options_without("donate", "out_shardings")
    # The outcome goes before the result, and its sharding is left to the compiler.
    shardings = {key: (None, options[key]) for key in options.keys() & {"out_shardings"}}
    # Equinox keeps Python numbers as they are.
    narrowed = (np.ndarray, np.generic, *((int, float, complex) if jit is jax.jit else ()))
    main = jitted(checks_and_result, undonated | shardings)
    if finds_nan:
        # A NaN shows only in the results, when donated arguments would already be lost.
        return Programs(narrowed, main, nan_search=jitted(find_origin, no_result))
    if len(undonated) == len(options):
        return Programs(narrowed, main)
    donating = jitted(checks_and_result, options | shardings)
    return Programs(narrowed, main, donating, jitted(checks_only, no_result))


def _raise_if_failed(outcome: Outcome, result: Any) -> bool:
    """Raise if a check failed. Otherwise return whether a result holds NaN."""
    if _any_traced(jax.tree.leaves((outcome, result))):  # The function closes over a tracer.
        refuse_to_run()
        return False
    return outcome.raise_if_failed()


def _any_traced(leaves: list[Any]) -> bool:
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, leaves)))


def _require_intact(leaves: list[Any], narrowed: tuple[type, ...]) -> None:
    """With x64 off, ``jit`` would wrap a wide integer and turn a huge float into infinity."""
    for leaf in leaves:
        if isinstance(leaf, narrowed):
            values = np.asarray(leaf)
            if values.dtype in KIND and available(values.dtype) != values.dtype:
                host_cast(values, available(values.dtype), "each argument")


def _static_arguments(fn: Function, options: dict[str, Any]) -> set[int | str]:
    """Positions and names, each completed from the other, as ``jax.jit`` does."""
    static: set[int | str] = set()
    for given in (options.get("static_argnums"), options.get("static_argnames")):
        static.update([given] if isinstance(given, int | str) else given or ())
    if static:
        names = list(inspect.signature(fn).parameters)
        for index, name in enumerate(names):
            if static & {index, index - len(names), name}:
                static |= {index, name}
    return static
