"""A functional tensor toolkit for JAX: the right value or a clear error, in one kernel a call."""

from jtensor import float_ops, interop
from jtensor._attention.attention import attention
from jtensor._attention.flax import flax_attention
from jtensor._attention.mask import attention_mask
from jtensor._batches.batch import Batch
from jtensor._batches.buckets import bucket_batches, choose_buckets
from jtensor._batches.building import pack, pack_batches, pad_stack
from jtensor._batches.numbering import positions, renumber, sequence_lengths, sequence_mask
from jtensor._batches.pooling import pool
from jtensor._batches.shifting import next_token_targets, shift
from jtensor._batches.unpadding import unpad
from jtensor._checking.checked import checked
from jtensor._checking.ensure import ensure
from jtensor._losses.losses import cross_entropy, linear_cross_entropy
from jtensor._losses.map_tokens import map_tokens
from jtensor._ops.arithmetic import add, div, maximum, minimum, mul, pow, sub
from jtensor._ops.clamping import clamp
from jtensor._ops.classes import categorical, one_hot
from jtensor._ops.comparison import equal, greater, greater_equal, less, less_equal, not_equal
from jtensor._ops.conversion import astype, detach, device_of, into_data, to_device
from jtensor._ops.creation import (
    empty,
    empty_like,
    fill,
    fill_padded,
    from_data,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from jtensor._ops.extremes import argmax, argmin, max, max_with_indices, min, min_with_indices
from jtensor._ops.indexing import gather, index_add, index_select, scatter_add
from jtensor._ops.masks import mask_fill, where
from jtensor._ops.matmul import matmul
from jtensor._ops.padding import pad, pad_constant_like, pad_to, pad_to_multiple
from jtensor._ops.random import bernoulli, rand, randn
from jtensor._ops.ranges import arange
from jtensor._ops.ranking import argsort, sort, top_k
from jtensor._ops.reductions import cumsum, mean, sum, var
from jtensor._ops.shaping import cat, permute, reshape, stack, swap_axes, tile
from jtensor._ops.slicing import chunk, narrow, narrow_assign, slice, slice_assign
from jtensor._ops.softmax import log_softmax, logsumexp, softmax
from jtensor._ops.unary import abs, cos, erf, exp, log, log1p, neg, recip, rsqrt, sin, sqrt, tanh

__version__ = "0.3.0"

__all__ = [
    "Batch",
    "abs",
    "add",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "astype",
    "attention",
    "attention_mask",
    "bernoulli",
    "bucket_batches",
    "cat",
    "categorical",
    "checked",
    "choose_buckets",
    "chunk",
    "clamp",
    "cos",
    "cross_entropy",
    "cumsum",
    "detach",
    "device_of",
    "div",
    "empty",
    "empty_like",
    "ensure",
    "equal",
    "erf",
    "exp",
    "fill",
    "fill_padded",
    "flax_attention",
    "float_ops",
    "from_data",
    "full",
    "full_like",
    "gather",
    "greater",
    "greater_equal",
    "index_add",
    "index_select",
    "interop",
    "into_data",
    "less",
    "less_equal",
    "linear_cross_entropy",
    "log",
    "log1p",
    "log_softmax",
    "logsumexp",
    "map_tokens",
    "mask_fill",
    "matmul",
    "max",
    "max_with_indices",
    "maximum",
    "mean",
    "min",
    "min_with_indices",
    "minimum",
    "mul",
    "narrow",
    "narrow_assign",
    "neg",
    "next_token_targets",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "pack",
    "pack_batches",
    "pad",
    "pad_constant_like",
    "pad_stack",
    "pad_to",
    "pad_to_multiple",
    "permute",
    "pool",
    "positions",
    "pow",
    "rand",
    "randn",
    "recip",
    "renumber",
    "reshape",
    "rsqrt",
    "scatter_add",
    "sequence_lengths",
    "sequence_mask",
    "shift",
    "sin",
    "slice",
    "slice_assign",
    "softmax",
    "sort",
    "sqrt",
    "stack",
    "sub",
    "sum",
    "swap_axes",
    "tanh",
    "tile",
    "to_device",
    "top_k",
    "unpad",
    "var",
    "where",
    "zeros",
    "zeros_like",
]
