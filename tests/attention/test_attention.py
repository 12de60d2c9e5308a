"""`attention` against PyTorch and against its dense definition, on each of its three schedules."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from jax import P
from jax.sharding import AxisType, NamedSharding
from meshes import each_axis_type, make_mesh
from outcomes import assert_refused

import jtensor as jt


def runs(*pairs):
    return np.concatenate([np.full(count, id, "int32") for id, count in pairs])


PACKED = np.stack([runs((1, 70), (2, 3), (3, 200), (0, 28)), runs((4, 290), (5, 11))])
LEFT = np.stack([runs((0, 170), (1, 131)), runs((0, 301))])
GAPPED = np.stack([runs((1, 9), (0, 150), (1, 80), (2, 62)), runs((7, 99), (2, 99), (7, 103))])
CACHE = np.stack([runs((0, 40), (1, 261)), runs((2, 200), (0, 101))])
# Queries' length, heads, key heads and options; there are 301 keys in 2 rows.
PROBLEMS = {
    "packed": (301, 2, 2, {"segments": PACKED, "causal": True}),
    "left-padded": (301, 2, 1, {"segments": LEFT, "causal": True, "scale": 0.7}),
    "gapped and interleaved": (301, 6, 2, {"segments": GAPPED}),
    "one sequence": (301, 1, 1, {"causal": True}),
    "window": (301, 2, 2, {"segments": PACKED, "causal": True, "window": 17}),
    "two-sided window": (301, 2, 2, {"window": 70}),
    "cache": (3, 4, 2, {"segments": CACHE[:, 150:153], "key_segments": CACHE, "causal": True, "offset": 150}),
    "cache, offset by row": (1, 2, 2, {"causal": True, "offset": np.array([7, 300]), "window": 90}),
    "cache, default offset": (130, 2, 2, {"causal": True}),
    "cross": (601, 2, 1, {"segments": np.stack([runs((3, 300), (1, 300), (9, 1))] * 2), "key_segments": PACKED}),
    "cross, padded keys": (5, 2, 2, {"key_segments": LEFT}),
}  # fmt: skip


def operands(length=301, heads=2, key_heads=2, keys=301, rows=(2,), dtype="float32"):
    """Query, key, value and a cotangent."""
    rng = np.random.default_rng(0)
    shapes = [(length, heads, 8), (keys, key_heads, 8), (keys, key_heads, 5), (length, heads, 5)]
    return [rng.normal(size=(*rows, *shape)).astype(jnp.dtype(dtype)) for shape in shapes]


def visible(length, keys, segments=None, key_segments=None, causal=False, window=None, **options):
    key_ids = segments if key_segments is None else key_segments
    mask = np.ones((1, length, keys), bool)
    if key_ids is not None:
        mask = mask & (key_ids[:, None] > 0)
    if segments is not None:
        mask = mask & (segments[:, :, None] == key_ids[:, None])
    offset = np.reshape(options.get("offset", keys - length), (-1, 1, 1))
    distance = offset + np.arange(length)[:, None] - np.arange(keys)
    return mask & ((distance >= 0) | (not causal)) & (abs(distance) < (window or np.inf))


def dense(q, k, v, scale=8**-0.5, **options):
    mask = visible(q.shape[1], k.shape[1], **options)[:, None]
    k, v = (jnp.repeat(each, q.shape[2] // k.shape[2], 2) for each in (k, v))
    scores = jnp.where(mask, jnp.einsum("bqhd,bkhd->bhqk", q, k) * scale, -1e30)
    return jnp.einsum("bhqk,bkhe->bqhe", jnp.where(mask, jax.nn.softmax(scores), 0), v)


def with_gradients(function, q, k, v, cotangent, **options):
    result, pull_back = jax.vjp(functools.partial(function, **options), q, k, v)
    return result, *pull_back(cotangent)


def run(arrays, mesh=None, **options):
    """With all but the static options traced. On a mesh, a CPU takes the accelerators' schedule."""
    static = {name: options.pop(name) for name in ("causal", "window") if name in options}
    arrays = arrays if mesh is None else jax.device_put(arrays, NamedSharding(mesh, P("d")))
    return jax.jit(functools.partial(with_gradients, jt.attention, **static))(*arrays, **options)


