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


# What compiles the step, and the name of the one that it is compared with.
COMPILERS: dict[str, tuple[Callable[[Step], Step], str]] = {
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


def _seconds_a_step(make_step: Callable[..., Step], names: list[str]) -> dict[str, float]:
    sequences = as_sequences(load_paragraphs(None), transformer.LENGTH)
    batch = next(jt.pack_batches(epochs(sequences), transformer.LENGTH, rows=ROWS))
    optimizer = transformer.make_optimizer(STEPS)

    def training(name: str) -> Callable[[], jax.Array]:
        step = COMPILERS[name][0](make_step(optimizer))
        params = transformer.init(jax.random.key(0))
        state = [params, optimizer.init(params)]

        def advance() -> jax.Array:
            *state[:], loss = jax.block_until_ready(step(*state, batch))
            return loss

        return advance

    runs = {name: training(name) for name in names}
    losses = [[run(), run()] for run in runs.values()]
    np.testing.assert_allclose(losses, [losses[0]] * len(names), rtol=1e-4)
    return race(runs, 21, pause=0)  # They all use one pool of threads.


def measure() -> dict[str, Any]:
    others = [name for name in COMPILERS if name != CHECKIFY]
    return {
        "demo": _seconds_a_step(transformer.make_train_step, others),
        "plain": _seconds_a_step(_plain_step, list(COMPILERS)),
    }


def tables(results: dict[str, Any]) -> str:
    def ratio(seconds: dict[str, float], name: str) -> str:
        _, plain = COMPILERS[name]
        return times(seconds[name] / seconds[plain]) if name in seconds else "cannot trace it"

    steps = {"The demo's step": results["demo"], "A step in plain JAX": results["plain"]}
    header = [f"{name} ({seconds['`jit`'] * 1e3:.1f} ms)" for name, seconds in steps.items()]
    compared = [name for name, (_, plain) in COMPILERS.items() if name != plain]
    rows = [[name, *(ratio(seconds, name) for seconds in steps.values())] for name in compared]
    method = (
        f"One training step on a valid row of {transformer.LENGTH:,} bytes, at a width of "
        f"{transformer.WIDTH} with {transformer.LAYERS} layers. The step in plain JAX has no "
        "attention. A donating step is compared with a donating `jit`, and lower is better."
    )
    return f"{method}\n\n" + table(["Time over plain `jit`", *header], rows)


if __name__ == "__main__":
    print(tables(measure()))
