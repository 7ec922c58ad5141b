"""The interface of ops that need the task's peers, such as collectives, and so are not plain kernels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.tensorflow.tensors import Value
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.kernels import Resources


class OpCall(NamedTuple):
    """One call of a provided op, with the context that it runs in."""

    inputs: Sequence[Any]
    attrs: Mapping[str, Any]
    device: str
    task: Task
    context_id: int
    # Those of the context's ServerDef.
    addresses: Mapping[Task, str]
    resources: Resources
    scope: Scope


class ProvidedOp(NamedTuple):
    """What runs such an op, and the names of its outputs."""

    run: Callable[[OpCall], Sequence[Value]]
    outputs: Sequence[str]
