"""One client's state on this task, and how it reaches the other tasks of its cluster."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_proto.tensorflow.tensors import DType, Value
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.concurrency.scope import Scope
from eagerfleet_worker.numpy_engine.eager import rendezvous
from eagerfleet_worker.numpy_engine.eager.host import Host
from eagerfleet_worker.numpy_engine.eager.view import View, device_named
from eagerfleet_worker.numpy_engine.kernels import Environment
from eagerfleet_worker.numpy_engine.kernels.streams import Streams


class Remote(NamedTuple):
    """A tensor that another task keeps."""

    device: DeviceName
    handle: pb.RemoteTensorHandle


@dataclass(frozen=True)
class Packed:
    """One tensor for each of several tasks. An op takes the one of the task that it runs on."""

    parts: dict[Task | None, Value]
    dtype: DType
    shape: ClassVar[tuple[int, ...]] = ()

    def part_for(self, task: Task | None) -> Value:
        """The tensor that belongs to that task."""
        if task not in self.parts:
            raise invalid(f"The packed tensor has no part on {task}")
        return self.parts[task]


Argument = Value | Remote | Packed


class Context:
    """TensorFlow's remote eager context: the tensors that one client keeps here, and its view of the cluster."""

    def __init__(self, host: Host, request: pb.CreateContextRequest, view: View, env: Environment) -> None:
        self.host = host
        self.id = request.context_id
        self.view_id = request.context_view_id
        self.view = view
        self.env = env
        self.keep_alive = request.keep_alive_secs
        # In seconds, for the parts of a function that run on other tasks.
        self.op_timeout = max(request.server_def.default_session_config.operation_timeout_in_ms, 0) / 1000 or None
        self.used_at = time.monotonic()
        self.step_id = eager_rpc.signed(self.id)
        self.scope = Scope()
        # By op id and output. A promise stands for a tensor that is yet to be received.
        self.handles: dict[tuple[int, int], Any] = {}
        self._peers: dict[Task, Scope] = {}

    def update(self, view: View) -> None:
        """Takes the client's new view, and fails the calls to tasks that it has replaced or removed."""
        older, self.view = self.view, view
        for task in view.tasks_lost_since(older):
            if scope := self._peers.pop(task, None):
                scope.cancel(StatusError(Code.UNAVAILABLE, f"The task was replaced or removed{_origin(task)}"))

    def close(self, why: str) -> None:
        """Frees the tensors, and fails all work under way with ABORTED."""
        error = StatusError(Code.ABORTED, f"Unable to find a context_id matching {self.id} any more: {why}")
        self.host.rendezvous.close_all(self, error)
        for scope in (self.scope, *self._peers.values()):
            scope.cancel(error)
        self.handles.clear()

    def call(self, task: Task | None, method: Method[Sent, Received], request: Sent) -> Promise[Received]:
        """Calls another task. Fails when that is replaced, even if it never answers. Failing the promise cancels."""
        if task is None:
            raise invalid("The name of a device on another task must have its job and task")
        scope = self._peers.get(task) or self._peers.setdefault(task, Scope())
        if task not in self.view.addresses:
            self._peers.pop(task, None)
            raise invalid(f"{task.tf_name} is an unknown device: the cluster has no such task")
        return scope.bind(self.host.client.call(self.view.addresses[task], method, request, _origin(task)))

    def enqueue(self, task: Task | None, *items: pb.QueueItem) -> Promise[pb.EnqueueResponse]:
        """Runs items in the same client's context on another task."""
        return self.call(task, eager_rpc.ENQUEUE, pb.EnqueueRequest(context_id=self.id, queue=items))

    def receive(self, step_id: int, key: str, scope: Scope) -> Promise[rendezvous.Sent]:
        """The tensor that is sent under a rendezvous key, by this task or another."""
        sender = device_named(key.partition(";")[0]).owner
        if sender == self.view.task:
            rendezvous.check_sender(key, self.host.config.incarnation)
            return scope.bind(self.scope.bind(self.host.rendezvous.receive(step_id, key, lambda value: value)))
        call = self.call(sender, eager_rpc.RECV_TENSOR, pb.RecvTensorRequest(step_id=step_id, rendezvous_key=key))
        return scope.bind(call).then(lambda reply: None if reply.is_dead else tensors.decode(reply.tensor))

    def look_up(self, handle: pb.RemoteTensorHandle, scope: Scope) -> Argument:
        """The tensor behind a handle, waiting for it if it is on its way, or a `Remote` if another task has it."""
        held = self.handles.get((handle.op_id, handle.output_num))
        if held is None:
            device = device_named(handle.device)
            if device.owner in (None, self.view.task):
                raise unknown_handle(handle)
            return Remote(self.view.find(handle.device, self.view.device), handle)
        return scope.wait(held) if isinstance(held, Promise) else held  # type: ignore[no-any-return]

    def bring(self, arguments: Sequence[Argument], scope: Scope) -> list[Value]:
        """The arguments as values on this task."""
        return [
            self._fetch(each, scope)
            if isinstance(each, Remote)
            else each.part_for(self.view.task)
            if isinstance(each, Packed)
            else each
            for each in arguments
        ]

    def _fetch(self, remote: Remote, scope: Scope) -> Value:
        item = pb.QueueItem(operation=pb.Operation(id=eager_rpc.INLINE_OP_ID, name="Identity"))
        item.operation.device = str(remote.device)
        item.operation.attrs["T"].type = remote.handle.dtype
        item.operation.op_inputs.add(remote_handle=remote.handle)
        reply = scope.wait(scope.bind(self.enqueue(remote.device.owner, item)))
        return tensors.decode(reply.queue_response[0].tensor[0])


class CallSite(NamedTuple):
    """Where a function runs within the outermost one. As in TensorFlow, a seeded node has a stream at each site."""

    # The outermost function's, by path and node.
    streams: dict[tuple[str, ...], Streams]
    # A name for each nested call that leads here.
    path: tuple[str, ...] = ()


class Invocation(NamedTuple):
    """What a running op or function needs besides its inputs. A single op has no `site`."""

    context: Context
    scope: Scope
    step_id: int
    site: CallSite | None = None


def unknown_handle(handle: pb.RemoteTensorHandle) -> StatusError:
    """The error for a handle that this task does not hold. It starts with TensorFlow's own words."""
    return invalid(
        f"Unable to find the relevant tensor remote_handle: Op ID: {handle.op_id}, Output num: {handle.output_num}. "
        "It was freed, or the op that makes it failed, or the task that held it has been replaced"
    )


def _origin(task: Task) -> str:
    """ParameterServerStrategy tells from these words, which are TensorFlow's, which task it has lost."""
    return f"\nAdditional GRPC error information from remote target {task.tf_name}"
