"""Attention layers of real architectures: one packed call against transformers on each sequence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("promoting")]

LENGTHS, ROW = [290, 1, 150, 37, 90], 300
HEADS, KEY_HEADS, HEAD_WIDTH, WINDOW = 4, 2, 8, 21
SIZES = {
    "vocab_size": 50,
    "hidden_size": 24,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "head_dim": HEAD_WIDTH,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
}


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def with_rotary_positions(weights, x, segments, **options):
    angles = jt.positions(segments)[..., None, None] * 100.0 ** -np.arange(0, 1, 2 / HEAD_WIDTH)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)

    def rotated(x):
        first, second = jnp.split(x, 2, -1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    q, k, v = (
        linear(weights, f"{n}_proj", x).reshape(*segments.shape, -1, HEAD_WIDTH) for n in "qkv"
    )
    mixed = jt.attention(rotated(q), rotated(k), v, segments, causal=True, **options)
    return linear(weights, "o_proj", mixed.reshape(*segments.shape, -1))


def assert_layers_match(torch, model, layers, ours):
    """The whole model runs, so that it makes its own masks, positions and slopes.

    ``ours(weights, x, segments, index)`` is compiled once, with the layer's index traced.
    """
    torch.manual_seed(0)
    for parameter in model.eval().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    calls = {layer: [] for layer in layers}

    def record(layer, arguments, keywords, results):
        x, *rest = arguments or [keywords["hidden_states"]]
        calls[layer].append((x, results[0] - rest[0] if rest else results[0]))  # BLOOM's residual.

    for layer in layers:
        layer.register_forward_hook(record, with_kwargs=True)
    for length in LENGTHS:
        model(torch.randint(50, (1, length)), use_cache=False)

    @jax.jit
    def with_gradients(weights, x, segments, index, cotangent):
        y, pull_back = jax.vjp(lambda weights, x: ours(weights, x, segments, index), weights, x)
        return y, *pull_back(cotangent)

    def packed(tensors):
        return jt.pack([each[0].detach() for each in tensors], ROW)

    for index, layer in enumerate(layers):
        inputs, outputs = zip(*calls[layer], strict=True)
        parameters, cotangents = dict(layer.named_parameters()), [*map(torch.randn_like, outputs)]
        slopes = torch.autograd.grad(outputs, [*parameters.values(), *inputs], cotangents, True)
        wanted = dict(zip(parameters, slopes, strict=False))
        weights = {name: jt.from_data(each.detach()) for name, each in parameters.items()}
        x, segments = packed(inputs)
        assert len(x) < len(LENGTHS)
        y, found, of_x = with_gradients(weights, x, segments, index, packed(cotangents).data)
        found |= {"output": jnp.where(segments[..., None] > 0, y, 0), "input": of_x}
        wanted |= {"output": packed(outputs).data, "input": packed(slopes[len(wanted) :]).data}
        assert found.keys() == wanted.keys()
        for name, target in jax.tree.map(jt.into_data, wanted).items():
            bound = 1e-4 * max(abs(target).max(), 1)
            np.testing.assert_allclose(found[name], target, 0, bound, err_msg=f"{index}: {name}")


def test_gemma_2_with_its_soft_cap_and_alternating_windows(transformers, torch):
    config = transformers.Gemma2Config(
        **SIZES, attn_logit_softcapping=3.0, query_pre_attn_scalar=5, attn_implementation="eager"
    )
    model = transformers.Gemma2Model(config)

    def ours(weights, x, segments, index):
        window = jnp.where(index == 0, WINDOW, ROW)
        return with_rotary_positions(weights, x, segments, window=window, scale=5**-0.5, soft_cap=3)

    assert_layers_match(torch, model, [each.self_attn for each in model.layers], ours)


def test_gpt_oss_with_its_sinks(transformers, torch):
    config = transformers.GptOssConfig(
        **SIZES, num_local_experts=2, num_experts_per_tok=1, attn_implementation="eager"
    )
    model = transformers.GptOssModel(config)

    def ours(weights, x, segments, index):
        window = jnp.where(index == 0, WINDOW, ROW)
        return with_rotary_positions(weights, x, segments, window=window, sinks=weights["sinks"])

    assert_layers_match(torch, model, [each.self_attn for each in model.layers], ours)


def test_bloom_with_alibi(transformers, torch):
    config = transformers.BloomConfig(vocab_size=50, hidden_size=24, n_head=HEADS, n_layer=1)
    model = transformers.BloomModel(config)
    slopes = jnp.array([2.0**-2, 2.0**-4, 2.0**-6, 2.0**-8], "float32")

    def ours(weights, x, segments, index):
        fused = linear(weights, "query_key_value", x).reshape(*segments.shape, HEADS, 3, -1)
        mixed = jt.attention(
            *jnp.unstack(fused, axis=-2),
            segments,
            causal=True,
            bias=lambda row, head, i, j: slopes[head] * (j - i),
        )
        return linear(weights, "dense", mixed.reshape(x.shape))

    assert_layers_match(torch, model, [each.self_attention for each in model.h], ours)
