"""Comparisons."""

import operator

import jtensor as jt
from cases._case import (
    ALL,
    REAL,
    elementwise,
)
from cases._inputs import positive

RELATIONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
}


# fmt: off
CASES = [
    *[elementwise(getattr(jt, n), o, positive, positive, kinds=ALL if "equal" in n[:9] else REAL, dtypes="bool", plain=o) for n, o in RELATIONS.items()],
    elementwise(jt.less, lambda x: x < 0.5, call=lambda f, x: f(x, 0.5), kinds=REAL, dtypes="bool", label="scalar", plain=lambda x: x < 0.5),
]
# fmt: on
