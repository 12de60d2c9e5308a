"""A checked write neither waits for the host nor copies its array."""

import re

import jax
import pytest
from jax import P
from jax.sharding import Mesh, NamedSharding

import jtensor as jt

WRITES = {
    "narrow_assign": lambda table, rows, values: jt.narrow_assign(table, rows[0], values, 0),
    "index_add": lambda table, rows, values: jt.index_add(table, rows, values, 0),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("cards", [1, 4])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_has_no_branch_and_is_in_place(h100, name, cards, dtype):
    def scanned(table, rows, values):
        return jax.lax.scan(lambda t, row: (WRITES[name](t, row, values), None), table, rows)[0]

    mesh = Mesh(h100.devices[:cards], ("d",))
    columns, whole = NamedSharding(mesh, P(None, "d")), NamedSharding(mesh, P())
    table, values = (h100.array((rows, 1024), dtype, columns) for rows in (4096, 1))
    for function, shape in ((WRITES[name], (1,)), (scanned, (9, 1))):
        rows = h100.array(shape, "int32", whole)
        program = h100.compile(function, table, rows, values, donate_argnums=0)
        assert not re.search(r" (conditional|all-gather(-start)?)\(", program.hlo)
        assert program.hlo.count(" while(") == (function is scanned)
        assert program.temporary_bytes < 2**16
