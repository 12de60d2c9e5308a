"""``pool``."""

import jax
import numpy as np
import pytest
from harness import array, gradient
from outcomes import assert_gives, assert_refused

import jtensor as jt


@pytest.mark.usefixtures("x32")
def test_an_id_above_count_is_refused_by_pool():
    lengths = array([1, 4], "int32")
    assert_refused(ValueError, "got 4", lambda s: jt.pool(array([1, 2]), s, 3), lengths)


@pytest.mark.usefixtures("x32")
def test_a_long_integer_sequence_is_averaged_exactly():
    ids = np.ones((1, 2**20), "int32")
    assert jt.pool(np.full(ids.shape, 201, "uint8"), ids, 1).tolist() == [201]
    assert_gives([0.5], lambda x: jt.pool(x, ids[0, :2], 1), array([10**8 + 1, -(10**8)], "int32"))


@pytest.mark.parametrize("count", [2, 5000], ids=["few sequences", "many"])
def test_accuracy_does_not_fall_with_length(count):
    ids = np.ones(300_000, "int32")
    ids[-count:] = np.arange(1, count + 1)
    values = np.full(ids.shape, 0.1, "float32")
    wanted = np.bincount(ids - 1, values)
    np.testing.assert_allclose(jt.pool(values, ids, count, how="sum"), wanted, rtol=1e-5)
    np.testing.assert_allclose(jt.pool(values * 1e30 * 1e9, ids, count), 1e38, rtol=1e-5)


@pytest.mark.parametrize("row", [[1, np.nan, 2], [3, 1, 3], [-np.inf] * 3])
def test_the_gradient_of_the_largest_is_that_of_max(row):
    x, ids = array([*row, np.nan]), np.array([1, 1, 1, 0])
    wanted = [*gradient(jt.max, x[:3]).tolist(), 0]
    assert sum(wanted) == pytest.approx(1)
    assert gradient(lambda x: jt.pool(x, ids, 2, how="max"), x).tolist() == wanted


def test_scalar_fields_are_carried_through():
    ids = np.array([[1, 1, 2]])
    fields = {"x": array([[1, 3, 5]]), "label": np.array([7, 8, 0])}
    pooled = jt.pool(fields, ids, 2)
    assert (pooled["x"].tolist(), pooled["label"].tolist()) == ([2, 5], [7, 8])
    with pytest.raises(ValueError, match=r"values\['label'\] must have an entry"):
        jt.pool(fields, ids, 4)


def test_a_contrastive_loss_leaves_out_spare_places(torch):
    """The recipe of the guide, against PyTorch on the real pairs alone."""
    rng = np.random.default_rng(0)
    lengths = {"query": (2, 1, 3), "passage": (4, 5, 2)}
    pairs = {k: [rng.normal(size=(n, 4)).astype("float32") for n in lengths[k]] for k in lengths}
    data, segments = jt.pack(pairs, {"query": 6, "passage": 12})

    def loss(weight):
        pooled = jt.pool({key: jt.matmul(data[key], weight) for key in data}, segments, 8)
        is_real = jt.sequence_lengths(segments["query"], 8) > 0
        safe = (jt.where(is_real[:, None], pooled[key], 1.0) for key in lengths)
        query, passage = (x * jt.rsqrt(jt.sum(x * x, -1, keepdims=True)) for x in safe)
        scores = jt.where(is_real[None], jt.matmul(query, passage.T) / 0.1, -np.inf)
        return jt.cross_entropy(scores, jt.arange(8), where=is_real)

    weight = torch.tensor(rng.normal(size=(4, 4)), requires_grad=True)
    means = (torch.tensor(np.float64([each.mean(0) for each in pairs[key]])) for key in lengths)
    query, passage = (torch.nn.functional.normalize(each @ weight) for each in means)
    wanted = torch.nn.functional.cross_entropy(query @ passage.T / 0.1, torch.arange(3))
    wanted.backward()
    found = jax.jit(jax.value_and_grad(loss))(np.float32(weight.tolist()))
    np.testing.assert_allclose(found[0], wanted.item(), rtol=1e-4)
    np.testing.assert_allclose(found[1], weight.grad.numpy(), rtol=1e-3, atol=1e-4)
