"""What the GPU compiler makes of `attention` and the losses."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import P
from jax.sharding import AxisType, Mesh, NamedSharding
from losses.programs import collectives, lines_in_loops

import jtensor as jt

LENGTH, HEADS, WIDTH, CLASSES = 32_768, 8, 64, 128_000


def loss(q, k, v, weight, segments, labels):
    mixed = jt.attention(q, k, v, segments, causal=True)
    return jt.linear_cross_entropy(mixed.reshape(*labels.shape, -1), weight, labels)


def compile_gradient(h100, rows, by_row=(), everywhere=()):
    q = h100.array((rows, LENGTH, HEADS, WIDTH), "bfloat16", *by_row)
    ids = h100.array((rows, LENGTH), "int32", *by_row)
    weight = h100.array((CLASSES, HEADS * WIDTH), "bfloat16", *everywhere)
    options = {"out_shardings": (*by_row * 3, *everywhere)} if by_row else {}
    return h100.compile(jax.grad(loss, range(4)), q, q, q, weight, ids, ids, **options)


def test_a_long_row_needs_under_6_gib(h100):
    program = compile_gradient(h100, 1)
    assert program.temporary_bytes < 6 * 2**30
    assert " conditional(" not in program.hlo


def test_sharded_rows_are_not_gathered(h100):
    mesh = Mesh(h100.devices, ("rows",), axis_types=(AxisType.Auto,))
    program = compile_gradient(
        h100, 4, [NamedSharding(mesh, P("rows"))], [NamedSharding(mesh, P())]
    )
    assert program.temporary_bytes < 6 * 2**30
    assert "all-gather" not in program.hlo
    assert "all-to-all" not in program.hlo


def entropy(head, hidden, labels):
    def at_one_position(h):
        log_p = jt.log_softmax(head @ h)
        return -jnp.sum(jnp.exp(log_p) * log_p)

    return jt.map_tokens(at_one_position, hidden, where=labels >= 0, reduction="mean")


def linear(head, hidden, labels):
    return jt.linear_cross_entropy(hidden, head, labels)


@pytest.mark.parametrize(
    ("function", "axis_type", "head_spec", "spec"),
    [
        pytest.param(linear, AxisType.Auto, P(), P("d"), id="rows"),
        pytest.param(linear, AxisType.Explicit, P(), P(None, "d"), id="length"),
        pytest.param(entropy, AxisType.Explicit, P("d"), P(), id="classes"),
        pytest.param(entropy, AxisType.Auto, P(None, "d"), P(None, None, "d"), id="width"),
    ],
)
def test_each_card_loops_over_its_own_positions(h100, function, axis_type, head_spec, spec):
    mesh = Mesh(h100.devices, ("d",), axis_types=(axis_type,))
    head = h100.array((32_000, 512), "bfloat16", NamedSharding(mesh, head_spec))
    hidden = h100.array((4, 8192, 512), "bfloat16", NamedSharding(mesh, spec))
    labels = h100.array((4, 8192), "int32", NamedSharding(mesh, P(*spec[:2])))
    shardings = head.sharding, hidden.sharding
    hlo = h100.compile(
        jax.grad(function, (0, 1)), head, hidden, labels, out_shardings=shardings
    ).hlo
    in_loops = lines_in_loops(hlo)
    assert collectives(in_loops) == []
    reductions = [each for each in collectives(hlo.splitlines()) if "all-gather" not in each]
    assert sum(bool(re.search(r"\[[\d,]*(32000|8000)", each)) for each in reductions) <= 1
    # The loop writes the gradient of a quarter of the hidden states.
    assert set(re.findall(r"f32\[(\d+),512\]\S* scatter\(", "\n".join(in_loops))) == {"8192"}
