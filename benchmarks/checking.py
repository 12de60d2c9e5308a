"""What ``checked`` costs on a training step, on valid input, beside ``checkify``.

``checkify``'s index checks fail on a scatter with batch axes, which the demo's step has. So a
second step, with no jtensor call, trains only the demo's embedding, feed-forward layers and head.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import transformer
from jax.experimental import checkify
from tables import table, times
from text_data import as_sequences, epochs, load_paragraphs
from timing import race
from train_text import ROWS, STEPS

import jtensor as jt

Step = Callable[..., Any]
STATE = (0, 1)
CHECKIFY = "`checkify`, index and NaN checks"


def _checkified(step: Step) -> Step:
    compiled = jax.jit(checkify.checkify(step, checkify.index_checks | checkify.nan_checks))

    def call(*arguments: Any) -> Any:
        error, results = compiled(*arguments)
        error.throw()
        return results

    return call


# Each way to compile the step, and the way that it is compared with.
WAYS: dict[str, tuple[Callable[[Step], Step], str]] = {
    "`jit`": (jax.jit, "`jit`"),
    "`jit` again (control)": (lambda step: jax.jit(lambda *arguments: step(*arguments)), "`jit`"),
    "`checked`": (jt.checked, "`jit`"),
    "`checked`, strict": (jt.checked(strict=True), "`jit`"),
    CHECKIFY: (_checkified, "`jit`"),
    "`jit`, donating": (lambda step: jax.jit(step, donate_argnums=STATE), "`jit`, donating"),
    "`checked`, donating": (jt.checked(donate_argnums=STATE), "`jit`, donating"),
}


def _plain_step(optimizer: optax.GradientTransformation) -> Step:
    def loss(params: transformer.Params, tokens: jax.Array) -> jax.Array:
        x = params["bytes"][tokens[:-1]]
        for layer in params["layers"]:
            x += jax.nn.relu(x @ layer["up"]) @ layer["down"]
        return -jax.nn.log_softmax(x @ params["head"].T)[jnp.arange(len(x)), tokens[1:]].mean()

    def step(params: transformer.Params, state: Any, batch: jt.Batch) -> Any:
        value, gradients = jax.value_and_grad(loss)(params, batch.data.ravel())
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    return step


def _seconds_a_step(make_step: Callable[..., Step], ways: list[str]) -> dict[str, float]:
    sequences = as_sequences(load_paragraphs(None), transformer.LENGTH)
    batch = next(jt.pack_batches(epochs(sequences), transformer.LENGTH, rows=ROWS))
    optimizer = transformer.make_optimizer(STEPS)

    def training(way: str) -> Callable[[], jax.Array]:
        step = WAYS[way][0](make_step(optimizer))
        params = transformer.init(jax.random.key(0))
        state = [params, optimizer.init(params)]

        def advance() -> jax.Array:
            *state[:], loss = jax.block_until_ready(step(*state, batch))
            return loss

        return advance

    runs = {way: training(way) for way in ways}
    losses = [[run(), run()] for run in runs.values()]
    np.testing.assert_allclose(losses, [losses[0]] * len(ways), rtol=1e-4)
    return race(runs, 61)


def measure() -> dict[str, Any]:
    others = [way for way in WAYS if way != CHECKIFY]
    return {
        "demo": _seconds_a_step(transformer.make_train_step, others),
        "plain": _seconds_a_step(_plain_step, list(WAYS)),
    }


def tables(results: dict[str, Any]) -> str:
    def ratio(seconds: dict[str, float], way: str) -> str:
        return times(seconds[way] / seconds[WAYS[way][1]]) if way in seconds else "cannot trace it"

    steps = {"The demo's step": results["demo"], "A step in plain JAX": results["plain"]}
    header = [f"{name} ({seconds['`jit`'] * 1e3:.1f} ms)" for name, seconds in steps.items()]
    compared = [way for way, (_, plain) in WAYS.items() if way != plain]
    rows = [[way, *(ratio(seconds, way) for seconds in steps.values())] for way in compared]
    return table(["Time over plain `jit`", *header], rows)


if __name__ == "__main__":
    print(tables(measure()))
