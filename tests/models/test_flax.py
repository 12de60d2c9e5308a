"""``flax_attention`` as the ``attention_fn`` of NNX and Linen, against Flax's own function."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jtensor as jt

pytestmark = pytest.mark.usefixtures("promoting")

ROWS, HEADS, WIDTH = 2, 2, 8


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def random_like(shapes):
    return jax.tree.map(lambda each: 0.4 * normal(*each.shape), shapes)


def packed_mask(length):
    ids = np.arange(length) // np.array([[length // 3], [length - 1]])
    return (ids[:, None, :, None] == ids[:, None, None]) & np.tri(length, dtype=bool)


def assert_close(found, wanted, tolerance=1e-4):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for actual, target in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert (actual.shape, actual.dtype) == (target.shape, target.dtype)
        actual, target = np.asarray(actual, "float32"), np.asarray(target, "float32")
        np.testing.assert_allclose(actual, target, 0, tolerance * max(abs(target).max(), 1))


def in_nnx(nnx, **settings):
    """The parameters, and ``apply(parameters, *inputs, key=None, **keywords)``."""
    layer = nnx.MultiHeadAttention(
        HEADS, WIDTH, decode=False, keep_rngs=False, rngs=nnx.Rngs(0), **settings
    )
    graph, state = nnx.split(layer)

    def apply(state, *inputs, key=None, **keywords):
        rngs = None if key is None else nnx.Rngs(dropout=key)
        return nnx.merge(graph, state)(*inputs, rngs=rngs, **keywords)

    return state, apply


def in_linen(linen, **settings):
    layer = linen.MultiHeadDotProductAttention(HEADS, **settings)
    shapes = jax.eval_shape(
        functools.partial(layer.init, deterministic=True), jax.random.key(0), normal(1, 1, WIDTH)
    )

    def apply(variables, *inputs, key=None, **keywords):
        return layer.apply(variables, *inputs, dropout_rng=key, **keywords)

    return random_like(shapes), apply


@pytest.fixture(params=["nnx", "linen"])
def build(request):
    module = request.getfixturevalue(request.param)
    return functools.partial({"nnx": in_nnx, "linen": in_linen}[request.param], module)


def with_gradients(layer, x, *others, **keywords):
    parameters, apply = layer

    @jax.jit
    def run(parameters, x, keywords):
        y, pull_back = jax.vjp(lambda p, x: apply(p, x, *others, **keywords), parameters, x)
        return y, pull_back(jnp.asarray(normal(*y.shape), y.dtype))

    return run(parameters, x, keywords)


@pytest.mark.parametrize("length", [9, pytest.param(300, marks=pytest.mark.slow)])
def test_results_and_gradients_under_a_mask(build, length):
    x, mask = normal(ROWS, length, WIDTH), packed_mask(length).astype("float32")
    ours = with_gradients(build(attention_fn=jt.flax_attention), x, mask=mask)
    assert_close(ours, with_gradients(build(), x, mask=mask))


@pytest.mark.slow
def test_a_mask_of_any_dtype_and_shape_keeps_the_pairs_where_it_is_not_zero(build):
    x, memory, visible = normal(ROWS, 5, WIDTH), normal(ROWS, 7, WIDTH), packed_mask(7)[..., 2:, :]
    masks = [visible.astype(dtype) for dtype in (bool, "int32", "uint8", jnp.bfloat16)]
    masks += [visible * np.float32(-0.25), visible[:1], visible[:, :, -1:]]
    masks += [np.concatenate([visible, visible[::-1]], 1)]

    def results(parameters, apply):
        return jax.jit(lambda masks: [apply(parameters, x, memory, mask=m) for m in masks])(masks)

    assert_close(results(*build(attention_fn=jt.flax_attention)), results(*build()))


@pytest.mark.slow
def test_the_layers_dtype_and_precision_hold(build):
    x, mask = normal(ROWS, 9, WIDTH), packed_mask(9)
    ours = with_gradients(build(attention_fn=jt.flax_attention, dtype=jnp.bfloat16), x, mask=mask)
    assert ours[0].dtype == jnp.bfloat16
    assert_close(ours, with_gradients(build(dtype=jnp.bfloat16), x, mask=mask), 0.06)

    parameters, apply = build(attention_fn=jt.flax_attention, precision="highest")
    step = jax.jit(jax.grad(lambda x: apply(parameters, x).sum()))
    lines = step.trace(x).lower(lowering_platforms=("tpu",)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert len(products) > 8
    assert all("HIGHEST" in line for line in products)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_dropout_scales_flaxs_weights_and_is_shared_only_if_broadcast(build, linen, shared):
    rate, length, found = 0.25, 40, []

    @functools.wraps(jt.flax_attention)
    def observed(query, key, value, **keywords):
        # With the identity as the values, the result is the weights themselves.
        identity = jnp.broadcast_to(jnp.eye(key.shape[1])[:, None], (*key.shape[:3], key.shape[1]))
        dropped = jt.flax_attention(query, key, identity.astype(value.dtype), **keywords)
        found.append((dropped.swapaxes(1, 2), linen.dot_product_attention_weights(query, key)))
        return jt.flax_attention(query, key, value, **keywords)

    parameters, apply = build(attention_fn=observed, dropout_rate=rate, broadcast_dropout=shared)
    x = 0.3 * normal(ROWS, length, WIDTH)
    for seed in (0, 1):
        apply(parameters, x, key=jax.random.key(seed), deterministic=False)
    apply(parameters, x, deterministic=True)
    (dropped, weights), (other, _), (undropped, _) = found[-3:]
    kept = np.asarray(dropped != 0)
    assert_close(undropped, weights)
    assert_close(dropped, weights * kept / (1 - rate))
    assert kept.mean() == pytest.approx(1 - rate, abs=0.04)
    independent = pytest.approx(2 * rate * (1 - rate), abs=0.05)
    assert np.mean(kept != (other != 0)) == independent
    for differs in (kept[0] != kept[1], kept[:, 0] != kept[:, 1]):
        assert differs.mean() == (0 if shared else independent)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_gradients_with_dropout_are_those_of_flaxs_weights_with_the_same_draws(linen, shared):
    length = 200
    qkv, mask = normal(3, ROWS, length, HEADS, 4), packed_mask(length)
    attend = functools.partial(
        jt.flax_attention,
        mask=mask,
        dropout_rate=0.5,
        dropout_rng=jax.random.PRNGKey(3),
        broadcast_dropout=shared,
    )
    identity = np.tile(np.eye(length, dtype="float32")[:, None], (ROWS, 1, HEADS, 1))
    kept = attend(*0 * qkv[:2], identity).swapaxes(1, 2) != 0

    def reference(_, qkv):
        weights = linen.dot_product_attention_weights(*qkv[:2], mask=mask)
        return jnp.einsum("bhqk,bkhd->bqhd", 2 * kept * weights, qkv[2])

    ours = with_gradients((None, lambda _, qkv: attend(*qkv)), qkv)
    assert_close(ours, with_gradients((None, reference), qkv))


@pytest.mark.slow
def test_a_bias_and_extra_batch_axes(linen):
    qkv, bias, mask = normal(3, 3, ROWS, 6, HEADS, 4), normal(HEADS, 6, 6), packed_mask(6)
    ours, theirs = (
        with_gradients((bias, lambda bias, qkv, f=f: f(*qkv, bias, mask)), qkv)
        for f in (jt.flax_attention, linen.dot_product_attention)
    )
    assert_close(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("key_length", [4, 9])
def test_is_causal_starts_at_the_first_key_with_grouped_heads(nnx, key_length):
    x, memory = normal(ROWS, 6, WIDTH), normal(ROWS, key_length, WIDTH)
    ours, theirs = (
        jax.jit(functools.partial(apply, is_causal=True))(state, x, memory)
        for state, apply in (
            in_nnx(nnx, num_kv_heads=1, attention_fn=jt.flax_attention),
            in_nnx(nnx, num_kv_heads=1),
        )
    )
    assert_close(ours, theirs)


def by_distance(row, head, i, j):
    return jnp.sin((1.0 + head) * (i - j)).astype("float32")


@pytest.fixture(params=["plain", pytest.param("by position", marks=pytest.mark.slow)])
def causal_pair(request):
    """Our function for decoding 5 tokens, and the bias and mask that give Flax's the same."""
    if request.param == "plain":
        return jt.flax_attention, None, np.tri(5)[None, None]
    ours = functools.partial(jt.flax_attention, window=3, bias=by_distance)
    bias = by_distance(*np.ogrid[:1, :HEADS, :5, :5])
    return ours, bias, (np.tri(5) - np.tri(5, k=-3))[None, None]


