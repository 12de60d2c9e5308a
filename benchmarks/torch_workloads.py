"""The workloads in the fastest known PyTorch: attention by sequence, a head on labelled rows."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional
from workloads import HEADS, WIDTH

import jtensor as jt

Tensor = torch.Tensor
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Attention within one sequence, on operands of shape [1, heads, length, width]."""


def _tensor(array: np.ndarray) -> Tensor:
    """Through float32, as PyTorch does not read NumPy's bfloat16."""
    return torch.tensor(array.astype("float32")).to(vars(torch)[array.dtype.name])


def _lengths(segments: np.ndarray) -> list[int]:
    return [len(list(run)) for row in segments.tolist() for _, run in itertools.groupby(row)]


def _causal(q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0.0) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=dropout_p)


def _by_sequence(attend: Attend, qkv: Any, lengths: list[int]) -> Tensor:
    """For operands of shape [positions, heads, width]."""
    pieces = (each.transpose(0, 1)[None].split(lengths, 2) for each in qkv)
    return torch.cat([attend(*piece)[0].transpose(0, 1) for piece in zip(*pieces, strict=True)])


def _with_gradients(loss: Callable[[Any], Tensor], operands: Any) -> Callable[[], Any]:
    tensors = jax.tree.map(lambda each: _tensor(each).requires_grad_(), operands)

    def call() -> Any:
        value = loss(tensors)
        return value.detach(), torch.autograd.grad(value, jax.tree.leaves(tensors))

    return call


def attention(
    operands: Any,
    segments: np.ndarray | None,
    weights: np.ndarray,
    extra: dict[str, Any],
    backward: bool,
) -> Callable[[], Any]:
    """Causal attention with at most one extra. With ``buckets``, the last operand is T5's table."""
    slopes, buckets, soft_cap = map(extra.get, ("slopes", "buckets", "soft_cap"))
    rows, length = weights.shape[:2]
    lengths = [length] * rows if segments is None else _lengths(segments)
    flat, steps = _tensor(weights).flatten(0, 1), torch.arange(max(lengths))
    # What does not depend on the operands is made once, outside the timed call.
    back = steps[:, None] - steps
    fixed_bias = torch.where(back < 0, -np.inf, 0.0)[None, None]
    if slopes is not None:
        fixed_bias = fixed_bias - _tensor(slopes)[:, None, None] * back
    pair_buckets = None if buckets is None else torch.tensor(buckets)[back.clamp(min=0)]

    def loss(operands: Any) -> Tensor:
        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            if slopes is None and buckets is None and soft_cap is None:
                return _causal(q, k, v, extra.get("dropout_rate", 0.0))
            n = q.shape[2]
            bias = fixed_bias[..., :n, :n]
            if soft_cap is not None:
                scores = torch.tanh(q * (q.shape[-1] ** -0.5 / soft_cap) @ k.mT)
                return torch.add(bias, scores, alpha=soft_cap).softmax(-1) @ v
            if buckets is not None:
                learned = operands[3].T.index_select(1, pair_buckets[:n, :n].flatten())
                bias = bias + learned.unflatten(1, (n, n))
            return functional.scaled_dot_product_attention(q, k, v, bias)

        qkv = [each.flatten(0, 1) for each in operands[:3]]
        return (_by_sequence(attend, qkv, lengths) * flat).sum()

    if backward:
        return _with_gradients(loss, operands)
    return functools.partial(loss, [*map(_tensor, operands)])


def _norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, (WIDTH,), eps=1e-6)


def _before_attention(x: Tensor, qkv: Tensor) -> Tensor:
    return _norm(x) @ qkv


def _after_attention(x: Tensor, mixed: Tensor, out: Tensor, up: Tensor, down: Tensor) -> Tensor:
    x = x + mixed @ out
    return x + (_norm(x) @ up).relu() @ down


def _head(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(_norm(x) @ weight.T, labels)


def step(params: Any, tokens: Any, segments: Any, labels: Any, compiled: bool) -> Callable[[], Any]:
    """``torch.compile`` takes all but attention, whose lengths change with every batch."""
    lengths = _lengths(segments)
    positions = torch.cat([torch.arange(each) for each in lengths])
    tokens, labels = (torch.tensor(each).long().flatten() for each in (tokens, labels))
    before, after, head = (
        torch.compile(each, dynamic=False) if compiled else each
        for each in (_before_attention, _after_attention, _head)
    )

    def loss(params: Any) -> Tensor:
        x = functional.embedding(tokens, params["tokens"])
        x = x + functional.embedding(positions, params["positions"])
        for layer in params["layers"]:
            qkv = before(x, layer["qkv"]).unflatten(1, (3 * HEADS, -1)).chunk(3, 1)
            mixed = _by_sequence(_causal, qkv, lengths).flatten(1)
            x = after(x, mixed, layer["out"], layer["up"], layer["down"])
        counted = labels >= 0
        return head(x[counted], params["tokens"], labels[counted])

    return _with_gradients(loss, params)


def _padded(sequences: list[Any]) -> tuple[Tensor, Tensor]:
    ids, segments = jt.pad_stack(sequences, device="host")
    return torch.tensor(ids).long(), torch.tensor(segments > 0)


def _mean_loss(
    model: Any, batches: list[dict[str, Tensor]], counts: list[int]
) -> Callable[[], Any]:
    def call() -> float:
        losses = []
        for batch in batches:
            loss = model(**batch, use_cache=False).loss
            torch.autograd.grad(loss, list(model.parameters()))
            losses.append(loss.item())
        return np.average(losses, weights=counts)

    return call


def gpt2_steps(name: str, groups: list[list[Any]]) -> Callable[[], Any]:
    """The loss and gradients of each group of sequences, without dropout."""
    from transformers import AutoModelForCausalLM

    batches = [
        {"input_ids": ids, "attention_mask": real, "labels": ids.where(real, -100)}
        for ids, real in map(_padded, groups)
    ]
    counts = [sum(len(ids) - 1 for ids in group) for group in groups]
    return _mean_loss(AutoModelForCausalLM.from_pretrained(name), batches, counts)


def t5_steps(name: str, groups: list[list[Any]]) -> Callable[[], Any]:
    """The loss and gradients of each group of pairs, with dropout."""
    from transformers import T5ForConditionalGeneration

    batches = []
    for group in groups:
        ids, real = _padded([pair["source"] for pair in group])
        targets, counted = _padded([pair["target"] for pair in group])
        labels = targets.where(counted, -100)
        batches.append({"input_ids": ids, "attention_mask": real, "labels": labels})
    counts = [sum(len(pair["target"]) for pair in group) for group in groups]
    return _mean_loss(T5ForConditionalGeneration.from_pretrained(name).train(), batches, counts)
