"""Cross-entropy over the labels that count."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import as_array, as_mask
from jtensor._arguments.casts import convert, saturate
from jtensor._arguments.dtypes import FLOAT, INTEGER_RANGE, default_dtype, working_dtype
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import as_int, index_dtype, require_broadcasts_to
from jtensor._arguments.types import ArrayLike, Data, Integers, IntLike, Operand, Size
from jtensor._checking.indices import index_input, is_below
from jtensor._checking.poison import poisoned
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable_scalar
from jtensor._kernels import kernel
from jtensor._losses.chunks import Head
from jtensor._losses.class_scores import losses_of
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import common_float, multiplier_for

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def cross_entropy(
    logits: ArrayLike,
    labels: Integers,
    *,
    where: ArrayLike | None = None,
    ignore_index: IntLike | None = -100,
    label_smoothing: Operand = 0.0,
    reduction: Reduction = "mean",
) -> jax.Array:
    r"""Take the negative log-probability of each label that counts.

    .. math:: \ell = \ln \sum_c e^{z_c} - (1 - \varepsilon) \, z_{\mathit{label}}
        - \frac{\varepsilon}{C} \sum_c z_c

    A label counts unless it equals ``ignore_index`` or ``where`` is False. Other positions give 0.

    Args:
        logits: The scores :math:`z`, of shape ``[..., classes]``. They may be ``-inf``.
        labels: Integers of shape ``[...]``.
        where: A bool mask that broadcasts to the labels' shape.
        ignore_index: The label that never counts, or None.
        label_smoothing: The share :math:`\varepsilon` of the target that all classes get.
        reduction: ``"mean"`` over the counted labels, which is 0 if there are none; ``"sum"``; or
            ``"none"``.

    Returns:
        A scalar, or for ``"none"`` the labels' shape; float32, or float64 for float64 logits.

    Raises:
        IndexError: A counted label is not in ``[0, classes)``.
        ValueError: The shapes do not match, or ``label_smoothing`` is not from 0 to 1.

    Gradient:
        The softmax less the smoothed target. Uncounted positions get 0, even where they hold NaN.

    Example:
        >>> logits = jnp.array([[0.0, 0.0], [jnp.nan, 0.0], [0.0, -jnp.inf]])
        >>> jt.cross_entropy(logits, jnp.array([1, -100, 0]), reduction="none")
        Array([0.6931472, 0.       , 0.       ], dtype=float32)
    """
    logits = as_array(logits, "logits")
    target = _Target.read(labels, where, ignore_index, label_smoothing, reduction)
    losses = _cross_entropy(logits, *target.inputs(), **target.options())
    return target.checked(losses, logits.shape[-1])


def linear_cross_entropy(
    hidden: ArrayLike,
    weight: ArrayLike,
    labels: Integers,
    *,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    ignore_index: IntLike | None = -100,
    label_smoothing: Operand = 0.0,
    reduction: Reduction = "mean",
) -> jax.Array:
    r"""Apply a model's last layer and :func:`cross_entropy`, without holding all the logits.

    .. math:: \ell = \operatorname{cross\_entropy}(h W^\top + b,\ \mathit{labels})

    The counted positions are multiplied a chunk at a time, and the others not at all.

    Args:
        hidden: The layer's input :math:`h`, of shape ``[..., width]``.
        weight: :math:`W`, of shape ``[classes, width]``, as a tied embedding is.
        labels: Integers of shape ``[...]``.
        bias: :math:`b`, of shape ``[classes]``.
        where: As in :func:`cross_entropy`, like ``ignore_index``, ``label_smoothing`` and
            ``reduction``.

    Returns:
        A scalar, or for ``"none"`` the labels' shape; float32, or float64 for float64 operands.

    Raises:
        IndexError: A counted label is not in ``[0, classes)``.
        ValueError: The shapes do not match, or ``label_smoothing`` is not from 0 to 1.

    Gradient:
        First-order reverse mode. Uncounted positions get 0, even where they hold NaN. Any other
        derivative is right or raises: for those, use :func:`cross_entropy` of :func:`matmul`.

    Example:
        >>> hidden, weight = jnp.ones((2, 3)), jnp.zeros((4, 3))
        >>> jt.linear_cross_entropy(hidden, weight, jnp.array([3, -100]))
        Array(1.3862944, dtype=float32)
    """
    hidden, weight = as_array(hidden, "hidden"), as_array(weight, "weight")
    bias = None if bias is None else as_array(bias, "bias")
    target = _Target.read(labels, where, ignore_index, label_smoothing, reduction)
    losses = _linear_cross_entropy(hidden, weight, bias, *target.inputs(), **target.options())
    return target.checked(losses, weight.shape[0])


class _Target(NamedTuple):
    """The arguments that both losses share."""

    labels: Data
    mask: Data | None
    ignore_index: int | None
    smoothing: Data
    reduction: str
    verdicts: tuple[Verdict, ...]

    @classmethod
    def read(
        cls,
        labels: Integers,
        where: ArrayLike | None,
        ignore_index: IntLike | None,
        label_smoothing: Operand,
        reduction: Reduction,
    ) -> "_Target":
        smoothing, fits = storable_scalar(label_smoothing, default_dtype(FLOAT), "label_smoothing")
        message = "label_smoothing must be from 0 to 1, got {0}"
        return cls(
            as_integers(labels, "labels"),
            None if where is None else as_mask(where, "where"),
            None if ignore_index is None else as_int(ignore_index, "ignore_index"),
            smoothing,
            as_choice(reduction, get_args(Reduction), "reduction"),
            (fits, require(_is_share, [smoothing], ValueError, message)),
        )

    def inputs(self) -> tuple[Data, Data | None, Data]:
        return index_input(self.labels), self.mask, self.smoothing

    def options(self) -> dict[str, Any]:
        ignored = self.ignore_index
        if ignored is not None and isinstance(self.labels, np.ndarray):
            ignored = index_input(np.array(ignored)).item()  # Narrowed as the labels are.
        return {"ignore_index": ignored, "reduction": self.reduction}

    def checked(self, losses: jax.Array, classes: Size) -> jax.Array:
        message = (
            "labels must be in [0, {1}) where they count, got {0}; leave a position out with "
            f"where= or with ignore_index, which is {self.ignore_index}"
        )
        operands = [self.labels, classes, np.True_ if self.mask is None else self.mask]
        valid = require(_is_valid, operands, IndexError, message, self.ignore_index)
        if valid is not None and self.reduction != "none":
            valid = valid.all()
        return poisoned(losses, valid, *self.verdicts)


def _is_share(smoothing: Any) -> Any:
    return (smoothing >= 0) & (smoothing <= 1)


def _counts(labels: Any, mask: Any, ignore_index: int | None) -> Any:
    smallest, largest = INTEGER_RANGE.get(labels.dtype, (-np.inf, np.inf))
    if ignore_index is None or not smallest <= ignore_index <= largest:
        return mask
    return mask & (labels != np.array(ignore_index, labels.dtype))


def _is_valid(labels: Any, classes: Any, mask: Any, ignore_index: int | None) -> Any:
    return is_below(labels, classes) | ~_counts(labels, mask, ignore_index)


def _counted(
    labels: jax.Array, mask: jax.Array | None, ignore_index: int | None, classes: Size
) -> jax.Array:
    """The labels, with -1 where they do not count. Bad ones count, so that poison reaches them."""
    if classes == 0:
        raise error(ValueError, "the number of classes must be at least 1, got 0")
    if mask is not None:
        require_broadcasts_to(mask.shape, labels.shape, "where")
    mask = jnp.broadcast_to(True if mask is None else mask, labels.shape)
    index_dtype(labels.size)
    in_range = jnp.clip(saturate(labels, index_dtype(classes)), 0, classes - 1)
    return masked(in_range, _counts(labels, mask, ignore_index), -1)


def _factors(labels: jax.Array, reduction: str, dtype: np.dtype) -> jax.Array:
    """What each result, a sum of losses, is multiplied by."""
    if reduction == "mean":
        return 1 / jnp.maximum((labels >= 0).sum(), 1).astype(dtype)
    return jnp.ones_like(labels, dtype) if reduction == "none" else jnp.ones((), dtype)


@kernel(layout="... classes, ... -> ...")
def _cross_entropy(
    logits: jax.Array,
    labels: jax.Array,
    mask: jax.Array | None,
    smoothing: jax.Array,
    *,
    ignore_index: int | None,
    reduction: str,
) -> jax.Array:
    logits = convert(logits, common_float(logits=logits))
    dtype = working_dtype(logits.dtype)
    labels = _counted(labels, mask, ignore_index, logits.shape[-1])
    losses = losses_of(logits, labels, convert(smoothing, dtype))
    return losses if reduction == "none" else losses.sum() * _factors(labels, reduction, dtype)


@kernel(layout="... width, classes width, classes, ... -> ...")
def _linear_cross_entropy(
    hidden: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None,
    labels: jax.Array,
    mask: jax.Array | None,
    smoothing: jax.Array,
    *,
    ignore_index: int | None,
    reduction: str,
) -> jax.Array:
    # It needs jax.extend, which takes as long to import as the rest of jtensor.
    from jtensor._losses.linear_loss import linear_loss

    dtype = common_float(hidden=hidden, weight=weight)
    # Integers that meet half precision would lose digits in it.
    multiply = multiplier_for(dtype if hidden.dtype == weight.dtype else working_dtype(dtype))
    if bias is not None:
        common_float(bias=bias)
    labels = _counted(labels, mask, ignore_index, weight.shape[0])
    factors = _factors(labels, reduction, multiply.sum_dtype)
    if labels.size == 0:
        return jnp.zeros_like(factors)
    head = Head(hidden, weight, bias, convert(smoothing, multiply.sum_dtype))
    return linear_loss(multiply, head, labels, factors, adds_up=reduction != "none")
