"""``arange``."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from outcomes import assert_gives

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_arange():
    with pytest.raises(ValueError, match="arange: .*int32.*4000000000"):
        jt.arange(0, 6 * 10**9, 2 * 10**9)
    assert_gives([-2e9, 0, 2e9], lambda: jt.arange(-2 * 10**9, 3 * 10**9, 2 * 10**9))
    assert_gives(range(127, -129, -1), lambda: jt.arange(127, -129, -1, dtype="int8"))
    assert_gives(np.float32([1, 1.1, 1.2]), lambda: jt.arange(1, 1.3, 0.1))
    assert jt.arange(0, 2.1, 0.7).shape == (3,)
    np.testing.assert_allclose(jt.arange(-1, 1, 0.1), np.arange(-10, 10) / 10, 1e-7, 1e-12)


@pytest.mark.usefixtures("x64")
@given(
    start=st.floats(-99, 99), step=st.floats(0.01, 9), count=st.integers(1, 5), down=st.booleans()
)
def test_arange_follows_numpy_and_never_reaches_stop(start, step, count, down):
    step = -step if down else step
    stop = start + count * step
    values, wanted = (
        np.asarray(jt.arange(start, stop, step, dtype="float32")),
        np.arange(start, stop, step),
    )
    assert len(values) == count
    np.testing.assert_allclose(values, wanted[:count], rtol=2e-7, atol=1e-9)
    assert (operator.gt if down else operator.lt)(values, np.float32(stop)).all()
