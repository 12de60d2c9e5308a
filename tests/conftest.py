import fnmatch
import gc
import importlib
import itertools
import os
import warnings

import jax
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("harness", "outcomes")

_shared = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=40, derandomize=True, **_shared)
settings.register_profile("long", max_examples=500, derandomize=False, **_shared)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _strict_jax():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def promoting(_strict_jax):
    """JAX's default promotion, for tests that mix dtypes or run other people's code."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def x32():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


# CI gives these XLA's default code generation, since they test rounding, special values or memory,
# or run whole programs. The others test how a call is read, traced, sharded and checked.
OPTIMIZED = [
    "tests/arguments/test_casts.py*",
    "tests/arguments/test_rounding.py*",
    "tests/attention/test_backends.py*",
    "tests/attention/*memory*",
    "tests/batches/test_pooling.py*",
    "tests/losses/*memory*",
    "tests/losses/*_for_each_example_*",
    "tests/losses/*_match_pytorch*",
    "tests/losses/*_precision_*",
    "tests/losses/*_bfloat16*",
    "tests/losses/*_loss_*",
    "tests/models/test_t5.py*",
    "tests/ops/*",
    "tests/project/test_examples.py*",
    "tests/project/test_packaging.py*",
    "tests/rules/test_copies.py*",
    "tests/rules/test_functions.py*_dtype*",
    "tests/rules/test_fusion.py*",
    "tests/rules/test_generated_inputs.py*",
    "tests/rules/test_where.py*",
]


@pytest.fixture(autouse=True, scope="module")
def _free_programs():
    yield
    jax.clear_caches()


def pytest_collection_finish():
    gc.freeze()  # Later collections need not visit the imported modules again.


_tests_run = itertools.count(1)


def pytest_runtest_teardown():
    """Each compiled program holds memory mappings, of which a process may have only so many."""
    if next(_tests_run) % 300 == 0:
        jax.clear_caches()


FRAMEWORKS = {
    "torch": "torch",
    "tensorflow": "tensorflow",
    "transformers": "transformers",
    "nnx": "flax.nnx",
    "linen": "flax.linen",
    "grain": "grain",
    "eqx": "equinox",
}


def _optional(fixture, module):
    @pytest.fixture(name=fixture, scope="session")
    def framework():
        # Other packages' import-time warnings are not ours to fail on.
        with warnings.catch_warnings(action="ignore"):
            if os.environ.get("REQUIRE_FRAMEWORKS"):
                importlib.import_module(module)
            imported = pytest.importorskip(module, exc_type=ImportError)
        gc.freeze()
        return imported

    return framework


_torch, _tensorflow, _transformers, _nnx, _linen, _grain, _eqx = itertools.starmap(
    _optional, FRAMEWORKS.items()
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {}).values()
        names = [*item.fixturenames, *(each for each in parameters if isinstance(each, str))]
        if FRAMEWORKS.keys() & names:
            item.add_marker("frameworks")
        if {"x32", "x64"} & set(item.fixturenames):
            item.add_marker("sets_x64")
        if any(fnmatch.fnmatchcase(item.nodeid, pattern) for pattern in OPTIMIZED):
            item.add_marker("optimized")
        if item.path.parent.name == "hopper":
            item.add_marker("hopper")
        if "h100" in item.fixturenames:
            item.add_marker("gpu_compiler")
            item.add_marker("once")
        if item.get_closest_marker("once"):
            item.add_marker("slow")
