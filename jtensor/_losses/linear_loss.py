"""What `linear_cross_entropy` maps over its chunks: the last layer, and then the loss."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import custom_vjp_primal_tree_values

from jtensor._arguments.shapes import is_symbolic
from jtensor._losses.class_scores import Terms, token_losses
from jtensor._numerics.addressing import read_across
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import Multiplier, per_backend

# From here on, the faster product repays copying the hidden states.
_MANY_CLASSES = 2048


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearLoss:
    weight: jax.Array
    """The weight as the products read it. Its gradient goes to ``wide_weight``."""
    wide_weight: jax.Array
    """Its transpose in float32 or wider. It is never read, and only receives the gradient."""
    bias: jax.Array | None
    terms: Terms
    multiply: Multiplier = field(metadata={"static": True})

    def __call__(self, hidden: jax.Array, labels: jax.Array) -> list[jax.Array]:
        logits = _project(self.multiply, hidden, self.weight, self.wide_weight)
        if self.bias is not None:
            logits += jnp.broadcast_to(self.bias, logits.shape)
        # In full width the stored exponentials become the gradient, so they cost no memory.
        recompute = self.multiply.dtype != logits.dtype
        return [token_losses(logits, labels, self.terms, recompute)]


def all_logits(
    multiply: Multiplier,
    hidden: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None,
    counted: jax.Array,
) -> jax.Array:
    """The last layer at every position, of which only the counted ones reach a gradient."""
    hidden = masked(hidden, jnp.broadcast_to(counted[..., None], hidden.shape))
    logits = multiply.widened()("...d,vd->...v", hidden, weight)
    return logits if bias is None else logits + jnp.broadcast_to(bias, logits.shape)


def _product(multiply: Multiplier, axes: str, x: jax.Array, y: jax.Array) -> jax.Array:
    return per_backend(lambda _on_cpu, multiply: multiply(axes, x, y), multiply)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _project(
    multiply: Multiplier, hidden: jax.Array, weight: jax.Array, _wide_weight: jax.Array
) -> jax.Array:
    """JAX's own rule would multiply float32 cotangents, and round each chunk's gradient."""
    return _product(multiply, "nd,vd->nv", hidden, weight)


def _project_forward(multiply: Multiplier, *marked: Any) -> tuple[jax.Array, Any]:
    hidden, weight, _ = custom_vjp_primal_tree_values(marked)
    # Each gradient needs the other operand, so a frozen operand saves a product.
    residuals = hidden if marked[2].perturbed else None, weight if marked[0].perturbed else None
    return _product(multiply, "nd,vd->nv", hidden, weight), residuals


def _project_backward(multiply: Multiplier, residuals: Any, cotangent: jax.Array) -> Any:
    hidden, weight = residuals

    def by_weight(on_cpu: bool, multiply: Multiplier) -> jax.Array:
        classes = cotangent.shape[1]
        copies = on_cpu and not is_symbolic(classes) and classes >= _MANY_CLASSES
        return multiply("dn,nv->dv", _copied_transpose(hidden) if copies else hidden.T, cotangent)

    return (
        None if weight is None else _product(multiply, "nv,vd->nd", cotangent, weight),
        None,
        None if hidden is None else per_backend(by_weight, multiply),
    )


def _copied_transpose(matrix: jax.Array) -> jax.Array:
    """XLA folds a plain transpose into the product, which is slower on CPU, most in JAX 0.10."""
    places = jnp.arange(matrix.size).reshape(matrix.shape)
    return read_across(matrix.ravel(), places.T, 0)


_project.defvjp(_project_forward, _project_backward, symbolic_zeros=True)
