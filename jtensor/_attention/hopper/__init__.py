"""The back end for Hopper GPUs: flash kernels in Mosaic GPU. Its first use imports Pallas."""

import jax

from jtensor._arguments.shapes import is_symbolic
from jtensor._attention.problem import Backend, Problem
from jtensor._numerics.mixed_precision import Multiplier

_DTYPES, _WIDTHS = ("bfloat16", "float16"), (64, 128)


def _attend(problem: Problem, multiply: Multiplier) -> tuple[jax.Array, jax.Array]:
    from jtensor._attention.hopper.passes import PASSES

    return PASSES.attend(problem, multiply)


def _unsupported(problem: Problem, _: Multiplier) -> str | None:
    """The GPU is checked later, when the call is lowered. Products are exact at any precision."""
    operands, reasons = problem[:3], []
    if jax.__version_info__ < (0, 11, 2):
        reasons.append(f"needs JAX 0.11.2 or later, got {jax.__version__}")
    dtypes = sorted({each.dtype.name for each in operands})
    if len(dtypes) > 1 or dtypes[0] not in _DTYPES:
        found = " and ".join(dtypes)
        reasons.append(f"needs query, key and value of one dtype, bfloat16 or float16, got {found}")
    if any(is_symbolic(size) for each in operands for size in each.shape):
        reasons.append("takes no symbolic shapes")
    else:
        widths = sorted({each.shape[-1] for each in operands}.difference(_WIDTHS))
        reasons += [f"needs a head width of 64 or 128, got {width}" for width in widths]
    keywords = {"mask": problem.mask, "bias": problem.bias, "dropout_rate": problem.dropout}
    reasons += [f"takes no {name}" for name, value in keywords.items() if value is not None]
    return f"{'; it '.join(reasons)}; 'tiled' serves any call" if reasons else None


HOPPER = Backend(_attend, _unsupported)
