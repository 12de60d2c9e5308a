"""Bucket planning, against brute force."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jtensor as jt

lengths = st.lists(st.integers(0, 40), max_size=14)


def bucket_of(length, buckets):
    return min(size for size in buckets if size >= length)


@given(lengths=lengths, count=st.integers(1, 4), multiple=st.integers(1, 4))
def test_choose_buckets_is_optimal(lengths, count, multiple):
    def slots(buckets):
        return sum(bucket_of(n, buckets) for n in lengths)

    sizes = sorted({n + -n % multiple for n in lengths})
    rivals = itertools.combinations_with_replacement(sizes[:-1] or sizes or [0], count - 1)
    chosen = jt.choose_buckets(lengths, count, multiple=multiple)
    assert len(chosen) <= count
    assert chosen == sorted(set(chosen) & set(sizes))
    assert slots(chosen) == min(slots([*rival, *sizes[-1:]]) for rival in rivals)


@given(lengths=lengths, batch_size=st.integers(1, 5), seed=st.none() | st.integers(0, 9))
def test_bucket_batches_cover_every_sequence_once(lengths, batch_size, seed):
    key, buckets = None if seed is None else jax.random.key(seed), [40, 8, 16]
    batches = jt.bucket_batches(lengths, batch_size=batch_size, buckets=buckets, key=key)
    assert sorted(itertools.chain(*batches)) == list(range(len(lengths)))
    assert all(len({bucket_of(lengths[i], buckets) for i in batch}) == 1 for batch in batches)
    assert all(len(batch) <= batch_size for batch in batches)
    assert sum(len(batch) < batch_size for batch in batches) <= len(buckets)


def test_the_key_decides_the_order():
    def order(seed):
        options = {"batch_size": 4, "buckets": [50, 100], "key": jax.random.key(seed)}
        return np.concatenate(jt.bucket_batches(range(100), **options)).tolist()

    assert order(0) == order(0) != order(1)


def test_a_sequence_without_a_bucket_is_named():
    with pytest.raises(ValueError, match="sequence 1 must fit the largest bucket, 8, got length 9"):
        jt.bucket_batches([1, 9], batch_size=1, buckets=[8])
