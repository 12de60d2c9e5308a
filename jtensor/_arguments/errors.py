"""One voice for all errors: the function the user called, then what is wrong."""

import inspect
import re
import reprlib
from typing import Any

import numpy as np

_LIBRARY_PACKAGES = ("jtensor", "jax", "contextlib")
_PUBLIC_NAME = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)?")


class ArgumentTypeError(TypeError, ValueError):
    """A wrong kind of argument, which callers may catch as either built-in type."""


def called_function() -> str:
    """Name the outermost jtensor function between here and the user's code.

    Reading the stack on failure spares every valid call from passing its name down,
    and lets one public function call another.
    """
    name = "jtensor"
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        # What checked runs is the user's code, even if that is a jtensor function.
        if module == "jtensor._checking.running":
            return "checked" if frame.f_code.co_name == "_require_intact" else name
        if module.partition(".")[0] not in _LIBRARY_PACKAGES:
            break
        # A method keeps its class, and a generator belongs to the function that defines it.
        function = frame.f_code.co_qualname.partition(".<")[0].removesuffix(".__init__")
        if module.startswith("jtensor.") and _PUBLIC_NAME.fullmatch(function):
            name = function
        frame = frame.f_back
    return name


def error(kind: type[Exception], message: str) -> Exception:
    return kind(f"{called_function()}: {message}")


def wrong_type(name: str, expected: str, value: object, hint: str = "") -> Exception:
    found = type(value).__name__
    if isinstance(value, str | int | float | complex):
        found = f"{found} {show(value)}"
    return error(ArgumentTypeError, f"{name} must be {expected}, got {found}{hint}")


def show(value: Any) -> str:
    """Write a value briefly, and a number the same whichever width it arrived in."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value[()] if isinstance(value, np.ndarray) else value
        if isinstance(value, np.float32 | np.complex64):
            # The shortest digits that identify it: 2.7 rather than 2.700000047683716.
            value = type(value.item())(str(value))
        elif isinstance(value, np.generic):
            value = value.item()
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return str(value) if isinstance(value, int | float | complex) else reprlib.repr(value)
