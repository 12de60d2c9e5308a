"""Calls every public function with hostile arguments, one at a time, under a cap on memory.

Run as a script by test_hostile.py. Prints each call that ends in anything but a result or an error
of the expected form.
"""

import functools
import inspect
import resource
import sys
from collections.abc import Iterator

import jax
import numpy as np

import jtensor as jt

MEMORY_CAP = 12 * 2**30


def nested(depth, width):
    value = [0]
    for _ in range(depth):
        value = [value] * width
    return value


def endless():
    value = []
    value.append(value)
    return value


def hostile_values():
    x = np.ones((2, 2), "float32")
    return [
        *[None, "text", b"x", object(), {"a": 1}, {1}, iter([1]), int, ..., slice(None)],
        *[True, -1, -7, 0, 2.5, float("nan"), float("inf"), 1j, 2**62, 2**64, -(2**64), 10**5000],
        *[(), [], (0, 0), (-1, -1), (2**40, 2**40), (2**31, 2**31), (0, 2**62, 2**62), (1,) * 99],
        *[[[1], [1, 2]], [1, "a"], [None], [[]], [(2**61, 2**61)] * 2, [(None, "a")], [x, x[0]]],
        *[nested(5000, 1), nested(50, 2), endless(), range(10**30), [{"a": [1]}, {"b": [1]}]],
        *[
            np.array(["a"]),
            np.zeros((0, 3)),
            np.ones((3, 3, 3), "int8"),
            np.float16(2),
            x > 0,
            x * 1j,
        ],
        jax.random.key(0),
    ]


def valid_arguments(function):
    x, i = np.ones((2, 2), "float32"), np.ones((2, 2), "int32")
    by_name = dict.fromkeys(
        ["x", "y", "input", "tensor", "lhs", "rhs", "data", "values", "reference"], x
    )
    by_name |= dict.fromkeys(["indices", "segments"], i)
    by_name |= dict.fromkeys(["shape", "dims", "max_shape", "lengths", "buckets"], (2, 2))
    by_name |= {"mask": x > 0, "key": jax.random.key(0), "dtype": "float32", "device": "cpu"}
    by_name |= {"widths": [(1, 1)] * 2, "ranges": [(0, 2)], "axes": (1, 0), "range": range(3)}
    by_name |= {"arrays": [x, x], "tensors": [x, x], "sequences": [[1], [2]], "fn": abs}
    by_name |= {"distribution": jt.float_ops.Default(), "require_grad": True}
    by_name |= {"logits": x, "hidden": x, "weight": x, "labels": i[0]}
    by_name |= {"condition": x > 0, "message": "text"}
    by_name |= {"length": 2, "count": 2, "classes": 2, "segments": i.cumsum(0)}
    special = {"index_add": {"values": 1}, "narrow": {"start": 0}}
    special["attention"] = dict.fromkeys(["query", "key", "value"], x[None])
    special["flax_attention"] = special["attention"]
    special["map_tokens"] = {"where": x > 0, "arrays": x}
    special["float_narrow"] = special["narrow_assign"] = special["narrow"]
    by_name |= special.get(function.__name__, {})
    return {
        name: by_name.get(name, 1) if each.default is each.empty else each.default
        for name, each in inspect.signature(function).parameters.items()
        if each.kind is not each.VAR_KEYWORD
    }


def problems(function, values):
    valid = valid_arguments(function)
    if function is jt.map_tokens:  # Its arrays can only be given by position.
        function = functools.wraps(function)(
            lambda fn, arrays, **options: jt.map_tokens(fn, arrays, **options)
        )
    function(**valid)
    for name in valid:
        for number, value in enumerate(values):
            is_pytree = (function.__name__, name) in [("ensure", "x"), ("map_tokens", "arrays")]
            if is_pytree and isinstance(value, list | Iterator):
                continue  # JAX itself takes a pytree apart, and fails on endless ones.
            if (function.__name__, name) == ("map_tokens", "fn") and callable(value):
                continue  # What the user's own function raises is passed on.
            print(function.__name__, name, number, file=sys.stderr)
            try:
                result = function(**{**valid, name: value})
                jax.block_until_ready(
                    next(result, None) if isinstance(result, Iterator) else result
                )
            except Exception as error:
                expected = isinstance(error, TypeError | ValueError | IndexError)
                if not (expected and str(error).startswith(f"{function.__name__}: ")):
                    yield f"{function.__name__}({name}=#{number}): {type(error).__name__}: {error}"


def main(module_name):
    module = getattr(jt, module_name, jt)
    values = hostile_values()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    functions = [f for name in module.__all__ if inspect.isfunction(f := getattr(module, name))]
    for function in functions:
        for problem in problems(function, values):
            print(problem[:200].replace("\n", " "))
    print("done")


if __name__ == "__main__":
    main(sys.argv[1])
