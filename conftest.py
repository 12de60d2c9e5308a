"""Settings shared by the tests, the docstring examples and the README's examples."""

import gc
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

jax.config.update("jax_num_cpu_devices", 4)
# Most of the tests' time is compilation, and many programs recur between modules and runs.
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parent / ".jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
gc.set_threshold(50_000)  # Tracing makes many objects that live on.

# XLA still rewrites and fuses each program, but makes its machine code in the quickest way.
if os.environ.get("UNOPTIMIZED"):
    _flags = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes"]
    if jax.__version_info__ < (0, 11):  # Later versions abort on this flag.
        _flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([*_flags, os.environ.get("XLA_FLAGS", "")])


@pytest.fixture(autouse=True)
def _documented_setting(request, doctest_namespace):
    """Examples show what a user with JAX's default settings sees."""
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, jt=jt)
    doctest_namespace.update(float_ops=jt.float_ops, interop=jt.interop)
    with jax.enable_x64(False):
        yield
