"""Which lines of Python made an equation of a traced program."""

import functools
import sysconfig
import traceback
from pathlib import Path

from jtensor._checking.internals import JAX, EquationPath, Frame, frames_of, is_backward

_JTENSOR = Path(__file__).parents[1]


def user_frames(path: EquationPath) -> list[Frame]:
    """The frames that are neither JAX's, jtensor's nor Python's own."""
    return [frame for frame in frames_of(path) if _is_user_file(frame.code.co_filename)]


def jtensor_function(path: EquationPath) -> str | None:
    """The jtensor function that the user called, if it made this equation."""
    name = None
    for frame in frames_of(path):
        # What running.py calls is the user's function, even if that is one of JAX's or jtensor's.
        if _is_user_file(frame.code.co_filename) or frame.file == _JTENSOR / "_checking/running.py":
            break
        if frame.file.is_relative_to(_JTENSOR):
            name = frame.code.co_qualname.partition(".<")[0]
    return name


def add_source(error: Exception, position: tuple[int, ...], path: EquationPath) -> Exception:
    """Note where a failure is, and leave the message as the eager call would have it."""
    if position:
        error.add_note(f"The first bad element is at position {position}.")
    frames = user_frames(path)
    # A library's inner layers say little, but its last line shows what it tried to do.
    own = [frame for frame in frames if not _is_installed(frame.file)] or frames
    shown = own if own[:1] == frames[:1] else [frames[0], *own]
    if shown:
        lines = traceback.format_list(
            [
                traceback.FrameSummary(each.code.co_filename, each.span[0], each.code.co_name)
                for each in reversed(shown)
            ]
        )
        place = "the backward pass of this call" if is_backward(path) else "this call"
        error.add_note(f"It arose in {place} (most recent call last):\n{''.join(lines).rstrip()}")
    return error


def _is_installed(file: Path) -> bool:
    return "site-packages" in file.parts or "dist-packages" in file.parts


@functools.cache
def _is_user_file(name: str) -> bool:
    file = Path(name)
    standard = file.is_relative_to(sysconfig.get_path("stdlib")) and not _is_installed(file)
    return not (standard or file.is_relative_to(JAX) or file.is_relative_to(_JTENSOR))