def assert_all_close(found, wanted, tolerance=2e-5):
    for actual, target in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        actual, target = np.asarray(actual, float), np.asarray(target, float)
        np.testing.assert_allclose(actual, target, tolerance, tolerance, equal_nan=False)


@pytest.fixture(params=["blocks", pytest.param("diagonals", marks=pytest.mark.slow)])
def mesh(request):
    return None if request.param == "blocks" else make_mesh(AxisType.Auto, (2, 2), ("d", "e"))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_values_and_gradients_match_pytorch(name, mesh, torch):
    *sizes, options = PROBLEMS[name]
    arrays = operands(*sizes)
    *tensors, cotangent = (torch.tensor(each).double().requires_grad_() for each in arrays)
    wanted = torch.nn.functional.scaled_dot_product_attention(
        *(each.transpose(1, 2) for each in tensors),
        torch.tensor(visible(sizes[0], 301, **options))[:, None],
        scale=options.get("scale"),
        enable_gqa=True,
    ).transpose(1, 2)
    gradients = torch.autograd.grad(wanted, tensors, cotangent)
    assert_all_close(
        run(arrays, mesh, **options), [x.detach().numpy() for x in (wanted, *gradients)]
    )


@pytest.mark.slow
def test_one_program_serves_long_rows_of_short_and_of_long_sequences():
    """A CPU chooses the size of its tiles as it runs."""
    short = np.stack([runs(*enumerate([100] * 12), (0, 37))] * 2)
    long = np.stack([runs((1, 900), (0, 30), (1, 200), (2, 107)), runs((0, 7), (3, 1230))])
    clean, function = operands(1237, 2, 1, keys=1237), functools.partial(jt.attention, causal=True)
    step = jax.jit(functools.partial(with_gradients, function))
    for ids in (short, long):
        dirty = [np.where(ids[..., None, None] > 0, each, np.float32("nan")) for each in clean]
        wanted = with_gradients(dense, *clean, segments=ids, causal=True)
        assert_all_close(step(*dirty, segments=ids), wanted)
        assert_all_close(jax.vmap(step)(*dirty, segments=ids), wanted)
    rows = jax.shard_map(
        lambda *arrays: step(*arrays[1:], segments=arrays[0]),
        mesh=make_mesh(AxisType.Auto, (2, 2), ("d", "e")),
        in_specs=P("d"),
        out_specs=P("d"),
    )
    assert_all_close(jt.checked(rows, strict=True)(long, *clean), wanted)


@pytest.mark.parametrize("length", [40, 301])
def test_nan_in_padding_reaches_nothing(length, mesh):
    ids = np.roll(GAPPED, 20, 1)[:, :length]
    clean = operands(length, keys=length)
    dirty = [np.where(ids[..., None, None] > 0, each, np.float32("nan")) for each in clean]
    wanted = with_gradients(dense, *clean, segments=ids, causal=True)
    assert_all_close(run(dirty, mesh, segments=ids, causal=True), wanted)


def test_the_unwritten_end_of_a_cache_is_never_read(mesh):
    q, k, v, cotangent = operands(2)
    wanted = with_gradients(dense, q, k, v, cotangent, causal=True, offset=100)
    k[:, 102:] = v[:, 102:] = np.nan
    assert_all_close(run([q, k, v, cotangent], mesh, causal=True, offset=100), wanted)


