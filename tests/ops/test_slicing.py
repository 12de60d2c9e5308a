"""Slices, windows and chunks."""

import jax.numpy as jnp
import numpy as np
import pytest
from harness import array
from hypothesis import given
from hypothesis import strategies as st
from outcomes import assert_gives, assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
def test_float_arrays_never_become_integers():
    with pytest.raises(TypeError, match="slice_assign: values must be integers"):
        jt.slice_assign(array([1], "int32"), [(0, 1)], array([2.0]))


@pytest.mark.usefixtures("x32")
def test_windows():
    x = jnp.arange(5.0)
    for start in (4, -1):
        assert_refused(IndexError, f"got {start}", lambda s: jt.narrow(x, s, 3, 0), start)
    for entry in [
        (4, 7),
        (-6, 2),
        (6, 5),
        range(5, 0, -1),
        slice(None, 6),
        slice(-6, None, -1),
    ]:
        with pytest.raises(IndexError, match="slice: ranges must"):
            jt.slice(x, [entry])

    assert_gives([4, 3, 2, 1, 0], lambda x: jt.slice(x, [range(4, -1, -1)]), x)


positions = st.none() | st.integers(-5, 4)


@pytest.mark.usefixtures("x64")
@given(start=positions, stop=positions, step=st.sampled_from([1, 2, 3, -1, -2]))
def test_slices_mean_what_they_mean_in_python(start, stop, step):
    x, entry = np.arange(5), slice(start, stop, step)
    first, last, _ = entry.indices(5)
    if (last - first) * step < 0:
        with pytest.raises(ValueError, match="from start towards stop"):
            jt.slice(x, [entry])
        return
    assert jt.slice(x, [entry]).tolist() == x[entry].tolist()
    written = jt.slice_assign(x, [entry], -x[entry])
    x[entry] *= -1
    assert written.tolist() == x.tolist()


@pytest.mark.usefixtures("x32")
def test_chunks_follow_torch(torch):
    for size, chunks in [(6, 4), (0, 3), (2, 5), (9, 3)]:
        wanted = [len(piece) for piece in torch.arange(size).chunk(chunks)]
        assert [len(piece) for piece in jt.chunk(np.arange(size), chunks)] == wanted
