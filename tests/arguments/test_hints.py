"""The annotations, as a run-time type checker reads them."""

import inspect
import typing

import numpy as np

import jtensor as jt
from jtensor._arguments.types import ArrayLike, DTypeLike


def test_every_public_function_has_hints_that_resolve():
    modules = (jt, jt.float_ops, jt.interop)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    for function in filter(inspect.isfunction, public):
        assert "return" in typing.get_type_hints(function), function
    assert list(typing.get_type_hints(jt.Batch)) == ["data", "segments"]


def test_the_protocols_can_be_checked_at_run_time():
    assert isinstance(np.ones(1), ArrayLike) and not isinstance([1], ArrayLike)
    assert isinstance("float32", DTypeLike) and not isinstance(1, DTypeLike)
