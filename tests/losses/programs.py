"""Reading a compiled program's loops."""

import math
import re

_COLLECTIVE = (
    r" (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


def lines_in_loops(hlo):
    """The instructions of all loop bodies, and of whatever they call."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S))
    reached, waiting = set(), re.findall(r"body=(%[\w.\-]+)", hlo)
    assert waiting, "the program has no loop"
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += [each for each in re.findall(r"%[\w.\-]+", bodies[name]) if each in bodies]
    return [line for name in reached for line in bodies[name].splitlines()]


def collectives(lines):
    return [line for line in lines if re.search(_COLLECTIVE, line)]


def shapes(line):
    """The shapes of an instruction's results."""
    results = re.split(r" [\w\-]+\(", line.partition(" = ")[2])[0]
    return [tuple(map(int, re.findall(r"\d+", each))) for each in re.findall(r"\[(.*?)\]", results)]


def reductions_of_size(hlo, size):
    return sum(
        math.prod(shape) == size
        for line in collectives(hlo.splitlines())
        if "all-reduce" in line.partition(" = ")[2].partition("(%")[0]
        for shape in shapes(line)
    )