def test_decoding_in_nnx_equals_one_causal_call(nnx, causal_pair):
    x, (ours, bias, mask) = normal(ROWS, 5, WIDTH), causal_pair
    state, apply = in_nnx(nnx, attention_fn=functools.partial(nnx.dot_product_attention, bias=bias))
    layer = nnx.MultiHeadAttention(HEADS, WIDTH, decode=True, attention_fn=ours, rngs=nnx.Rngs(0))
    layer.init_cache(x.shape)
    step = nnx.jit(lambda layer, token: layer(token))
    found = jnp.concatenate([step(layer, x[:, [i]]) for i in range(5)], 1)
    assert_close(found, jax.jit(apply)(state, x, mask=mask))


def test_decoding_in_linen_equals_one_causal_call(linen, causal_pair):
    x, (ours, bias, mask) = normal(ROWS, 5, WIDTH), causal_pair
    layer = linen.MultiHeadDotProductAttention(HEADS, decode=True, attention_fn=ours)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    variables = {"params": random_like(shapes["params"])}
    cache = jax.tree.map(jnp.zeros_like, {"cache": shapes["cache"]})

    def step(cache, token):
        y, cache = layer.apply(variables | cache, token[:, None], mutable="cache")
        return cache, y[:, 0]

    found = jax.lax.scan(step, cache, x.swapaxes(0, 1))[1].swapaxes(0, 1)
    theirs = functools.partial(linen.dot_product_attention, bias=bias)
    whole = layer.clone(decode=False, attention_fn=theirs)
    assert_close(found, jax.jit(whole.apply)(variables, x, mask=mask))


