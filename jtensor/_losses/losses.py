"""Cross-entropy over the labels that count."""

from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jtensor._arguments.arrays import Tracer, as_array, as_mask
from jtensor._arguments.casts import convert, saturate
from jtensor._arguments.dtypes import (
    FLOAT,
    INTEGER_RANGE,
    default_dtype,
    require_real,
    working_dtype,
)
from jtensor._arguments.errors import error
from jtensor._arguments.lists import as_integers
from jtensor._arguments.options import as_choice
from jtensor._arguments.shapes import as_int, index_dtype, is_symbolic, require_broadcasts_to
from jtensor._arguments.types import ArrayLike, Data, Integers, IntLike, Operand, Size
from jtensor._checking.indices import index_input, is_below
from jtensor._checking.poison import poisoned
from jtensor._checking.require import Verdict, require
from jtensor._checking.storing import storable_scalar
from jtensor._cpu.reducing import any_true
from jtensor._kernels import Spec, kernel
from jtensor._losses.chunks import Operands, Plan
from jtensor._losses.class_scores import Terms, token_losses, weighted, weights_of
from jtensor._losses.linear_loss import LinearLoss, all_logits
from jtensor._losses.map_tokens import Reduction, position_spec
from jtensor._losses.transformations import map_chunks
from jtensor._numerics.elementwise import masked
from jtensor._numerics.mixed_precision import common_float, multiplier_for
from jtensor._ops.classes import is_nonnegative, is_share

# Up to this many, multiplying a position costs less than picking it out.
_FEW_CLASSES = 16


def cross_entropy(
    logits: ArrayLike,
    labels: Integers,
    *,
    where: ArrayLike | None = None,
    ignore_index: IntLike | None = -100,
    label_smoothing: Operand = 0.0,
    reduction: Reduction = "mean",
    soft_cap: Operand | None = None,
    z_loss: Operand = 0.0,
    class_weights: ArrayLike | None = None,
) -> jax.Array:
    r"""Take the negative log-probability of each label that counts.

    .. math:: \ell = (1 - \varepsilon) \, w_t (L - z_t)
        + \frac{\varepsilon}{C} \sum_c w_c (L - z_c) + \lambda L^2
        \qquad L = \ln \sum_c e^{z_c}

    A label counts unless it equals ``ignore_index`` or ``where`` is False. Other positions give 0.

    Args:
        logits: The scores :math:`z`, of shape ``[..., classes]``. They may be ``-inf``.
        labels: The classes :math:`t`, integers of shape ``[...]``.
        where: A bool mask that broadcasts to the labels' shape.
        ignore_index: The label that never counts, or None.
        label_smoothing: The share :math:`\varepsilon` of the target that all classes get.
        reduction: ``"mean"`` over the counted labels, which is 0 if there are none; ``"sum"``; or
            ``"none"``.
        soft_cap: If given, the logits first become ``soft_cap * tanh(logits / soft_cap)``.
        z_loss: The weight :math:`\lambda` of a penalty that keeps the logits' log-sum-exp near 0.
        class_weights: :math:`w`, of shape ``[classes]`` and any sign; PyTorch's ``weight``. The
            mean then divides by the counted labels' total weight, and is 0 if that is 0.

    Returns:
        A scalar, or for ``"none"`` the labels' shape; float32, or float64 for float64 logits.

    Raises:
        IndexError: A counted label is not in ``[0, classes)``.
        ValueError: The shapes do not match, or an option is out of range.

    Gradient:
        The softmax less the smoothed target. Uncounted positions get 0, even where they hold NaN.

    Example:
        >>> logits = jnp.array([[0.0, 0.0], [jnp.nan, 0.0], [0.0, -jnp.inf]])
        >>> jt.cross_entropy(logits, jnp.array([1, -100, 0]), reduction="none")
        Array([0.6931472, 0.       , 0.       ], dtype=float32)
    """
    logits = as_array(logits, "logits")
    terms = Terms(label_smoothing, z_loss, class_weights, soft_cap)
    target = _Target.read(labels, where, ignore_index, terms, reduction)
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
    soft_cap: Operand | None = None,
    z_loss: Operand = 0.0,
    class_weights: ArrayLike | None = None,
) -> jax.Array:
    r"""Apply a model's last layer and :func:`cross_entropy`, without holding all the logits.

    .. math:: \ell = \operatorname{cross\_entropy}(h W^\top + b,\ \mathit{labels})

    The counted positions are multiplied a chunk at a time, and with more than 16 classes the others
    not at all. For any other loss of the logits, use :func:`map_tokens`.

    Args:
        hidden: The layer's input :math:`h`, of shape ``[..., width]``.
        weight: :math:`W`, of shape ``[classes, width]``, as a tied embedding is.
        labels: Integers of shape ``[...]``.
        bias: :math:`b`, of shape ``[classes]``.
        where: As in :func:`cross_entropy`, like the other keywords. ``soft_cap`` applies after
            the bias.

    Returns:
        A scalar, or for ``"none"`` the labels' shape; float32, or float64 for float64 operands.

    Raises:
        IndexError: A counted label is not in ``[0, classes)``.
        ValueError: The shapes do not match, or an option is out of range.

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
    terms = Terms(label_smoothing, z_loss, class_weights, soft_cap)
    target = _Target.read(labels, where, ignore_index, terms, reduction)
    options = target.options() | {"spec": position_spec(target.labels, hidden)}
    losses = _linear_cross_entropy(hidden, weight, bias, *target.inputs(), **options)
    return target.checked(losses, weight.shape[0])


class _Target(NamedTuple):
    """The arguments that both losses share."""

    labels: Data
    mask: Data | None
    ignore_index: int | None
    terms: Terms
    reduction: str
    verdicts: list[Verdict]

    @classmethod
    def read(
        cls,
        labels: Integers,
        where: ArrayLike | None,
        ignore_index: IntLike | None,
        terms: Terms,
        reduction: Reduction,
    ) -> "_Target":
        integers = as_integers(labels, "labels")
        read, verdicts = _read_terms(terms, is_traced=isinstance(integers, Tracer))
        return cls(
            integers,
            None if where is None else as_mask(where, "where"),
            None if ignore_index is None else as_int(ignore_index, "ignore_index"),
            read,
            as_choice(reduction, get_args(Reduction), "reduction"),
            verdicts,
        )

    def inputs(self) -> tuple[Data, Data | None, Data | None, Terms]:
        """The class weights come apart, so that a kernel's layout checks their shape."""
        scalars = self.terms._replace(class_weights=None)
        return index_input(self.labels), self.terms.class_weights, self.mask, scalars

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
            valid = ~any_true(~valid)
        return poisoned(losses, valid, *self.verdicts)


