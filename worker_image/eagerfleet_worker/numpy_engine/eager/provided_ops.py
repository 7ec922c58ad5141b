"""What an op gets that is provided by another part of the worker, because it needs the task's peers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.tensorflow.tensors import Value
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.kernels import Resources


class OpCall(NamedTuple):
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
    run: Callable[[OpCall], Sequence[Value]]
    outputs: Sequence[str]
