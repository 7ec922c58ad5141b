"""The connection to one task's engine, and the calls of TensorFlow's EagerService on it."""

from __future__ import annotations

import itertools
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc

from eagerfleet._errors import Error, OpError, TaskLostError
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef
from eagerfleet_proto.stubs.tf_server_pb2 import ConfigProto, DeviceAttributes, ServerDef
from eagerfleet_proto.tensorflow import eager_rpc, serverdef
from eagerfleet_proto.tensorflow.names import DeviceName, parse_device
from eagerfleet_runtime.timing import Backoff, Deadline

UNKNOWN_CONTEXT = "Unable to find a context_id"
FORGOTTEN = "it no longer knows this context: it restarted, or the context expired or was cleared"
CLOSED = "the context is closed"
# What a call ends with when its own task, or a peer that it needed, is gone.
OUTAGES = (Code.UNAVAILABLE, Code.ABORTED, Code.CANCELLED)
CLOSE_SECONDS = 2.0


def retry_backoff() -> Backoff:
    """The pauses between calls to a task that fails them at once."""
    return Backoff(0.002, 0.1)


def as_op_error(error: grpc.RpcError) -> OpError:
    """Converts gRPC's error, keeping its status code."""
    return OpError(Code[error.code().name], error.details() or "")


@dataclass(frozen=True)
class Terms:
    """The settings and counters that all links of one context share."""

    timeout: float
    op_timeout: float
    keep_alive: int
    config: ConfigProto
    route: Callable[[str], str] = str
    # Whether the context follows a Cluster. If so, a failed call waits to hear whether its task was lost.
    is_followed: bool = False
    context_id: int = field(default_factory=lambda: secrets.randbits(63) + 1)
    # No id is used twice, so a handle can never come to mean another value.
    op_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    # View ids number a context's versions. They rise across links, because a task refuses an id that it has passed.
    views: Iterator[int] = field(default_factory=itertools.count)
    pid: int = field(default_factory=os.getpid)


