"""The first three derivatives against PyTorch's, at zeros, ties, bounds and infinities.

Where PyTorch's value is NaN, or its chain rule ends in NaN, there is nothing to agree with.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf

import jtensor as jt

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("x32")]
POINTS = [[0, 1], [1, 1], [0, 0], [-1, 2], [2, 0], [2, 3], [inf, 1], [-inf, 1], [2, inf], [2, -inf]]
UNARY = "neg abs exp log log1p sqrt rsqrt sin cos tanh erf"


def calls(torch):
    """Each function of a pair of numbers, in jtensor and in PyTorch."""

    def both(call, ours, theirs=None):
        return (
            lambda x: call(getattr(jt, ours), x),
            lambda x: call(getattr(torch, theirs or ours), x),
        )

    def first(f, x):
        return f(x[0])

    def on_axis(f, x):
        return f(x, 0).reshape(-1)[0]

    table = {name: both(first, name) for name in UNARY.split()}
    table["recip"] = both(first, "recip", "reciprocal")
    for name in ("add", "sub", "mul", "div", "maximum", "minimum"):
        table[name] = both(lambda f, x: f(x[0], x[1]), name)
    for power in (0, 1, 2, 3, -1, 0.5, 2.0, 2.5):
        table[f"x ** {power}"] = both(lambda f, x, p=power: f(x[0], p), "pow")
    for base in (0, 1, 2.0):
        table[f"{base} ** y"] = both(lambda f, x, b=base: f(b, x[1]), "pow")
    table["x ** (y + 0.5)"] = both(lambda f, x: f(x[0] + 1, x[1] + 0.5), "pow")
    table["clamp"] = both(lambda f, x: f(x[0], 0, 1), "clamp")
    for name in ("sum", "mean", "logsumexp", "softmax", "log_softmax", "cumsum"):
        table[name] = both(on_axis, name)
    table["max"], table["min"] = both(on_axis, "max", "amax"), both(on_axis, "min", "amin")
    table["var"] = both(lambda f, x: f(x, correction=1), "var")
    table["matmul"] = both(lambda f, x: f(x, x), "matmul")
    table["pool"] = (lambda x: jt.pool(x, [1, 1], 1, how="max")[0], lambda x: x.amax())
    return table


def three_orders(differentiate, function):
    results = [function]
    for _ in range(3):
        results.append(differentiate(results[-1]))
    return results[1:]


@pytest.mark.parametrize("power", [1, 3], ids=["alone", "cubed"])
def test_against_pytorch(torch, power):
    differences, points = [], torch.tensor(POINTS, dtype=torch.float64)
    for name, (ours, theirs) in calls(torch).items():
        orders = three_orders(jax.jacrev, lambda x, f=ours: f(x) ** power)
        found = jax.jit(jax.vmap(lambda x, fs=orders: [f(x) for f in fs]))(jnp.array(POINTS))
        for order, f in enumerate(
            three_orders(torch.func.jacrev, lambda x, f=theirs: f(x) ** power)
        ):
            wanted = torch.func.vmap(f)(points).numpy()
            agrees = np.isnan(wanted) | np.isclose(found[order], wanted, rtol=1e-4, atol=1e-5)
            agrees[[theirs(point).isnan().item() for point in points]] = True
            if power == order + 1 == 3:  # The cube of an infinity multiplies it by a slope of 0.
                agrees[[theirs(point).isinf().item() for point in points]] = True
            differences += [
                (name, order + 1, point, got.tolist(), target.tolist())
                for point, got, target, ok in zip(POINTS, found[order], wanted, agrees, strict=True)
                if not ok.all()
            ]
    assert not differences, "\n".join(map(str, differences))
