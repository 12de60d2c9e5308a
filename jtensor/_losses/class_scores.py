"""Cross-entropy from logits with classes on the last axis, and its derivatives.

A label of -1 marks a position that is not counted. Whatever its logits hold, it gives zeros.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import widened
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import masked


@jax.custom_jvp
def _exp(x: jax.Array, _counted: jax.Array) -> jax.Array:
    """Only its derivative is masked: a select here would keep XLA from fusing it into a sum."""
    return jnp.exp(x)


_exp.defjvps(lambda change, result, _x, counted: change * masked(result, counted), None)


class Rows(NamedTuple):
    """Logits ``[..., classes]`` and their softmax. The rest has a last axis of size 1."""

    logits: jax.Array
    labels: jax.Array
    peak: jax.Array
    weights: jax.Array
    """The exponentials of the logits less the peak, which may be NaN in an uncounted row."""
    total: jax.Array
    """The sum of the weights, or 1 where there are none."""

    @classmethod
    def of(cls, logits: jax.Array, labels: jax.Array) -> "Rows":
        labels, scores = jnp.expand_dims(labels, -1), widened(logits)
        lowest = jnp.finfo(scores.dtype).min
        peak = lax.stop_gradient(scores).max(-1, keepdims=True, initial=lowest)
        weights = _exp(scores - peak, labels >= 0)
        total = weights.sum(-1, keepdims=True)
        return cls(logits, labels, peak, weights, masked(total, (labels >= 0) & (total != 0), 1))

    def _below_peak(self, logit: jax.Array) -> jax.Array:
        return masked(self.peak - widened(logit), self.labels >= 0)

    def _of_label(self) -> jax.Array:
        return read_along(self.logits, self.labels, self.logits.ndim - 1)

    def _mean(self) -> jax.Array:
        return widened(self.logits).mean(-1, keepdims=True)

    def losses(self, smoothing: jax.Array) -> jax.Array:
        def mean_if_needed() -> jax.Array:
            return lax.cond(smoothing != 0, self._mean, lambda: self.peak)

        # An accelerator takes the mean in the pass that finds the peak, and would wait to branch.
        mean = lax.platform_dependent(cpu=mean_if_needed, default=self._mean)
        # A share of 0 must not meet the infinite loss of an impossible class.
        of_label = masked((1 - smoothing) * self._below_peak(self._of_label()), smoothing != 1)
        of_mean = masked(smoothing * self._below_peak(mean), smoothing != 0)
        return (jnp.log(self.total) + of_label + of_mean)[..., 0]

    def by_smoothing(self) -> jax.Array:
        return (self._below_peak(self._mean()) - self._below_peak(self._of_label()))[..., 0]

    def by_logits(self, smoothing: jax.Array) -> jax.Array:
        """The softmax less the smoothed target."""
        shape, labels = self.logits.shape, self.labels
        is_label = lax.broadcasted_iota(labels.dtype, shape, len(shape) - 1) == labels
        even = smoothing / jnp.asarray(shape[-1], smoothing.dtype)
        target = jnp.where(is_label, 1 - smoothing + even, even)
        return masked(self.weights * (1 / self.total) - target, labels >= 0)


@jax.custom_jvp
def losses_of(logits: jax.Array, labels: jax.Array, smoothing: jax.Array) -> jax.Array:
    return Rows.of(logits, labels).losses(smoothing)


def _losses_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (logits, labels, smoothing), (d_logits, _, d_smoothing) = primals, tangents
    rows, terms = Rows.of(logits, labels), []
    if not isinstance(d_logits, SymbolicZero):
        change = (rows.by_logits(smoothing) * widened(d_logits)).sum(-1)
        terms.append(masked(change, labels >= 0))
    if not isinstance(d_smoothing, SymbolicZero):
        terms.append(rows.by_smoothing() * d_smoothing)
    losses = losses_of(*primals)
    return losses, sum(terms, jnp.zeros_like(losses))


losses_of.defjvp(_losses_jvp, symbolic_zeros=True)
