"""Several JAX processes on this machine."""

import ipaddress
import os
import socket
import subprocess
import sys

import pytest


def free_address():
    # JAX's CPU collectives listen on the host name's address, and take no other.
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("the host name must resolve to a loopback address")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_together(*commands, devices):
    """Run Python with each list of arguments, on that many CPU devices. Returns the outputs."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen([sys.executable, *map(str, command)], env=environment, **pipes)
        for command in commands
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(commands), "\n".join(outputs)
    return outputs
