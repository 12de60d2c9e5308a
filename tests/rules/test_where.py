"""What ``where=`` means in every function that takes it."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array, gradient
from numpy import inf, nan
from outcomes import assert_gives

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_a_mask_is_bool_and_never_enlarges():
    x = array([1, 2])
    for call in [lambda m: jt.softmax(x, where=m), lambda m: jt.argmax(x, where=m)]:
        with pytest.raises(TypeError, match="must be bool, got float32"):
            call(x)
        with pytest.raises(ValueError, match=r"must broadcast to shape \(2,\)"):
            call(np.ones((3, 2), bool))


@pytest.mark.usefixtures("x32")
@pytest.mark.parametrize(
    "reduce",
    [jt.sum, jt.mean, jt.var, jt.max, jt.min, jt.logsumexp, jt.softmax, jt.log_softmax],
)
@pytest.mark.parametrize("junk", [nan, inf, -inf])
def test_padding_reaches_no_result_and_no_gradient(reduce, junk):
    mask = np.array([[True, True, False], [False] * 3])
    clean = array([[1, 3, 0], [0, 0, 0]])
    dirty = jnp.where(mask, clean, junk)

    def call(x):
        return reduce(x, 1, where=mask)

    np.testing.assert_array_equal(call(dirty), call(clean))
    np.testing.assert_array_equal(gradient(call, dirty), gradient(call, clean))
    assert (gradient(call, dirty)[~mask] == 0).all()


@pytest.mark.usefixtures("x32")
def test_nothing_selected():
    x, nothing = array([1, 2]), np.zeros(2, bool)
    wanted = {jt.sum: 0, jt.mean: 0, jt.var: 0, jt.max: -inf, jt.min: inf, jt.argmax: -1}
    wanted |= {
        jt.argmin: -1,
        jt.logsumexp: -inf,
        jt.softmax: [0, 0],
        jt.log_softmax: [-inf] * 2,
    }
    for function, value in wanted.items():
        assert_gives(value, lambda x, m, f=function: f(x, where=m), x, nothing)
    assert_gives(-inf, lambda x: jt.max(x, where=nothing[:0]), x[:0])
    with pytest.raises(ValueError, match="argmax: x must have elements"):
        jt.argmax(x[:0])
