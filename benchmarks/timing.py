"""How everything here is measured: in turns, shuffled, with a pause before each."""

import random
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from workers import Peer

# Long enough for the previous library's worker threads to stop spinning.
PAUSE = 0.03
TURN = 0.006
DUEL = 0.04


def finished(result: Any) -> Any:
    """Wait for a JAX result. Other libraries' CPU results are ready when they return."""
    if hasattr(result, "block_until_ready"):
        return result.block_until_ready()
    if getattr(result, "is_cuda", False):
        import torch

        torch.cuda.synchronize()
    return jax.block_until_ready(result) if isinstance(result, tuple | list) else result


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    if isinstance(call, Peer):
        return call.apply(seconds, repeats)
    start = time.perf_counter()
    for _ in range(repeats):
        finished(call())
    return (time.perf_counter() - start) / repeats


def _turn(call: Callable[[], Any]) -> float:
    """Double the repeats until they fill a turn. The shorter runs warm the caches and threads."""
    if isinstance(call, Peer):
        return call.apply(_turn)
    repeats = 1
    while (taken := seconds(call, repeats)) * repeats < TURN:
        repeats *= 2
    return taken


def race(
    contenders: dict[str, Callable[[], Any]],
    rounds: int = 21,
    pause: float = PAUSE,
    warm_up: bool = True,
) -> dict[str, float]:
    """Seconds a call for each contender: the lower quartile of its turns, as noise only adds."""
    if warm_up:
        for call in contenders.values():
            seconds(call)
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in random.sample(list(contenders), len(contenders)):
            time.sleep(pause)
            turns[name].append(_turn(contenders[name]))
    return {name: float(np.quantile(times, 0.25)) for name, times in turns.items()}


def duel(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[float, float]:
    """Seconds a call for two JAX calls: the least of 5 to 25 alternating turns.

    They share one pool of threads, so they need no pause between turns.
    """
    finished(first()), finished(second())
    turns: list[tuple[float, float]] = []
    while len(turns) < 5 or (len(turns) < 25 and sum(map(sum, turns)) < DUEL):
        turns.append((seconds(first), seconds(second)))
    return min(each for each, _ in turns), min(each for _, each in turns)


def peak_bytes(call: Callable[[], Any]) -> int | None:
    """How far one call raises the process's resident memory. Only Linux can reset the peak."""
    if isinstance(call, Peer):
        return call.apply(peak_bytes)
    reset = Path("/proc/self/clear_refs")
    if not reset.exists():
        return None

    def resident(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        )

    time.sleep(5 * PAUSE)
    reset.write_text("5")
    before = resident("VmRSS")
    finished(call())
    return resident("VmHWM") - before
