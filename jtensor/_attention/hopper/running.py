"""Where a flash kernel runs: on Hopper GPUs or in Pallas's interpreter, and nowhere else."""

import functools
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jtensor._attention.hopper.layout import Kernel, Operands, Results, in_kernel_layout
from jtensor._attention.hopper.sharding import on_each_device
from jtensor._tracing.mapping import varying_like


def run(kernel: Kernel, wanted: Results, operands: Operands) -> Results:
    """``wanted`` has None for the results to leave out."""
    on_one_device = functools.partial(in_kernel_layout, kernel, wanted)
    if _is_interpreted():  # It runs on the host, and its side effects cannot be partitioned.
        return varying_like(on_one_device(operands), operands)
    guarded = operands._replace(scale=_require_hopper.bind(operands.scale))
    return varying_like(on_each_device(on_one_device, wanted, guarded), operands)


# Only lowering knows the GPU, and XLA ends the process if it compiles the kernel for another one.
# So an operand passes through this identity, whose lowering comes first and can raise.
_require_hopper = Primitive("require_hopper")
_require_hopper.def_abstract_eval(lambda array: array)
_require_hopper.def_impl(jax.disable_jit(False)(jax.jit(_require_hopper.bind)))


def _lower_on_hopper(context: mlir.LoweringRuleContext, array: Any) -> list[Any]:
    module = context.module_context
    if reason := _unsupported_target(tuple(context.platforms or module.platforms), module.backend):
        raise ValueError(f"attention: implementation='hopper' {reason}; 'tiled' runs anywhere")
    return [array]


mlir.register_lowering(_require_hopper, _lower_on_hopper)


def _unsupported_target(platforms: tuple[str, ...], backend: Any) -> str | None:
    needs = "needs Hopper GPUs such as the H100, of compute capability 9.0"
    if platforms != ("cuda",):
        return f"{needs}, got {' and '.join(platforms)}"
    if backend is None:  # Export names no device.
        return None
    for device in backend.devices():
        if device.compute_capability != "9.0":
            return f"{needs}, got {device.device_kind} of {device.compute_capability}"
    if "cuda 12" in backend.platform_version:
        for package in metadata.distributions(name="nvidia-cuda-nvcc-cu12"):
            if (12, 8) <= tuple(map(int, package.version.split(".")[:3])) < (12, 9, 86):
                return f"needs CUDA 12.9.1 or later, as ptxas {package.version} miscompiles masks"
    return None


def _is_interpreted() -> bool:
    """Whether ``force_gpu_interpret_mode`` is on, which shows in a kernel's side effects."""
    empty = plgpu.kernel(lambda _: None, out_type=jax.ShapeDtypeStruct((1,), np.int32))
    return bool(jax.make_jaxpr(empty)().effects)
