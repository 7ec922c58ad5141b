"""What the coordinator serves: our own coordination service, and TensorFlow's."""

import grpc

from eagerfleet_proto.control import coordination_rpc as methods
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs import coordination_pb2 as pb
from eagerfleet_runtime.tasks import Background
from eagerfleet_worker.common.refusal import Refusal
from eagerfleet_worker.coordinator.coordination.gate import Caller, Gate
from eagerfleet_worker.coordinator.coordination.hub import Hub
from eagerfleet_worker.coordinator.coordination.keys import normalize
from eagerfleet_worker.coordinator.coordination.operator_line import OperatorLine
from eagerfleet_worker.coordinator.coordination.store import Store
from eagerfleet_worker.coordinator.coordination.tf_service import TensorFlowService


class Coordination:
    """Translates coordination.proto's calls for the `Hub`. Make it inside the event loop that serves them."""

    def __init__(self, key: str, operator: OperatorLine, tasks: Background) -> None:
        self._hub = Hub(Store(key, operator, tasks), tasks)
        self._gate = Gate(key, self._hub.store, self._hub.admit)
        self._tensorflow = TensorFlowService(key, self._hub)

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """The gRPC handlers of both services."""
        return [
            self._gate.handler(methods.INSERT, self._insert),
            self._gate.handler(methods.GET, self._get),
            self._gate.handler(methods.TRY_GET, self._try_get),
            self._gate.handler(methods.LIST, self._list),
            self._gate.handler(methods.DELETE, self._delete),
            self._gate.handler(methods.BARRIER, self._barrier),
            self._gate.handler(methods.STATES, self._states),
            self._gate.handler(methods.REPORT_ERROR, self._report_error),
            self._gate.handler(methods.AWAIT_ERROR, self._await_error),
            self._gate.handler(methods.JOIN, self._join),
            self._gate.handler(methods.RESET_LOST, self._reset_lost),
            self._gate.handler(methods.NOTE_VARIABLE, self._note_variable),
            *self._tensorflow.handlers(self._gate),
        ]

    def on_membership(self, membership: Membership) -> None:
        """Takes each new epoch from the operator."""
        self._hub.on_membership(membership)

    async def close(self) -> None:
        """Stops all background work. Call it after the server has stopped."""
        await self._hub.close()

    async def _insert(self, caller: Caller, request: pb.InsertRequest) -> pb.Nothing:
        await self._hub.data.insert(caller, request.key, request.value, overwrite=request.overwrite)
        return pb.Nothing()

    async def _get(self, _: Caller, request: pb.GetRequest) -> pb.KeyValues:
        value = await self._hub.data.get(request.key, request.timeout)
        return pb.KeyValues(values={} if value is None else {request.key: value})

    async def _try_get(self, caller: Caller, request: pb.KeyRequest) -> pb.KeyValues:
        return await self._get(caller, pb.GetRequest(key=request.key))

    async def _list(self, _: Caller, request: pb.KeyRequest) -> pb.KeyValues:
        return pb.KeyValues(values=await self._hub.data.list_directory(request.key))

    async def _delete(self, caller: Caller, request: pb.KeyRequest) -> pb.Nothing:
        await self._hub.data.delete(caller, request.key)
        return pb.Nothing()

    async def _barrier(self, caller: Caller, request: pb.BarrierRequest) -> pb.Nothing:
        task = await self._hub.speaker(caller, request.task)
        tasks = self._hub.find_tasks(request.tasks or [task.job])
        await self._hub.barrier(caller, task, normalize(request.name), tasks, request.timeout)
        return pb.Nothing()

    async def _states(self, _: Caller, request: pb.StatesRequest) -> pb.TaskStates:
        tasks = self._hub.find_tasks(request.tasks or self._hub.membership.jobs)
        return pb.TaskStates(states=map(self._hub.state, sorted(tasks)))

    async def _report_error(self, caller: Caller, request: pb.ErrorReport) -> pb.Nothing:
        task = await self._hub.speaker(caller, request.task)
        await self._hub.report_error(caller, task, request.code, request.message)
        return pb.Nothing()

    async def _await_error(self, _: Caller, request: pb.AwaitErrorRequest) -> pb.TaskStates:
        error = await self._hub.await_error(request.timeout)
        return pb.TaskStates(states=[error] if error else [])

    async def _join(self, caller: Caller, request: pb.JoinRequest) -> pb.Lineup:
        if not tokens.is_member(caller.subject):
            raise Refusal(Code.PERMISSION_DENIED, "only a task can join a group")
        return await self._hub.join(caller, await self._hub.speaker(caller, ""), request.address, request.timeout)

    async def _reset_lost(self, caller: Caller, _: pb.Nothing) -> pb.Nothing:
        await self._hub.data.reset_lost(caller)
        return pb.Nothing()

    async def _note_variable(self, caller: Caller, request: pb.VariableNote) -> pb.Nothing:
        if not tokens.is_member(caller.subject):
            raise Refusal(Code.PERMISSION_DENIED, "only a task can speak of the variables that it holds")
        await self._hub.data.note_variable(request)
        return pb.Nothing()
