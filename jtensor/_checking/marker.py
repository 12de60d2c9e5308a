"""The primitive that holds a check's place in a traced program.

It returns its operand, a record (see `reports`). `checked` replaces every marker that it finds,
and one that is left can be neither compiled nor run. So a check is carried out or refused, even
inside a construct that a later JAX adds.
"""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir

from jtensor._checking.internals import DEBUG_EFFECTS

marker = core.Primitive("jtensor_check")

# An effect keeps a check whose result is unused. Every transformation allows that of `jax.debug`.
marker.def_effectful_abstract_eval(lambda record, check: (record, DEBUG_EFFECTS))


def _batched(_axis_data: Any, records: list[jax.Array], axes: list[Any], check: Any) -> Any:
    if axes[0] is None:
        return marker.bind(records[0], check=check), None
    return marker.bind(jnp.moveaxis(records[0], axes[0], 0), check=check), 0


batching.fancy_primitive_batchers[marker] = _batched


def _refuse(*_: Any, check: Any) -> NoReturn:
    if check is None:
        raise TypeError(
            "checked: the function must be the outermost transformation, got a call under jit, "
            "vmap, grad or scan; wrap the whole computation, as in checked(jax.grad(f))"
        )
    raise out_of_reach(check.function, "a construct that it cannot look into")


marker.def_impl(_refuse)
mlir.register_lowering(marker, _refuse)


def refuse_to_run() -> None:
    """Let the surrounding trace go on, as `jax.eval_shape` needs, but never be run."""
    marker.bind(jnp.zeros(1, "uint32"), check=None)


def out_of_reach(function: str, construct: str) -> Exception:
    return TypeError(
        f"checked: checks on values must stay outside {construct}, got one of {function} inside; "
        "move the call out, use scan, or choose an index mode that needs no check"
    )
