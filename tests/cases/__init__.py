"""One or more cases for every public array function, each with an independent oracle.

Each module here lists one family's ``CASES``, and the tests in ``rules/`` run them all. A case's
arrays have rows on axis 0, and the function works along axis 1. The tests vary the rows (to none at
all), shard them, and make their number symbolic.
"""

import importlib
import pkgutil
from dataclasses import replace

from cases._case import FLOATS
from cases._inputs import ROWS, SHAPE, WIDTH

__all__ = ["BURN", "CASES", "CORE", "ROWS", "SHAPE", "WIDTH"]

_FAMILIES = {
    module.name: importlib.import_module(f"cases.{module.name}").CASES
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}
BURN = [replace(each, kinds=FLOATS) for each in _FAMILIES.pop("float_ops")]
CORE = [each for family in _FAMILIES.values() for each in family]
CASES = CORE + BURN
