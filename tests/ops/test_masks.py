"""``where`` and ``mask_fill``."""

import pytest
from harness import array
from outcomes import assert_gives

import jtensor as jt


@pytest.mark.usefixtures("x32", "promoting")
def test_half_precision_mask_value_suggests_the_way_out():
    with pytest.raises(ValueError, match="-inf or where="):
        jt.mask_fill(array([1], "float16"), True, -1e9)


@pytest.mark.usefixtures("x32", "promoting")
def test_where_keeps_integers():
    ids = array([5, 16777217], "int32")
    assert_gives([0, 16777217], jt.where, ids == 5, 0.0, ids, dtype="int32")
