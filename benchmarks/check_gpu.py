"""Judge jtensor on a real GPU: run its quick tests, then time it beside cuDNN and PyTorch.

It needs no network, and takes under eight minutes. The exit status is 1 if a test fails, if one of
jtensor's calls fails or gives a wrong result, or if the time runs out.
"""

import argparse
import contextlib
import faulthandler
import functools
import importlib.util
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tables import TIMES, table, times
from timing import race

import jtensor as jt

TESTS = ["tests/rules/test_functions.py", "tests/attention", "tests/losses", "tests/hopper"]
# The tests are stopped after the first of these times, and no workload starts after the second.
TEST_SECONDS, SECONDS = 260, 420
COLUMNS = ["hopper", "auto", "JAX", "PyTorch"]
OURS = COLUMNS[:2]
# Of a result's norm. Rounding to bfloat16 gives about a tenth of this.
TOLERANCE = 0.06

Call = Callable[[], Any]
Contenders = dict[str, Callable[[], Call]]
"""By column, a function that prepares the call to time."""


class Sizes(NamedTuple):
    rows: int
    length: int
    heads: int
    width: int
    classes: int
    layers: int


FULL = Sizes(rows=8, length=8192, heads=16, width=128, classes=32_000, layers=2)
TINY = Sizes(rows=1, length=48, heads=1, width=64, classes=20, layers=1)


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def run_tests(paths: list[str], limit: float) -> str | None:
    """What went wrong, if anything. Compiling takes most of the time, so they run side by side."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", *paths]
    command += ["-m", "(not slow or hopper) and not gpu_compiler and not frameworks"]
    if on_gpu():
        command += ["-n", str(min(os.cpu_count() or 1, 12))]
    flags = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"
    environment = os.environ | {"XLA_FLAGS": flags, "ALL_HOPPER_TESTS": "1"}
    folder = Path(__file__).resolve().parents[1]
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as tests:
        try:
            return f"pytest ended with status {tests.returncode}" if tests.wait(limit) else None
        except subprocess.TimeoutExpired:
            return f"the tests did not end within {limit:.0f} s"
        finally:
            if tests.poll() is None:
                os.killpg(tests.pid, signal.SIGKILL)  # With pytest's workers.


def normal(seed: int, *shape: int, std: float = 1.0) -> jax.Array:
    return std * jax.random.normal(jax.random.key(seed), shape, jnp.bfloat16)


def packed_rows(rows: int, length: int) -> np.ndarray:
    """Ids of sequences with log-normal lengths, of about a sixteenth of a row."""
    lengths = np.random.default_rng(0).lognormal(np.log(length / 16) - 0.32, 0.8, (rows, length))
    ends = np.ceil(lengths).cumsum(1)
    return np.int32([1 + row.searchsorted(np.arange(length), "right") for row in ends])


def jax_attention(q: Any, k: Any, v: Any, segments: Any) -> jax.Array:
    """cuDNN's packed layout is not public in JAX, so packed rows need a mask."""
    mask = None if segments is None else segments[:, None, :, None] == segments[:, None, None]
    return jax.nn.dot_product_attention(
        q, k, v, mask=mask, is_causal=True, implementation="cudnn" if on_gpu() else "xla"
    )


JAX_ATTENTIONS = {
    name: functools.partial(jt.attention, causal=True, implementation=name) for name in OURS
} | {"JAX": jax_attention}


def jax_loss(logits: Any, labels: Any) -> jax.Array:
    logits = logits.astype("float32")
    chosen = jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]
    return (jax.nn.logsumexp(logits, 1) - chosen).mean()


def torch_attention(segments: np.ndarray | None) -> Callable[..., Any]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel, varlen

    def flash(*qkv: Any) -> Any:
        qkv = tuple(each.transpose(1, 2) for each in qkv)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            output = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
        return output.transpose(1, 2)

    if segments is None:
        return flash
    lengths = [len(list(run)) for row in segments.tolist() for _, run in itertools.groupby(row)]
    starts, longest = to_torch(np.int32([0, *itertools.accumulate(lengths)])), max(lengths)

    def packed(*qkv: Any) -> Any:
        flat = [each.flatten(0, 1) for each in qkv]
        if on_gpu():
            output = varlen.varlen_attn(
                *flat, starts, starts, longest, longest, window_size=(-1, 0)
            )
        else:  # That kernel is for CUDA only.
            pieces = zip(*(each[None].split(lengths, 1) for each in flat), strict=True)
            output = torch.cat([flash(*piece) for piece in pieces], 1)
        return output.reshape(qkv[0].shape)

    return packed


def torch_loss(logits: Any, labels: Any) -> Any:
    from torch.nn import functional

    return functional.cross_entropy(logits.float(), labels.long())


def with_head(loss: Callable[..., Any]) -> Callable[..., Any]:
    return lambda hidden, head, labels: loss(hidden @ head.T, labels)


