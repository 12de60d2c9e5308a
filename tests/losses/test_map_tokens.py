"""`map_tokens` against ``vmap`` over all positions."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from jax import P
from jax.sharding import AxisType, NamedSharding
from losses.programs import collectives, lines_in_loops, reductions_of_size
from meshes import each_axis_type, make_mesh

import jtensor as jt

RNG = np.random.default_rng(0)
HEAD, TEACHER = RNG.normal(size=(2, 20, 8)).astype("float32")
CLEAN = RNG.normal(size=(4, 12, 8)).astype("float32")
# The second row, which is also one example and one device's share, counts nothing.
WHERE = (RNG.random((4, 12)) < 0.7) & (np.arange(4) != 1)[:, None]
HIDDEN = np.where(WHERE[..., None], CLEAN, np.float32("nan"))
LABELS = np.where(WHERE, RNG.integers(20, size=WHERE.shape), 999).astype("int32")
WEIGHTS = RNG.random(4).astype("float32")
chunked = functools.partial(jt.map_tokens, chunk=5)


def dense(fn, *arrays, where, reduction="none"):
    def keep(x):
        return jnp.where(jnp.expand_dims(where, range(where.ndim, x.ndim)), x, jnp.zeros_like(x))

    def reduce(x):
        total = keep(x).sum(range(where.ndim))
        count = jnp.maximum(where.sum(), 1).astype(x.dtype)
        return {"none": keep(x), "sum": total, "mean": total / count}[reduction]

    for _ in range(where.ndim):
        fn = jax.vmap(fn)
    return jax.tree.map(reduce, fn(*jax.tree.map(keep, arrays)))


def loss(mapper, head, hidden, labels, where, reduction="mean"):
    def at_one_position(h, label):
        log_p = jt.log_softmax(head @ h)
        return jnp.sum(jnp.exp(log_p) * log_p) - jt.index_select(log_p, label, 0)

    return mapper(at_one_position, hidden, labels, where=where, reduction=reduction)


def assert_all_close(found, wanted, tolerance=2e-5):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for actual, target in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert (actual.shape, actual.dtype) == (target.shape, target.dtype)
        bound = tolerance * np.abs(np.asarray(target, float)).max()
        np.testing.assert_allclose(np.asarray(actual, float), target, 0, bound, equal_nan=False)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_pytrees_of_results_and_their_gradients(reduction):
    def run(mapper, head, hidden):
        def results(head, hidden):
            def fn(position):
                logits = head @ position["hidden"]
                return jax.nn.logsumexp(logits), {"p": jax.nn.softmax(logits)}

            return mapper(fn, {"hidden": hidden}, where=WHERE, reduction=reduction)

        def first(*operands):
            return jnp.sin(results(*operands)[0]).sum()

        def both(*operands):
            return sum(jnp.sin(each).sum() for each in jax.tree.leaves(results(*operands)))

        frozen_head = jax.grad(first, 1)(head, hidden)
        gradients = [jax.grad(each, (0, 1))(head, hidden) for each in (first, both)]
        return results(head, hidden), gradients, frozen_head

    run = jax.jit(run, static_argnums=0)
    assert_all_close(run(chunked, HEAD, HIDDEN), run(dense, HEAD, HIDDEN))


def test_nothing_counted_gives_zeros():
    both = jax.value_and_grad(functools.partial(loss, jt.map_tokens), (0, 1))
    for rows in (slice(1, 2), slice(0)):
        found = jt.checked(both)(HEAD, HIDDEN[rows], LABELS[rows], WHERE[rows])
        assert not any(np.asarray(each).any() for each in jax.tree.leaves(found))


def test_integer_results_are_reduced_exactly():
    numbers, where = np.int32([2**24, 1, 7, 2**31 - 1]), np.array([True, True, False, False])
    total, share = (
        jt.map_tokens(lambda x: (x, x > 1), numbers, where=where, reduction=each)
        for each in ("sum", "mean")
    )
    assert ([each.item() for each in total], share[1].item()) == ([2**24 + 1, 1], 0.5)


def test_each_position_may_have_a_random_key():
    keys = jax.random.split(jax.random.key(0), 3)
    found = jt.map_tokens(jax.random.uniform, keys, where=np.array([True, False, True]))
    assert found.tolist() == [jax.random.uniform(keys[0]), 0, jax.random.uniform(keys[2])]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("chunk", [None, 3])
def test_half_precision_is_summed_in_float32(dtype, chunk):
    x, options = jnp.full(30_000, 32, dtype), {"reduction": "mean", "chunk": chunk}

    def mean(scale):
        return jt.map_tokens(lambda x: scale * x, x, where=x > 0, **options)

    found = jax.jit(jax.value_and_grad(mean))(jnp.ones((), dtype))
    assert_all_close(found, (x[0], x[0]), float(jnp.finfo(dtype).eps))


def test_a_half_precision_table_gets_every_read_of_a_repeated_index():
    ids = np.zeros(4096, "int32")

    def total(table):
        return jt.map_tokens(lambda i: table[i], ids, where=ids == 0, reduction="sum")

    assert jax.jit(jax.grad(total))(jnp.ones(2, "bfloat16")).tolist() == [4096, 0]


def test_a_gradient_that_is_not_linear_sees_the_real_cotangent():
    clipped = jax.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.minimum(g, 0.5),))
    x = np.ones(4, "float32")
    found = jax.grad(lambda x: jt.map_tokens(clipped, x, where=x > 0, reduction="mean"))(x)
    assert found.tolist() == [0.25] * 4


def test_eager_calls_compile_once_and_see_what_changed():
    def slope(scale, factor):
        scaled = jax.custom_jvp(lambda x: x)
        scaled.defjvps(lambda change, *_: factor * change)

        def total(x):
            return jt.map_tokens(lambda x: scaled(scale * x), x, where=x > 0, reduction="sum")

        return jax.grad(total)(jnp.ones(1, "float32")).item()

    two, three = jnp.float32(2), jnp.float32(3)
    assert slope(two, 1.0) == 2
    with compilations() as compiled:
        assert slope(three, 1.0) == 3
    assert compiled == []
    assert slope(three, -1.0) == -3


def test_checks_reach_checked_from_counted_positions_only():
    run = jt.checked(functools.partial(loss, chunked))
    assert np.isfinite(run(HEAD, HIDDEN, LABELS, WHERE))
    with pytest.raises(IndexError, match=r"index_select: .* got 999"):
        run(HEAD, CLEAN, LABELS, WHERE | (np.arange(12) == 3))


def by_example(f):
    return jax.vmap(f, (None, 0, 0, 0))


def gradients(f):
    return jax.value_and_grad(f, (0, 1))


TRANSFORMED = {
    "mean of vmap": lambda f: gradients(lambda *a: by_example(f)(*a).mean()),
    "weighted vmap": lambda f: gradients(lambda *a: (by_example(f)(*a) * WEIGHTS).sum()),
    "vmap of vmap": lambda f: gradients(lambda *a: jnp.sin(by_example(by_example(f))(*a)).sum()),
    "vmap of grad": lambda f: by_example(gradients(f)),
    "vmap of none": lambda f: gradients(lambda *a: jnp.sin(by_example(lambda *a: f(*a, "none"))(*a)).sum()),
    "a head for each example": lambda f: gradients(
        lambda w, *a: jax.vmap(f)(w[None] * WEIGHTS[:, None, None], *a).sum()
    ),
    "scan of remat": lambda f: gradients(
        lambda w, *a: jax.lax.map(jax.checkpoint(lambda row: f(w, *row)), a).sum()
    ),
    "jvp of grad": lambda f: lambda w, *a: jax.jvp(lambda w: jax.grad(f)(w, *a), (w,), (w,))[1],
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMED)
def test_inside_transformations(name):
    ours, theirs = (TRANSFORMED[name](functools.partial(loss, each)) for each in (chunked, dense))
    arguments = HEAD, HIDDEN, LABELS, WHERE
    assert_all_close(jt.checked(ours)(*arguments), jax.jit(theirs)(*arguments), 1e-4)


def by_advantage(mapper, head, advantages, hidden, where):
    def of_example(advantage, hidden, where):
        def fn(h):
            return jnp.sin(advantage) * jt.logsumexp(head @ h)

        return mapper(fn, hidden, where=where, reduction="mean")

    return jax.vmap(of_example)(advantages, hidden, where).mean()


@pytest.mark.slow
def test_a_scalar_for_each_example_costs_no_head_for_each():
    ours, theirs = (
        jax.jit(gradients(functools.partial(by_advantage, each))) for each in (chunked, dense)
    )
    assert_all_close(ours(HEAD, WEIGHTS, HIDDEN, WHERE), theirs(HEAD, WEIGHTS, HIDDEN, WHERE))
    types = [jax.ShapeDtypeStruct(each, "float32") for each in [(9000, 64), (64,), (64, 8, 64)]]
    program = ours.lower(*types, jax.ShapeDtypeStruct((64, 8), bool)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 8 * 9000 * 64 * 4


def test_derivatives_that_would_be_wrong_raise():
    def ours(head):
        return by_example(functools.partial(loss, chunked))(head, HIDDEN, LABELS, WHERE)

    with pytest.raises(TypeError, match="forward-mode"):
        jax.eval_shape(jax.jacfwd(ours), HEAD)
    with pytest.raises(TypeError, match="first-order"):
        jax.eval_shape(jax.jacfwd(lambda c: jax.grad(lambda w: ours(w) @ c)(HEAD)), WEIGHTS)


@pytest.mark.once
@pytest.mark.parametrize(
    ("reduction", "results", "trained", "products"),
    [
        ("mean", [0], (0, 1), 4),
        ("mean", [0], 1, 3),
        ("none", [0], 1, 3),
        ("none", [0], (0, 1), 6),
        ("mean", [0, 1], (0, 1), 6),
    ],
)
def test_products_and_memory_with_a_frozen_teacher(reduction, results, trained, products):
    def total(head, hidden, teacher, where):
        def terms(h):
            p, q = jt.log_softmax(teacher @ h[:32]), jt.log_softmax(head @ h)
            return jnp.sum(jnp.exp(jax.lax.stop_gradient(p)) * q), (
                q * jax.lax.stop_gradient(p)
            ).max()

        found = jt.map_tokens(terms, hidden, where=where, reduction=reduction)
        return sum(found[each].sum() for each in results)

    shapes = [(9000, 64), (16_384, 64), (9000, 32)]
    types = [jax.ShapeDtypeStruct(each, "float32") for each in shapes]
    step = jax.jit(jax.value_and_grad(total, trained))
    program = step.lower(*types, jax.ShapeDtypeStruct((16_384,), bool)).compile()
    assert len(re.findall(r" dot\(", program.as_text())) == products
    assert program.memory_analysis().temp_size_in_bytes < 16_384 * 9000 * 4 / 8


SHARDED = {
    "rows": ((4,), P(), P("d")),
    "length": ((4,), P(), P(None, "d")),
    "classes": ((4,), P("d"), P()),
    "width": ((4,), P(None, "d"), P(None, None, "d")),
    "rows and weights": ((4,), P(None, "d"), P("d")),
    "rows and classes": ((2, 2), P("m"), P("d")),
}


def entropy(mapper, head, hidden, _labels, where, reduction="mean"):
    def at_one_position(h):
        log_p = jt.log_softmax(head @ jax.nn.relu(h))
        return jnp.sum(jnp.exp(log_p) * log_p)

    return mapper(at_one_position, hidden, where=where, reduction=reduction)


def linear(mapper, head, hidden, labels, where, reduction="mean"):
    if mapper is chunked:
        return jt.linear_cross_entropy(hidden, head, labels, where=where, reduction=reduction)
    return dense(
        lambda h, y: -jax.nn.log_softmax(head @ h)[y],
        hidden,
        labels,
        where=where,
        reduction=reduction,
    )


def placed(mesh, head_spec, spec):
    specs = head_spec, spec, P(*spec[:2]), P(*spec[:2])
    return jax.device_put([HEAD, HIDDEN, LABELS, WHERE], [NamedSharding(mesh, s) for s in specs])


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARDED)
@pytest.mark.parametrize(
    ("function", "axis_type"), [(entropy, AxisType.Explicit), (linear, AxisType.Auto)]
)
def test_each_device_loops_over_its_own_positions(function, name, axis_type):
    shape, *specs = SHARDED[name]
    arguments = placed(make_mesh(axis_type, shape, ("d", "m")[: len(shape)]), *specs)
    program = jax.jit(gradients(functools.partial(function, chunked))).lower(*arguments).compile()
    wanted = jax.jit(gradients(functools.partial(function, dense)))(HEAD, HIDDEN, LABELS, WHERE)
    assert_all_close(program(*arguments), wanted)
    hlo = program.as_text()
    assert collectives(lines_in_loops(hlo)) == []
    assert reductions_of_size(hlo, HEAD.size) == 1
    assert re.findall(r"\[(\d+)\]\S* sort\(", hlo) == [str(WHERE.size // 4)]
    if name == "rows" or (name, axis_type) == ("length", AxisType.Explicit):
        assert not re.search("all-gather|all-to-all", hlo)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["weighted vmap", "vmap of grad"])
def test_vmap_over_an_explicit_mesh_axis(name):
    ours, theirs = (TRANSFORMED[name](functools.partial(loss, each)) for each in (chunked, dense))
    wanted, mesh = jax.jit(theirs)(HEAD, HIDDEN, LABELS, WHERE), make_mesh(AxisType.Explicit)
    arguments = placed(mesh, P(), P("d"))
    with jax.set_mesh(mesh):
        program = jt.checked(ours).lower(*arguments).compile()
        assert_all_close(program(*arguments), wanted, 1e-4)
        hlo = jax.jit(ours).lower(*arguments).compile().as_text()
    assert collectives(lines_in_loops(hlo)) == []


@pytest.mark.slow
@each_axis_type
def test_positions_that_the_devices_do_not_divide(axis_type):
    def total(mapper, *arguments):
        return jnp.sin(loss(mapper, *arguments, "none")).sum()

    ours, theirs = (gradients(functools.partial(total, each)) for each in (chunked, dense))
    plain, mesh = [HEAD, *(x[:3, :7] for x in (HIDDEN, LABELS, WHERE))], make_mesh(axis_type)
    wanted = jax.jit(theirs)(*plain)
    with jax.set_mesh(mesh):
        assert_all_close(jt.checked(ours)(*jax.device_put(plain, P())), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("function", [loss, linear])
def test_inside_shard_map(function):
    mesh, specs = make_mesh(AxisType.Auto), (P(), P("d"), P("d"), P("d"))

    @jax.shard_map(mesh=mesh, in_specs=specs, out_specs=P())
    def total(*shares):
        return jax.lax.psum(function(chunked, *shares, "sum"), "d")

    arguments = placed(mesh, P(), P("d"))
    wanted = jax.jit(gradients(lambda *a: function(dense, *a, "sum")))(HEAD, HIDDEN, LABELS, WHERE)
    hlo = jax.jit(gradients(total)).lower(*arguments).compile().as_text()
    assert collectives(lines_in_loops(hlo)) == []
    assert_all_close(jt.checked(gradients(total))(*arguments), wanted)


@pytest.mark.slow
def test_control_flow_and_custom_rules_inside_on_a_mesh():
    @jax.custom_vjp
    def reversed_gradient(x, scale):
        return x * scale

    reversed_gradient.defvjp(lambda x, s: (x * s, (x, s)), lambda r, g: (-g * r[1], -g * r[0]))

    def total(mapper, head, hidden, labels, where):
        def fn(h, label):
            h = jax.lax.scan(lambda h, row: (jnp.tanh(h + row), None), h, head[:3])[0]
            h = jax.lax.cond(label > 5, jax.checkpoint(jnp.sin), lambda h: h.at[0].add(1), h)
            h = reversed_gradient(h, head[3] + jnp.zeros_like(h))
            return jt.linear_cross_entropy(h, head, label)

        return mapper(fn, hidden, labels, where=where, reduction="sum")

    wanted = jax.jit(gradients(functools.partial(total, dense)))(HEAD, HIDDEN, LABELS, WHERE)
    mesh = make_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh):
        found = jax.jit(gradients(functools.partial(total, chunked)))(*placed(mesh, P(), P("d")))
    assert_all_close(found, wanted)


def test_communication_between_devices_that_count_differently_is_refused():
    @jax.shard_map(mesh=make_mesh(AxisType.Auto), in_specs=P("d"), out_specs=P("d"))
    def run(x, where):
        return jt.map_tokens(lambda x: jax.lax.psum(x, "d"), x, where=where)

    with pytest.raises(ValueError, match="map_tokens: fn must not use the mesh axis 'd'"):
        jax.eval_shape(run, HIDDEN, WHERE)


@pytest.mark.slow
def test_export_of_the_gradient_with_symbolic_shapes():
    shape = jax.export.symbolic_shape("rows, length")
    types = [jax.ShapeDtypeStruct(shape + x.shape[2:], x.dtype) for x in (HIDDEN, LABELS, WHERE)]
    ours, theirs = (gradients(functools.partial(loss, each)) for each in (jt.map_tokens, dense))
    exported = jax.export.export(jax.jit(ours), platforms=["cpu", "cuda", "tpu"])(HEAD, *types)
    found = jax.export.deserialize(exported.serialize()).call(HEAD, HIDDEN, LABELS, WHERE)
    assert_all_close(found, jax.jit(theirs)(HEAD, HIDDEN, LABELS, WHERE))


@pytest.mark.usefixtures("promoting")
@pytest.mark.parametrize("framework", ["nnx", "eqx"])
def test_fn_may_call_a_module(framework, request):
    library = request.getfixturevalue(framework)
    if framework == "nnx":
        model, grad = library.Linear(8, 20, rngs=library.Rngs(0)), library.grad
    else:
        model, grad = library.nn.MLP(8, 20, 16, 1, key=jax.random.key(0)), library.filter_grad

    def total(model, mapper):
        return mapper(lambda h: jt.logsumexp(model(h)), HIDDEN, where=WHERE, reduction="mean")

    assert_all_close(*(grad(functools.partial(total, mapper=m))(model) for m in (chunked, dense)))


@pytest.mark.parametrize(
    ("fn", "arrays", "options", "match"),
    [
        (jnp.sum, [HIDDEN], {"where": WHERE[0]}, r"the shape of where .* \(12,\) for where"),
        (jnp.dot, [HIDDEN, HEAD], {}, r"the shape of where .* for arrays\[1\]"),
        (jnp.sum, [HIDDEN], {"where": LABELS}, "where must be bool"),
        (jnp.sum, [], {}, "there must be an array"),
        (lambda x: None, [HIDDEN], {}, "fn's result must be an array .* got NoneType"),
        (lambda x: (x, "text"), [HIDDEN], {}, "fn's result must be an array .* got str"),
        (HIDDEN, [HIDDEN], {}, "fn must be a function"),
        (jnp.sum, [HIDDEN], {"chunk": 0}, "chunk must be at least 1"),
        (jnp.sum, [HIDDEN], {"reduction": "max"}, "reduction must be one of"),
    ],
)
def test_bad_arguments_are_named(fn, arrays, options, match):
    with pytest.raises(ValueError, match=f"^map_tokens: {match}"):
        jt.map_tokens(fn, *arrays, **{"where": WHERE} | options)
