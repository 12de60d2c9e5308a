"""Run parts of a benchmark in other processes, and so in other Python environments.

The newest JAX, PyTorch and Flax may not be installable side by side. ``OTHER_PYTHONS`` lists the
interpreters to choose from besides this one. Functions that are sent must be at a module's top
level, and their arguments and results must pickle. One whose module does not import here is named
as "module.function".
"""

import functools
import importlib
import inspect
import itertools
import os
import pickle
import pkgutil
import re
import shlex
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
IMPORT_PATH = [str(ROOT / folder) for folder in ("", "benchmarks", "examples", "tests")]


class Worker:
    """A Python process that imports from this checkout, and runs the functions sent to it."""

    def __init__(self, python: str = sys.executable, **environment: str) -> None:
        environment |= {
            "PYTHONPATH": os.pathsep.join(IMPORT_PATH),
            "OTHER_PYTHONS": shlex.join(pythons()),
        }
        self.process = subprocess.Popen(
            [python, "-c", "import workers; workers.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )
        self.close = weakref.finalize(self, self.process.communicate)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, function: Callable[..., Any] | str, *arguments: Any) -> Any:
        pickle.dump(pickle.dumps((_name_of(function), arguments)), self.process.stdin)
        self.process.stdin.flush()
        result, failure = pickle.load(self.process.stdout)
        if failure:
            raise RuntimeError(f"{_name_of(function)} failed in {self.process.args[0]}:\n{failure}")
        return result


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a benchmark prints must not mix with the replies.
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            name, arguments = pickle.loads(request)
            reply = pickle.dumps((pkgutil.resolve_name(name)(*arguments), None))
        except Exception:
            reply = pickle.dumps((None, traceback.format_exc()))
        replies.write(reply)
        replies.flush()


def _name_of(function: Callable[..., Any] | str) -> str:
    """By its file, as pickle would look for a script's function in the wrong ``__main__``."""
    if isinstance(function, str):
        return function
    return f"{Path(inspect.getfile(inspect.unwrap(function))).stem}.{function.__name__}"


@functools.cache
def pythons() -> dict[str, str]:
    """Each interpreter's path and its version of JAX, newest first."""
    script = "import importlib.metadata as m, sys; print(sys.executable); print(m.version('jax'))"
    versions = dict(
        subprocess.check_output([python, "-c", script], text=True).splitlines()
        for python in [sys.executable, *shlex.split(os.environ.get("OTHER_PYTHONS", ""))]
    )
    numbers = {python: [*map(int, re.findall(r"\d+", each))] for python, each in versions.items()}
    return {python: versions[python] for python in sorted(numbers, key=numbers.get, reverse=True)}


def _imports(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


@functools.cache
def worker_with(module: str) -> Worker:
    """A worker on the newest JAX beside which ``module`` imports."""
    for python in pythons():
        worker = Worker(python)
        if worker.run(_imports, module):
            return worker
        worker.close()
    raise ModuleNotFoundError(f"no Python imports {module}; add one that does to OTHER_PYTHONS")


class Peer:
    """A contender that lives where ``module`` imports: the call that ``make(*arguments)`` returns.

    Calling it fetches the result, with tensors as NumPy arrays. The functions of ``timing`` time it
    in its own process, so no transfer is counted.
    """

    _numbers = itertools.count()

    def __init__(self, module: str, make: Callable[..., Any] | str, *arguments: Any) -> None:
        self.worker, self.number = worker_with(module), next(self._numbers)
        _live_peers[self.number] = self
        self.worker.run(_make_call, self.number, _name_of(make), arguments, set(_live_peers))

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """``function(call, *arguments)``, in the call's process."""
        return self.worker.run(_apply, self.number, _name_of(function), arguments)

    def __call__(self) -> Any:
        return self.apply(_result_on_host)


_live_peers: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()
_calls: dict[int, Callable[[], Any]] = {}
"""In a worker, the call of each peer."""


def _make_call(number: int, make: str, arguments: Any, live: set[int]) -> None:
    for unused in _calls.keys() - live:
        del _calls[unused]
    _calls[number] = pkgutil.resolve_name(make)(*arguments)


def _apply(number: int, function: str, arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(_calls[number], *arguments)


def _result_on_host(call: Callable[[], Any]) -> Any:
    import jax

    import jtensor as jt

    return jax.tree.map(lambda x: jt.into_data(x) if hasattr(x, "__dlpack__") else x, call())
