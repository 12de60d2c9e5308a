"""Masks, positions and targets."""

import pytest
from harness import array
from outcomes import assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_a_length_beyond_the_mask_is_refused():
    lengths = array([1, 4], "int32")
    poison = [[1, 0, 0], [1, 1, 1]]
    assert_refused(ValueError, "got 4", lambda n: jt.sequence_mask(n, 3), lengths, poisoned=poison)
