"""Run by test_placement.py, as each of two processes with two CPU devices."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jtensor as jt


def assert_holds(array, wanted):
    assert not array.is_fully_addressable
    for shard in array.addressable_shards:
        np.testing.assert_allclose(shard.data, np.asarray(wanted)[shard.index], atol=1e-6)


def check(axis_type):
    mesh = jax.sharding.Mesh(jax.devices(), ("d",), axis_types=(axis_type,))
    sharding, own = NamedSharding(mesh, PartitionSpec("d")), jax.local_devices()[1]
    key, values = jax.random.key(0), np.array([1, np.nan, 3, 4], "float32")
    creators = [
        lambda device: jt.zeros(4, device=device),
        lambda device: jt.full(4, np.nan, device=device),
        lambda device: jt.arange(4, device=device),
        lambda device: jt.rand(key, 4, device=device),
        lambda device: jt.randn(np.array([0, 1], "uint32"), 4, device=device),
        lambda device: jt.from_data(values, device=device),
        lambda device: jt.from_data(jnp.asarray(values), device=device),
    ]
    for create in creators:
        assert_holds(create(sharding), create(None))
        assert_holds(jax.jit(lambda create=create: create(sharding))(), create(None))
    assert_holds(jt.rand(jax.device_put(key, own), 4, device=sharding), jt.rand(key, 4))
    assert_holds(jt.to_device(jax.device_put(values, own), sharding), values)
    assert jt.device_of(jt.zeros(2, device=str(own))) == own
    assert jt.device_of(jt.zeros(2, device="cpu:1")) == own

    # Only the second process holds the bad value, and both must raise.
    wide = jt.from_data([1, 2, 3, 300], device=sharding)
    for call in (lambda x: jt.astype(x, "int8"), jt.checked(lambda x: jt.astype(x, "int8"))):
        with pytest.raises(ValueError, match="got 300"):
            call(wide)
    with pytest.raises(FloatingPointError, match="sqrt"):
        jt.checked(lambda x: jnp.sqrt(9.0 - x), strict=True)(wide)


if __name__ == "__main__":
    address, process = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    # Creation must not make the processes compare their arguments.
    multihost_utils.assert_equal = multihost_utils.process_allgather = None
    check(AxisType.Auto)
    check(AxisType.Explicit)
