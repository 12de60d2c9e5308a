"""Every function on four devices: the one-device result, and no gathering of rows."""

import jax
import numpy as np
import pytest
from cases import CASES, CORE, ROWS, SHAPE, WIDTH
from harness import as_tuple, assert_matches, each_case, expected, make_inputs, widen
from jax import P
from jax.sharding import AxisType, NamedSharding
from meshes import each_axis_type, make_mesh

import jtensor as jt

pytestmark = pytest.mark.slow


def row_spec(x):
    return P("d") if x.shape[:1] == (ROWS,) else P()


def shard(inputs, mesh, spec_of=row_spec):
    return [jax.device_put(x, NamedSharding(mesh, spec_of(x))) for x in inputs]


@each_axis_type
@each_case(CASES, burn=pytest.mark.once)
def test_sharded_rows(case, axis_type):
    mesh, inputs = make_mesh(axis_type), make_inputs(case)
    sharded = shard(inputs, mesh)
    eager = case.call(*sharded)
    with jax.set_mesh(mesh):
        program = jax.jit(case.call).lower(*sharded).compile()
    for results in (eager, program(*sharded)):
        assert_matches(case, results, expected(case, inputs))
        for result in as_tuple(results) * case.rowwise:
            assert result.sharding.is_equivalent_to(NamedSharding(mesh, P("d")), result.ndim)
    if case.rowwise:
        assert "all-gather" not in program.as_text()


@each_axis_type
@each_case(CORE)
def test_sharded_along_the_working_axis(case, axis_type):
    mesh, inputs = make_mesh(axis_type, (2, 2), ("d", "e")), make_inputs(case)
    specs = {SHAPE: P("d", "e"), (WIDTH,): P("e"), (WIDTH, 3): P("e")}
    sharded = shard(inputs, mesh, lambda x: specs.get(x.shape, P()))
    # The cases' own x[:, :3] is JAX's slicing, which an Explicit mesh refuses.
    if case.name == "pad_constant_like":
        sharded[1] = jax.device_put(inputs[1], NamedSharding(mesh, P("d")))
    with jax.set_mesh(mesh):
        assert_matches(case, case.call(*sharded), expected(case, inputs))


@each_case([case for case in CORE if case.rowwise])
def test_inside_shard_map(case):
    mesh, inputs = make_mesh(AxisType.Explicit), make_inputs(case)
    mapped = jax.shard_map(
        case.call, mesh=mesh, in_specs=tuple(map(row_spec, inputs)), out_specs=P("d")
    )
    assert_matches(case, jax.jit(mapped)(*shard(inputs, mesh)), expected(case, inputs))


@each_case([case for case in CORE if case.rowwise])
def test_vmap_over_sharded_rows(case):
    mesh, inputs = make_mesh(AxisType.Explicit), make_inputs(case)
    axes = [0 if row_spec(x) else None for x in inputs]

    def one_row(*arguments):
        rows = [x if axis is None else x[None] for x, axis in zip(arguments, axes, strict=True)]
        return jax.tree.map(lambda result: result[0], case.call(*rows))

    with jax.set_mesh(mesh):
        results = jt.checked(jax.vmap(one_row, axes))(*shard(inputs, mesh))
    assert_matches(case, results, expected(case, inputs))


@pytest.mark.parametrize("manual", [False, True], ids=["explicit", "shard_map"])
@each_case([case for case in CORE if case.rowwise and case.dtypes.startswith(("same", "inexact"))])
def test_sharded_gradients_equal_one_device(case, manual):
    mesh, inputs = make_mesh(AxisType.Explicit), make_inputs(case)
    specs = tuple(map(row_spec, inputs))
    mapped = jax.shard_map(case.call, mesh=mesh, in_specs=specs, out_specs=P("d"))
    floats = [i for i, x in enumerate(inputs) if x.dtype == np.float32]

    def gradient(function):
        return jax.jit(
            jax.grad(lambda *xs: jax.nn.sigmoid(as_tuple(function(*xs))[0]).sum(), floats)
        )

    wanted = gradient(case.call)(*inputs)
    with jax.set_mesh(mesh):
        found = gradient(mapped if manual else case.call)(*shard(inputs, mesh))
    for actual, target in zip(found, wanted, strict=True):
        np.testing.assert_allclose(widen(actual), target, rtol=1e-5, atol=1e-6)