def to_torch(array: Any) -> Any:
    import torch

    if isinstance(array, jax.Array):
        return torch.from_dlpack(array)
    return torch.tensor(array, device="cuda" if on_gpu() else "cpu")


def jax_gradients(loss: Callable[..., Any], floats: list[jax.Array], *others: Any) -> Call:
    arguments = jax.device_put((floats, *others))
    return functools.partial(jax.jit(jax.grad(loss)).lower(*arguments).compile(), *arguments)


def torch_gradients(loss: Callable[..., Any], floats: list[jax.Array], *others: Any) -> Call:
    import torch

    tensors = [to_torch(each).requires_grad_() for each in floats]
    others = tuple(map(to_torch, others))

    def call() -> Any:
        gradients = torch.autograd.grad(loss(tensors, *others), tensors)
        if on_gpu():
            torch.cuda.synchronize()
        return gradients

    return call


def attention(sizes: Sizes, segments: np.ndarray | None) -> Contenders:
    *qkv, weights = (normal(seed, *sizes[:4]) for seed in range(4))

    def in_jax(name: str) -> Call:
        def loss(qkv: Any, weights: Any, segments: Any) -> Any:
            return (JAX_ATTENTIONS[name](*qkv, segments) * weights).sum()

        return jax_gradients(loss, qkv, weights, segments)

    def in_torch() -> Call:
        attend = torch_attention(segments)
        return torch_gradients(lambda qkv, weights: (attend(*qkv) * weights).sum(), qkv, weights)

    return {name: functools.partial(in_jax, name) for name in JAX_ATTENTIONS} | {
        "PyTorch": in_torch
    }


