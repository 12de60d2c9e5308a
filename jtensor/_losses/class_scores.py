"""Cross-entropy from logits with classes on the last axis, and its derivatives.

A label of -1 marks a position that is not counted. Whatever its logits hold, it gives zeros.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jtensor._arguments.casts import widened
from jtensor._arguments.shapes import is_symbolic
from jtensor._numerics.addressing import read_along
from jtensor._numerics.elementwise import masked
from jtensor._numerics.softmax import subtract_max


class Terms(NamedTuple):
    """The options of a loss that are arrays. Each is None where it is known to do nothing."""

    label_smoothing: Any
    z_loss: Any
    class_weights: Any
    soft_cap: Any


def token_losses(
    logits: jax.Array, labels: jax.Array, terms: Terms, recompute: bool = False
) -> jax.Array:
    """With ``recompute``, the gradient takes the exponentials again and does not store them."""
    if terms.soft_cap is not None:
        counted = jnp.broadcast_to(jnp.expand_dims(labels >= 0, -1), logits.shape)
        logits = terms.soft_cap * jnp.tanh(masked(widened(logits), counted) / terms.soft_cap)
    return _losses(recompute, logits, labels, terms._replace(soft_cap=None))


def weights_of(labels: jax.Array, class_weights: jax.Array) -> jax.Array:
    return masked(jnp.take(class_weights, labels, mode="clip"), labels >= 0)


@jax.custom_jvp
def _exp(x: jax.Array, _counted: jax.Array) -> jax.Array:
    """Only its derivative is masked: a select here would keep XLA from fusing it into a sum."""
    return jnp.exp(x)


_exp.defjvps(lambda change, result, _x, counted: change * masked(result, counted), None)


def weighted(weight: jax.Array, loss: jax.Array) -> jax.Array:
    """A weight of 0 cancels even the infinite loss of an impossible class."""
    return weight * masked(loss, (weight != 0) | ~jnp.isinf(loss))


class _Softmax(NamedTuple):
    """Logits ``[..., classes]`` and their softmax. The rest has a last axis of size 1.

    The label's exponential is kept apart from the others' sum. Added to it, a sum below the
    float's precision would vanish, and with it the loss and gradient of a confident prediction.
    """

    logits: jax.Array
    labels: jax.Array
    row_max: jax.Array
    exponentials: jax.Array
    """Of the logits less their maximum, and 0 for the label. May be NaN in an uncounted row."""
    others: jax.Array
    """The sum of the exponentials, or 1 in a row that is uncounted or all ``-inf``."""
    margin: jax.Array
    """How far the label's logit is below the maximum."""

    @classmethod
    def of(cls, logits: jax.Array, labels: jax.Array) -> "_Softmax":
        labels = jnp.expand_dims(labels, -1)
        counted, (shifted, row_max) = labels >= 0, subtract_max(logits, None, (logits.ndim - 1,))
        exponentials = _exp(shifted, counted) * _off_label(shifted, labels)
        others = exponentials.sum(-1, keepdims=True)
        margin = masked(row_max - widened(read_along(logits, labels, logits.ndim - 1)), counted)
        others = masked(others, counted & ((others != 0) | (margin == 0)), 1)
        return cls(logits, labels, masked(row_max, counted), exponentials, others, margin)

    def log_total(self) -> jax.Array:
        return jnp.log1p(self.others + jnp.expm1(-self.margin))

    def losses(self, terms: Terms, skips_unused: bool) -> jax.Array:
        log_total, smoothing = self.log_total(), terms.label_smoothing
        losses = log_total + self.margin
        if terms.class_weights is not None or smoothing is not None:
            losses = weighted(self._label_share(terms), losses)
        if smoothing is not None:
            losses += weighted(smoothing, self._smoothed(log_total, terms, skips_unused))
        if terms.z_loss is not None:
            losses += weighted(terms.z_loss, jnp.square(log_total + self.row_max))
        return masked(losses, self.labels >= 0)[..., 0]

    def _label_share(self, terms: Terms) -> Any:
        share = 1 if terms.label_smoothing is None else 1 - terms.label_smoothing
        if terms.class_weights is None:
            return share
        return share * weights_of(self.labels, terms.class_weights)

    def _smoothed(self, log_total: jax.Array, terms: Terms, skips_unused: bool) -> jax.Array:
        """The mean of the losses that each class would have as the label."""
        counted = self.labels >= 0

        def mean() -> jax.Array:
            if terms.class_weights is None:
                below = self.row_max - widened(self.logits).mean(-1, keepdims=True)
                return log_total + masked(below, counted)
            below = masked(self.row_max - widened(self.logits), counted)
            weights = jnp.broadcast_to(terms.class_weights, below.shape)
            return weighted(weights, log_total + below).mean(-1, keepdims=True)

        def mean_if_used() -> jax.Array:
            return lax.cond(terms.label_smoothing != 0, mean, lambda: log_total)

        # An accelerator takes the mean along with the maximum, and would wait to branch.
        return lax.platform_dependent(cpu=mean_if_used, default=mean) if skips_unused else mean()

    def gradient(self, terms: Terms, recompute: bool) -> jax.Array:
        """Each position's loss by its logits: the softmax less the target, each with weights."""
        log_total, share = self.log_total(), self._label_share(terms)
        # What the other terms add to the softmax's weight, and what they take from each class.
        extra: Any = 0
        even: Any = 0
        if terms.label_smoothing is not None:
            weights = terms.class_weights
            extra = terms.label_smoothing * (1 if weights is None else weights.mean())
            even = terms.label_smoothing / jnp.asarray(self.logits.shape[-1], log_total.dtype)
            even *= 1 if weights is None else jnp.broadcast_to(weights, self.logits.shape)
        if terms.z_loss is not None:
            extra += 2 * terms.z_loss * (log_total + self.row_max)
        if recompute:  # Written another way, so that XLA does not share it with the sum.
            softmax = _exp(-log_total - (self.row_max - widened(self.logits)), self.labels >= 0)
        else:
            softmax = self.exponentials * jnp.exp(-log_total)
        at_label = (extra * jnp.exp(-self.margin) - share * self.others) * jnp.exp(-log_total)
        gradient = jnp.where(
            _is_label(self.logits, self.labels), at_label, (share + extra) * softmax
        )
        return masked(gradient - even, self.labels >= 0)


