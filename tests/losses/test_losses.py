"""`cross_entropy` and `linear_cross_entropy` against PyTorch and against their definition."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compilations
from jax import P
from jax.sharding import NamedSharding
from meshes import each_axis_type, make_mesh
from outcomes import assert_refused

import jtensor as jt

RNG = np.random.default_rng(0)
CLASSES = 37
# Enough positions for three chunks, of which the last is partly filled.
HEAD = tuple(RNG.normal(size=s).astype("float32") for s in [(4, 251, 6), (CLASSES, 6), (CLASSES,)])
LABELS = np.where(RNG.random((4, 251)) < 0.8, RNG.integers(CLASSES, size=(4, 251)), -100)
LABELS = LABELS.astype("int32")
WHERE, WEIGHTS = RNG.random((4, 251)) < 0.8, RNG.random((4, 251)).astype("float32")


def logits_of(hidden, weight, bias):
    return hidden @ weight.T + jnp.broadcast_to(bias, (*hidden.shape[:-1], len(bias)))


def from_logits(head, labels, **options):
    return jt.cross_entropy(logits_of(*head), labels, **options)


def linear(head, labels, **options):
    return jt.linear_cross_entropy(*head[:2], labels, bias=head[2], **options)


def defined(head, labels, label_smoothing=0.0):
    scores = jax.nn.log_softmax(logits_of(*head))
    target = jax.nn.one_hot(labels, CLASSES, dtype="float32") * (1 - label_smoothing)
    losses = -(scores * (target + label_smoothing / CLASSES)).sum(-1)
    return losses.mean(where=labels >= 0)


each_loss = pytest.mark.parametrize("loss", [from_logits, linear])


def assert_all_close(found, wanted, tolerance=2e-5):
    for actual, target in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        bound = tolerance * np.abs(np.asarray(target, float)).max()
        np.testing.assert_allclose(np.asarray(actual, float), target, 0, bound, equal_nan=False)


@each_loss
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_values_and_gradients_match_pytorch(loss, reduction, torch):
    cotangent = WEIGHTS if reduction == "none" else np.float32(-1.5)

    @jax.jit
    def ours(labels, where, smoothing):
        options = {"where": where, "label_smoothing": smoothing, "reduction": reduction}
        result, pull_back = jax.vjp(lambda head: loss(head, labels, **options), HEAD)
        return result, pull_back(cotangent)

    for smoothing in (0.0, 0.1, 1.0):
        hidden, weight, bias = head = [torch.tensor(x).double().requires_grad_() for x in HEAD]
        wanted = torch.nn.functional.cross_entropy(
            (hidden @ weight.T + bias).transpose(1, 2),
            torch.tensor(np.where(WHERE, LABELS, -100)).long(),
            reduction=reduction,
            label_smoothing=smoothing,
        )
        gradients = torch.autograd.grad(wanted, head, torch.tensor(cotangent).double())
        found = ours(np.where(WHERE, LABELS, 999), WHERE, smoothing)
        assert_all_close(found, [each.detach().numpy() for each in (wanted, *gradients)])


@each_loss
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_all_terms_and_their_own_gradients_match_pytorch(loss, reduction, torch):
    class_weights = np.linspace(-0.5, 2, CLASSES, dtype="float32")
    terms = [class_weights, *np.float32([3, 0.05])]

    @jax.jit
    def ours(head, terms):
        options = dict(zip(["class_weights", "soft_cap", "z_loss"], terms, strict=True))
        return loss(head, LABELS, label_smoothing=0.2, reduction=reduction, **options)

    tensors = [torch.tensor(x).double().requires_grad_() for x in (*HEAD, *terms)]
    hidden, weight, bias, weights, cap, z_loss = tensors
    logits, labels = cap * ((hidden @ weight.T + bias) / cap).tanh(), torch.tensor(LABELS).long()
    each = torch.nn.functional.cross_entropy(
        logits.transpose(1, 2), labels, weights.detach(), reduction="none", label_smoothing=0.2
    )
    # PyTorch has no gradient for its weights, so write the same loss out.
    target = 0.8 * torch.nn.functional.one_hot(labels.clamp(0), CLASSES).double() + 0.2 / CLASSES
    written = -(weights * target * logits.log_softmax(-1)).sum(-1) * (labels >= 0)
    torch.testing.assert_close(written, each)
    wanted = written + z_loss * logits.logsumexp(-1) ** 2 * (labels >= 0)
    if reduction == "mean":
        wanted = wanted.sum() / weights[labels[labels >= 0]].sum()
    gradients = torch.autograd.grad(wanted.sum(), tensors)
    found, pull_back = jax.vjp(ours, HEAD, terms)
    assert_all_close(
        (found, pull_back(jnp.ones_like(found))),
        [each.detach().numpy() for each in (wanted, *gradients)],
        1e-4,
    )


@each_loss
def test_a_total_weight_of_zero_gives_zeros(loss):
    weights = np.float32([1, -1] + [5] * (CLASSES - 2))
    head = HEAD[0][0, :2], *HEAD[1:]
    found = jax.jit(jax.value_and_grad(loss))(head, np.int32([0, 1]), class_weights=weights)
    assert not any(np.asarray(each).any() for each in jax.tree.leaves(found))


@pytest.mark.parametrize("loss", ["logits", "linear"])
def test_a_tiny_loss_and_its_gradient_are_kept(loss):
    def of(logits):
        if loss == "logits":
            return jt.cross_entropy(logits, [0])
        return jt.linear_cross_entropy(logits, np.eye(3, dtype="float32"), [0])

    value, gradient = jax.jit(jax.value_and_grad(of))(np.float32([[0, -18, -18]]))
    np.testing.assert_allclose([value, *gradient[0]], np.exp(-18) * np.array([2, -2, 1, 1]), 1e-5)


def test_a_default_precision_inside_the_loss_holds_backward():
    def loss(head):
        with jax.default_matmul_precision("highest"):
            return linear(head, LABELS, reduction="none").sum()

    head = [x.astype(jnp.bfloat16) for x in HEAD]
    text = jax.jit(jax.grad(loss)).trace(head).lower(lowering_platforms=("tpu",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert len(products) >= 3
    assert all("[HIGHEST, HIGHEST]" in line for line in products)


@each_loss
def test_the_smoothing_has_a_gradient(loss):
    def slope(function):
        return jax.grad(lambda s: function(HEAD, LABELS, label_smoothing=s))(np.float32(0))

    assert_all_close(slope(loss), slope(defined), 1e-4)


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("loss", ["logits", "with terms", "linear"])
def test_uncounted_positions_reach_nothing(loss, junk):
    def run(x):
        if loss == "logits":
            return jax.value_and_grad(jt.cross_entropy)(x, LABELS % 6, where=LABELS >= 0)
        if loss == "with terms":
            terms = {"soft_cap": 2, "z_loss": 0.1, "class_weights": WEIGHTS[0, :6]}
            return jax.value_and_grad(jt.cross_entropy)(x, LABELS % 6, where=LABELS >= 0, **terms)
        return jax.value_and_grad(jt.linear_cross_entropy, (0, 1))(x, HEAD[1], LABELS)

    dirty = run(np.where(LABELS[..., None] >= 0, HEAD[0], np.float32(junk)))
    assert_all_close(dirty, run(HEAD[0]), 0)
    assert not np.asarray(jax.tree.leaves(dirty)[1])[LABELS < 0].any()


@each_loss
def test_nothing_counted_gives_zeros(loss):
    found = jax.value_and_grad(loss)(HEAD, np.full_like(LABELS, -100))
    assert not any(np.asarray(each).any() for each in jax.tree.leaves(found))


def test_impossible_classes():
    logits = np.array([[0, -np.inf, 0], [0, -np.inf, 0], [-np.inf] * 3], "float32")
    call = functools.partial(jt.cross_entropy, labels=[0, 1, 2], reduction="none")
    losses, pull_back = jax.vjp(call, logits)
    np.testing.assert_allclose(losses, [np.log(2), np.inf, np.inf])
    assert pull_back(np.ones(3, "float32"))[0].tolist() == [
        [-0.5, 0, 0.5],
        [0.5, -1, 0.5],
        [0, 0, -1],
    ]
    assert call(logits, label_smoothing=0.1).tolist() == [np.inf] * 3


def test_logits_far_from_zero_keep_a_small_loss():
    loss = jt.cross_entropy(np.float32([1e6, 1e6 - 2]), 0)
    assert loss.item() == pytest.approx(np.log1p(np.exp(-2)), 1e-6)


@each_loss
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_summed_in_float32(loss, dtype):
    head = [x.astype(jnp.dtype(dtype)) for x in HEAD]
    if loss is from_logits:
        head = [head[0], np.eye(6, dtype=head[0].dtype), np.zeros(6, head[0].dtype)]
    found = jax.value_and_grad(loss)(head, LABELS % 6)
    wanted = jax.value_and_grad(from_logits)([x.astype("float32") for x in head], LABELS % 6)
    assert [each.dtype for each in jax.tree.leaves(found)] == [np.float32] + [head[0].dtype] * 3
    assert_all_close(found[0], wanted[0])
    assert_all_close(found[1][0], wanted[1][0], float(jnp.finfo(head[0].dtype).eps))


def test_many_classes_in_bfloat16():
    hidden, weight = HEAD[0].astype(jnp.bfloat16), RNG.normal(size=(2100, 6)).astype(jnp.bfloat16)
    head = hidden, weight, np.zeros(2100, "float32")
    found = jax.jit(jax.value_and_grad(linear))(head, LABELS)
    wanted = jax.jit(jax.value_and_grad(from_logits))([x.astype("float32") for x in head], LABELS)
    assert_all_close(found, wanted, float(jnp.finfo(jnp.bfloat16).eps))


def per_example(loss):
    return jax.vmap(lambda h, y, rest: loss((h, *rest), y), (0, 0, None))


def ensemble(loss):
    return lambda head, labels: jax.vmap(lambda w: loss((head[0], w, head[2]), labels))(
        jnp.stack([head[1], -head[1]])
    ).sum()


TRANSFORMED = {
    "mean of vmap": lambda f: jax.grad(lambda h, y: per_example(f)(h[0], y, h[1:]).mean()),
    "weighted vmap": lambda f: jax.grad(lambda h, y: per_example(f)(h[0], y, h[1:]) @ WEIGHTS[:, 0]),
    "vmap of grad": lambda f: lambda h, y: per_example(jax.grad(f))(h[0], y, h[1:]),
    "vmap over weights": lambda f: jax.value_and_grad(ensemble(f)),
    "scan of remat": lambda f: jax.value_and_grad(
        lambda h, y: jax.lax.map(jax.checkpoint(lambda row: f((row[0], *h[1:]), row[1])), (h[0], y)).sum()
    ),
    "frozen head": lambda f: lambda h, y: jax.grad(lambda x: f((x, *h[1:]), y))(h[0]),
    "jvp of grad": lambda f: lambda h, y: jax.jvp(lambda h: jax.grad(f)(h, y), (h,), (h,))[1],
}  # fmt: skip


@pytest.mark.slow
@each_loss
@pytest.mark.parametrize("name", TRANSFORMED)
def test_inside_transformations(loss, name):
    transform = TRANSFORMED[name]
    found = jt.checked(transform(loss))(HEAD, LABELS)
    assert_all_close(found, jax.jit(transform(defined))(HEAD, LABELS), 1e-4)


def test_a_head_with_few_classes_ignores_what_does_not_count():
    head, labels = (HEAD[0], HEAD[1][:5], HEAD[2][:5]), np.where(LABELS < 0, LABELS, LABELS % 5)
    spoiled = (np.where(labels[..., None] < 0, np.float32("nan"), head[0]), *head[1:])
    found, wanted = (
        jax.jit(jax.value_and_grad(loss))(arrays, labels, label_smoothing=0.1)
        for loss, arrays in ((linear, spoiled), (from_logits, head))
    )
    assert_all_close(found, wanted)


def test_forward_mode_of_the_linear_loss_raises():
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda head: linear(head, LABELS), (HEAD,), (HEAD,))


@pytest.mark.parametrize("mapped", [False, True])
def test_neither_all_logits_nor_a_gradient_for_each_example_are_held(mapped):
    shapes = [((64, 128, 256), "float32"), ((9000, 256), "float32"), ((64, 128), "int32")]
    loss = jax.vmap(jt.linear_cross_entropy, (0, None, 0)) if mapped else jt.linear_cross_entropy
    step = jax.jit(jax.grad(lambda *arrays: loss(*arrays).mean(), (0, 1)))
    program = step.lower(*(jax.ShapeDtypeStruct(*each) for each in shapes)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 64 * 128 * 9000 * 4 / 5


@pytest.mark.slow
@each_loss
@each_axis_type
@pytest.mark.parametrize("way", ["jit", "flat", "vmap", "shard_map"])
def test_sharded_rows_are_not_gathered(loss, axis_type, way):
    mesh = make_mesh(axis_type)
    hidden, labels = (
        (HEAD[0].reshape(-1, 6), LABELS.ravel()) if way == "flat" else (HEAD[0], LABELS)
    )
    specs = (P("d"), P(), P()), P("d")
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
    arguments = jax.device_put(((hidden, *HEAD[1:]), labels), shardings)

    def total(head, labels):
        if loss is linear:
            return linear(head, labels, reduction="sum")
        return jt.cross_entropy(
            jt.add(jt.matmul(head[0], head[1].T), head[2]), labels, reduction="sum"
        )

    function = {
        "vmap": lambda head, labels: per_example(total)(head[0], labels, head[1:]).sum(),
        "shard_map": jax.shard_map(
            lambda *args: jax.lax.psum(total(*args), "d"), mesh=mesh, in_specs=specs, out_specs=P()
        ),
    }.get(way, total)
    with jax.set_mesh(mesh):
        program = jax.jit(jax.value_and_grad(function)).lower(*arguments).compile()
    wanted = jax.value_and_grad(defined)((hidden, *HEAD[1:]), labels)
    assert_all_close(
        program(*arguments), jax.tree.map(lambda x: x * float((LABELS >= 0).sum()), wanted)
    )
    assert "all-gather" not in program.as_text()


@pytest.mark.slow
@each_loss
def test_export_of_the_gradient_with_a_symbolic_length(loss):
    (length,) = jax.export.symbolic_shape("length")
    hidden = jax.ShapeDtypeStruct((4, length, 6), "float32")
    exported = jax.export.export(jax.jit(jax.grad(loss)), platforms=["cpu", "cuda", "tpu"])(
        (hidden, *HEAD[1:]), jax.ShapeDtypeStruct((4, length), "int32")
    )
    found = jax.export.deserialize(exported.serialize()).call(HEAD, LABELS)
    assert_all_close(found, jax.grad(defined)(HEAD, LABELS))


@each_loss
def test_new_labels_and_smoothing_compile_nothing(loss):
    both = jax.value_and_grad(
        lambda *args, **options: loss(*args, reduction="none", **options).sum()
    )
    both(HEAD, LABELS)
    with compilations() as compiled:
        both(HEAD, LABELS[::-1] % 5, label_smoothing=0.2)
    assert compiled == []


@each_loss
@pytest.mark.parametrize("bad", [CLASSES, -1])
def test_a_counted_label_out_of_range_is_a_bad_value(loss, bad):
    head, labels = (HEAD[0][0, :3], *HEAD[1:]), np.array([2, -100, bad], "int32")
    match = rf"cross_entropy: labels must be in \[0, {CLASSES}\) .*got {bad};"
    assert_refused(IndexError, match, loss, head, labels)
    each = functools.partial(loss, reduction="none")
    assert_refused(IndexError, match, each, head, labels, poisoned=[False, False, True])
    by_hidden, by_weight, _ = jax.jit(jax.grad(lambda *args: each(*args).sum()))(head, labels)
    assert np.isnan(by_hidden).all(1).tolist() == [False, False, True]
    assert np.isnan(by_weight).all()


def test_ignore_index_is_compared_exactly():
    logits = np.zeros((2, 200), "float32")
    losses = functools.partial(jt.cross_entropy, logits, reduction="none")
    assert (losses(np.array([156, 0], "uint8")) > 0).tolist() == [True, True]
    assert (losses([156, 0], ignore_index=0) > 0).tolist() == [True, False]
    assert (losses([2**40, 0], ignore_index=2**40) > 0).tolist() == [False, True]
    with pytest.raises(IndexError, match="got -100"):
        losses([-100, 0], ignore_index=None)
    with pytest.raises(IndexError, match=f"got {2**32 - 100}"):
        losses(np.array([2**32 - 100, 0]))


@pytest.mark.parametrize(
    ("change", "match"),
    [
        (
            {"weight": np.ones((3, 5))},
            r"weight must have shape \[classes, width\] with the width 3",
        ),
        ({"bias": np.ones(3)}, "bias must .* the classes 5 of weight"),
        ({"labels": [[0], [1]]}, r"labels must .* the leading axes \(2,\) of hidden"),
        ({"labels": [0.0, 1.0]}, "labels must be integers"),
        ({"where": np.ones((3, 2), bool)}, "where must broadcast"),
        ({"label_smoothing": 1.5}, "label_smoothing must be from 0 to 1, got 1.5"),
        ({"soft_cap": 0}, "soft_cap must be finite and above 0, got 0"),
        ({"z_loss": -1}, "z_loss must be finite and 0 or more, got -1"),
        ({"class_weights": np.ones(2)}, "class_weights must .* the classes 5 of weight"),
        ({"reduction": "avg"}, "reduction must be one of"),
    ],
)
def test_bad_arguments_are_named(change, match):
    valid = {"hidden": np.ones((2, 3)), "weight": np.ones((5, 3)), "labels": [0, 1]}
    with pytest.raises(ValueError, match=f"^linear_cross_entropy: {match}"):
        jt.linear_cross_entropy(**valid | change)