def labels_for(positions: int, classes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(classes, size=positions, dtype="int32")


def losses(sizes: Sizes, from_logits: bool) -> Contenders:
    positions, width = 2 * sizes.length, sizes.heads * sizes.width
    labels = labels_for(positions, sizes.classes)
    if from_logits:
        floats, ours = [normal(0, positions, sizes.classes)], jt.cross_entropy
    else:
        floats = [normal(0, positions, width), normal(1, sizes.classes, width, std=width**-0.5)]
        ours = jt.linear_cross_entropy

    def contender(gradients: Callable[..., Call], loss: Callable[..., Any]) -> Callable[[], Call]:
        return lambda: gradients(lambda floats, labels: loss(*floats, labels), floats, labels)

    in_jax, in_torch = (each if from_logits else with_head(each) for each in (jax_loss, torch_loss))
    return {
        "auto": contender(jax_gradients, ours),
        "JAX": contender(jax_gradients, in_jax),
        "PyTorch": contender(torch_gradients, in_torch),
    }


def step(sizes: Sizes) -> Contenders:
    """The gradients of a transformer on packed rows, written once for JAX and PyTorch."""
    rows, width = max(sizes.rows // 4, 1), sizes.heads * sizes.width
    segments = packed_rows(rows, sizes.length)
    layer = [(width, width)] * 4 + [(4 * width, width), (width, 4 * width)]
    shapes = [(sizes.classes, width), *layer * sizes.layers]
    weights = [normal(seed, *shape, std=shape[1] ** -0.5 / 2) for seed, shape in enumerate(shapes)]
    inputs = normal(len(shapes), segments.size, width), labels_for(segments.size, sizes.classes)

    def model(attend: Any, linear_loss: Any, weights: Any, x: Any, labels: Any) -> Any:
        def norm(x: Any) -> Any:
            return x * ((x * x).mean(-1)[:, None] + 1e-6) ** -0.5

        for start in range(1, len(weights), 6):
            *to_qkv, out, up, down = weights[start : start + 6]
            qkv = [(norm(x) @ each.T).reshape(rows, *sizes[1:4]) for each in to_qkv]
            x = x + attend(*qkv).reshape(x.shape) @ out.T
            hidden = norm(x) @ up.T
            x = x + (hidden * hidden) @ down.T
        return linear_loss(norm(x), weights[0], labels)

    def in_jax(name: str) -> Call:
        def loss(weights: Any, segments: Any, *inputs: Any) -> Any:
            linear_loss = jt.linear_cross_entropy if name in OURS else with_head(jax_loss)
            attend = functools.partial(JAX_ATTENTIONS[name], segments=segments)
            return model(attend, linear_loss, weights, *inputs)

        return jax_gradients(loss, weights, segments, *inputs)

    def in_torch() -> Call:
        loss = functools.partial(model, torch_attention(segments), with_head(torch_loss))
        return torch_gradients(loss, weights, *inputs)

    return {name: functools.partial(in_jax, name) for name in JAX_ATTENTIONS} | {
        "PyTorch": in_torch
    }


def workloads(sizes: Sizes) -> dict[str, Callable[[], Contenders]]:
    packed = packed_rows(sizes.rows, sizes.length)
    one_long = np.concatenate([np.ones_like(packed[:1]), packed[1:]])
    return {
        "Attention, packed rows": lambda: attention(sizes, packed),
        "Attention, one sequence in each row": lambda: attention(sizes, None),
        "Training step, packed rows": lambda: step(sizes),
        "Attention, packed rows and one long sequence": lambda: attention(sizes, one_long),
        "Linear loss": lambda: losses(sizes, from_logits=False),
        "Loss from logits": lambda: losses(sizes, from_logits=True),
    }


def error_against(results: Any, expected: Any) -> float:
    """The largest relative error among the results."""

    def relative(got: Any, wanted: Any) -> float:
        got, wanted = (
            (x if isinstance(x, jax.Array) else jnp.from_dlpack(x.contiguous())).astype("float32")
            for x in (got, wanted)
        )
        return float(jnp.linalg.norm((got - wanted).ravel()) / jnp.linalg.norm(wanted.ravel()))

    return float(np.max([relative(*pair) for pair in zip(results, expected, strict=True)]))


def judge(contenders: Contenders, rounds: int) -> tuple[dict[str, float], dict[str, str]]:
    """Seconds for the contenders that agree with "auto", and what is wrong with the others."""
    calls, faults, expected = {}, {}, None
    for name in sorted(contenders, key=lambda name: name != "auto"):
        try:
            call = contenders[name]()
            results = call()
            expected = results if expected is None else expected
            error = error_against(results, expected)
        except Exception as failure:  # One failure must not waste the time on a rented card.
            faults[name] = f"{type(failure).__name__}: {failure}".splitlines()[0]
            continue
        if error <= TOLERANCE:
            calls[name] = call
        else:
            faults[name] = f"wrong result, with a relative error of {error:.2g}"
    return race(calls, rounds), faults


def cells(seconds: dict[str, float], faults: dict[str, str]) -> list[str]:
    ours, others = (
        [seconds[name] for name in names if name in seconds] for names in (OURS, COLUMNS[2:])
    )
    taken = [
        f"{seconds[name] * 1e3:,.2f} ms" if name in seconds else "no result" * (name in faults)
        for name in COLUMNS
    ]
    return [*taken, times(min(others) / min(ours)) if ours and others else ""]


def can_run_hopper() -> bool:
    if on_gpu():
        return jax.devices()[0].compute_capability == "9.0" and jax.__version_info__ >= (0, 11, 2)
    return jax.__version_info__ >= (0, 12, 2)


def interpreted_on_cpu() -> Any:
    if on_gpu() or not can_run_hopper():
        return contextlib.nullcontext()
    from jax.experimental.pallas import mosaic_gpu as plgpu

    return plgpu.force_gpu_interpret_mode()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny sizes, which need no GPU")
    parser.add_argument("--tests", nargs="*", default=TESTS, help="which to run; give none to skip")
    options = parser.parse_args(arguments)
    deadline, sizes = time.monotonic() + SECONDS, TINY if options.tiny else FULL
    # The tests' processes and PyTorch share the card's memory with this process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not (on_gpu() or options.tiny):
        parser.error(f"JAX finds no GPU in {sys.executable}; install jax[cuda13], or pass --tiny")
    needed = ["pytest", "xdist", "hypothesis"] if options.tests else []
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        parser.error(f"{sys.executable} lacks {', '.join(missing)}; install jtensor[test]")

    failures, notes, rows = [], [], []
    if options.tests and (fault := run_tests(options.tests, TEST_SECONDS)):
        failures.append(f"Tests: {fault}")
    for name, make in workloads(sizes).items():
        if time.monotonic() > deadline:
            failures.append(f"{name}: the time ran out")
            continue
        with interpreted_on_cpu():
            seconds, faults = judge(make(), rounds=1 if options.tiny else 5)
        rows.append([name, *cells(seconds, faults)])
        print(*rows[-1], sep=" | ", file=sys.stderr)
        for column, fault in faults.items():
            is_ours = column == "auto" or (column == "hopper" and can_run_hopper())
            (failures if is_ours else notes).append(f"{name}, {column}: {fault}")

    print(
        f"\n{jax.devices()[0].device_kind}, JAX {jax.__version__}, bfloat16, forward and backward."
    )
    print(f"Attention is causal, on {sizes.rows}{TIMES}{sizes.length:,} tokens with", end=" ")
    print(f"{sizes.heads} heads of {sizes.width}. The losses have {sizes.classes:,} classes.\n")
    peers = ["JAX with cuDNN" if on_gpu() else "JAX", "PyTorch with flash attention"]
    header = ["Workload", *(f'jtensor "{each}"' for each in OURS), *peers, "Lead over the best"]
    print(table(header, rows), "", *notes, *(f"FAILED {each}" for each in failures), sep="\n")
    if not failures:
        print("Passed." if options.tests else "The results agree. No tests were run.")
    return int(bool(failures))


if __name__ == "__main__":
    # A kernel that hangs cannot be interrupted. This shows where, and ends the process.
    faulthandler.dump_traceback_later(SECONDS + 50, exit=True)
    sys.exit(main())
