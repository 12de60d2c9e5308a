"""Ranking and following sequences, as compiled for a GPU."""

import jax
import numpy as np

import jtensor as jt


def test_positions_and_targets_take_no_branch(h100):
    def layout(tokens, segments):
        return jt.positions(segments), jt.next_token_targets(tokens, segments)

    ids = h100.array((8, 2048), "int32")
    hlo = h100.compile(layout, ids, ids).hlo
    assert " conditional(" not in hlo and " while(" not in hlo


def test_sampling_gathers_no_sharded_rows(h100):
    mesh = jax.sharding.Mesh(np.array(h100.devices), ("d",))
    logits = h100.array((32, 50257), "bfloat16", jax.NamedSharding(mesh, jax.P("d")))

    def sample(logits):
        return jt.categorical(jax.random.key(0), logits, top_k=50, top_p=0.9), jt.sort(logits)

    assert "all-gather" not in h100.compile(sample, logits).hlo