def _is_label(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return lax.broadcasted_iota(labels.dtype, logits.shape, logits.ndim - 1) == labels


def _off_label(scores: jax.Array, labels: jax.Array) -> jax.Array:
    """0 at the label and 1 elsewhere, by float arithmetic, which XLA's CPU sums can fuse."""
    classes = scores.shape[-1]
    if is_symbolic(classes) or classes > 2**24:  # Beyond that, float32 skips integers.
        return (~_is_label(scores, labels)).astype(scores.dtype)
    steps = jnp.broadcast_to(jnp.arange(classes, dtype=scores.dtype), scores.shape)
    return jnp.minimum(abs(steps - labels.astype(scores.dtype)), 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _losses(_recompute: bool, logits: jax.Array, labels: jax.Array, terms: Terms) -> jax.Array:
    return _Softmax.of(logits, labels).losses(terms, skips_unused=True)


def _losses_jvp(recompute: bool, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (logits, labels, terms), (d_logits, _, d_terms) = primals, tangents
    softmax, losses = _Softmax.of(logits, labels), _losses(recompute, *primals)
    change = jnp.zeros_like(losses)
    if not isinstance(d_logits, SymbolicZero):
        change = masked(
            (softmax.gradient(terms, recompute) * widened(d_logits)).sum(-1), labels >= 0
        )
    changing = {
        name: tangent
        for name, tangent in d_terms._asdict().items()
        if tangent is not None and not isinstance(tangent, SymbolicZero)
    }
    if changing:
        change += jax.jvp(
            lambda given: softmax.losses(terms._replace(**given), skips_unused=False),
            ({name: getattr(terms, name) for name in changing},),
            (changing,),
        )[1]
    return losses, change


_losses.defjvp(_losses_jvp, symbolic_zeros=True)
