"""``strict=True`` on code that makes no jtensor call."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from failures import failure, marked_lines, notes, position
from jax import P, lax
from jax.sharding import NamedSharding
from meshes import each_axis_type, make_mesh

import jtensor as jt

pytestmark = pytest.mark.usefixtures("promoting")
strict = functools.partial(jt.checked, strict=True)
X = np.array([[1, 2], [3, 4], [5, 6]], "float32")

READS = {
    "array": lambda x, i: x[i],  # array
    "scalar": lambda x, i: x[i[1]],  # scalar
    "columns": lambda x, i: x.T[:, i],  # columns
    "pairs": lambda x, i: x[i, i * 0],  # pairs
    "get": lambda x, i: x.at[i].get(),  # get
    "take": lambda x, i: jnp.take(x, i, axis=0, mode=None),  # take
    "method": lambda x, i: x.take(i, 0),  # method
    "along": lambda x, i: jnp.take_along_axis(x, i[:, None], 0),  # along
    "mapped": lambda x, i: jax.vmap(lambda i: x[i])(i),  # mapped
    "scanned": lambda x, i: lax.map(lambda i: jnp.take(x, i, 0), i),  # scanned
    "passed": lambda x, i: jax.vmap(jnp.take, (None, 0))(x[:, 0], i),  # passed
}


@pytest.mark.parametrize("name", READS)
def test_a_read_out_of_range_raises(name):
    def loss(x, i):
        return READS[name](x, i).sum()

    for function in (loss, jax.grad(loss)):
        guarded = strict(function)
        for good in ([0, 2], [-3, -1]):
            good = np.array(good, "int32")
            np.testing.assert_array_equal(guarded(X, good), function(jnp.array(X), good))
        for bad in (3, -4):
            error = failure(IndexError, guarded, X, np.array([0, bad], "int32"))
            assert str(error).endswith(f"[-3, 3) for an axis of size 3, got {bad}")
            assert marked_lines(error)[-1] == name


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint32"])
def test_indices_of_any_dtype(dtype):
    x, read = jnp.arange(100.0), strict(lambda x, i: x[i])
    assert read(x, np.array([99], dtype)).tolist() == [99]
    assert position(failure(IndexError, read, x, np.array([[0, 100]], dtype))) == (0, 1)


def test_a_constant_index_is_checked_too():
    failure(IndexError, strict(lambda x: x[3]), X)


def test_a_chosen_mode_is_no_error():
    def function(x, i):
        options = {"mode": "fill", "fill_value": 0}
        return (
            jnp.take(x, i, 0, None, "clip"),
            jnp.take(x, i, 0, mode="wrap"),
            jnp.take(x, i, 0, **options),
            jnp.nan_to_num(jnp.take(x, i, 0, mode="fill")),
            jnp.take_along_axis(x, i[:, None], 0, fill_value=1),
            x.at[i].get(mode="clip"),
            x.at[i[0]].get(mode="clip"),
            x.at[i].get(mode="fill", fill_value=0),
            x.at[i].set(0),
            lax.dynamic_index_in_dim(x, i[0]),
            jt.index_select(x, i, 0, mode="clip"),
        )

    bad = np.array([7, 0], "int32")
    jax.tree.map(
        np.testing.assert_array_equal, strict(function)(X, bad), function(jnp.array(X), bad)
    )


def test_jax_own_functions_raise_no_alarm():
    def function(x, key):
        flat = x.ravel()
        return (
            jnp.repeat(flat, jnp.array([0, 1, 0, 2, 0, 0]), total_repeat_length=9),
            jnp.unique(flat, size=9),
            jnp.nonzero(flat > 9, size=2),
            jnp.compress(flat > 4, flat, size=4),
            jnp.searchsorted(flat, flat + 9),
            jnp.interp(flat * 9, flat, flat),
            jnp.histogram(flat, 3),
            jnp.median(x, 0),
            jnp.nanmean(jnp.where(x > 2, x, jnp.nan)),
            jnp.linalg.solve(x[:2], x[2]),
            jnp.setdiff1d(flat, flat[:2], size=8),
            jax.random.choice(key, flat, (3,), p=flat / flat.sum()),
            jax.scipy.ndimage.map_coordinates(x, [flat, flat], 1),
        )

    key = jax.random.key(0)
    found, wanted = strict(function)(X, key), jax.jit(function)(X, key)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-5), found, wanted)


def masked_then_real(x, shift):
    x = jnp.where(x > 2, jnp.log(x - 2), 0)  # masked
    spread = jnp.var(x)
    y = jnp.sqrt(x + shift)  # real
    return (y * 2).sum() + spread, jnp.where(x > 9, jnp.arccos(x), 0)


def test_only_a_nan_that_reaches_a_result_is_blamed():
    function = strict(masked_then_real)
    assert np.isfinite(function(X, np.zeros_like(X))[0])
    error = failure(FloatingPointError, function, X, np.float32([[0, 0], [0, 0], [0, -9]]))
    assert (marked_lines(error), position(error)) == (["real"], (2, 1))
    assert str(error).endswith("result of sqrt")


def test_a_nan_of_the_backward_pass_names_its_forward_line():
    def loss(x):
        length = jnp.linalg.norm(x * 0)  # norm
        return jnp.tanh(length)

    error = failure(FloatingPointError, strict(jax.value_and_grad(loss)), X)
    assert marked_lines(error) == ["norm"]
    assert "backward pass" in notes(error)


def test_the_forward_line_is_blamed_before_the_backward_one():
    def loss(x):
        weights = jnp.exp(x * 100)
        return (weights / weights.sum()).max()  # ratio

    error = failure(FloatingPointError, strict(jax.value_and_grad(loss)), X)
    assert marked_lines(error) == ["ratio"]
    assert "backward pass" not in notes(error)


def test_a_nan_from_a_late_step_of_a_loop():
    def step(_, value):
        value = value * 1
        return lax.cond(value < 9, lambda: jnp.sqrt(value) - 2, lambda: value / 2)  # root

    function = strict(lambda x, n: lax.fori_loop(0, n, step, x))
    assert function(np.float32(16), 2) > 0
    assert marked_lines(failure(FloatingPointError, function, np.float32(16), 6))[-1] == "root"


def test_a_nan_that_was_given_is_said_to_be():
    for function in (lambda x: x, lambda x: x + 1):
        assert "argument" in str(failure(FloatingPointError, strict(function), X * np.nan))
    assert strict(jnp.nan_to_num)(X * np.nan).sum() == 0


@pytest.mark.slow
@each_axis_type
@pytest.mark.parametrize("manual", [False, True])
def test_on_a_mesh(axis_type, manual):
    mesh = make_mesh(axis_type)

    def body(x, ids):
        picked = jnp.take_along_axis(x, ids, 1)  # read
        return jnp.log(picked)  # log

    mapped = jax.shard_map(body, mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    function = strict(mapped if manual else body)
    last = np.eye(4, 1, -3, "int32")
    x, good, negative, bad = jax.device_put(
        (np.float32([[1, -1]] * 4), last * 0, last, last * 2), NamedSharding(mesh, P("d"))
    )
    with jax.set_mesh(mesh):
        assert function(x, good).tolist() == [[0]] * 4
        assert marked_lines(failure(IndexError, function, x, bad)) == ["read"]
        assert marked_lines(failure(FloatingPointError, function, x, negative)) == ["log"]


def test_an_overflow_is_blamed_on_the_first_layer_that_makes_nan_of_it():
    def model(x):
        h = x * 300
        h = h + jax.nn.standardize(h)  # first
        h = h + jax.nn.standardize(h)  # second
        h = h + jax.nn.standardize(h)  # third
        return jax.nn.log_softmax(h)  # last

    x = np.float16([[0, 0.1, 0.2], [0, 300, 0.2]])
    error = failure(FloatingPointError, strict(model), x)
    assert (marked_lines(error), position(error)[0]) == (["first"], 1)


def test_masked_nans_do_not_take_the_blame_from_an_operation_that_they_pass():
    def function(x, given):
        y = jnp.log(x) + given  # masked
        y = jnp.sqrt(y)  # real
        return y[2:]

    x, given = np.float32([-1, 1, 0.5]), np.float32([0, np.nan, 0])
    error = failure(FloatingPointError, strict(function), x, given)
    assert (marked_lines(error), position(error)) == (["real"], (2,))


@pytest.mark.slow
def test_a_nan_of_a_jtensor_function_has_its_public_name():
    def attend(x):
        heads = x.reshape(1, 3, 1, 2)
        return jt.attention(heads, heads, heads).sum()

    for name, function, x in [
        ("softmax", lambda x: jt.softmax(x), X * np.inf),
        ("attention", jax.value_and_grad(attend), X * np.inf),
        ("sqrt", jax.grad(lambda x: jt.sqrt(x).sum() * 0), X * 0),
        ("log", jt.log, -X),
    ]:
        assert str(failure(FloatingPointError, strict(function), x)).endswith(f"result of {name}")


def on_host(x):
    return jax.device_put(x, jnp.ones(1).sharding.with_memory_kind("pinned_host"))


def test_arguments_and_results_in_host_memory():
    @strict
    def function(x, ids, kept):
        y = jnp.log(jax.device_put(x, jax.memory.Space.Device))  # log
        return jax.device_put(y, jax.memory.Space.Host), x[ids], kept

    x, negative, nan = map(on_host, (X, -X, X * np.nan))
    good, bad = on_host(np.int32([0])), on_host(np.int32([3]))
    np.testing.assert_allclose(function(x, good, x)[0], np.log(X), rtol=1e-6)
    assert marked_lines(failure(FloatingPointError, function, negative, good, x)) == ["log"]
    assert "argument" in str(failure(FloatingPointError, function, x, good, nan))
    assert "got 3" in str(failure(IndexError, function, x, bad, x))
    failure(IndexError, strict(lambda x, ids: jt.index_select(x, ids, 0)), x, bad)


def test_a_remat_policy_that_offloads():
    policy = jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host")

    @functools.partial(jax.checkpoint, policy=policy)
    def layer(x, _):
        return jnp.sqrt(x @ x.T @ x), None  # root

    function = strict(jax.grad(lambda x: lax.scan(layer, x, length=2)[0].sum()))
    assert np.isfinite(function(X)).all()
    assert marked_lines(failure(FloatingPointError, function, -X))[-1] == "root"


REF_ACCESSES = {
    "array": lambda ref, i: ref[i[None]],  # array
    "scalar": lambda ref, i: ref[i, 0],  # scalar
    "view": lambda ref, i: ref.at[:, 1:][i],  # view
    "window": lambda ref, i: ref[jax.ds(i, 1)],  # window
    "mapped": lambda ref, i: jax.vmap(lambda i: ref[i])(i[None]),  # mapped
    "set": lambda ref, i: jax.ref.set(ref, i, jnp.zeros(2, "float32")),  # set
    "add": lambda ref, i: jax.ref.addupdate(ref, i, jnp.ones(2, "float32")),  # add
}


@pytest.mark.parametrize("name", REF_ACCESSES)
def test_an_index_out_of_range_in_a_ref_raises(name):
    function, ref = strict(REF_ACCESSES[name]), jax.new_ref(jnp.array(X))
    for bad in (3, -4):
        error = failure(IndexError, function, ref, np.int32(bad))
        assert str(error).endswith(f"[-3, 3) for an axis of size 3, got {bad}")
        assert marked_lines(error)[-1] == name
    assert ref[...].tolist() == X.tolist()
    for good in (2, -3):
        function(ref, np.int32(good))


def test_a_read_that_cannot_be_checked_is_reported():
    def walk(x, steps):
        return lax.while_loop(lambda i: i < steps, lambda i: i + x[i], 0 * steps)

    with pytest.warns(UserWarning, match="cannot check reads inside a while_loop"):
        result = strict(jax.vmap(walk, (None, 0)))(np.ones(3, "int32"), np.int32([1, 2]))
    assert result.tolist() == [1, 2]


def test_minus_100_counts_from_the_end_of_a_large_vocabulary():
    """The debugging guide says so."""
    loss = strict(optax.softmax_cross_entropy_with_integer_labels)
    logits = np.arange(128, dtype="float32")[None]
    assert loss(logits, np.int32([-100])) == loss(logits, np.int32([28]))