def _is_positive(value: Any) -> Any:
    return (value > 0) & (value < np.inf)


_SCALAR_TERMS = {
    "label_smoothing": (is_share, "from 0 to 1"),
    "z_loss": (is_nonnegative, "finite and 0 or more"),
    "soft_cap": (_is_positive, "finite and above 0"),
}


def _read_terms(given: Terms, is_traced: bool) -> tuple[Terms, list[Verdict]]:
    """Under ``jit`` a term of 0 is left out. An eager call keeps it, to compile for all values."""
    terms, verdicts = given._asdict(), []
    for name, (test, expected) in _SCALAR_TERMS.items():
        if name != "soft_cap" or terms[name] is not None:
            value, fits = storable_scalar(terms[name], default_dtype(FLOAT), name)
            is_on_host = not isinstance(value, jax.Array)
            if not (is_on_host and test(value)):
                message = f"{name} must be {expected}, got {{0}}"
                verdicts += [fits, require(test, [value], ValueError, message)]
            terms[name] = None if is_traced and is_on_host and value == 0 else value
    if given.class_weights is not None:
        terms["class_weights"] = as_array(given.class_weights, "class_weights")
    return Terms(**terms), verdicts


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


def _converted(terms: Terms, dtype: np.dtype) -> Terms:
    if terms.class_weights is not None:
        require_real(terms.class_weights.dtype, "class_weights")
    return jax.tree.map(lambda each: convert(each, dtype), terms)


def _mean_factor(labels: jax.Array, class_weights: jax.Array | None, dtype: np.dtype) -> jax.Array:
    """One over the counted labels' total weight, or 0 if that is 0."""
    if class_weights is None:
        return 1 / jnp.maximum((labels >= 0).sum(dtype=dtype), 1)
    total = weights_of(labels, class_weights).sum()
    return masked(1 / masked(total, total != 0, 1), total != 0)


def _reduced(losses: jax.Array, labels: jax.Array, terms: Terms, reduction: str) -> jax.Array:
    if reduction == "mean":
        return weighted(_mean_factor(labels, terms.class_weights, losses.dtype), losses.sum())
    return losses if reduction == "none" else losses.sum()


@kernel(layout="... classes, ..., classes -> ...")
def _cross_entropy(
    logits: jax.Array,
    labels: jax.Array,
    class_weights: jax.Array | None,
    mask: jax.Array | None,
    terms: Terms,
    *,
    ignore_index: int | None,
    reduction: str,
) -> jax.Array:
    logits = convert(logits, common_float(logits=logits))
    dtype = working_dtype(logits.dtype)
    labels = _counted(labels, mask, ignore_index, logits.shape[-1])
    terms = _converted(terms._replace(class_weights=class_weights), dtype)
    return _reduced(token_losses(logits, labels, terms), labels, terms, reduction)


@kernel(layout="... width, classes width, classes, ..., classes -> ...")
def _linear_cross_entropy(
    hidden: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None,
    labels: jax.Array,
    class_weights: jax.Array | None,
    mask: jax.Array | None,
    terms: Terms,
    *,
    ignore_index: int | None,
    reduction: str,
    spec: Spec,
) -> jax.Array:
    common = common_float(hidden=hidden, weight=weight)
    # Integers that meet half precision would lose digits in it.
    multiply = multiplier_for(common if hidden.dtype == weight.dtype else working_dtype(common))
    dtype, classes = multiply.sum_dtype, weight.shape[0]
    if bias is not None:
        common_float(bias=bias)
        bias = convert(bias, dtype)
    labels = _counted(labels, mask, ignore_index, classes)
    terms = _converted(terms._replace(class_weights=class_weights), dtype)
    if not is_symbolic(classes) and classes <= _FEW_CLASSES:
        logits = all_logits(
            multiply, convert(hidden, dtype), convert(weight, dtype), bias, labels >= 0
        )
        return _reduced(token_losses(logits, labels, terms), labels, terms, reduction)
    function = LinearLoss(
        convert(weight, multiply.dtype), convert(weight, dtype).T, bias, terms, multiply
    )
    is_mean = reduction == "mean"
    factor = _mean_factor(labels, terms.class_weights, dtype) if is_mean else jnp.ones((), dtype)
    plan = Plan(summed=(reduction != "none",), width=classes, read_only=(0,), position_spec=spec)
    operands = Operands(function, [convert(hidden, dtype), labels])
    (losses,) = map_chunks(plan, operands, labels >= 0, factor)
    return weighted(factor, losses) if is_mean else losses
