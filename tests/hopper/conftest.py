import warnings

import jax
import pytest
from gpu.conftest import h100  # noqa: F401


@pytest.fixture
def has_mosaic():
    if jax.__version_info__ < (0, 11, 2):
        pytest.skip("the flash kernel needs JAX 0.11.2")


@pytest.fixture
def runnable(has_mosaic):
    """The kernels run on a Hopper GPU if there is one, and else in the interpreter."""
    if getattr(jax.devices()[0], "compute_capability", None) == "9.0":
        yield
        return
    if jax.default_backend() != "cpu" or jax.__version_info__ < (0, 12, 2):
        pytest.skip("needs a Hopper GPU, or the interpreter of JAX 0.12.2 on CPU")
    from jax.experimental.pallas import mosaic_gpu as plgpu

    with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams(detect_races=True)):
        # The interpreter multiplies with NumPy, which warns of the NaN that a test puts in.
        warnings.filterwarnings("ignore", "(invalid value|overflow) encountered", RuntimeWarning)
        yield
