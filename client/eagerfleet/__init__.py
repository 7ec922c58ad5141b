"""The eagerfleet client library. Start with `connect`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eagerfleet._cluster.beat import beat
    from eagerfleet._coordination.client import Coordination, TaskState, coordinate
    from eagerfleet._coordination.relay import LeaderRelay
    from eagerfleet._eager.checkpoint import CheckpointReader, restore_checkpoint, save_checkpoint
    from eagerfleet._eager.context import Context, connect
    from eagerfleet._eager.devices import Call, CustomDevice
    from eagerfleet._eager.fleet import Health
    from eagerfleet._eager.function import Function
    from eagerfleet._eager.parallel import ParallelDevice
    from eagerfleet._eager.tape import GradientTape
    from eagerfleet._eager.tensor import Tensor
    from eagerfleet._eager.trace import RunMetadata
    from eagerfleet._eager.variable import Variable
    from eagerfleet._errors import (
        CollectiveError,
        CoordinationError,
        DeadlineExceededError,
        Error,
        MembershipChanged,
        OpError,
        PermissionDeniedError,
        StateLostError,
        TaskLostError,
        VariableLostError,
    )
    from eagerfleet._group.elastic import Elastic
    from eagerfleet._group.group import Group, join
    from eagerfleet._local import LocalCluster, start_local
    from eagerfleet_proto.status import Code

# Each name is imported on first use, so that a program which only calls `beat` does not load NumPy or gRPC.
_HOMES = {
    "Call": "._eager.devices",
    "CheckpointReader": "._eager.checkpoint",
    "Code": "eagerfleet_proto.status",
    "CollectiveError": "._errors",
    "Context": "._eager.context",
    "Coordination": "._coordination.client",
    "CoordinationError": "._errors",
    "CustomDevice": "._eager.devices",
    "DeadlineExceededError": "._errors",
    "Elastic": "._group.elastic",
    "Error": "._errors",
    "Function": "._eager.function",
    "GradientTape": "._eager.tape",
    "Group": "._group.group",
    "Health": "._eager.fleet",
    "LeaderRelay": "._coordination.relay",
    "LocalCluster": "._local",
    "MembershipChanged": "._errors",
    "OpError": "._errors",
    "ParallelDevice": "._eager.parallel",
    "PermissionDeniedError": "._errors",
    "RunMetadata": "._eager.trace",
    "StateLostError": "._errors",
    "TaskLostError": "._errors",
    "TaskState": "._coordination.client",
    "Tensor": "._eager.tensor",
    "Variable": "._eager.variable",
    "VariableLostError": "._errors",
    "beat": "._cluster.beat",
    "connect": "._eager.context",
    "coordinate": "._coordination.client",
    "join": "._group.group",
    "restore_checkpoint": "._eager.checkpoint",
    "save_checkpoint": "._eager.checkpoint",
    "start_local": "._local",
}

__all__ = [
    "Call",
    "CheckpointReader",
    "Code",
    "CollectiveError",
    "Context",
    "Coordination",
    "CoordinationError",
    "CustomDevice",
    "DeadlineExceededError",
    "Elastic",
    "Error",
    "Function",
    "GradientTape",
    "Group",
    "Health",
    "LeaderRelay",
    "LocalCluster",
    "MembershipChanged",
    "OpError",
    "ParallelDevice",
    "PermissionDeniedError",
    "RunMetadata",
    "StateLostError",
    "TaskLostError",
    "TaskState",
    "Tensor",
    "Variable",
    "VariableLostError",
    "beat",
    "connect",
    "coordinate",
    "join",
    "restore_checkpoint",
    "save_checkpoint",
    "start_local",
]


def __dir__() -> list[str]:
    return __all__


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
    return globals()[name]


# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _load
