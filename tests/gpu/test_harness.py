"""The compiler really is the GPU's, and shows the faults that the other tests look for."""

import jax


def test_plain_jax_divides_approximately(h100):
    program = h100.compile(lambda x, y: x / y, h100.array((64,)), h100.array((64,)))
    assert ".target sm_90" in program.ptx
    assert "div.full.f32" in program.ptx


def test_plain_jax_loses_a_rounding(h100):
    program = h100.compile(lambda x: x.astype("bfloat16").astype("float32"), h100.array((64,)))
    assert "bf16" not in program.hlo


def test_a_branch_stays_a_conditional(h100):
    def branch(x, flag):
        return jax.lax.cond(flag, lambda x: x @ x, lambda x: x, x)

    assert " conditional(" in h100.compile(branch, h100.array((64, 64)), h100.array((), bool)).hlo
