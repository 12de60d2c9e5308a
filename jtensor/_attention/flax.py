"""`attention` under the keywords that Flax's attention layers pass."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jtensor._arguments.arrays import as_array
from jtensor._arguments.dtypes import BOOL, KIND
from jtensor._arguments.errors import error, show
from jtensor._arguments.options import as_flag
from jtensor._arguments.shapes import require_broadcasts_to
from jtensor._arguments.types import ArrayLike, DTypeLike, KeyLike, Operand, Shape
from jtensor._attention.arguments import PairFunction, is_function
from jtensor._attention.attention import attention
from jtensor._kernels import kernel
from jtensor._ops.comparison import not_equal
from jtensor._ops.conversion import astype


# Linen passes only the keywords that it finds in the signature, so all of its own are named here.
def flax_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | PairFunction | None = None,
    mask: ArrayLike | PairFunction | None = None,
    *,
    broadcast_dropout: bool = True,
    dropout_rng: KeyLike | None = None,
    dropout_rate: Operand = 0.0,
    deterministic: bool = False,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    is_causal: bool = False,
    force_fp32_for_softmax: bool = False,
    module: object = None,
    einsum_dot_general: object = None,
    qk_attn_weights_einsum: object = None,
    attn_weights_value_einsum: object = None,
    input_positions: object = None,
    promote_dtype: object = None,
    **options: Any,
) -> jax.Array:
    r"""Be the ``attention_fn`` of a Flax NNX or Linen attention layer.

    It computes what Flax's own function does, with :func:`attention`, so the tiles that the mask
    hides are skipped. A query that sees nothing gives zeros, where Flax's averages all the values.
    Dropout has Flax's rate and broadcasting, but draws of its own.

    Args:
        query: As in :func:`attention`, like ``key``, ``value``, ``bias``, ``broadcast_dropout``,
            ``dropout_rng``, ``dropout_rate`` and ``precision``.
        mask: An array of any dtype, which hides a pair where it is 0, or a function.
        deterministic: Whether dropout is off.
        dtype: What query, key and value are converted to first.
        is_causal: Query ``i`` sees the keys up to ``i``: ``causal=True, offset=0``.
        force_fp32_for_softmax: The softmax is in float32 or wider either way.
        module: Must be None, since the weights are never held and cannot be sown.
        einsum_dot_general: Must be None, like ``qk_attn_weights_einsum``,
            ``attn_weights_value_einsum``, ``input_positions`` and ``promote_dtype``.
        **options: The other keywords of :func:`attention`, such as ``segments`` or ``window``.
            Bind them with ``functools.partial``. The layer overrides a bound keyword that it
            passes itself, so give a mask to the layer's call, and bind ``causal``, not
            ``is_causal``. In decoding, the query stands at the last key that the mask shows.

    Raises:
        ValueError: A keyword that must be None is not, or ``is_causal`` is set for one query with
            several keys, of which it would see only the first.

    Example:
        >>> x = jnp.array([2.0, 4.0, 9.0]).reshape(3, 1, 1)
        >>> jt.flax_attention(0 * x, x, x, mask=jnp.tri(3), deterministic=True).ravel()
        Array([2., 3., 5.], dtype=float32)
    """
    own_products = "jtensor does its own products, so keep Flax's function for this layer"
    for name, given, advice in [
        ("module", module, "sow_weights needs all the weights, which only Flax's function holds"),
        ("einsum_dot_general", einsum_dot_general, own_products),
        ("qk_attn_weights_einsum", qk_attn_weights_einsum, own_products),
        ("attn_weights_value_einsum", attn_weights_value_einsum, own_products),
        ("input_positions", input_positions, "rotate query and key before calling this"),
        ("promote_dtype", promote_dtype, "pass dtype, or convert the operands first"),
    ]:
        if given is not None:
            raise error(ValueError, f"{name} must be None, got {type(given).__name__}; {advice}")
    as_flag(force_fp32_for_softmax, "force_fp32_for_softmax")
    operands = [as_array(query, "query"), as_array(key, "key"), as_array(value, "value")]
    if dtype is not None:
        operands = [astype(each, dtype) for each in operands]
    if mask is not None and not is_function(mask):
        mask = as_array(mask, "mask")
        mask = mask if KIND[mask.dtype] == BOOL else not_equal(mask, 0)
    is_decoding = operands[0].shape[-3:-2] == (1,) != operands[1].shape[-3:-2]
    if as_flag(is_causal, "is_causal"):
        options = _from_the_start(options, is_decoding)
    elif is_decoding and _uses_positions(bias, options) and hasattr(mask, "shape"):
        options["offset"] = _last_shown(mask, (*operands[0].shape[:-3], operands[1].shape[-3]))
    return attention(
        *operands,
        mask=mask,
        bias=bias,
        dropout_rate=dropout_rate,
        deterministic=deterministic,
        dropout_rng=dropout_rng,
        broadcast_dropout=broadcast_dropout,
        precision=precision,
        **options,
    )


def _from_the_start(options: dict[str, Any], is_decoding: bool) -> dict[str, Any]:
    """Flax's causal mask starts at the first key, and `attention`'s by default ends at the last."""
    if options.get("offset") is not None:
        message = f"offset must be None with is_causal, got {show(options['offset'])}"
        raise error(ValueError, f"{message}; use causal=True instead")
    if is_decoding:
        raise error(
            ValueError,
            "is_causal must be False for one query with several keys, of which it would see only "
            "the first; in decoding, the cache's mask already hides the later keys",
        )
    return options | {"causal": True, "offset": 0}


def _uses_positions(bias: object, options: dict[str, Any]) -> bool:
    """Whether the result depends on where the query stands, which the caller has not said."""
    is_relative = is_function(bias) or options.get("window") is not None
    return is_relative and options.get("offset") is None


@kernel("shape", layout=lambda *_: [])
def _last_shown(mask: jax.Array, shape: Shape) -> jax.Array:
    """Flax passes a whole cache, and only its mask says how far that is filled."""
    *rows, keys = shape
    shown = jnp.expand_dims(mask, range(len(shape) + 2 - mask.ndim)).any((-3, -2))
    require_broadcasts_to(shown.shape, (*rows, keys), "mask")
    return jnp.where(shown, lax.broadcasted_iota("int32", shape, len(rows)), 0).max(-1, initial=0)
