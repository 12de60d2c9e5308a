"""Makers of a case's arguments, each a function of a generator, the rows' shape and a dtype."""

import math

import numpy as np

SHAPE = ROWS, WIDTH = (4, 8)


def signed(rng, shape, dtype):
    """Up to 80 floats are distinct, away from 0 and exact in bfloat16: no kinks and no ties."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        return np.asarray(rng.integers(1 if kind == "u" else -5, 6, shape), dtype)
    size = math.prod(shape)
    steps = rng.permutation(80)[:size].reshape(shape) if size <= 80 else rng.uniform(0, 79, shape)
    values = (steps - 39.5) / 16
    return np.asarray(values + 1j * rng.normal(size=shape) if kind == "c" else values).astype(dtype)


def offset(rng, shape, dtype):
    """As `signed`, and equal to none of its floats."""
    values = signed(rng, shape, dtype)
    return values if values.dtype.kind in "biu" else np.asarray(values + 1 / 32).astype(dtype)


def positive(rng, shape, dtype):
    return np.asarray(rng.integers(8, 30, shape) / 8).astype(dtype)


def scalar(rng, _shape, dtype):
    return signed(rng, (), dtype)


def mask(rng, shape, _dtype):
    return np.asarray(rng.random(shape) < 0.6)


def fixed(*shape):
    return lambda rng, _shape, dtype: signed(rng, shape, dtype)


def row(rng, shape, dtype):
    return signed(rng, shape[-1:], dtype)


def weights(rng, shape, dtype):
    return signed(rng, (shape[-1], 3), dtype)


def integers(low, high, shape=None):
    return lambda rng, own, _dtype: rng.integers(low, high, shape(own) if shape else own, "int32")


def indices(rng, shape, _dtype):
    return rng.integers(0, shape[-1], shape, "int32")


def wild_indices(rng, shape, _dtype):
    return rng.integers(-shape[-1], 2 * shape[-1], shape, "int32")


def columns(rng, shape, dtype):
    return indices(rng, shape[-1:], dtype)


def segments(rng, shape, _dtype):
    """Ids below 4 that ascend within a row, with padding anywhere."""
    return np.sort(rng.integers(1, 4, shape, "int32"), axis=-1) * (rng.random(shape) < 0.8)


def packed(rng, shape, _dtype):
    """Ids as `pack` gives them: runs of about 20, with an id each, and padding only at the end."""
    starts = rng.random(shape) < 0.05
    starts[..., 0] = True
    ids = np.cumsum(starts, dtype="int32").reshape(shape)
    ids[..., -(shape[-1] // 16 + 1) :] = 0
    return ids


def batch_ids(rng, shape, _dtype):
    """Up to two sequences a row, with ids of their own and padding anywhere."""
    own = np.sort(rng.integers(1, 3, shape, "int32"), axis=-1)
    return (own + 2 * np.arange(shape[0], dtype="int32")[:, None]) * (rng.random(shape) < 0.8)


def key(rng, _shape, _dtype):
    return rng.integers(0, 2**32, 2, "uint32")
