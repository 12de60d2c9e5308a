"""What is particular to the kernels: rows of several blocks, against "dense" in float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import run_together

import jtensor as jt

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("runnable")]


def inputs(rows, length, keys, heads, key_heads, width, value_width, dtype):
    shapes = {
        "query": (length, heads, width),
        "key": (keys, key_heads, width),
        "value": (keys, key_heads, value_width),
        "d_output": (length, heads, value_width),
        "d_logsumexp": (length, heads),
    }
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal((*rows, *shape)).astype(jnp.dtype(dtype))
        for name, shape in shapes.items()
    }


@functools.partial(jax.jit, static_argnums=(0, 1))
def with_gradients(implementation, causal, floats, integers):
    if implementation == "dense":
        floats = jax.tree.map(lambda each: each.astype("float32"), floats)
    cotangents = floats.pop("d_output"), floats.pop("d_logsumexp").astype("float32")
    fixed = integers | {"causal": causal, "implementation": implementation}
    (output, logsumexp), pull_back = jax.vjp(
        lambda floats: jt.attention(**floats, **fixed, return_logsumexp=True), floats
    )
    return {"output": output, "logsumexp": logsumexp} | pull_back(cotangents)[0]


def compare(floats, causal=True, **integers):
    got, expected = (with_gradients(each, causal, floats, integers) for each in ("hopper", "dense"))
    for name, wanted in jax.device_get(expected).items():
        tolerance = 5e-4 if name == "logsumexp" else 3 * float(jnp.finfo(got["output"].dtype).eps)
        tolerance *= 8 if wanted.ndim < 2 else 1  # Sums over all queries, whose terms cancel.
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(
            np.asarray(got[name], "float32"), wanted, 0, tolerance * largest, err_msg=name
        )
    return jax.device_get(got)


def runs(*pairs):
    return np.repeat(*np.transpose(pairs)).astype("int32")


LAYOUTS = {
    # Whole tiles need no mask here, and every ring of slots goes round.
    "one sequence": (runs((1, 400)), 400),
    "a window": (runs((1, 400)), 140),
    "ends at the edges of tiles": (runs((3, 128), (1, 64), (2, 63), (4, 145)), 400),
    "a block of padding": (runs((1, 100), (0, 170), (1, 130)), 400),
    "interleaved": (np.arange(400, dtype="int32") // 7 % 3, 400),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_causal_rows(layout):
    segments, window = LAYOUTS[layout]
    floats = inputs((), 400, 400, 1, 1, 128, 128, "bfloat16")
    for each in floats.values():
        each[segments == 0] = np.nan
    floats["d_logsumexp"][segments == 0] = 0
    compare(floats, segments=segments, window=window)


@pytest.mark.parametrize("name", ["query", "key", "value", "d_output"])
def test_infinity_stays_in_its_sequence(name):
    """Position 20 lies in tiles that need no mask, and position 290 in one with two sequences."""
    floats, segments = inputs((), 400, 400, 1, 1, 128, 128, "bfloat16"), runs((1, 300), (2, 100))
    integers = {"segments": segments, "window": 400}
    clean = with_gradients("tiled", True, floats, integers)
    floats[name][[20, 290], 0, 5] = [-np.inf, np.inf]
    got, expected = (with_gradients(each, True, floats, integers) for each in ("hopper", "tiled"))
    assert np.isnan(np.float32(got["key"])).any()
    for part, array in got.items():
        array = np.float32(array)
        np.testing.assert_array_equal(np.isnan(array), np.isnan(np.float32(expected[part])), part)
        np.testing.assert_allclose(array[300:], np.float32(clean[part])[300:], 0.03, 0.03)


def test_huge_scores_have_finite_gradients():
    floats = inputs((), 400, 400, 1, 1, 128, 128, "bfloat16")
    floats["query"] *= jnp.bfloat16(2**40)
    integers = {"segments": runs((1, 100), (0, 300)), "window": 400}
    got, expected = (with_gradients(each, True, floats, integers) for each in ("hopper", "dense"))
    assert all(np.isfinite(np.float32(got[name])).all() for name in ("query", "key", "value"))
    np.testing.assert_array_equal(np.float32(got["output"]), expected["output"])


@pytest.fixture
def x64_in_every_thread():
    """The interpreter's threads do not see ``jax.enable_x64``."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def test_grouped_heads_on_a_cache_with_every_float_keyword(x64_in_every_thread):
    floats = inputs((2,), 70, 200, 4, 2, 64, 128, "float16")
    floats |= {"scale": np.float32(-0.3), "soft_cap": np.float32(3)}
    floats["sinks"] = np.float32([2, -1, -np.inf, 5])
    # The ids agree in their lower 32 bits.
    keys = (
        np.stack([runs((1, 140), (2, 60)), runs((2, 30), (1, 100), (0, 70))]).astype("int64") << 32
    )
    offset = np.array([130, 20])
    queries = np.stack([row[start : start + 70] for row, start in zip(keys, offset, strict=True)])
    compare(floats, causal=False, segments=queries, key_segments=keys, offset=offset, window=135)


def test_blocks_that_no_query_sees_are_not_visited():
    from jtensor._attention.hopper import blocks
    from jtensor._attention.visibility import visibility_of

    ids = jnp.asarray(runs((2, 200), (1, 312), (0, 128), (3, 384))[None])
    offset = jnp.zeros(1, "int32")
    visibility = visibility_of(1024, 1024, ids, ids, offset, True, jnp.int32(150)).narrowed_to_ids()
    pairs = np.asarray(visibility.pairs()[0])
    for make, seen in [(blocks.over_keys, pairs), (blocks.over_queries, pairs.T)]:
        start, count, _ = jax.tree.map(lambda each: np.asarray(each[0]), make(visibility, 64))
        steps = np.arange(16) - start[:, None]
        live = seen.reshape(8, 128, 16, 64).any((1, 3))
        np.testing.assert_array_equal((steps >= 0) & (steps < count[:, None]), live)


PLANTED_RACE = """
import jax, jax.numpy as jnp, jtensor as jt
from jax.experimental.pallas import mosaic_gpu as plgpu
from jtensor._attention.hopper.pipeline import Stream

wait, release = Stream.wait, Stream.release
Stream.wait = lambda stream, step: (wait(stream, step), release(stream, step))[0]
Stream.release = lambda stream, step: None
x = jnp.ones((384, 1, 64), "bfloat16")
with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams(detect_races=True)):
    try:
        jt.attention(x, x, x, jnp.arange(384) % 3, implementation="hopper").block_until_ready()
    except Exception as error:
        print("raised:", error)
"""


def test_the_interpreter_finds_a_slot_released_too_early():
    """In a process of its own, since a failure leaves the interpreter unusable."""
    if jax.default_backend() != "cpu":
        pytest.skip("the interpreter is tested on CPU")
    (output,) = run_together(["-c", PLANTED_RACE], devices=1)
    assert "RACE DETECTED" in output.partition("raised:")[2]