@pytest.mark.slow
def test_nan_in_a_real_key_reaches_the_queries_that_see_it(mesh):
    q, k, v, cotangent = operands()
    k[0, 200] = np.nan
    result = run([q, k, v, cotangent], mesh, segments=PACKED, causal=True)[0]
    seeing = visible(301, 301, PACKED, causal=True)[0, :, 200]
    np.testing.assert_array_equal(np.isnan(result).any((2, 3)), [seeing, seeing & False])


@pytest.mark.slow
def test_huge_scores_keep_their_gradients():
    q, k, v, cotangent = operands()
    found = run([q * 1e15, k * 1e15, v, cotangent], causal=True)
    wanted = with_gradients(dense, q * 1e10, k * 1e10, v, cotangent, causal=True)
    assert_all_close(found[::3], wanted[::3])


@pytest.mark.parametrize(("dtype", "length"), [("bfloat16", 301), ("float16", 40)])
def test_half_precision_is_rounded_once(dtype, length):
    arrays = operands(length, keys=length, dtype=dtype)
    found = run(arrays, causal=True)
    wanted = with_gradients(dense, *(each.astype("float32") for each in arrays), causal=True)
    for actual, target in zip(found, wanted, strict=True):
        assert actual.dtype == jnp.dtype(dtype)
        eps = float(jnp.finfo(actual.dtype).eps)
        np.testing.assert_allclose(np.asarray(actual, float), target, 0.51 * eps, 1e-5)


@pytest.mark.slow
def test_the_scale_has_a_gradient():
    q, k, v, _ = operands()

    def slope(function):
        return jax.jit(jax.grad(lambda s: function(q, k, v, segments=LEFT, scale=s).sum()))

    for scale in np.float32([0, 0.3]):
        assert_all_close(slope(jt.attention)(scale), slope(dense)(scale), 1e-4)


def packed(q, k, v, ids):
    return jt.attention(q, k, v, ids, causal=True)


def in_layers(q, k, v, ids):
    def layer(total, _):
        return total + jax.checkpoint(packed)(q, k, v, ids) / 2, None

    return jax.lax.scan(layer, jnp.zeros((*q.shape[:-1], 5), q.dtype), length=2)[0]


@functools.cache
def packed_reference():
    return with_gradients(dense, *operands(), segments=PACKED, causal=True)


@pytest.mark.slow
@pytest.mark.parametrize("function", [jax.vmap(packed), in_layers], ids=["vmap", "scan of remat"])
def test_inside_transformations(function):
    found = jt.checked(functools.partial(with_gradients, function))(*operands(), ids=PACKED)
    assert_all_close(found, packed_reference())


@pytest.mark.slow
def test_eager_calls_compile_nothing_for_new_values():
    arrays = operands()
    with_gradients(jt.attention, *arrays, segments=LEFT, causal=True, window=3, offset=1, scale=1)
    options = {"segments": PACKED, "causal": True, "window": 999, "offset": 0, "scale": 8**-0.5}
    with compilations() as compiled:
        found = with_gradients(jt.attention, *arrays, **options)
    assert compiled == []
    assert_all_close(found, packed_reference())


@pytest.mark.slow
def test_vmap_of_gradients_with_shared_keys():
    q, k, v, cotangent = operands()

    def each(function):
        def one(q, cotangent):
            return with_gradients(function, q[None], k[:1], v[:1], cotangent[None], causal=True)

        return jax.jit(jax.vmap(one))(q, cotangent)

    assert_all_close(each(jt.attention), each(dense))


@pytest.mark.slow
def test_other_derivatives_are_right_or_raise():
    q, k, v, _ = operands(130, keys=130)

    def gradient(function):
        return jax.grad(lambda q: (function(q, k, v, causal=True) ** 2).sum())

    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda q: jt.attention(q, k, v), (q,), (q,))
    with pytest.raises((ValueError, NotImplementedError)):
        jax.grad(lambda q: gradient(jt.attention)(q).sum())(q)
    found, wanted = (jax.jvp(gradient(f), (q,), (q,)) for f in (jt.attention, dense))
    assert_all_close(found, wanted, 1e-4)


