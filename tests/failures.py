"""Reading a checked function's exception as its user does."""

import re
import traceback

import pytest


def failure(kind, function, *arguments, **keywords):
    with pytest.raises(kind) as caught:
        function(*arguments, **keywords)
    return caught.value


def notes(error):
    return "\n".join(getattr(error, "__notes__", []))


def marked_lines(error):
    """The ``# comments`` of the source lines that the notes show, outermost first."""
    assert notes(error) in "".join(traceback.format_exception(error))
    return re.findall(r"  # (.*)", notes(error))


def position(error):
    found = re.search(r"position \((.*?),?\)", notes(error))
    return tuple(map(int, found[1].split(","))) if found else ()
