"""The workloads in the fastest known PyTorch: attention by sequence, a head on labelled rows."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional
from workloads import HEADS, WIDTH


def _lengths(segments: np.ndarray) -> list[int]:
    return [len(list(run)) for row in segments.tolist() for _, run in itertools.groupby(row)]


def _attention(q: Any, k: Any, v: Any, lengths: list[int]) -> Any:
    """For operands of shape [positions, heads, width]."""
    pieces = (each.transpose(0, 1)[None].split(lengths, 2) for each in (q, k, v))
    mixed = [
        functional.scaled_dot_product_attention(*piece, is_causal=True)[0].transpose(0, 1)
        for piece in zip(*pieces, strict=True)
    ]
    return torch.cat(mixed)


def _with_gradients(loss: Callable[[Any], Any], operands: Any) -> Callable[[], Any]:
    tensors = jax.tree.map(lambda each: torch.tensor(each, requires_grad=True), operands)

    def call() -> Any:
        value = loss(tensors)
        return value.detach(), torch.autograd.grad(value, jax.tree.leaves(tensors))

    return call


def attention(operands: Any, segments: np.ndarray | None, weights: np.ndarray) -> Callable[[], Any]:
    rows, length = weights.shape[:2]
    lengths = [length] * rows if segments is None else _lengths(segments)
    flat = torch.tensor(weights).flatten(0, 1)

    def loss(qkv: Any) -> Any:
        return (_attention(*(each.flatten(0, 1) for each in qkv), lengths) * flat).sum()

    return _with_gradients(loss, operands)


def step(params: Any, tokens: Any, segments: Any, labels: Any) -> Callable[[], Any]:
    lengths = _lengths(segments)
    positions = torch.cat([torch.arange(each) for each in lengths])
    tokens, labels = (torch.tensor(each).long().flatten() for each in (tokens, labels))

    def norm(x: Any) -> Any:
        return functional.rms_norm(x, (WIDTH,), eps=1e-6)

    def loss(params: Any) -> Any:
        x = functional.embedding(tokens, params["tokens"])
        x = x + functional.embedding(positions, params["positions"])
        for layer in params["layers"]:
            by_head = (norm(x) @ layer["qkv"]).unflatten(1, (3 * HEADS, -1))
            x = x + _attention(*by_head.chunk(3, 1), lengths).flatten(1) @ layer["out"]
            x = x + (norm(x) @ layer["up"]).relu() @ layer["down"]
        counted = labels >= 0
        return functional.cross_entropy(norm(x[counted]) @ params["tokens"].T, labels[counted])

    return _with_gradients(loss, params)
