"""``where`` and ``mask_fill``."""

import numpy as np
import pytest
from harness import array, gradient
from outcomes import assert_gives

import jtensor as jt
from jtensor import float_ops as fo


@pytest.mark.usefixtures("x32", "promoting")
def test_half_precision_mask_value_suggests_the_way_out():
    with pytest.raises(ValueError, match="-inf or where="):
        jt.mask_fill(array([1], "float16"), True, -1e9)


@pytest.mark.usefixtures("x32", "promoting")
def test_where_keeps_integers():
    ids = array([5, 16777217], "int32")
    assert_gives([0, 16777217], jt.where, ids == 5, 0.0, ids, dtype="int32")


@pytest.mark.parametrize("fill", [jt.mask_fill, fo.float_mask_fill, fo.float_mask_where])
def test_mask_fill_broadcasts_operand_and_mask_together(fill):
    x, mask = array([1, 2]), np.eye(2, dtype=bool)
    assert_gives([[9, 2], [1, 9]], fill, x, mask, 9)
    assert_gives([[5, 2], [1, 8]], fill, x, mask, array([[5, 6], [7, 8]]))
    assert_gives([[9, 1], [9, 2]], fill, x[:, None], mask[:1], 9)
    assert gradient(lambda x: fill(x, mask, 9), x).tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"x and mask must broadcast together"):
        fill(x, np.ones(3, bool), 9)
    with pytest.raises(ValueError, match=r"value must broadcast to shape \(2,\)"):
        fill(x, mask[0], array([[5], [6]]))
    with pytest.raises(TypeError, match="must be bool, got float32"):
        fill(x, x, 9)
