"""What the GPU compiler makes of `attention` and `linear_cross_entropy`."""

import jax
from jax import P
from jax.sharding import AxisType, Mesh, NamedSharding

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