class Link:
    """A channel to one engine process, with the remote context on it. It ends when that process is lost."""

    def __init__(self, task: Task, slot: Slot, terms: Terms) -> None:
        self.task = task
        self.slot = slot
        self.terms = terms
        self.devices: dict[DeviceName, DeviceAttributes] = {}
        # Why the link has ended, if it has. An ended link is never reopened.
        self.loss = ""
        # Tensors and functions to release with the next request. Finalizers add to it, so it needs no lock.
        self.garbage: deque[pb.RemoteTensorHandle | str] = deque()
        self._view = 0
        self._addresses: dict[Task, str] = {}
        self._peers: dict[Task, list[DeviceAttributes]] = {}
        self._functions: set[str] = set()
        self._changing = threading.Lock()
        # Calls to other tasks that cannot finish without this one.
        self._dependants: set[grpc.Future[Any]] = set()
        self._upkeep_call: grpc.Future[Any] | None = None
        self._used_at = time.monotonic()
        self._channel = grpc.insecure_channel(terms.route(slot.address), eager_rpc.CHANNEL_OPTIONS)
        self._enqueue = eager_rpc.ENQUEUE.on(self._channel)

    @property
    def is_stock(self) -> bool:
        """Whether the task, once the link is open, has shown itself to be TensorFlow's server and not our engine."""
        return all(device.physical_device_desc != eager_rpc.NUMPY_DEVICE for device in self.devices.values())

    def open(self, deadline: Deadline, addresses: Mapping[Task, str], *, clears_others: bool = False) -> None:
        """Creates the context on the task, waiting for it to listen. Does nothing the second time."""
        with self._changing:
            if self.devices:
                return
            status = self._call(eager_rpc.GET_STATUS, pb.GetStatusRequest(), deadline)
            self._addresses = {**addresses, self.task: self.slot.address}
            for device in status.device_attributes:
                device.name = str(parse_device(device.name)._replace(job=self.task.job, task=self.task.number))
            self._view = next(self.terms.views)
            request = pb.CreateContextRequest(
                server_def=self._server_def(self._addresses),
                cluster_device_attributes=status.device_attributes,
                context_id=self.terms.context_id,
                context_view_id=self._view,
                keep_alive_secs=self.terms.keep_alive,
                lazy_copy_remote_function_inputs=True,
                clear_existing_contexts=clears_others,
            )
            created = self._call(eager_rpc.CREATE_CONTEXT, request, deadline)
            self.devices = {parse_device(device.name): device for device in created.device_attributes}

    def meet(self, peers: Iterable[Link], cluster: Mapping[Task, str] | None = None) -> None:
        """Sends the task the addresses and devices of `peers`, and those of `cluster`, unless it has them already.

        A task is told only of those it works with, so a change elsewhere in a large cluster costs it nothing.
        """
        with self._changing:
            addresses = dict(self._addresses if cluster is None else cluster)
            known = {task: devices for task, devices in self._peers.items() if task in addresses}
            for peer in peers:
                addresses[peer.task], known[peer.task] = peer.slot.address, list(peer.devices.values())
            if (addresses, known) == (self._addresses, self._peers):
                return
            next(self.terms.views)
            request = pb.UpdateContextRequest(
                server_def=self._server_def(addresses),
                cluster_device_attributes=itertools.chain(self.devices.values(), *known.values()),
                context_id=self.terms.context_id,
                context_view_id=self._view + 1,
            )
            self._invoke(eager_rpc.UPDATE_CONTEXT.on(self._channel), request)
            self._view, self._addresses, self._peers = request.context_view_id, addresses, known

    def register(self, function: FunctionDef) -> None:
        """Sends the task a function's body, unless it has it already."""
        with self._changing:
            if function.signature.name not in self._functions:
                request = self.new_request()
                request.queue.add().register_function.function_def.CopyFrom(function)
                self.send(request)
                self._functions.add(function.signature.name)

    def unregister(self, name: str) -> None:
        """Queues a function's removal from the task. It takes no lock, because a finalizer calls it."""
        if name in self._functions:
            self._functions.discard(name)
            self.garbage.append(name)

    def new_request(self) -> pb.EnqueueRequest:
        """An Enqueue request that starts with the releases which are waiting to be sent."""
        if os.getpid() != self.terms.pid:
            # Parent and child would give their tensors the same ids.
            raise Error("this context belongs to the process that made it, and cannot be used after a fork")
        request = pb.EnqueueRequest(context_id=self.terms.context_id)
        with suppress(IndexError):
            while self.garbage:
                if isinstance(unused := self.garbage.popleft(), str):
                    request.queue.add().remove_function.function_name = unused
                else:
                    request.queue.add(handle_to_decref=unused)
        return request

    def send(self, request: pb.EnqueueRequest, peers: Sequence[Link] = ()) -> pb.QueueResponse:
        """The answer to the request's last item. The loss of this task, or of one of `peers`, ends the wait."""
        response: pb.EnqueueResponse = self._invoke(self._enqueue, request, peers)
        return response.queue_response[-1]

    def check(self) -> None:
        """Raises TaskLostError if the link has ended, or Error if that was because the context closed."""
        if self.loss:
            raise Error(self.loss) if self.loss.startswith(CLOSED) else TaskLostError(self.task.tf_name, self.loss)

    def probe(self, deadline: Deadline, *, waits: bool) -> None:
        """Raises TaskLostError if the context is gone from the task, and OpError if the task does not say."""
        request = pb.KeepAliveRequest(context_id=self.terms.context_id)
        try:
            self._view = max(self._view, self._call(eager_rpc.KEEP_ALIVE, request, deadline, waits).context_view_id)
        except OpError as error:
            if UNKNOWN_CONTEXT not in error.message:
                raise
            self.end(FORGOTTEN)
            self.check()

    def tidy(self) -> None:
        """Sends the releases that no request took along, and keeps an idle context alive. Never waits."""
        if not self.devices or (self._upkeep_call and not self._upkeep_call.done()):
            return
        is_idle = self.terms.keep_alive and time.monotonic() - self._used_at > self.terms.keep_alive / 4
        if self.garbage or is_idle:
            self._used_at = time.monotonic()
            with suppress(ValueError):
                self._upkeep_call = self._enqueue.future(self.new_request(), timeout=self.terms.timeout)

    def end(self, why: str) -> None:
        """Fails every call that waits for this task, now and later."""
        self.loss = self.loss or why
        for call in self._dependants.copy():
            call.cancel()
        self._channel.close()

    def start_closing(self) -> grpc.Future[Any] | None:
        """Asks the task to free the context, without waiting. None if there is nothing to wait for."""
        if not self._addresses:
            return None
        # A view that is too old closes nothing, and the answer to an update may have been lost.
        request = pb.CloseContextRequest(context_id=self.terms.context_id, context_view_id=self._view + 1)
        with suppress(ValueError):
            call: grpc.Future[Any] = eager_rpc.CLOSE_CONTEXT.on(self._channel).future(request, CLOSE_SECONDS)
            return call
        return None

    def _server_def(self, addresses: Mapping[Task, str]) -> ServerDef:
        result = serverdef.server_def(addresses, self.task)
        result.default_session_config.CopyFrom(self.terms.config)
        return result

    def _call(self, method: Method[Sent, Received], request: Sent, deadline: Deadline, waits: bool = True) -> Received:
        try:
            response: Received = method.on(self._channel)(request, deadline.left, wait_for_ready=waits)
        except (grpc.RpcError, ValueError) as error:  # gRPC raises ValueError on a closed channel.
            self.check()
            raise as_op_error(error) if isinstance(error, grpc.RpcError) else error from None
        return response

    def _invoke(self, stub: Any, request: object, peers: Sequence[Link] = ()) -> Any:
        self._used_at = time.monotonic()
        try:
            if not peers:
                return stub(request, self.terms.op_timeout)
            return _result_unless_lost(stub.future(request, self.terms.op_timeout), peers)
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as error:
            for link in (self, *peers):
                link.check()
            if not isinstance(error, grpc.RpcError):
                raise
            failure = as_op_error(error)
        if failure.code in OUTAGES:
            deadline = Deadline(self.terms.timeout)
            for link in (self, *peers):
                link._await_answer_or_loss(deadline)
        raise OpError(failure.code, f"{self.task.tf_name}: {failure.message}")

    def _await_answer_or_loss(self, deadline: Deadline) -> None:
        """A broken connection is no loss yet: waits until the task answers again, or the membership gives it up."""
        backoff = retry_backoff()
        while True:
            try:
                return self.probe(deadline, waits=self.terms.is_followed)
            except OpError as error:
                if error.code not in OUTAGES or not self.terms.is_followed or deadline.has_passed:
                    return None
            time.sleep(min(backoff.next(), deadline.left))


def _result_unless_lost(call: grpc.Future[Any], peers: Sequence[Link]) -> Any:
    try:
        for peer in peers:
            peer._dependants.add(call)
            peer.check()
        return call.result()
    finally:
        call.cancel()
        for peer in peers:
            peer._dependants.discard(call)


def close_links(links: Sequence[Link], why: str) -> None:
    """Frees what the context holds on each task that answers soon. The others collect it after the keep-alive."""
    for call in [link.start_closing() for link in links]:
        if call is not None:
            with suppress(grpc.FutureCancelledError):
                call.exception()
    for link in links:
        link.end(why)
