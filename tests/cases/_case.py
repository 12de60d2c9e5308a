"""What a case states, and short ways to write one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cases._inputs import signed

ALL, NUMBERS, REAL, FLOATS = "fibc", "fic", "fib", "f"
whole = {"rowwise": False}
created = {"rowwise": False, "dtypes": "float", "kinds": FLOATS}
inexact = {"dtypes": "inexact"}


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    call: Callable
    oracle: Callable
    inputs: tuple = (signed,)
    kinds: str = ALL
    dtypes: str = "same"
    """For each result: same, inexact, real, sum, index, float or a dtype's name."""
    rowwise: bool = True
    """Rows are independent, and stay on the result's axis 0."""
    any_rank: bool = False
    needs_rows: bool = False
    constant: bool = False
    """The gradient is 0 even though the oracle's value depends on the input."""
    reverse_only: bool = False
    """It promises first-order reverse mode and no other derivative."""
    label: str = ""
    plain: Callable | None = None
    """The same call in plain JAX, which the sweep times it against. Both must take any shape."""
    timed_shapes: tuple = ()
    """The sweep's odd, wide and tall shapes, where its own would be too large."""
    timed_inputs: tuple = ()
    """The sweep's arguments, where ``inputs`` are made awkward on purpose."""

    @property
    def id(self):
        return f"{self.name}-{self.label}" if self.label else self.name


def case(function, oracle, *inputs, call=None, **options):
    bound = function if call is None else partial(call, function)
    return Case(function.__name__, bound, oracle, inputs or (signed,), **options)


def elementwise(function, oracle, *inputs, **options):
    return case(function, oracle, *inputs, any_rank=True, **options)


def along_1(function, *arrays):
    return function(*arrays, 1)


def masked_along_1(function, x, m):
    return function(x, 1, where=m)
