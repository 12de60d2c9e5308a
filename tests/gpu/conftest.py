"""XLA's GPU compiler, aimed at a described machine with four H100s. Nothing is executed."""

import importlib.util
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import topologies

# The fields of XLA's GpuTargetConfigProto that compiling reads, with an H100's figures.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
}


@dataclass(frozen=True)
class Program:
    hlo: str
    """After all of XLA's passes."""
    ptx: str
    temporary_bytes: int


def _devices(name, capability, count):
    fields = H100 | {"cuda_compute_capability": f"{{ {capability} }}"}
    card = " ".join(f"{field}: {value}" for field, value in fields.items())
    target = f'platform_name: "CUDA" device_description_str: "{name}" gpu_device_info {{ {card} }}'
    target += " dnn_version_info { major: 9 minor: 12 }"
    return topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    ).devices


class Machine:
    def __init__(self, toolkit):
        # XLA and Mosaic GPU read these from the environment, when they first compile.
        os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={toolkit}"
        os.environ["CUDA_ROOT"] = str(toolkit)
        self.devices = _devices("H100", "major: 9 feature_extension: ACCELERATED_FEATURES", 4)
        self.one_card = jax.sharding.make_single_device_sharding(self.devices[0])

    def other_card(self, name, major):
        return _devices(name, f"major: {major}", 1)[0]

    def array(self, shape, dtype="float32", sharding=None):
        """Stands for an argument, on the first card unless it has a sharding over `devices`."""
        return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype), sharding=sharding or self.one_card)

    def compile(self, function, *arguments, **jit_options):
        with tempfile.TemporaryDirectory() as folder:
            lowered = jax.jit(function, keep_unused=True, **jit_options).lower(*arguments)
            compiled = lowered.compile({"xla_dump_to": folder, "xla_gpu_autotune_level": 0})
            ptx = "".join(path.read_text() for path in Path(folder).glob("*.ptx"))
        return Program(compiled.as_text(), ptx, compiled.memory_analysis().temp_size_in_bytes)


@pytest.fixture(scope="session")
def h100():
    plugin = importlib.util.find_spec("jax_cuda13_plugin")
    if plugin is None:
        pytest.skip("needs JAX's CUDA plugin, which make test-gpu-compiler installs")
    return Machine(Path(plugin.submodule_search_locations[0]).parent / "nvidia/cu13")
