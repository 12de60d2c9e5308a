"""XLA deletes a conversion to a narrower float and back, unless something stands between them."""

import re

import jax
import jax.numpy as jnp
import pytest

import jtensor as jt

IN_HLO = {
    "bfloat16": "bf16",
    "float16": "f16",
    "float8_e4m3fn": "f8e4m3fn",
    "float8_e5m2": "f8e5m2",
}
ROUNDERS = {
    "astype": jt.astype,
    "from_data": jt.from_data,
    "fill": lambda x, dtype: jt.fill([64], x[0], dtype),
    "mask_fill": lambda x, dtype: jt.mask_fill(jnp.ones(64, dtype), x > 0, x),
    "narrow_assign": lambda x, dtype: jt.narrow_assign(jnp.ones(64, dtype), 0, x, 0),
    "randn": lambda x, dtype: jt.randn(jax.random.key(0), 64, mean=x, dtype=dtype),
}


def roundings(program, short_name):
    return len(re.findall(rf"= {short_name}\[\S* convert\(", program.hlo))


@pytest.mark.parametrize("dtype", IN_HLO)
@pytest.mark.parametrize("name", ROUNDERS)
def test_a_result_is_rounded_even_if_it_is_widened_again(h100, name, dtype):
    program = h100.compile(lambda x: ROUNDERS[name](x, dtype).astype("float32"), h100.array((64,)))
    assert roundings(program, IN_HLO[dtype]) >= 1


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("dtype", "steps"), [("float32", ["f32"]), ("bfloat16", ["f32", "bf16"])])
def test_float64_is_rounded(h100, dtype, steps):
    program = h100.compile(
        lambda x: jt.astype(jt.astype(x, dtype), "float64"), h100.array((64,), "float64")
    )
    assert all(roundings(program, step) for step in steps)


@pytest.mark.parametrize(
    ("dtype", "instruction"), [("bfloat16", "cvt.f32.bf16"), ("float16", "cvt.f32.f16")]
)
def test_rand_compares_its_rounded_lower_bound_with_the_true_one(h100, dtype, instruction):
    def draw(key, low):
        return jt.rand(key, 64, low=low, high=9, dtype=dtype)

    program = h100.compile(draw, h100.array((2,), "uint32"), h100.array(()))
    assert re.findall(r"compare\((%\S+), \1\), direction=LT", program.hlo) == []
    assert instruction in program.ptx


def test_keeping_a_rounding_costs_no_kernel(h100):
    program = h100.compile(lambda x: jt.exp(jt.add(x, x)), h100.array((4096,), "bfloat16"))
    assert program.hlo.count(" fusion(") == 1
