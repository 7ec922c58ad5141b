"""The variables by which each framework's processes find each other. Pure."""

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.frameworks import jax, pytorch
from eagerfleet_proto.frameworks.ranks import ranks_of
from eagerfleet_proto.tensorflow.serverdef import tf_config

_VARIABLES = {"pytorch": pytorch.variables, "jax": jax.variables}


def variables_of(framework: str, membership: Membership, task: Task, *, is_stable: bool) -> list[dict[str, str]]:
    """Those of each of the task's processes."""
    if framework in _VARIABLES:
        return [_VARIABLES[framework](rank) for rank in ranks_of(membership, task, is_stable=is_stable)]
    return [{"TF_CONFIG": tf_config(membership, task, is_stable=is_stable)}]


def awaited_by(framework: str, variables: dict[str, str]) -> str:
    """The address that had better listen before the process with these variables starts, if there is one."""
    return pytorch.awaited(variables) if framework == "pytorch" else ""
