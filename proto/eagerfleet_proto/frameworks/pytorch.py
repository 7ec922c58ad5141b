"""What torchrun gives to the processes that it starts, and what it reads if it is the command itself."""

from eagerfleet_proto.frameworks.ranks import Rank, common_variables
from eagerfleet_proto.rpc import join_address


def variables(rank: Rank) -> dict[str, str]:
    """Those of one process."""
    values = common_variables(rank) | {
        "GROUP_RANK": rank.task_number,
        "GROUP_WORLD_SIZE": rank.task_count,
        "NODE_RANK": rank.task_number,
        "ROLE_NAME": "default",
        "ROLE_RANK": rank.number,
        "ROLE_WORLD_SIZE": rank.count,
        "TORCHELASTIC_RESTART_COUNT": rank.restarts,
        "TORCHELASTIC_RUN_ID": rank.run_id,
        "PET_MASTER_ADDR": rank.host,
        "PET_MASTER_PORT": rank.port,
        "PET_NNODES": rank.task_count,
        "PET_NODE_RANK": rank.task_number,
    }
    return {name: str(value) for name, value in values.items()}


def awaited(given: dict[str, str]) -> str:
    """A rank that calls before rank 0 listens waits half a second or more for its next try."""
    return "" if given["RANK"] == "0" else join_address(given["MASTER_ADDR"], int(given["MASTER_PORT"]))
