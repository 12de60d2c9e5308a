"""The reference back end, against the definition written in PyTorch in float64."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from attention_cases import CASES, KEYS, Setup, normal, relative
from jax.test_util import check_grads

import jtensor as jt


def visible(case):
    """``[rows, heads, length, keys]``, and the indices that broadcast to it."""
    options = case.options
    row, head, i, j = np.ogrid[:2, : case.heads, : case.length, :KEYS]
    i = i + np.reshape(options.get("offset", KEYS - case.length), (-1, 1, 1, 1))
    mask = options.get("mask", True)
    mask = (np.asarray(mask(row, head, i, j)) if callable(mask) else mask) & np.ones(
        np.broadcast(row, head, i, j).shape, bool
    )
    key_ids = options.get("key_segments", options.get("segments"))
    if key_ids is not None:
        mask &= key_ids[:, None, None] > 0
    if "segments" in options:
        mask &= options["segments"][:, None, :, None] == key_ids[:, None, None]
    mask &= (j <= i) | (not options.get("causal"))
    return mask & (abs(i - j) < options.get("window", np.inf)), (row, head, i, j)


def kept_by_dropout(case):
    """Read off the weights of equal scores. `test_dropout.py` tests the draws themselves."""
    options = {name: each for name, each in case.options.items() if name.startswith("dropout")}
    zeros = np.zeros((2, KEYS, case.heads, 1))
    values = np.broadcast_to(np.eye(KEYS)[:, None], (2, KEYS, case.heads, KEYS))
    return np.asarray(jt.attention(zeros, zeros, values, **options) > 0).swapaxes(1, 2)


def in_pytorch(torch, case, operands):
    query, key, value, d_output, d_logsumexp = map(torch.tensor, operands)
    trained = {name: torch.tensor(each) for name, each in sorted(case.trained.items())}
    leaves = [each.requires_grad_() for each in (query, key, value, *trained.values())]
    mask, (row, head, i, j) = visible(case)
    key, value = (each.repeat_interleave(case.heads // case.key_heads, 2) for each in (key, value))
    scores = torch.einsum("bqhd,bkhd->bhqk", query, key) * trained.get("scale", 8**-0.5)
    if "soft_cap" in trained:
        scores = trained["soft_cap"] * torch.tanh(scores / trained["soft_cap"])
    if "table" in trained:
        scores = scores + trained["table"][(j - i).clip(-3, 3) + 3, head] * torch.tensor(
            1 + row + j % 2
        )
    if "by_distance" in trained:
        scores = scores + trained["by_distance"][(j - i).clip(-3, 3) + 3, head]
    scores = (scores + trained.get("bias", 0)).masked_fill(torch.tensor(~mask), -1e300)
    # Without sinks, a tiny one gives a query that sees nothing the result 0.
    sinks = trained.get("sinks", torch.full((case.heads,), -1e200, dtype=torch.float64))
    scores = torch.cat([scores, sinks[:, None, None].expand(2, -1, case.length, 1)], -1)
    weights, logsumexp = scores.softmax(-1)[..., :-1], scores.logsumexp(-1).transpose(1, 2)
    if rate := case.options.get("dropout_rate"):
        weights = weights * torch.tensor(kept_by_dropout(case)) / (1 - rate)
    output = torch.einsum("bhqk,bkhe->bqhe", weights, value)
    gradients = torch.autograd.grad((output, logsumexp), leaves, (d_output, d_logsumexp.double()))
    logsumexp = logsumexp.masked_fill(logsumexp < -1e100, -np.inf)
    return [each.detach().numpy() for each in (output, logsumexp, *gradients)]


@pytest.mark.once
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_pytorch(name, torch, x64):
    case = CASES[name]
    case = replace(case, trained={name: each.astype(float) for name, each in case.trained.items()})
    setup = Setup("dense", "float64", tolerance=1e-12)
    operands = setup.operands(case)
    setup.assert_close(setup.run(case, operands), in_pytorch(torch, case, operands))


@pytest.mark.parametrize("name", ["cache", "cross", "window, cap and sinks"])
def test_attention_mask_shows_the_same_pairs(name):
    wanted, _ = visible(CASES[name])
    np.testing.assert_array_equal(jt.attention_mask(**CASES[name].options), wanted[:, :1])


@pytest.mark.slow
def test_it_has_every_derivative(x64, promoting):
    def attend(query, key, value, table, sinks):
        def bias(*indices):
            return relative(table, *indices)

        options = {"soft_cap": 2.0, "sinks": sinks, "bias": bias, "implementation": "dense"}
        return jt.attention(query, key, value, [1, 1, 2, 2, 0], return_logsumexp=True, **options)

    shapes = [(5, 2, 3), (5, 1, 3), (5, 1, 2), (7, 2), (2,)]
    arrays = [jax.numpy.asarray(normal(*each, seed=i), float) for i, each in enumerate(shapes)]
    check_grads(jax.jit(attend), arrays, order=2)
