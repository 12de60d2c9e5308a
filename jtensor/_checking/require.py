"""The one path that every check on values takes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jtensor._arguments.arrays import Tracer, without_gradient
from jtensor._arguments.errors import called_function, error
from jtensor._arguments.host import on_host
from jtensor._arguments.shapes import is_symbolic
from jtensor._arguments.views import host_view
from jtensor._checking.reports import (
    checking,
    fill_in,
    first_where,
    in_device_memory,
    only,
    recorded,
)
from jtensor._kernels import Kernel, kernel

Verdict = jax.Array | None
"""Which traced elements passed a check, or None when nothing is left to find out."""

# Above this size a fused reduction beats NumPy's temporaries.
_HOST_ELEMENTS = 4096


def require(
    test: Callable[..., Any],
    operands: Sequence[Any],
    kind: type[Exception],
    message: str,
    *settings: Hashable,
) -> Verdict:
    """Check ``test(*operands, *settings)`` for every element.

    ``test`` takes NumPy or JAX arrays, and ``{0}``, ``{1}`` in ``message`` stand for the operands'
    first failing elements. Concrete operands raise here. Traced ones give a verdict for
    `poisoned`, and under `checked` a record too. Call it outside kernels, where it can raise.
    """
    operands = [
        jnp.asarray(each) if is_symbolic(each) else without_gradient(each) for each in operands
    ]
    if any(isinstance(each, Tracer) for each in operands):
        operands = [in_device_memory(_for_device(each)) for each in operands]
        verdict = _verdict(operands, test, settings)
        return verdict if checking.value is None else _marked(verdict, operands, kind, message)
    if all(map(_is_cheap_on_host, operands)):
        arrays = np.broadcast_arrays(*(on_host(each, "each operand") for each in operands))
        with np.errstate(all="ignore"):
            passed = np.asarray(test(*arrays, *settings))
        if passed.all():
            return None
        failing = [array.flat[passed.argmin()] for array in arrays]
    else:
        operands = [_for_device(each) for each in operands]
        if on_host(_run_now(_all_pass, operands, test, settings), "the check"):
            return None
        failing = jax.device_get(_run_now(_first_failing, operands, test, settings))
    raise error(kind, fill_in(message, dict(enumerate(failing))))


def _marked(
    verdict: jax.Array, operands: list[Any], kind: type[Exception], message: str
) -> jax.Array:
    """Leave the check in the traced program, for `checked` to find."""
    from jtensor._checking.marker import marker  # Only `checked` needs its imports.

    record, check = recorded(verdict, operands, kind, called_function(), message)
    # This leaves the verdict as it is, but makes it depend on the marker. Differentiating a scan in
    # JAX 0.10 drops an equation whose result is unused, even if it has an effect.
    return verdict | (marker.bind(record, check=check)[0] == 0)


def _run_now(check: Kernel, *arguments: Any) -> Any:
    """Run a kernel on concrete arrays, even if the caller is being traced."""
    results = check(*arguments)
    if not isinstance(jax.tree.leaves(results)[0], Tracer):
        return results
    with jax.ensure_compile_time_eval():
        return check(*arguments)


def _is_cheap_on_host(operand: Any) -> bool:
    if not isinstance(operand, jax.Array):
        return True
    return operand.size <= _HOST_ELEMENTS and host_view(operand) is not None


def _for_device(operand: Any) -> Any:
    if isinstance(operand, jax.Array):
        return operand
    host = np.asarray(operand)
    with np.errstate(all="ignore"):
        narrow = host.astype(jax.dtypes.canonicalize_dtype(host.dtype))
        # Host operands of a traced check are limits and bounds, where a float is near enough.
        return narrow if host.dtype.kind not in "iu" or (narrow == host).all() else host.astype("f")


@kernel("test", "settings")
def _verdict(operands: list[jax.Array], test: Callable[..., Any], settings: tuple) -> jax.Array:
    shape = lax.broadcast_shapes(*(each.shape for each in operands))
    return test(*(jnp.broadcast_to(each, shape) for each in operands), *settings)


@kernel("test", "settings")
def _all_pass(operands: list[jax.Array], test: Callable[..., Any], settings: tuple) -> jax.Array:
    return jnp.all(_verdict(operands, test, settings))


@kernel("test", "settings")
def _first_failing(
    operands: list[jax.Array], test: Callable[..., Any], settings: tuple
) -> list[jax.Array]:
    """The operands at the first element that did not pass."""
    first, _ = first_where(~_verdict(operands, test, settings))
    return [only(first, each) for each in operands]
