"""`checked` on real training steps of Flax NNX and Equinox."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from failures import failure, marked_lines, notes

import jtensor as jt

pytestmark = [pytest.mark.usefixtures("promoting"), pytest.mark.slow]
IDS = np.array([[1, 2, 3], [4, 5, 0]], "int32")
BAD = np.array([[1, 2, 3], [4, 9, 0]], "int32")
OPTIMIZER = optax.adam(0.1)


def jtensor_loss(logits, labels):
    return -jt.gather(jt.log_softmax(logits), labels[..., None], -1).mean()  # label


def optax_loss(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()  # label


def snapshot(state):
    def values(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return (jax.random.key_data(leaf) if is_key else leaf).tolist()

    return [values(leaf.copy()) for leaf in jax.tree.leaves(state) if isinstance(leaf, jax.Array)]


def nnx_training(nnx, loss_of):
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.embed = nnx.Embed(6, 4, rngs=rngs)
            self.norm = nnx.BatchNorm(4, rngs=rngs)
            self.dropout = nnx.Dropout(0.3, rngs=rngs)
            self.head = nnx.Linear(4, 6, rngs=rngs)

        def __call__(self, ids, scale):
            x = self.embed(ids)  # embed
            x = x + jnp.sqrt(scale * (x * x).sum())  # root
            return self.head(self.dropout(self.norm(x)))

    def step(model, optimizer, ids, labels, scale):
        loss, gradients = nnx.value_and_grad(lambda m: loss_of(m(ids, scale), labels))(model)
        optimizer.update(model, gradients)
        return loss

    def start():
        model = Model(nnx.Rngs(0))
        return model, nnx.Optimizer(model, OPTIMIZER, wrt=nnx.Param)

    return start, step


@pytest.mark.parametrize("ahead", [False, True], ids=["called", "compiled"])
@pytest.mark.parametrize(
    "options",
    [{}, {"donate_argnames": ("model", "optimizer")}, {"graph": False, "donate_argnums": (0, 1)}],
    ids=["plain", "donating", "tree"],
)
def test_an_nnx_step(nnx, options, ahead):
    start, step = nnx_training(nnx, jtensor_loss)
    plain, guarded = nnx.jit(step, **options), jt.checked(step, jit=nnx.jit, **options)
    wanted, state = start(), start()
    if ahead:
        guarded = guarded.lower(*state, IDS, IDS, 1.0).compile()
    for _ in range(2):
        before, kernel = snapshot(state), state[0].head.kernel.get_value()
        assert marked_lines(failure(IndexError, guarded, *state, IDS, BAD, 1.0)) == ["label"]
        assert snapshot(state) == before
        loss = guarded(*state, IDS, IDS, 1.0)
        np.testing.assert_allclose(loss, plain(*wanted, IDS, IDS, 1.0), rtol=1e-5)
        assert snapshot(state) != before
        assert kernel.is_deleted() == bool(options)


def test_a_strict_nnx_step(nnx):
    start, step = nnx_training(nnx, optax_loss)
    guarded, state = jt.checked(step, jit=nnx.jit, strict=True, donate_argnums=(0, 1)), start()
    before = snapshot(state)
    assert marked_lines(failure(IndexError, guarded, *state, BAD, IDS, 1.0)) == ["embed"]
    assert marked_lines(failure(IndexError, guarded, *state, IDS, BAD, 1.0)) == ["label"]
    error = failure(FloatingPointError, guarded, *state, IDS, IDS, 0.0)
    assert marked_lines(error) == ["root"]
    assert "backward" in notes(error)
    assert snapshot(state) == before
    wanted = nnx.jit(step)(*start(), IDS, IDS, 1.0)
    np.testing.assert_allclose(guarded(*state, IDS, IDS, 1.0), wanted, rtol=1e-5)


def test_nnx_modules_change_as_under_nnx_jit(nnx):
    def step(layer, twin):
        layer.seen = nnx.Variable(jt.astype(layer.bias[...] + 1, "int8"))
        twin.bias[...] += 200
        return twin

    jits = (
        functools.partial(jt.checked, jit=nnx.jit),
        functools.partial(jt.checked, jit=functools.partial(nnx.jit, donate_argnums=0)),
        lambda step: jt.checked(nnx.jit(step)),
    )
    for jit in jits:
        layer, guarded = nnx.Linear(1, 1, rngs=nnx.Rngs(0)), jit(step)
        assert guarded(layer, layer) is layer
        failure(ValueError, guarded, layer, layer)
        assert (layer.seen[...].tolist(), layer.bias[...].tolist()) == ([1], [200])


def test_nnx_code_that_jax_jit_accepts(nnx):
    start, step = nnx_training(nnx, jtensor_loss)

    def pure(state, labels):
        return step(*state, IDS, labels, 1.0), state

    wanted = jax.jit(pure)(start(), IDS)[0]
    np.testing.assert_allclose(jt.checked(pure)(start(), IDS)[0], wanted, rtol=1e-5)
    failure(IndexError, jt.checked(pure), start(), BAD)


def test_an_update_that_jax_jit_would_lose_is_refused(nnx, eqx):
    start, step = nnx_training(nnx, jtensor_loss)

    def returns_only_the_optimizer(model, optimizer, *batch):
        return step(model, optimizer, *batch), optimizer

    for guarded in (
        jt.checked(step),
        jt.checked(step, jit=eqx.filter_jit),
        jt.checked(lambda *arguments: nnx.jit(step)(*arguments)),
        jt.checked(returns_only_the_optimizer),
    ):
        with pytest.raises(TypeError, match=r"changes its Model argument.*jit=nnx\.jit"):
            guarded(*start(), IDS, IDS, 1.0)
    with pytest.raises(TypeError, match=r"jit=nnx\.jit"):
        jt.checked(lambda state: state["rngs"].normal(()))({"rngs": nnx.Rngs(0)})


def test_nnx_code_that_loses_no_update_needs_no_nnx_jit(nnx):
    model = nnx_training(nnx, jtensor_loss)[0]()[0]
    graph, state = nnx.split(model)
    functional = jt.checked(lambda state: nnx.merge(graph, state)(IDS, 1.0))
    np.testing.assert_allclose(functional(state), nnx.clone(model)(IDS, 1.0), atol=1e-4)
    model.eval()
    wanted = model(IDS, 1.0)
    np.testing.assert_allclose(jt.checked(type(model).__call__)(model, IDS, 1.0), wanted, atol=1e-4)


def test_other_kinds_of_variable_survive_a_failed_call(nnx):
    def step(layer, ids):
        layer.bias[...] += jt.index_select(np.ones(6, "float32"), ids, 0).sum()

    with nnx.var_defaults(ref=True):
        layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
        jt.checked(step)(layer, IDS)
        failure(IndexError, jt.checked(step), layer, BAD)
        assert layer.bias[...].tolist() == [6]
    with nnx.var_defaults(hijax=True):
        layer = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
        # A later Flax itself refuses to set such a variable under jit.
        refusals = (TypeError, sys.modules["flax.errors"].ImmutableVariableError)
        for guarded in (jt.checked(step), jt.checked(lambda _, ids: step(layer, ids))):
            assert "hijax" in str(failure(refusals, guarded, layer, BAD)).lower()
        assert jt.checked(lambda layer: layer.bias[...] + 1)(layer).tolist() == [1]


def test_checks_inside_equinox_noinline(eqx):
    from equinox.internal import noinline

    table, good, bad = jnp.arange(6, dtype="float32"), IDS[1], BAD[1]
    read = noinline(lambda table, ids: jt.index_select(table, ids, 0).sum())

    def scanned(table, ids):
        return jax.lax.map(lambda i: read(table, i), ids).sum()

    for guarded, wanted in (
        (jt.checked(scanned), 9),
        (jt.checked(jax.grad(lambda *xs: read(*xs))), [1, 0, 0, 0, 1, 1]),
        (jt.checked(noinline(lambda table, ids: table[ids].sum()), strict=True), 9),
    ):
        assert guarded(table, good).tolist() == wanted
        assert "got 9" in str(failure(IndexError, guarded, table, bad))
    with pytest.raises(TypeError, match="noinline"):
        jt.checked(lambda read: read(table, jnp.array(bad)), jit=eqx.filter_jit)(read)


def test_an_equinox_module_can_be_the_function(eqx):
    embed = eqx.nn.Embedding(6, 4, key=jax.random.key(0))
    guarded = jt.checked(embed, jit=eqx.filter_jit, strict=True)
    assert guarded(jnp.array(2)).tolist() == embed.weight[2].tolist()
    failure(IndexError, guarded, jnp.array(6))


def equinox_training(eqx, loss_of):
    def loss(model, ids, labels, key):
        embed, dropout, head = model
        x = jax.vmap(embed)(ids.ravel())  # embed
        return loss_of(jax.vmap(head)(dropout(x, key=key)), labels.ravel())

    def step(model, state, ids, labels, *, seed):
        value, gradients = eqx.filter_value_and_grad(loss)(model, ids, labels, jax.random.key(seed))
        updates, state = OPTIMIZER.update(gradients, state)
        return eqx.apply_updates(model, updates), state, value

    def start():
        key = jax.random.key(0)
        head = eqx.nn.MLP(4, 6, 4, 1, key=key)
        model = eqx.nn.Embedding(6, 4, key=key), eqx.nn.Dropout(0.3), head
        return model, OPTIMIZER.init(eqx.filter(model, eqx.is_array))

    return start, step


@pytest.mark.parametrize("ahead", [False, True], ids=["called", "compiled"])
@pytest.mark.filterwarnings("ignore:Some donated buffers")  # As Equinox's own lower() warns.
@pytest.mark.parametrize("mode", ["plain", "donating", "strict"])
def test_an_equinox_step(eqx, mode, ahead):
    start, step = equinox_training(eqx, optax_loss if mode == "strict" else jtensor_loss)
    options = {"donate": "all"} if mode == "donating" else {}
    plain = eqx.filter_jit(step, **options)
    guarded = jt.checked(step, jit=eqx.filter_jit, strict=mode == "strict", **options)
    wanted, state = start(), start()
    if ahead:
        guarded = guarded.lower(*state, IDS, IDS, seed=3).compile()
    for _ in range(2):
        before, weight = snapshot(state), state[0][0].weight
        assert marked_lines(failure(IndexError, guarded, *state, IDS, BAD, seed=3)) == ["label"]
        if mode == "strict":
            assert marked_lines(failure(IndexError, guarded, *state, BAD, IDS, seed=3)) == ["embed"]
        assert snapshot(state) == before
        *state, loss = guarded(*state, IDS, IDS, seed=3)
        *wanted, wanted_loss = plain(*wanted, IDS, IDS, seed=3)
        np.testing.assert_allclose(loss, wanted_loss, rtol=1e-5)
        assert weight.is_deleted() == (mode == "donating")
