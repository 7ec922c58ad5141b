"""TensorFlow's CoordinationService, so that a stock task can have the coordinator as its leader.

The operator judges who is alive, not heartbeats. A task learns of a peer's failure from the answer to its next one.
"""

import math

import grpc

from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.coordination_rpc import TENSORFLOW_SERVICE
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.rpc import Method
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import tf_coordination_pb2 as pb
from eagerfleet_proto.stubs.coordination_pb2 import BarrierOutcome, Registration, TaskState
from eagerfleet_worker.common.refusal import Refusal, quote
from eagerfleet_worker.coordinator.coordination.gate import Caller, Gate
from eagerfleet_worker.coordinator.coordination.hub import TASKS, Hub, describe
from eagerfleet_worker.coordinator.coordination.keys import normalize
from eagerfleet_worker.coordinator.coordination.table import ERRORS, REGISTRATIONS

# No user's barrier can have this name, since theirs lose the slash.
MEETING = "/WaitForAllTasks"


class TensorFlowService:
    """Translates TensorFlow's calls for the `Hub`.

    A task's registration is stored under its name, and that of a job's latest lost task under the job's name.
    """

    def __init__(self, key: str, hub: Hub) -> None:
        self._hub = hub
        # The same for every coordinator of the Cluster: a task that sees it change gives up.
        self._leader = int.from_bytes(tokens.derive(key, "leader incarnation")[:7])
        self._checked: tuple[object, Membership | None] = (None, None)

    def handlers(self, gate: Gate) -> list[grpc.GenericRpcHandler]:
        """The gRPC handlers, each behind the gate's checks."""

        def method(name: str, request: type, response: type) -> Method:  # type: ignore[type-arg]
            return Method(TENSORFLOW_SERVICE + name, request, response)

        return [
            gate.handler(method("RegisterTask", pb.RegisterTaskRequest, pb.LeaderResponse), self._register),
            gate.handler(method("Heartbeat", pb.HeartbeatRequest, pb.LeaderResponse), self._heartbeat),
            gate.handler(method("WaitForAllTasks", pb.WaitForAllTasksRequest, pb.LeaderResponse), self._meet),
            gate.handler(method("ShutdownTask", pb.TaskRequest, pb.Empty), self._shut_down),
            gate.handler(method("ResetTask", pb.TaskRequest, pb.Empty), self._reset),
            gate.handler(method("PollForError", pb.TaskRequest, pb.Empty), self._poll_for_error),
            gate.handler(method("ReportErrorToService", pb.ReportErrorRequest, pb.Empty), self._report_error),
            gate.handler(method("GetTaskState", pb.GetTaskStateRequest, pb.GetTaskStateResponse), self._states),
            gate.handler(method("InsertKeyValue", pb.InsertKeyValueRequest, pb.Empty), self._insert),
            gate.handler(method("GetKeyValue", pb.KeyRequest, pb.GetKeyValueResponse), self._get),
            gate.handler(method("TryGetKeyValue", pb.KeyRequest, pb.GetKeyValueResponse), self._try_get),
            gate.handler(method("GetKeyValueDir", pb.KeyRequest, pb.GetKeyValueDirResponse), self._list),
            gate.handler(method("DeleteKeyValue", pb.KeyRequest, pb.Empty), self._delete),
            gate.handler(method("Barrier", pb.BarrierRequest, pb.BarrierResponse), self._barrier),
            gate.handler(method("CancelBarrier", pb.CancelBarrierRequest, pb.Empty), self._cancel_barrier),
        ]

    async def _register(self, caller: Caller, request: pb.RegisterTaskRequest) -> pb.LeaderResponse:
        task = await self._hub.speaker(caller, _name(request.source_task))
        self._notice_losses()
        incarnation = self._hub.membership.slots[task].incarnation
        self._write(str(task), Registration(incarnation=incarnation, tf_incarnation=request.incarnation))
        await self._hub.store.sync()
        return pb.LeaderResponse(leader_incarnation=self._leader)

    async def _heartbeat(self, caller: Caller, request: pb.HeartbeatRequest) -> pb.LeaderResponse:
        task = await self._hub.speaker(caller, _name(request.source_task))
        if self._registration(task).tf_incarnation != request.incarnation:
            raise Refusal(Code.ABORTED, f"{task} has registered again, with another incarnation")
        if failure := self._failure(caller, task):
            raise failure
        return pb.LeaderResponse(leader_incarnation=self._leader)

    async def _meet(self, caller: Caller, request: pb.WaitForAllTasksRequest) -> pb.LeaderResponse:
        task = await self._hub.speaker(caller, _name(request.source_task))
        registration = self._registration(task)
        registration.devices[:] = request.device_info.device
        self._write(str(task), registration)
        jobs = self._jobs(caller, task)
        await self._hub.meet(caller, task, f"{MEETING} {','.join(jobs)}", jobs)
        self._notice_losses()
        registration = self._registration(task)
        registration.met_at = registration.met_at or self._hub.membership.epoch
        self._write(str(task), registration)
        tasks = sorted(self._hub.find_tasks(jobs))
        devices = [device for each in tasks for device in (self._read(str(each)) or Registration()).devices]
        await self._hub.store.sync()
        return pb.LeaderResponse(leader_incarnation=self._leader, device_info=pb.DeviceInfo(device=devices))

    async def _shut_down(self, caller: Caller, request: pb.TaskRequest) -> pb.Empty:
        task = await self._hub.speaker(caller, _name(request.source_task))
        self._hub.store.table.delete(REGISTRATIONS, str(task))
        await self._hub.store.sync()
        return pb.Empty()

    async def _reset(self, caller: Caller, request: pb.TaskRequest) -> pb.Empty:
        task = await self._hub.speaker(caller, _name(request.source_task))
        self._hub.store.table.delete(ERRORS, str(task))
        return await self._shut_down(caller, request)

    async def _poll_for_error(self, caller: Caller, request: pb.TaskRequest) -> pb.Empty:
        task = await self._hub.speaker(caller, _name(request.source_task))
        raise await self._hub.signals.until(TASKS, lambda: self._failure(caller, task))

    async def _report_error(self, caller: Caller, request: pb.ReportErrorRequest) -> pb.Empty:
        task = await self._hub.speaker(caller, _name(request.error_origin))
        await self._hub.report_error(caller, task, request.error_code, request.error_message)
        return pb.Empty()

    async def _states(self, _: Caller, request: pb.GetTaskStateRequest) -> pb.GetTaskStateResponse:
        self._notice_losses()
        return pb.GetTaskStateResponse(task_state=map(self._state, request.source_task))

    def _state(self, named: pb.Task) -> pb.TaskStateInfo:
        task = self._hub.find_task(_name(named))
        registration = self._read(str(task))
        info = pb.TaskStateInfo(task=named, state=TaskState.CONNECTED if registration else TaskState.DISCONNECTED)
        if registration:
            info.incarnation = registration.tf_incarnation
        if error := self._hub.error_of(task):
            info.error_code, info.error_message = error.code, error.message
        elif registration and registration.loss:
            info.error_code, info.error_message = Code.UNAVAILABLE, _describe_loss(registration)
        if info.error_code:
            info.state = TaskState.ERROR
            info.error_payload.source_task.CopyFrom(named)
            info.error_payload.is_reported_error = error is not None
        return info

    async def _insert(self, caller: Caller, request: pb.InsertKeyValueRequest) -> pb.Empty:
        await self._hub.data.insert(caller, request.kv.key, request.kv.value, overwrite=request.allow_overwrite)
        return pb.Empty()

    async def _get(self, _: Caller, request: pb.KeyRequest) -> pb.GetKeyValueResponse:
        value = await self._hub.data.get(request.key, math.inf)
        return pb.GetKeyValueResponse(kv=pb.KeyValue(key=request.key, value=value))

    async def _try_get(self, _: Caller, request: pb.KeyRequest) -> pb.GetKeyValueResponse:
        if (value := await self._hub.data.get(request.key)) is None:
            raise Refusal(Code.NOT_FOUND, f"there is no key {quote(request.key)}")
        return pb.GetKeyValueResponse(kv=pb.KeyValue(key=request.key, value=value))

    async def _list(self, _: Caller, request: pb.KeyRequest) -> pb.GetKeyValueDirResponse:
        values = await self._hub.data.list_directory(request.key)
        pairs = [pb.KeyValue(key=key, value=value) for key, value in sorted(values.items())]
        return pb.GetKeyValueDirResponse(directory_key=request.key, kv=pairs)

    async def _delete(self, caller: Caller, request: pb.KeyRequest) -> pb.Empty:
        await self._hub.data.delete(caller, request.key)
        return pb.Empty()

    async def _barrier(self, caller: Caller, request: pb.BarrierRequest) -> pb.BarrierResponse:
        task = await self._hub.speaker(caller, _name(request.source_task))
        if failure := self._failure(caller, task):
            raise failure
        tasks = self._hub.find_tasks(map(_name, request.tasks) if request.tasks else self._jobs(caller, task))
        await self._hub.barrier(caller, task, normalize(request.barrier_id), tasks, request.barrier_timeout_in_ms / 1e3)
        return pb.BarrierResponse(counter=request.counter)

    async def _cancel_barrier(self, caller: Caller, request: pb.CancelBarrierRequest) -> pb.Empty:
        task = await self._hub.speaker(caller, _name(request.source_task))
        current = self._hub.barriers.open.get(normalize(request.barrier_id))
        if current is None or task not in current.tasks:
            message = f"{task} is in no open barrier {quote(request.barrier_id)}"
            raise Refusal(Code.FAILED_PRECONDITION, message)
        message = f"{task} cancelled barrier {quote(current.name)}"
        self._hub.barriers.end(current, BarrierOutcome(code=Code.CANCELLED, message=message))
        return pb.Empty()

    def _jobs(self, caller: Caller, task: Task) -> list[str]:
        """TensorFlow configures these on its leader. Our callers say, or else they are all that run a command."""
        return sorted({task.job, *(caller.jobs or self._hub.command_jobs())})

    def _failure(self, caller: Caller, task: Task) -> Refusal | None:
        """What has gone wrong among the tasks that `task` met."""
        self._notice_losses()
        if not (met_at := self._registration(task).met_at):
            return None
        jobs = self._jobs(caller, task)
        if error := self._hub.first_error(self._hub.find_tasks(jobs)):
            return Refusal(Code(error.code), describe(error))
        lost = next((each for each in map(self._read, jobs) if each and each.lost_at > met_at), None)
        return Refusal(Code.UNAVAILABLE, _describe_loss(lost), lost.task) if lost else None

    def _notice_losses(self) -> None:
        table, membership = self._hub.store.table, self._hub.membership
        if self._checked[0] is table and self._checked[1] is membership:
            return
        self._checked = (table, membership)
        for name in [name for name in table[REGISTRATIONS] if "/" in name]:
            task, registration = Task.parse(name), Registration.FromString(table[REGISTRATIONS][name])
            slot = membership.slots.get(task)
            if slot and slot.is_finished:
                table.delete(REGISTRATIONS, name)
            elif not registration.loss and (slot is None or slot.incarnation != registration.incarnation):
                loss = (slot.loss or "it was restarted") if slot else "it was scaled away"
                lost = Registration(task=name, loss=loss, lost_at=membership.epoch)
                self._write(name, lost)
                self._write(task.job, lost)

    def _registration(self, task: Task) -> Registration:
        registration = self._read(str(task))
        if registration is None or registration.loss:
            raise Refusal(Code.FAILED_PRECONDITION, f"{task} is not registered")
        return registration

    def _read(self, name: str) -> Registration | None:
        entry = self._hub.store.table[REGISTRATIONS].get(name)
        return Registration.FromString(entry) if entry is not None else None

    def _write(self, name: str, registration: Registration) -> None:
        self._hub.store.table.put(REGISTRATIONS, name, registration.SerializeToString())


def _name(task: pb.Task) -> str:
    return f"{task.job_name}/{task.task_id}"


def _describe_loss(lost: Registration) -> str:
    return f"{Task.parse(lost.task).tf_name} was lost: {lost.loss}"
