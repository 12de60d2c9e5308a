"""`map_tokens` and the cross-entropies, against dense JAX with Optax and against PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from comparing import (
    OURS,
    Row,
    compare,
    compare_programs,
    compile_each,
    gains,
    rows_table,
    summary_table,
)
from tables import TIMES, times
from timing import race
from workers import Peer
from workloads import WIDTH, labels_for, normal, plain_cross_entropy, plain_linear_loss

import jtensor as jt

POSITIONS, CLASSES = 4096, 32_000
DENSE = "dense JAX"
SHARES = {"all counted": 1.0, "40% counted": 0.4}


def _operands(positions: int = POSITIONS, classes: int = CLASSES) -> tuple[Any, Any]:
    """A student's and a teacher's hidden states and head."""
    return tuple(
        (normal(positions, WIDTH, seed=seed), normal(classes, WIDTH, seed=seed, std=0.05))
        for seed in range(2)
    )


def _labels(share: float, positions: int = POSITIONS, classes: int = CLASSES) -> np.ndarray:
    return labels_for(np.ones(positions), classes, share)


def _ours(term: str, student: Any, teacher: Any, labels: jax.Array) -> jax.Array:
    def with_entropy(hidden: jax.Array, label: jax.Array) -> jax.Array:
        log_q = jt.log_softmax(student[1] @ hidden)
        return 0.1 * jnp.sum(jnp.exp(log_q) * log_q) - log_q[label]

    def from_teacher(hidden: jax.Array, teacher_hidden: jax.Array) -> jax.Array:
        log_p = jt.log_softmax(teacher[1] @ teacher_hidden)
        return jnp.sum(jnp.exp(log_p) * (log_p - jt.log_softmax(student[1] @ hidden)))

    fn, second = (with_entropy, labels) if term == "Entropy" else (from_teacher, teacher[0])
    return jt.map_tokens(fn, student[0], second, where=labels >= 0, reduction="mean")


def _dense(term: str, student: Any, teacher: Any, labels: jax.Array) -> jax.Array:
    log_q = jax.nn.log_softmax(student[0] @ student[1].T)
    if term == "Entropy":
        of_label = jnp.take_along_axis(log_q, labels[:, None], 1, mode="clip")[:, 0]
        losses = 0.1 * (jnp.exp(log_q) * log_q).sum(1) - of_label
    else:
        log_p = jax.nn.log_softmax(teacher[0] @ teacher[1].T)
        losses = (jnp.exp(log_p) * (log_p - log_q)).sum(1)
    return losses.mean(where=labels >= 0)


def _pytorch(term: str, student: Any, teacher: Any, labels: np.ndarray) -> Callable[[], Any]:
    import torch

    hidden, head = (torch.tensor(each, requires_grad=True) for each in student)
    teacher_hidden, teacher_head, targets = map(torch.tensor, (*teacher, labels.astype("int64")))

    def call() -> Any:
        counted = targets >= 0
        log_q = (hidden[counted] @ head.T).log_softmax(1)
        if term == "Entropy":
            loss = 0.1 * (log_q.exp() * log_q).sum(1).mean()
            loss += torch.nn.functional.nll_loss(log_q, targets[counted])
        else:
            log_p = (teacher_hidden[counted] @ teacher_head.T).log_softmax(1)
            loss = torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
        return loss.detach(), torch.autograd.grad(loss, (hidden, head))

    return call


def _gradients(term: str) -> dict[str, Callable[..., Any]]:
    forms = {OURS: _ours, DENSE: _dense}
    return {name: jax.value_and_grad(functools.partial(f, term)) for name, f in forms.items()}


def any_losses(with_pytorch: bool = True, rounds: int = 2) -> dict[str, Row]:
    rows, operands = {}, _operands()
    for term in ("Entropy", "Teacher"):
        programs = compile_each(_gradients(term), (*operands, _labels(1.0)))
        for name, share in SHARES.items():
            arguments = *operands, _labels(share)
            peers = {"PyTorch": Peer("torch", _pytorch, term, *arguments)} if with_pytorch else {}
            rows[f"{term}, {name}"] = compare_programs(programs, arguments, peers, rounds)
    return rows


def linear_losses() -> dict[str, Row]:
    rows, forms = {}, {OURS: jt.linear_cross_entropy, DENSE: plain_linear_loss}
    steps = {name: jax.value_and_grad(form, (0, 1)) for name, form in forms.items()}
    for dtype, tolerance in {"float32": 2e-3, "bfloat16": 0.1}.items():
        floats = [each.astype(jnp.dtype(dtype)) for each in _operands()[0]]
        programs = compile_each(steps, (*floats, _labels(1.0)))
        for name, share in SHARES.items():
            arguments = *floats, _labels(share)
            rows[f"{dtype}, {name}"] = compare_programs(programs, arguments, None, 2, tolerance)
    rows["float32, forward only"] = compare(forms, (*_operands()[0], _labels(1.0)), rounds=2)
    return rows


def from_logits() -> dict[str, Row]:
    forms = {OURS: jt.cross_entropy, DENSE: plain_cross_entropy}
    steps = {name: jax.value_and_grad(form) for name, form in forms.items()}
    cases = [(1024, CLASSES, "float32"), (1024, CLASSES, "bfloat16"), (16_384, 256, "float32")]
    return {
        f"{positions:,}{TIMES}{classes:,}, {dtype}": compare(
            steps,
            (normal(positions, classes).astype(jnp.dtype(dtype)), _labels(1, positions, classes)),
            tolerance=0.01,
        )
        for positions, classes, dtype in cases
    }


def wide_mlp() -> Row:
    def mlp(up: jax.Array, down: jax.Array, x: jax.Array) -> jax.Array:
        return jax.nn.gelu(x @ up) @ down

    def ours(up: jax.Array, down: jax.Array, x: jax.Array, real: jax.Array) -> jax.Array:
        return jnp.square(jt.map_tokens(functools.partial(mlp, up, down), x, where=real)).sum()

    def dense(up: jax.Array, down: jax.Array, x: jax.Array, real: jax.Array) -> jax.Array:
        return jnp.square(jnp.where(real[..., None], mlp(up, down, x), 0)).sum()

    weights = normal(WIDTH, 8192, std=0.05), normal(8192, WIDTH, std=0.01)
    real = np.arange(512) < np.linspace(0, 512, 8)[:, None]
    steps = {n: jax.value_and_grad(f, (0, 1, 2)) for n, f in {OURS: ours, DENSE: dense}.items()}
    return compare(steps, (*weights, normal(8, 512, WIDTH), real), rounds=3)


def eager_calls() -> dict[str, dict[str, float]]:
    """Seconds for the value and gradient with a teacher, outside ``jit``."""
    results = {}
    for positions, classes in [(1024, CLASSES), (64, 1000)]:
        arguments = jax.device_put(
            (*_operands(positions, classes), _labels(0.4, positions, classes))
        )
        calls = {n: functools.partial(f, *arguments) for n, f in _gradients("Teacher").items()}
        results[f"{positions:,} positions and {classes:,} classes"] = race(calls, 3)
    return results


def growth() -> dict[str, float]:
    """The entropy loss on ten times the positions."""
    rows = []
    for positions in (POSITIONS, 10 * POSITIONS):
        arguments = *_operands(positions), _labels(0.4, positions)
        rows.append(compare({OURS: _gradients("Entropy")[OURS]}, arguments, rounds=1))
    return {each: rows[1][each][OURS] / rows[0][each][OURS] for each in ("seconds", "bytes")}


def measure() -> dict[str, Any]:
    parts = any_losses, linear_losses, from_logits, wide_mlp, eager_calls, growth
    return {part.__name__: part() for part in parts}


def measure_on_oldest() -> dict[str, Any]:
    return {
        "any_losses": any_losses(with_pytorch=False, rounds=1),
        "linear_losses": linear_losses(),
    }


def tables(results: dict[str, Any]) -> str:
    mapped, linear = results["any_losses"], results["linear_losses"]
    sizes = f"{POSITIONS:,} positions of width {WIDTH} and {CLASSES:,} classes"
    summary = {
        "`map_tokens`, the four cases below: time, over dense JAX": gains(mapped, DENSE),
        "The same: time, over PyTorch on the selected positions": gains(mapped, "PyTorch"),
        "The same: temporary memory, over dense JAX": gains(mapped, DENSE, "bytes"),
        "`linear_cross_entropy`, the five cases below: time, over dense JAX": gains(linear, DENSE),
    }
    parts = [
        f"Each case is a loss and its gradients for the hidden states and the head, at {sizes}.",
        summary_table("Times better; above 1 jtensor wins", summary),
        "In float32, `map_tokens` computes a cross-entropy with an entropy term, or the KL "
        "divergence from a frozen teacher of the same size. PyTorch runs eagerly.",
        rows_table("`map_tokens`", mapped),
        "At the same sizes, dense JAX here is a product followed by Optax's cross-entropy.",
        rows_table("`linear_cross_entropy`", linear),
    ]
    if "growth" not in results:
        return "\n\n".join(parts)
    grown, mlp = results["growth"], {"Half-padded batch": results["wide_mlp"]}
    eager = [
        f"{each[OURS] * 1e3:,.0f} ms against {each[DENSE] * 1e3:,.0f} ms at {name}"
        for name, each in results["eager_calls"].items()
    ]
    parts += [
        f"This is the loss and gradient for logits of positions {TIMES} classes, against Optax.",
        rows_table("`cross_entropy`", results["from_logits"]),
        f'This is an MLP of width {WIDTH} with 8,192 hidden units under `reduction="none"`, and '
        "all its gradients, on 8 rows of 512.",
        rows_table("`map_tokens`", mlp),
        "Called again and again outside `jit` with 40% counted, the teacher's loss and gradients "
        f"take, against eager dense JAX, {', and '.join(eager)}.",
        f"On ten times the positions, the entropy loss takes {times(grown['seconds'])} the time "
        f"and {times(grown['bytes'])} the temporary memory.",
    ]
    return "\n\n".join(parts)
