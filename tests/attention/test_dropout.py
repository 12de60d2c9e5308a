"""The draws of attention's dropout, read off the weights of equal scores."""

import jax
import numpy as np
import pytest

import jtensor as jt

ROWS, HEADS, LENGTH, RATE = 2, 2, 128, 0.25


def weights(key, rate=RATE, queries=LENGTH, **options):
    """``[rows, heads, queries, keys]``, relative to those without dropout."""
    zeros = np.zeros((ROWS, LENGTH, HEADS, 1), "float32")
    values = np.broadcast_to(np.eye(LENGTH, dtype="float32")[:, None], (*zeros.shape[:3], LENGTH))
    result = jt.attention(
        zeros[:, :queries], zeros, values, dropout_rate=rate, dropout_rng=key, **options
    )
    return result.swapaxes(1, 2) * LENGTH


def test_draws_have_the_rate_and_are_independent():
    found = np.stack([weights(jax.random.key(seed)) for seed in range(8)])
    np.testing.assert_allclose(np.unique(found.round(4)), [0, 1 / (1 - RATE)], 1e-4)
    noise = ((found == 0) - RATE) / np.sqrt(RATE * (1 - RATE))
    products = [noise * np.roll(noise, 1, axis) for axis in range(noise.ndim)]
    diagonal = noise * np.roll(noise, (1, 1), (-2, -1))
    rectangle = products[-1] * np.roll(products[-1], 1, -2)
    for each in [noise, *products, diagonal, rectangle, np.triu(noise * noise.mT, 1)]:
        assert abs(each.mean()) < 6 / np.sqrt(noise.size)


def test_a_query_draws_by_its_position():
    key = jax.random.key(0)
    part = weights(key, queries=3, offset=50)
    np.testing.assert_array_equal(part > 0, weights(key)[:, :, 50:53] > 0)


def test_broadcast_dropout_repeats_the_first_head_of_the_first_row():
    key = jax.random.key(0)
    wanted = np.broadcast_to(weights(key)[0, 0], (ROWS, HEADS, LENGTH, LENGTH))
    np.testing.assert_array_equal(weights(key, broadcast_dropout=True), wanted)


def test_nothing_is_dropped_when_deterministic_or_at_rate_zero():
    np.testing.assert_allclose(weights(None, deterministic=True), 1)
    np.testing.assert_allclose(weights(jax.random.key(0), np.float32(0)), 1)


@pytest.mark.slow
def test_under_vmap_the_keys_decide():
    keys = jax.random.split(jax.random.key(0))

    def tiled(key, rate=RATE):
        return weights(key, rate, implementation="tiled") > 0

    np.testing.assert_array_equal(jax.vmap(tiled)(keys), [weights(each) > 0 for each in keys])
    shared = jax.vmap(tiled, (None, 0))(keys[0], np.float32([RATE, RATE]))
    np.testing.assert_array_equal(shared, [weights(keys[0]) > 0] * 2)
