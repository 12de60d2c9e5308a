"""Train the demo's transformer data-parallel, over all the devices of one or more processes.

Start each process with the same coordinator and count, and its own id:

    python train_distributed.py --coordinator 127.0.0.1:7654 --processes 2 --process-id 0
    python train_distributed.py --coordinator 127.0.0.1:7654 --processes 2 --process-id 1
"""

import argparse
import itertools

import jax
import transformer
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from text_data import as_sequences, epochs, load_paragraphs
from transformer import LENGTH

import jtensor as jt


def own_rows(batch: jt.Batch, by_row: NamedSharding) -> jt.Batch:
    """The global batch, of which this process transfers only its share."""
    share = len(batch.segments) // jax.process_count()
    first = jax.process_index() * share
    local = jax.tree.map(lambda array: array[first : first + share], batch)
    return jax.make_array_from_process_local_data(by_row, local)


def train(steps: int, rows: int) -> None:
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    mesh = jax.sharding.Mesh(devices, ("rows",), axis_types=(AxisType.Auto,))
    by_row = NamedSharding(mesh, PartitionSpec("rows"))
    everywhere = NamedSharding(mesh, PartitionSpec())

    optimizer = transformer.make_optimizer(steps)
    params = jax.jit(transformer.init, out_shardings=everywhere)(jax.random.PRNGKey(0))
    state = jax.jit(optimizer.init, out_shardings=everywhere)(params)
    train_step = jt.checked(
        transformer.make_train_step(optimizer), out_shardings=everywhere, donate_argnums=(0, 1)
    )

    # Every process packs the same batches, so the run does not depend on how many there are.
    sequences = epochs(as_sequences(load_paragraphs(None), LENGTH))
    batches = jt.pack_batches(sequences, LENGTH, rows=rows, device="host")
    for step, batch in enumerate(itertools.islice(batches, steps)):
        params, state, loss = train_step(params, state, own_rows(batch, by_row))
        if jax.process_index() == 0:
            print(f"step {step} loss {loss.item():.6f}", flush=True)


def own_gpus(coordinator: str, processes: int, process_id: int) -> list[int] | None:
    """One GPU each if all the processes are on this machine, and otherwise all of its GPUs."""
    host = coordinator.rpartition(":")[0]
    on_one_machine = host in ("localhost", "[::1]") or host.startswith("127.")
    return [process_id] if on_one_machine and processes > 1 else None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    parser.add_argument(
        "--gpus",
        type=int,
        nargs="+",
        metavar="INDEX",
        help="this process's GPUs; by default one if the coordinator is on loopback, else all",
    )
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rows", type=int, default=8, help="rows of the global batch")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.rows) < 1:
        parser.error("--steps and --rows must be at least 1")
    if not 0 <= arguments.process_id < arguments.processes:
        parser.error("--process-id must be from 0 to one less than --processes")
    if arguments.coordinator:
        cluster = arguments.coordinator, arguments.processes, arguments.process_id
        jax.distributed.initialize(
            *cluster,
            local_device_ids=arguments.gpus or own_gpus(*cluster),
            cluster_detection_method="deactivate",
            coordinator_bind_address=arguments.coordinator,
        )
    elif arguments.processes > 1 or arguments.gpus:
        parser.error("--processes and --gpus need --coordinator")
    if arguments.rows % jax.device_count():
        parser.error(f"--rows must be a multiple of the {jax.device_count()} devices")
    train(arguments.steps, arguments.rows)


if __name__ == "__main__":
    main()
