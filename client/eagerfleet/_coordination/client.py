"""The client of the coordination service: keys, barriers, task states and error reports."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, cast

from eagerfleet._cluster.endpoint import Endpoint, find_endpoint
from eagerfleet._coordination.calls import CoordinatorCalls, Refusal, deadline_after
from eagerfleet._errors import CoordinationError, DeadlineExceededError, Error, TaskLostError
from eagerfleet_proto.control import coordination_rpc as methods
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import coordination_pb2 as pb
from eagerfleet_proto.tensorflow.names import parse_device
from eagerfleet_runtime.timing import Deadline

DEFAULT_TIMEOUT = 60.0
# The coordinator's own timeout says who was missing, so we wait a little longer than it does.
GRACE_SECONDS = 5.0

State = Literal["uninitialized", "disconnected", "connected", "error"]


@dataclass(frozen=True)
class TaskState:
    """What the coordinator knows of one task's program: whether it is connected, and any error it reported."""

    task: str
    state: State
    # The code and message of the reported error, in the state "error".
    code: Code = Code.OK
    message: str = ""


def coordinate(
    name: str | None = None,
    *,
    address: str | None = None,
    token: str | None = None,
    namespace: str | None = None,
    kube_context: str | None = None,
) -> Coordination:
    """Opens a client for a Cluster's keys, barriers and task states. The Cluster is found as in `connect`."""
    return Coordination(
        find_endpoint(name, address=address, token=token, namespace=namespace, kube_context=kube_context)
    )


class Coordination:
    """A client for a Cluster's keys, barriers and task states. `coordinate` makes one.

    Threads may share it. Name a task as `worker/0` or `/job:worker/task:0`, and a whole job as `worker`.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._calls = CoordinatorCalls(endpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the calls under way, and closes the connection. Keys stay."""
        self._calls.close()
        self._calls.endpoint.close()

    def insert(
        self, key: str, value: bytes | str, *, overwrite: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        """Stores a value, text as UTF-8. Once this returns, the key survives the loss of the coordinator."""
        value = value.encode() if isinstance(value, str) else value
        if len(value) > methods.MAX_VALUE_BYTES:
            message = f"the value has {len(value)} bytes; the limit is {methods.MAX_VALUE_BYTES}"
            raise CoordinationError(Code.INVALID_ARGUMENT, message)
        self._call(methods.INSERT, pb.InsertRequest(key=key, value=value, overwrite=overwrite), timeout)

    def get(self, key: str, *, timeout: float = DEFAULT_TIMEOUT) -> bytes:
        """The key's value. Waits for the key to exist, and raises DeadlineExceededError if it does not in time."""
        values = self._call(methods.GET, pb.GetRequest(key=key), timeout).values
        if key not in values:
            message = f"the key {key!r} did not appear within {timeout:g} s"
            raise DeadlineExceededError(message)
        return values[key]

    def try_get(self, key: str, *, timeout: float = DEFAULT_TIMEOUT) -> bytes | None:
        """The key's value, or None at once if the key does not exist."""
        return self._call(methods.TRY_GET, pb.KeyRequest(key=key), timeout).values.get(key)

    def list(self, directory: str = "", *, timeout: float = DEFAULT_TIMEOUT) -> dict[str, bytes]:
        """All keys below `directory`, at any depth, in order."""
        return dict(sorted(self._call(methods.LIST, pb.KeyRequest(key=directory), timeout).values.items()))

    def delete(self, key: str, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Deletes the key, if it exists, and all below it."""
        self._call(methods.DELETE, pb.KeyRequest(key=key), timeout)

    def reset_lost(self, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Accepts the loss of keys and of variables with copies, so that they can be made anew. The rest stays."""
        self._call(methods.RESET_LOST, pb.Nothing(), timeout)

    def barrier(
        self, name: str, tasks: str | Iterable[str] = (), *, timeout: float = DEFAULT_TIMEOUT, as_task: str = ""
    ) -> None:
        """Waits until all `tasks`, by default the caller's job, have arrived. Raises TaskLostError if one is lost."""
        request = pb.BarrierRequest(name=name, tasks=_task_names(tasks), task=_task_name(as_task))
        self._call(methods.BARRIER, request, timeout)

    def task_states(
        self, tasks: str | Iterable[str] = (), *, timeout: float = DEFAULT_TIMEOUT
    ) -> builtins.list[TaskState]:
        """The present state of each of `tasks`, by default of all."""
        answer = self._call(methods.STATES, pb.StatesRequest(tasks=_task_names(tasks)), timeout)
        return [_read_state(state) for state in answer.states]

    def report_error(
        self, message: str, *, code: Code = Code.UNKNOWN, timeout: float = DEFAULT_TIMEOUT, as_task: str = ""
    ) -> None:
        """Puts the task into the error state until it restarts, and fails its barriers."""
        request = pb.ErrorReport(task=_task_name(as_task), code=code, message=message[: methods.MAX_ERROR_BYTES])
        self._call(methods.REPORT_ERROR, request, timeout)

    def wait_for_error(self, *, timeout: float = DEFAULT_TIMEOUT) -> TaskState | None:
        """An error that some task has reported, or None if there is none in time."""
        answer = self._call(methods.AWAIT_ERROR, pb.AwaitErrorRequest(), timeout)
        return _read_state(answer.states[0]) if answer.states else None

    def _call(self, method: Method[Sent, Received], request: Sent, timeout: float) -> Received:
        return call(self._calls, method, request, deadline_after(timeout))


def call(calls: CoordinatorCalls, method: Method[Sent, Received], request: Sent, deadline: Deadline) -> Received:
    """Makes one typed call, and raises the library's public errors.

    If the request has a `timeout` field, the coordinator does the timing, and each attempt tells it what is left.
    """
    has_timeout_field = "timeout" in request.DESCRIPTOR.fields_by_name

    def serialize() -> bytes:
        if has_timeout_field:
            setattr(request, "timeout", deadline.left)  # noqa: B010
        return request.SerializeToString()

    own_deadline = Deadline(deadline.left + GRACE_SECONDS) if has_timeout_field else deadline
    try:
        answer = calls.call(method.path, serialize, own_deadline)
    except Refusal as refusal:
        raise _translate(refusal) from None
    except TimeoutError as error:
        message = f"gave up on the coordinator at {calls.endpoint.address} after {deadline.seconds:g} s: {error}"
        raise DeadlineExceededError(message) from None
    return method.response.FromString(answer)


def _translate(refusal: Refusal) -> Error:
    if refusal.lost_task:
        return TaskLostError(Task.parse(refusal.lost_task).tf_name, refusal.message.partition(" was lost: ")[2])
    if refusal.code == Code.DEADLINE_EXCEEDED:
        return DeadlineExceededError(refusal.message)
    return CoordinationError(refusal.code, refusal.message)


def _task_name(name: str) -> str:
    if not name.startswith("/"):
        return name
    try:
        device = parse_device(name)
    except ValueError as error:
        raise CoordinationError(Code.INVALID_ARGUMENT, str(error)) from None
    return str(device.owner or device.job or name)


def _task_names(names: str | Iterable[str]) -> builtins.list[str]:
    return [_task_name(name) for name in ([names] if isinstance(names, str) else names)]


def _read_state(state: pb.TaskState) -> TaskState:
    name = cast(State, pb.TaskState.State.Name(state.state).lower())
    return TaskState(state.task, name, Code(state.code), state.message)
