import importlib
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("harness", "outcomes")

_shared = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=40, derandomize=True, **_shared)
settings.register_profile("long", max_examples=1500, derandomize=False, **_shared)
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


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Each compiled program holds memory mappings, of which a process may have only so many."""
    yield
    jax.clear_caches()


def _optional(name):
    @pytest.fixture(name=name, scope="session")
    def framework():
        required = name in os.environ.get("JTENSOR_TEST_REQUIRE", "").split()
        return importlib.import_module(name) if required else pytest.importorskip(name)

    return framework


_torch, _tensorflow, _transformers = map(_optional, ["torch", "tensorflow", "transformers"])
