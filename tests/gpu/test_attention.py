"""What the GPU compiler makes of the tiled back end of `attention`."""

import jax
from jax import P
from jax.sharding import AxisType, Mesh, NamedSharding

import jtensor as jt


def loss(q, k, v, table, segments):
    def bias(row, head, i, j):
        return table[(j - i).clip(-16, 15) + 16, head]

    options = {"bias": bias, "dropout_rate": 0.1, "dropout_rng": jax.random.key(0)}
    return (jt.attention(q, k, v, segments, causal=True, **options) ** 2).sum(dtype="float32")


def compile_gradient(h100, by_head=None, by_row=None, everywhere=None, **options):
    x = h100.array((8, 8192, 16, 128), "bfloat16", by_head)
    table, ids = h100.array((32, 16), "float32", everywhere), h100.array((8, 8192), "int32", by_row)
    return h100.compile(jax.grad(loss, range(4)), x, x, x, table, ids, **options)


def test_long_rows_with_a_bias_and_dropout_need_under_4_gb(h100):
    program = compile_gradient(h100)
    assert program.temporary_bytes < 4e9
    assert " conditional(" not in program.hlo


def test_rows_and_heads_are_not_gathered(h100):
    devices = [h100.devices[:2], h100.devices[2:]]
    mesh = Mesh(devices, ("rows", "heads"), axis_types=(AxisType.Auto,) * 2)
    specs = P("rows", None, "heads"), P("rows"), P()
    by_head, by_row, everywhere = (NamedSharding(mesh, each) for each in specs)
    results = (*[by_head] * 3, NamedSharding(mesh, P(None, "heads")))
    program = compile_gradient(h100, by_head, by_row, everywhere, out_shardings=results)
    assert program.temporary_bytes < 1.5e9
    assert "all-gather" not in program.hlo
    assert "all-to-all" not in program.hlo


def test_a_decoding_step_has_no_loop(h100):
    def decode(query, keys, values, position):
        return jt.attention(query, keys, values, causal=True, offset=position)

    query, cache = (h100.array((8, length, 16, 128), "bfloat16") for length in (1, 8192))
    program = h100.compile(decode, query, cache, cache, h100.array((), "int32"))
    assert " while(" not in program.hlo