@pytest.mark.slow
@each_axis_type
@pytest.mark.parametrize("way", ["jit", "vmap", "shard_map"])
def test_sharded_rows_are_not_gathered(axis_type, way):
    mesh = make_mesh(axis_type, (2, 2), ("d", "e"))
    specs = [P("d", None, "e")] * 4 + [P("d")]
    *arrays, ids = jax.device_put([*operands(), PACKED], [NamedSharding(mesh, s) for s in specs])
    function = {
        "jit": packed,
        "vmap": jax.vmap(packed),
        "shard_map": jax.shard_map(packed, mesh=mesh, in_specs=(*specs[1:],), out_specs=specs[0]),
    }[way]

    def step(arrays, ids):
        return with_gradients(lambda *qkv: function(*qkv, ids), *arrays)

    with jax.set_mesh(mesh):
        program = jax.jit(step).lower(arrays, ids).compile()
    found = program(arrays, ids)
    assert_all_close(found, packed_reference())
    assert "all-gather" not in program.as_text()
    assert found[0].sharding.is_equivalent_to(arrays[0].sharding, 4)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["rows, 301", "2, length"])
def test_export_with_symbolic_sizes(shape):
    sizes, arrays = jax.export.symbolic_shape(shape), [*operands(), PACKED]
    specs = [jax.ShapeDtypeStruct((*sizes, *x.shape[2:]), x.dtype) for x in arrays]
    step = jax.jit(lambda *arrays: with_gradients(packed, *arrays[:4], ids=arrays[4]))
    exported = jax.export.export(step, platforms=["cpu", "cuda", "tpu"])(*specs)
    assert_all_close(jax.export.deserialize(exported.serialize()).call(*arrays), packed_reference())


@pytest.mark.slow
def test_memory_is_linear_in_the_length():
    def temporaries(length):
        q = jax.ShapeDtypeStruct((1, length, 2, 8), "float32")
        step = jax.jit(functools.partial(with_gradients, packed))
        lowered = step.lower(q, q, q, q, ids=jax.ShapeDtypeStruct((1, length), "int32"))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporaries(40_960) <= 10 * temporaries(4096)


def test_a_negative_id_is_a_bad_value():
    x, ids = np.ones((2, 2, 1, 1), "float32"), np.array([[1, 1], [1, -1]], "int32")
    rows = np.array([False, True]).reshape(2, 1, 1, 1)
    assert_refused(ValueError, "attention: segments .*got -1", packed, x, x, x, ids, poisoned=rows)


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"query": np.ones((4, 8))}, r"query must have shape \[..., length, heads, width\]"),
        ({"key": np.ones((4, 2, 7))}, "key must .* with the width 8 of query"),
        ({"value": np.ones((5, 2, 8))}, "value must .* with the key_length 4 of key"),
        ({"query": np.ones((3, 4, 2, 8))}, r"key must .* the leading axes \(3,\) of query"),
        ({"query": np.ones((4, 3, 8))}, "heads that divides query's 3, got 2"),
        ({"segments": [1, 1, 1]}, "segments must .* the length 4 of query"),
        ({"query": np.ones((1, 2, 8)), "segments": [1]}, "key_segments must be given"),
        ({"window": 0}, "window must be at least 1"),
        ({"offset": [0, 1]}, "offset must broadcast"),
        ({"offset": 0.5}, "offset must be integers"),
    ],
)
def test_bad_arguments_are_named(change, match):
    valid = dict.fromkeys(["query", "key", "value"], np.ones((4, 2, 8)))
    with pytest.raises(ValueError, match=f"^attention: .*{match}"):
        jt.attention(**valid | change)


def test_no_keys_give_zeros():
    q, k, v, _ = operands(3, keys=0)
    assert jt.attention(q, k, v).tolist() == np.zeros((2, 3, 2, 5)).tolist()
