"""Choosing a few padded lengths, and grouping sequences by them. Both run on the host."""

from typing import Any

import jax
import numpy as np

from jtensor._arguments.errors import error, show
from jtensor._arguments.host import host_array, host_cast, on_host
from jtensor._arguments.lists import as_integers
from jtensor._arguments.random_keys import typed_key
from jtensor._arguments.shapes import as_size
from jtensor._arguments.types import Integers, IntLike, KeyLike


def choose_buckets(lengths: Integers, count: IntLike, *, multiple: IntLike = 1) -> list[int]:
    r"""Find the bucket sizes that minimise total padding, exactly. Runs on the host.

    .. math:: \operatorname*{arg\,min}_{B,\ |B| \le \mathit{count}} \sum_k
        \left( \min \{ b \in B : b \ge n_k \} - n_k \right)

    Args:
        lengths: The sequences' lengths :math:`n_k`.
        count: The largest number of sizes, and so of compilations.
        multiple: Every size is a multiple of this.

    Returns:
        The sizes, ascending.

    Raises:
        ValueError: A length is negative, or ``count`` or ``multiple`` is not positive.

    Example:
        >>> jt.choose_buckets([3, 4, 5, 30, 31], 2, multiple=8)
        [8, 32]
    """
    lengths = _as_lengths(lengths, "lengths")
    count, multiple = as_size(count, "count", 1), as_size(multiple, "multiple", 1)
    units, frequencies = np.unique(-(-lengths // multiple), return_counts=True)
    if len(units) > count:
        if int(units[-1]) * len(lengths) >= 2**62:
            raise error(ValueError, f"lengths must pad to under 2**62 in all, got {lengths.max()}")
        units = _cheapest_sizes(units, np.concatenate([[0], frequencies.cumsum()]), count)
    return [unit * multiple for unit in units.tolist()]


def bucket_batches(
    lengths: Integers, *, batch_size: IntLike, buckets: Integers, key: KeyLike | None = None
) -> list[np.ndarray]:
    r"""Group sequences into batches that each stay within one bucket. Runs on the host.

    .. math:: \operatorname{bucket}(k) = \min \{ b \in \mathit{buckets} : b \ge n_k \}

    Args:
        lengths: The sequences' lengths :math:`n_k`.
        batch_size: The most sequences in a batch. Each bucket's last batch may have fewer; give
            :func:`pad_stack` ``rows=batch_size`` to keep one shape.
        buckets: The bucket sizes.
        key: A JAX random key that shuffles sequences and batches, or None to keep their order.

    Returns:
        NumPy index arrays that together name every sequence once.

    Raises:
        ValueError: A sequence is longer than the largest bucket.

    Example:
        >>> [b.tolist() for b in jt.bucket_batches([3, 30, 4, 5], batch_size=2, buckets=[8, 32])]
        [[0, 2], [3], [1]]
    """
    lengths = _as_lengths(lengths, "lengths")
    sizes = as_bucket_sizes(buckets, "buckets", may_be_empty=not lengths.size)
    batch_size = as_size(batch_size, "batch_size", 1)
    bucket = sizes.searchsorted(lengths)
    if (bucket == len(sizes)).any():
        index = int(bucket.argmax())
        message = f"sequence {index} must fit the largest bucket, {sizes[-1]}"
        raise error(ValueError, f"{message}, got length {lengths[index]}; add a larger bucket")
    shuffle: Any = np.arange if key is None else _generator(key).permutation
    order = shuffle(len(lengths))
    order = order[bucket[order].argsort(kind="stable")]
    batches = [
        members[start : start + batch_size]
        for members in np.split(order, np.bincount(bucket).cumsum())
        for start in range(0, len(members), batch_size)
    ]
    return [batches[index] for index in shuffle(len(batches))]


def as_bucket_sizes(buckets: Integers, name: str, may_be_empty: bool = False) -> np.ndarray:
    sizes = np.unique(_as_lengths(buckets, name))
    if not sizes.size and not may_be_empty:
        raise error(ValueError, f"{name} must hold at least one size, got {show(buckets)}")
    return sizes


def _as_lengths(values: Integers, name: str) -> np.ndarray:
    lengths = on_host(as_integers(values, name), name)
    if lengths.ndim != 1:
        raise error(ValueError, f"{name} must be 1-D, got shape {lengths.shape}")
    lengths = host_cast(lengths, np.dtype("int64"), name)
    if lengths.min(initial=0) < 0:
        index = lengths.argmin()
        raise error(ValueError, f"{name}[{index}] must be 0 or more, got {lengths[index]}")
    return lengths


def _generator(key: KeyLike) -> np.random.Generator:
    return np.random.default_rng(host_array(jax.random.key_data(typed_key(key)), "key"))


def _cheapest_sizes(sizes: np.ndarray, below: np.ndarray, count: int) -> np.ndarray:
    """Dynamic programming over buckets; ``below[i]`` sequences are shorter than ``sizes[i]``."""
    cost = sizes * below[1:]
    firsts = []
    for _ in range(count - 1):
        cost, first = _add_bucket(np.concatenate([[0], cost[:-1]]), sizes, below)
        firsts.append(first)
    chosen = [len(sizes) - 1]
    for first in reversed(firsts):
        if first[chosen[-1]] > 0:
            chosen.append(first[chosen[-1]] - 1)
    return sizes[chosen[::-1]]


def _add_bucket(
    cost_before: np.ndarray, sizes: np.ndarray, below: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each last size ``j``, the best first size ``i`` of the last bucket, and the cost.

    The best ``i`` never falls as ``j`` grows, so each round solves the ``j`` midway between those
    already solved, searching only between their answers: linear work in each of log n rounds.
    """
    n = len(sizes)
    cost = np.empty(n, np.int64)
    best = np.full(2 * n + 1, n - 1)  # Shifted by one, with bounds on both sides.
    best[0] = 0
    for level in reversed(range(n.bit_length())):
        step = 1 << level
        j = np.arange(step - 1, n, 2 * step)
        low = best[j + 1 - step]
        widths = np.minimum(best[j + 1 + step], j) - low + 1
        offsets = widths.cumsum() - widths
        i = np.arange(widths.sum()) + (low - offsets).repeat(widths)
        candidates = cost_before[i] - sizes[j].repeat(widths) * below[i]
        lowest = np.minimum.reduceat(candidates, offsets)
        best[j + 1] = np.minimum.reduceat(
            np.where(candidates == lowest.repeat(widths), i, n), offsets
        )
        cost[j] = lowest + sizes[j] * below[j + 1]
    return cost, best[1 : n + 1].astype(np.int32)
