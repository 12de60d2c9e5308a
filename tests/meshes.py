"""Meshes of four devices: the accelerator's if it has that many, else simulated CPUs."""

import jax
import pytest
from jax.sharding import AxisType

each_axis_type = pytest.mark.parametrize(
    "axis_type", [AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name
)


def four_devices():
    return (jax.devices() if jax.device_count() >= 4 else jax.devices("cpu"))[:4]


def make_mesh(axis_type, shape=(4,), names=("d",)):
    return jax.make_mesh(shape, names, (axis_type,) * len(shape), devices=four_devices())