@pytest.mark.slow
def test_linen_given_attention_itself_still_masks_and_does_not_drop_in_evaluation(linen):
    x, mask = normal(ROWS, 9, WIDTH), packed_mask(9)
    ours, theirs = (
        apply(variables, x, mask=mask, key=jax.random.key(0), deterministic=True)
        for variables, apply in (
            in_linen(linen, attention_fn=jt.attention, dropout_rate=0.5),
            in_linen(linen),
        )
    )
    assert_close(ours, theirs)


def test_what_it_cannot_honour_is_refused(nnx, linen):
    x, ours = normal(ROWS, 5, WIDTH), {"attention_fn": jt.flax_attention}
    einsum = {
        "qk_attn_weights_einsum_cls": lambda: jnp.einsum,
        "attn_weights_value_einsum_cls": lambda: jnp.einsum,
    }

    def call(layer, *inputs, **keywords):
        return jax.eval_shape(lambda: layer[1](layer[0], *inputs, **keywords))

    for refused, cause in [
        (lambda: call(in_nnx(nnx, **ours), x[:, :1], x, is_causal=True), "is_causal"),
        (lambda: call(in_nnx(nnx, **ours), x, sow_weights=True), "sow_weights"),
        (lambda: call(in_linen(linen, **ours), x, sow_weights=True), "sow_weights"),
        (lambda: call(in_linen(linen, **ours, **einsum), x), "einsum"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            refused()
