"""Which lines of Python made an equation of a traced program."""

import functools
import itertools
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import NamedTuple

import jax
from jax.extend.core import JaxprEqn

Nesting = tuple[JaxprEqn, ...]
"""An equation, after the calls, loops and branches that hold it."""

JAX = Path(jax.__file__).parent
JTENSOR = Path(__file__).parents[1]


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


def frames_of(nesting: Nesting) -> Iterator[Frame]:
    """The call stack of an equation, from the inside out.

    JAX reuses the trace of a function, with its first caller's frames. So each level contributes
    only the frames inside its own trace.
    """
    for equation in reversed(nesting):
        if (stack := equation.source_info.traceback) is not None:
            frames = map(Frame, *stack.raw_frames())
            yield from itertools.takewhile(lambda frame: not _starts_trace(frame), frames)


def lines_of(nesting: Nesting) -> list[Frame]:
    """The frames that are neither JAX's, jtensor's nor Python's own."""
    return [frame for frame in frames_of(nesting) if not _is_machinery(frame.code.co_filename)]


def _starts_trace(frame: Frame) -> bool:
    name = frame.code.co_name
    return name.startswith("trace_to_jaxpr") and "nounits" not in name


def add_source(error: Exception, nesting: Nesting, position: tuple[int, ...]) -> Exception:
    """Note where a failure is, and leave the message as the eager call would have it."""
    if position:
        error.add_note(f"The first bad element is at position {position}.")
    frames = lines_of(nesting)
    # A library's inner layers say little, but its last line shows what it tried to do.
    own = [frame for frame in frames if not _is_installed(frame.file)] or frames
    shown = own if own[:1] == frames[:1] else [frames[0], *own]
    if shown:
        backward = any("transpose(" in str(each.source_info.name_stack) for each in nesting)
        lines = traceback.format_list(
            [
                traceback.FrameSummary(each.code.co_filename, each.span[0], each.code.co_name)
                for each in reversed(shown)
            ]
        )
        place = "the backward pass of this call" if backward else "this call"
        error.add_note(f"It arose in {place} (most recent call last):\n{''.join(lines).rstrip()}")
    return error


def _is_installed(file: Path) -> bool:
    return "site-packages" in file.parts or "dist-packages" in file.parts


@functools.cache
def _is_machinery(name: str) -> bool:
    file = Path(name)
    standard = file.is_relative_to(sysconfig.get_path("stdlib")) and not _is_installed(file)
    return standard or file.is_relative_to(JAX) or file.is_relative_to(JTENSOR)
