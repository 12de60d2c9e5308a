"""Results are strongly typed, so that a loop's state keeps its type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_a_loop_state_is_traced_once():
    step = jax.jit(lambda state: state + np.float32(1))
    state = step(jt.full((2,), 0.0))
    with compilations() as compiled:
        step(state)
    assert compiled == []


@pytest.mark.usefixtures("x32")
def test_weak_inputs_give_strong_results():
    weak = jnp.asarray(2.0)
    calls = [jt.from_data, jt.detach, jt.neg, jt.sum, jt.clamp, lambda x: jt.add(x, 1)]
    calls += [lambda x: jt.to_device(x, "cpu"), lambda x: jt.reshape(x, ()), jt.zeros_like]
    assert not any(call(weak).weak_type for call in calls)
