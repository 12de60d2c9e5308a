"""Train the demo's transformer data-parallel, over all the devices of one or more processes.

Start each process with the same coordinator and count, and its own id:

    python train_distributed.py --coordinator 127.0.0.1:7654 --processes 2 --process-id 0
    python train_distributed.py --coordinator 127.0.0.1:7654 --processes 2 --process-id 1
"""

import argparse

import jax
import numpy as np
import transformer
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from text_data import as_sequences, load_paragraphs
from transformer import LENGTH

import jtensor as jt


def own_rows(sequences: list[np.ndarray], by_row: NamedSharding) -> jt.Batch:
    """The global batch of these sequences, of which this process builds only its share."""
    share = len(sequences) // jax.process_count()
    first = jax.process_index() * share
    # Ids repeat between processes, which is harmless: the model compares them within a row.
    local = jt.pad_stack(sequences[first : first + share], length=LENGTH, device="cpu")
    return jax.make_array_from_process_local_data(by_row, jax.device_get(local))


def train(steps: int, rows: int) -> None:
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    mesh = jax.sharding.Mesh(devices, ("rows",), axis_types=(AxisType.Auto,))
    by_row = NamedSharding(mesh, PartitionSpec("rows"))
    everywhere = NamedSharding(mesh, PartitionSpec())

    optimizer = transformer.make_optimizer(steps)
    params = jax.jit(transformer.init, out_shardings=everywhere)(jax.random.PRNGKey(0))
    state = jax.jit(optimizer.init, out_shardings=everywhere)(params)
    train_step = jt.checked(transformer.make_train_step(optimizer), out_shardings=everywhere)

    sequences = as_sequences(load_paragraphs(None), LENGTH)
    rng = np.random.default_rng(0)  # The same in every process, so they agree on each batch.
    for step in range(steps):
        chosen = [sequences[index] for index in rng.integers(len(sequences), size=rows)]
        params, state, loss = train_step(params, state, own_rows(chosen, by_row))
        if jax.process_index() == 0:
            print(f"step {step} loss {loss.item():.6f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rows", type=int, default=16, help="rows of the global batch")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.rows) < 1:
        parser.error("--steps and --rows must be at least 1")
    if not 0 <= arguments.process_id < arguments.processes:
        parser.error("--process-id must be from 0 to one less than --processes")
    if arguments.coordinator:
        jax.distributed.initialize(
            arguments.coordinator,
            arguments.processes,
            arguments.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=arguments.coordinator,
        )
    elif arguments.processes > 1:
        parser.error("several processes need --coordinator")
    if arguments.rows % jax.device_count():
        parser.error(f"--rows must be a multiple of the {jax.device_count()} devices")
    train(arguments.steps, arguments.rows)


if __name__ == "__main__":
    main()
