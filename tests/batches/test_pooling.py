"""``pool``."""

import pytest
from harness import array
from outcomes import assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_an_id_above_count_is_refused_by_pool():
    lengths = array([1, 4], "int32")
    assert_refused(ValueError, "got 4", lambda s: jt.pool(array([1, 2]), s, 3), lengths)
