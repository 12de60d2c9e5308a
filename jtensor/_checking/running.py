"""The compiled programs behind a checked function, and the order in which a call runs them."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jtensor._arguments.dtypes import KIND, available
from jtensor._arguments.host import host_cast
from jtensor._checking.collecting import Outcome, Program, run_checks
from jtensor._checking.marker import refuse_to_run
from jtensor._checking.nan_origin import find_origin
from jtensor._checking.reports import checking

Programs = dict[str, Any]
"""Jitted, lowered or compiled functions of the user's arguments, by their job.

``keeping`` gives an outcome and the result. ``rehearsal`` gives only the outcome, and goes before
``donating``, which is ``keeping`` with donation. ``origin`` explains a NaN.
"""


class Checked:
    """``nested`` is ``fn`` under plain ``jit``, which traces it once for all the programs."""

    def __init__(
        self,
        nested: Callable[..., Any],
        fn: Callable[..., Any],
        jit: Callable[..., Any],
        strict: bool,
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._nested, self._strict = nested, strict
        self._static = _static_arguments(fn, options)
        # Equinox keeps Python numbers as they are.
        self._narrowed = (np.ndarray, np.generic) + (int, float, complex) * (jit is jax.jit)
        self._by_finds_nan = functools.cache(
            functools.partial(_jitted_programs, nested, fn, jit, strict, options)
        )

    def _programs(self) -> Programs:
        # JAX's own search for a NaN would stop inside the checks, far from the user's line.
        return self._by_finds_nan(self._strict or jax.debug_nans.value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if checking.value is not None:
            if self._strict and checking.value != "strict":
                raise TypeError(
                    "checked: strict=True must be given to the outermost checked function, got it "
                    "only on an inner one; move it out"
                )
            return self._nested(*args, **kwargs)
        arguments = (*enumerate(args), *kwargs.items())
        leaves = jax.tree.leaves([value for key, value in arguments if key not in self._static])
        if _any_traced(leaves):
            refuse_to_run()
            return self._nested(*args, **kwargs)
        _require_intact(leaves, self._narrowed)
        return _run(self._programs(), args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._nested.eval_shape(*args, **kwargs)  # type: ignore[attr-defined]

    def trace(self, /, *args: Any, **kwargs: Any) -> "Stage":
        return Stage(self._programs(), self._narrowed).trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> "Stage":
        return Stage(self._programs(), self._narrowed).lower(*args, **kwargs)


class Stage:
    """A traced, lowered or compiled function. Attributes are those of its main program."""

    def __init__(self, programs: Programs, narrowed: tuple[type, ...]) -> None:
        self._programs, self._narrowed = programs, narrowed

    def __getattr__(self, name: str) -> Any:
        programs = vars(self).get("_programs", {})
        return getattr(programs.get("donating", programs.get("keeping")), name)

    def _each(self, advance: Callable[[Any], Any]) -> "Stage":
        return Stage({job: advance(each) for job, each in self._programs.items()}, self._narrowed)

    def trace(self, /, *args: Any, **kwargs: Any) -> "Stage":
        return self._each(lambda program: program.trace(*args, **kwargs))

    def lower(self, /, *args: Any, **kwargs: Any) -> "Stage":
        return self._each(lambda program: program.lower(*args, **kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> "Stage":
        def when_needed(lowered: Any) -> Callable[..., Any]:
            compiled = functools.cache(lambda: lowered.compile(*args, **kwargs))
            return lambda *arguments, **keywords: compiled()(*arguments, **keywords)

        usual = ("rehearsal", "donating") if "donating" in self._programs else ("keeping",)
        programs = {
            job: each.compile(*args, **kwargs) if job in usual else when_needed(each)
            for job, each in self._programs.items()
        }
        return Stage(programs, self._narrowed)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _require_intact(jax.tree.leaves((args, kwargs)), self._narrowed)
        return _run(self._programs, args, kwargs)


def _jitted_programs(
    nested: Callable[..., Any],
    fn: Callable[..., Any],
    jit: Callable[..., Any],
    strict: bool,
    options: dict[str, Any],
    finds_nan: bool,
) -> Programs:
    def jitted(finish: Callable[[Program], Any], options: dict[str, Any]) -> Any:
        @functools.wraps(fn, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            with checking("strict" if strict else "values"), jax.disable_jit(False):
                return finish(Program(lambda: nested(*args, **kwargs)))

        if not jax.tree_util.all_leaves([fn]):  # Equinox warns of a function that wraps a module.
            vars(call).update(__signature__=inspect.signature(vars(call).pop("__wrapped__")))
        return jit(call, **options)

    def in_full(program: Program) -> tuple[Outcome, Any]:
        return run_checks(program, strict, finds_nan, repeating=False)

    def rehearse(program: Program) -> Outcome | None:
        return run_checks(program, strict, False, repeating=True)[0] if program.can_repeat else None

    if "out_shardings" in options:
        options = options | {"out_shardings": (None, options["out_shardings"])}
    undonated = {key: value for key, value in options.items() if not key.startswith("donate")}
    outcome_only = {key: value for key, value in undonated.items() if key != "out_shardings"}
    programs = {"keeping": jitted(in_full, undonated)}
    if finds_nan:
        # A NaN shows only in the results, when donated arguments would already be lost.
        programs["origin"] = jitted(find_origin, outcome_only)
    elif len(undonated) < len(options):
        programs["rehearsal"] = jitted(rehearse, outcome_only)
        programs["donating"] = jitted(in_full, options)
    return programs


def _run(programs: Programs, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if jax.debug_nans.value:
        with jax.debug_nans(False):
            return _run(programs, args, kwargs)
    main = programs["keeping"]
    if "rehearsal" in programs and (rehearsal := programs["rehearsal"](*args, **kwargs)):
        _conclude(rehearsal, None)
        main = programs["donating"]
    outcome, result = main(*args, **kwargs)
    if _conclude(outcome, result):
        del result
        programs["origin"](*args, **kwargs).raise_if_failed()
    return result


def _conclude(outcome: Outcome, result: Any) -> bool:
    """Raise a failed check's exception. Returns whether a result holds NaN."""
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


def _static_arguments(fn: Callable[..., Any], options: dict[str, Any]) -> set[int | str]:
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
