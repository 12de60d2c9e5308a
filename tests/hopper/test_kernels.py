"""The kernels' results, in the interpreter with its race detector or on a card."""

import os
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from attention_cases import (
    CASES,
    CHECKS,
    KEYS,
    WITHOUT_PAIRWISE,
    Case,
    Setup,
    check_case,
    check_padding_reaches_nothing,
    runs,
)
from processes import run_together

import jtensor as jt

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("runnable")]
BFLOAT16 = Setup("hopper", "bfloat16", (128, 128), tolerance=0.02)
FLOAT16 = Setup("hopper", "float16", (64, 128), tolerance=0.004)
# All the shared tests take the interpreter four minutes, so CI runs only these.
IN_CI = ["window, cap and sinks", "cache, offset by row", check_padding_reaches_nothing]


def chosen(tests):
    return [each for each in tests if each in IN_CI or os.getenv("ALL_HOPPER_TESTS")]


@pytest.mark.parametrize("name", chosen(WITHOUT_PAIRWISE))
def test_matches_dense(name):
    check_case(BFLOAT16 if name == "packed" else FLOAT16, name)


@pytest.mark.parametrize("check", chosen(CHECKS))
def test_extreme_values(check):
    check(BFLOAT16)


def packed(*rows):
    return replace(CASES["packed"], options={"segments": np.stack(rows), "causal": True})


def test_sequences_that_end_at_the_edges_of_tiles():
    case = packed(runs((3, 128), (1, 64), (2, 63), (4, 46)), runs((1, 127), (0, 129), (1, 45)))
    operands = BFLOAT16.operands(case)
    BFLOAT16.assert_close(BFLOAT16.run(case, operands), BFLOAT16.reference(case, operands))


def test_nan_passes_through_tiles_that_need_no_mask():
    case = packed(runs((1, KEYS)), runs((0, KEYS)))
    operands = BFLOAT16.operands(case)
    operands[2][0, 20, 0, 5] = operands[3][0, 200, 1, 5] = np.inf
    output, _, _, _, d_value, _ = BFLOAT16.run(case, operands)
    np.testing.assert_array_equal(np.isnan(output[0, :, 0]).all(-1), np.arange(KEYS) >= 20)
    np.testing.assert_array_equal(np.isnan(d_value[0, :, 1]).all(-1), np.arange(KEYS) <= 200)


@pytest.fixture
def x64_in_every_thread():
    """The interpreter's threads do not see ``jax.enable_x64``."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def test_ids_that_differ_only_in_their_upper_bits(x64_in_every_thread):
    ids = np.stack([runs((1, 9), (2, 20), (0, 5), (1, 6)), runs((3, 40))]).astype("int64") << 32
    case = Case(40, 1, 1, {"segments": ids})
    operands = FLOAT16.operands(case, keys=40)
    FLOAT16.assert_close(FLOAT16.run(case, operands), FLOAT16.reference(case, operands))


def test_vmap_and_checked():
    x, ids = FLOAT16.operands(Case(40, 1, 1, {}))[0], np.stack([runs((1, 9), (2, 31))] * 2)

    def attend(implementation, ids):
        return jax.vmap(lambda x, ids: jt.attention(x, x, x, ids, implementation=implementation))(
            x, ids
        )

    checked = jt.checked(lambda ids: attend("hopper", ids))
    FLOAT16.assert_close(np.float32(checked(ids)), np.float32(attend("dense", ids)))
    with pytest.raises(ValueError, match="segments"):
        checked(-ids)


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
