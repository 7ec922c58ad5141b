"""What a script passes to `jax.distributed.initialize`, or has that read."""

from eagerfleet_proto.frameworks.ranks import Rank, common_variables


def variables(rank: Rank) -> dict[str, str]:
    """Those of one process."""
    host = f"[{rank.host}]" if ":" in rank.host else rank.host
    values = common_variables(rank) | {
        "JAX_COORDINATOR_ADDRESS": f"{host}:{rank.port}",
        "JAX_NUM_PROCESSES": rank.count,
        "JAX_PROCESS_ID": rank.number,
    }
    # Each would otherwise take all of the task's accelerators.
    if rank.local_count > 1:
        values["JAX_LOCAL_DEVICE_IDS"] = rank.local_number
    return {name: str(value) for name, value in values.items()}
