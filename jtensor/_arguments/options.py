"""Flags and named choices."""

import numpy as np

from jtensor._arguments.errors import error, show, wrong_type


def as_flag(value: object, name: str) -> bool:
    if value is True or value is False or isinstance(value, np.bool_):
        return bool(value)
    raise wrong_type(name, "True or False, known before tracing", value)


def as_choice(value: object, choices: tuple[str, ...], name: str) -> str:
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise error(ValueError, f"{name} must be one of {listed}, got {show(value)}")
