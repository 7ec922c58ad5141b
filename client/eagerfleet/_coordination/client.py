"""The coordination service, as a library."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, cast

from eagerfleet._cluster.endpoint import Endpoint, find_endpoint
from eagerfleet._coordination.calls import CoordinatorCalls, Verdict, countdown
from eagerfleet._errors import CoordinationError, DeadlineExceededError, Error, TaskLostError
from eagerfleet_proto.control import coordination_rpc as methods
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import coordination_pb2 as pb
from eagerfleet_proto.tensorflow.names import parse_device

DEFAULT_TIMEOUT = 60.0
# The coordinator's own timeout says who was missing, so we wait a little longer than it does.
GRACE_SECONDS = 5.0

State = Literal["uninitialized", "disconnected", "connected", "error"]


@dataclass(frozen=True)
class TaskState:
    task: str
    state: State
    # Of an error.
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
    """Keys, barriers and task states of a Cluster, which is found as for `connect`."""
    return Coordination(
        find_endpoint(name, address=address, token=token, namespace=namespace, kube_context=kube_context)
    )


class Coordination:
    """Safe to share between threads. Tasks are named `worker/0` or `/job:worker/task:0`, and whole jobs `worker`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._line = CoordinatorCalls(endpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._line.close()
        self._line.endpoint.close()

    def insert(
        self, key: str, value: bytes | str, *, overwrite: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        """Once this returns, the key outlives the coordinator. Text is stored as UTF-8."""
        value = value.encode() if isinstance(value, str) else value
        if len(value) > methods.MAX_VALUE_BYTES:
            message = f"the value has {len(value)} bytes; the limit is {methods.MAX_VALUE_BYTES}"
            raise CoordinationError(Code.INVALID_ARGUMENT, message)
        call(self._line, methods.INSERT, pb.InsertRequest(key=key, value=value, overwrite=overwrite), timeout)

    def get(self, key: str, *, timeout: float = DEFAULT_TIMEOUT) -> bytes:
        """Waits for the key to exist."""
        values = call(self._line, methods.GET, pb.GetRequest(key=key), timeout).values
        if key not in values:
            message = f"the key {key!r} did not appear within {timeout:g} s"
            raise DeadlineExceededError(message)
        return values[key]

    def try_get(self, key: str, *, timeout: float = DEFAULT_TIMEOUT) -> bytes | None:
        return call(self._line, methods.TRY_GET, pb.KeyRequest(key=key), timeout).values.get(key)

    def list(self, directory: str = "", *, timeout: float = DEFAULT_TIMEOUT) -> dict[str, bytes]:
        """All keys below `directory`, at any depth, in order."""
        return dict(sorted(call(self._line, methods.LIST, pb.KeyRequest(key=directory), timeout).values.items()))

    def delete(self, key: str, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Deletes the key, if it exists, and all below it."""
        call(self._line, methods.DELETE, pb.KeyRequest(key=key), timeout)

    def barrier(
        self, name: str, tasks: str | Iterable[str] = (), *, timeout: float = DEFAULT_TIMEOUT, as_task: str = ""
    ) -> None:
        """Waits until all `tasks`, by default the caller's job, have arrived. Raises TaskLostError if one is lost."""
        request = pb.BarrierRequest(name=name, tasks=_spell_all(tasks), task=_spell(as_task))
        call(self._line, methods.BARRIER, request, timeout)

    def task_states(
        self, tasks: str | Iterable[str] = (), *, timeout: float = DEFAULT_TIMEOUT
    ) -> builtins.list[TaskState]:
        """By default, of all tasks."""
        answer = call(self._line, methods.STATES, pb.StatesRequest(tasks=_spell_all(tasks)), timeout)
        return [_read_state(state) for state in answer.states]

    def report_error(
        self, message: str, *, code: Code = Code.UNKNOWN, timeout: float = DEFAULT_TIMEOUT, as_task: str = ""
    ) -> None:
        """Puts the task into the error state until it restarts, and fails its barriers."""
        request = pb.ErrorReport(task=_spell(as_task), code=code, message=message[: methods.MAX_ERROR_BYTES])
        call(self._line, methods.REPORT_ERROR, request, timeout)

    def wait_for_error(self, *, timeout: float = DEFAULT_TIMEOUT) -> TaskState | None:
        """An error that some task has reported, or None if there is none in time."""
        answer = call(self._line, methods.AWAIT_ERROR, pb.AwaitErrorRequest(), timeout)
        return _read_state(answer.states[0]) if answer.states else None


def call(line: CoordinatorCalls, method: Method[Sent, Received], request: Sent, timeout: float) -> Received:
    """If the request has a `timeout` field, the coordinator does the timing, and each attempt says what is left."""
    left = countdown(timeout)
    is_timed_there = "timeout" in request.DESCRIPTOR.fields_by_name

    def serialize() -> bytes:
        if is_timed_there:
            setattr(request, "timeout", left())  # noqa: B010
        return request.SerializeToString()

    try:
        answer = line.call(method.path, serialize, countdown(timeout + GRACE_SECONDS) if is_timed_there else left)
    except Verdict as verdict:
        raise _translate(verdict) from None
    except TimeoutError as trouble:
        message = f"gave up on the coordinator at {line.endpoint.address} after {timeout:g} s: {trouble}"
        raise DeadlineExceededError(message) from None
    return method.response.FromString(answer)


def _translate(verdict: Verdict) -> Error:
    if verdict.lost_task:
        return TaskLostError(Task.parse(verdict.lost_task).tf_name, verdict.message.partition(" was lost: ")[2])
    if verdict.code == Code.DEADLINE_EXCEEDED:
        return DeadlineExceededError(verdict.message)
    return CoordinationError(verdict.code, verdict.message)


def _spell(name: str) -> str:
    if not name.startswith("/"):
        return name
    try:
        device = parse_device(name)
    except ValueError as error:
        raise CoordinationError(Code.INVALID_ARGUMENT, str(error)) from None
    return str(device.owner or device.job or name)


def _spell_all(names: str | Iterable[str]) -> builtins.list[str]:
    return [_spell(name) for name in ([names] if isinstance(names, str) else names)]


def _read_state(state: pb.TaskState) -> TaskState:
    name = cast(State, pb.TaskState.State.Name(state.state).lower())
    return TaskState(state.task, name, Code(state.code), state.message)
