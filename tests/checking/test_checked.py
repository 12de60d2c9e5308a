"""`checked`, and poison, through the user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from jax import P, lax
from jax.sharding import NamedSharding
from meshes import each_axis_type, make_mesh

import jtensor as jt

TABLE = np.arange(1, 7, dtype="float32").reshape(3, 2)
GOOD, BAD = np.array([0, 2], "int32"), np.array([0, 7], "int32")


def read(table, ids):
    return jt.index_select(table, ids, 0).sum()


def write(table, ids):
    return jt.index_add(table, ids, 1, 0).sum()


def scanned(f):
    return lambda t, ids: lax.scan(lambda total, i: (total + f(t, i), None), t[0, 0], ids)[0]


WRAPPERS = {
    "jit": jax.jit,
    "grad": jax.grad,
    "remat": lambda f: jax.grad(jax.checkpoint(f)),
    "vmap": lambda f: jax.vmap(f, (None, 0)),
    "scan": scanned,
    "grad of scan": lambda f: jax.grad(scanned(jax.jit(f))),
    "grad of scan of vmap": lambda f: (
        lambda t, ids: jax.grad(scanned(lambda t, i: jax.vmap(f, (None, 0))(t, i).sum()))(
            t, ids[None]
        )
    ),
    "vmap of grad": lambda f: jax.vmap(jax.grad(f), (None, 0)),
    "jvp": lambda f: lambda t, ids: jax.jvp(lambda t: f(t, ids), (t,), (t,))[1],
    "cond": lambda f: lambda t, ids: lax.cond(ids[0] == 0, f, lambda t, _: t[0, 0], t, ids),
    "loop": lambda f: lambda t, ids: lax.fori_loop(0, ids[0] + 1, lambda *_: f(t, ids), t[0, 0]),
}


def eager_message(function, *arguments):
    with pytest.raises(IndexError) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("function", [read, write])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_three_outcomes_through_each_transformation(wrapper, function):
    wrapped = WRAPPERS[wrapper](function)
    plain, guarded = jax.jit(wrapped), jt.checked(wrapped)
    wanted = plain(TABLE, GOOD)
    assert np.isfinite(wanted).all()
    assert np.isnan(plain(TABLE, BAD)).any()
    with pytest.raises(IndexError) as caught:
        guarded(TABLE, BAD)
    assert str(caught.value) == eager_message(function, TABLE, BAD)
    np.testing.assert_array_equal(guarded(TABLE, GOOD), wanted)
    assert np.isnan(plain(TABLE, BAD)).any()


@pytest.mark.parametrize("function", [read, write])
def test_one_bad_example_leaves_the_others_alone(function):
    tables = np.stack([TABLE, TABLE])
    values, gradients = jax.vmap(jax.value_and_grad(function))(tables, np.stack([GOOD, BAD]))
    wanted = jax.value_and_grad(function)(TABLE, GOOD)
    np.testing.assert_array_equal(values, [wanted[0], np.nan])
    np.testing.assert_array_equal(gradients[0], wanted[1])
    assert np.isnan(gradients[1]).any()


def test_a_later_mask_does_not_excuse_a_bad_index():
    def loss(table, ids):
        return jt.sum(jt.index_select(table, ids, 0), where=(ids < 3)[:, None])

    assert np.isnan(jax.jit(jax.grad(loss))(TABLE, BAD)).any()


def test_the_first_failure_is_the_one_raised():
    cast = jax.jit(lambda x: jt.astype(x, "int8"))

    def function(table, ids):
        return cast(table), cast(jt.index_select(table, jnp.append(ids, 0), 0))

    with pytest.raises(IndexError, match="index_select"):
        jt.checked(function)(TABLE, BAD)


def test_concrete_values_raise_under_plain_jit():
    for ids in (BAD, jnp.asarray(BAD), jnp.tile(BAD, 5000)):
        with pytest.raises(IndexError, match="got 7"):
            jax.jit(lambda table, ids=ids: read(table, ids))(TABLE)


def test_decorator_options_and_one_compilation():
    @jt.checked(static_argnames="axis")
    def pick(x, ids, axis=0):
        """Its own docstring."""
        return {"picked": jt.index_select(x, ids, axis)}

    assert pick(TABLE, GOOD // 2, axis=1)["picked"].tolist() == TABLE.tolist()
    assert pick.__doc__ == "Its own docstring."
    with compilations() as compiled, pytest.raises(IndexError, match=r"\[0, 2\) along axis 1"):
        pick(TABLE, GOOD, axis=1)
    assert compiled == []


@pytest.mark.parametrize("option", [{"donate_argnums": 0}, {"donate_argnames": "table"}])
def test_a_failed_call_consumes_no_donated_input(option):
    traces = []

    @jt.checked(**option)
    def update(table, ids):
        traces.append(1)
        return jt.index_add(table, ids, 1, 0)

    table = jnp.array(TABLE) + 0
    with pytest.raises(IndexError):
        update(table, BAD)
    assert update(table, GOOD).tolist() == [[2, 3], [3, 4], [6, 7]]
    assert table.is_deleted()
    assert len(traces) == 1


def test_side_effects_happen_once_with_donation():
    seen = []

    @jt.checked(donate_argnums=0)
    def update(table, ids):
        jax.debug.callback(seen.append, ids)
        return jt.index_add(table, ids, 1, 0)

    update(jnp.array(TABLE), GOOD)
    jax.effects_barrier()
    assert len(seen) == 1


@pytest.mark.parametrize("outer", [jax.jit, jax.grad, WRAPPERS["vmap"], scanned])
def test_must_be_outermost_unless_covered(outer):
    inner = outer(jt.checked(read))
    with pytest.raises(TypeError, match="checked: .*outermost"):
        inner(TABLE, GOOD)
    with pytest.raises(IndexError, match="got 7"):
        jt.checked(inner)(TABLE, BAD)


def test_closed_over_tracers_are_noticed():
    with pytest.raises(TypeError, match="outermost"):
        jax.jit(lambda ids: jt.checked(lambda: read(TABLE, ids))())(GOOD)


def test_custom_derivatives_are_checked_both_ways():
    @jax.custom_vjp
    def function(table, forward, backward):
        return read(table, forward)

    function.defvjp(
        lambda table, forward, backward: (read(table, forward), (table, backward)),
        lambda saved, _: (jt.index_add(*saved, 1, 0), None, None),
    )
    assert "index_select" in eager_message(jt.checked(function), TABLE, BAD, GOOD)
    assert "index_add" in eager_message(jt.checked(jax.grad(function)), TABLE, GOOD, BAD)


def test_a_loop_ends_at_its_first_failure():
    def search(table):
        return lax.while_loop(lambda i: ~(read(table, i) > 99), lambda i: i + 1, 0)

    assert "got 3;" in eager_message(jt.checked(search), TABLE)
    assert jt.checked(search)(TABLE * 20) == 1


def test_a_batched_while_loop_is_refused_only_if_it_holds_a_check():
    def count_to(step):
        return jax.vmap(lambda limit: lax.while_loop(lambda i: i < limit, step, 0 * limit))

    assert jt.checked(count_to(lambda i: i + 1))(GOOD).tolist() == [0, 2]
    with pytest.raises(TypeError, match="while_loop"):
        jt.checked(count_to(lambda i: i + jt.index_select(BAD + 1, i, 0)))(GOOD)


@pytest.mark.parametrize("size", [2, 9])
def test_nested_vmap_over_any_axes(size):
    ids = np.zeros((size, 2, size), "int32")
    ids[1, 1, 1] = 5
    mapped = jax.vmap(jax.vmap(read, (None, 1)), (None, 2), out_axes=1)
    assert "got 5;" in eager_message(jt.checked(mapped), TABLE, ids)


def test_shardings_given_to_jit_are_kept():
    sharding = NamedSharding(make_mesh(jax.sharding.AxisType.Auto), P("d"))

    def lookup(ids):
        return jt.index_select(TABLE, ids, 0)

    for function in (
        jt.checked(lookup, out_shardings=sharding),
        jt.checked(jax.jit(lookup, out_shardings=sharding)),
    ):
        assert function(np.r_[GOOD, GOOD]).sharding.is_equivalent_to(sharding, 2)


@pytest.mark.slow
@each_axis_type
@pytest.mark.parametrize("in_context", [False, True])
@pytest.mark.parametrize(
    "shape", ["sharded", "shard_map", "twice", "scan", "grad", "inner scan", "vmap"]
)
def test_on_a_mesh(axis_type, in_context, shape):
    mesh = make_mesh(axis_type)

    def lookup(table, ids):
        return jt.index_select(table, ids, 0)

    def pulled_back(result, pull_back):
        return result + 0 * pull_back(result)[0].sum()

    mapped = jax.shard_map(lookup, mesh=mesh, in_specs=(P(), P("d")), out_specs=P("d"))
    function = {
        "sharded": lookup,
        "vmap": jax.vmap(lookup, (None, 0)),
        "shard_map": jax.jit(mapped),
        "twice": lambda t, i: mapped(t, i * 0) * 0 + mapped(t, i) + lookup(t, i * 0) * 0,
        "scan": lambda t, i: lax.scan(lambda _, t: (None, mapped(t, i)), None, t[None])[1][0],
        "grad": lambda t, i: pulled_back(*jax.vjp(lambda t: mapped(t, i), t)),
        "inner scan": jax.shard_map(
            lambda t, ids: lax.map(lambda i: lookup(t, i), ids),
            mesh=mesh,
            in_specs=(P(), P("d")),
            out_specs=P("d"),
        ),
    }[shape]
    table = jax.device_put(TABLE, NamedSharding(mesh, P()))
    good, bad = jax.device_put((np.r_[GOOD, GOOD], np.r_[GOOD, BAD]), NamedSharding(mesh, P("d")))
    with jax.set_mesh(mesh if in_context else None):
        result = jt.checked(function)(table, good)
        assert eager_message(jt.checked(function), table, bad) == eager_message(lookup, table, bad)
    assert result.tolist() == TABLE[[0, 2, 0, 2]].tolist()
    assert result.sharding.is_equivalent_to(good.sharding, 1)
