"""What users ask of the tasks themselves: their activity, their stacks, and the log of a slot's last holder."""

import asyncio
import json
from typing import Any, NamedTuple

import grpc
from google.protobuf.json_format import MessageToDict

from eagerfleet_proto import rpc
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.frames import MAX_SAMPLING_SECONDS, MAX_TASKS_AT_ONCE
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime import tls
from eagerfleet_runtime.authority import Authority

READ_SECONDS = 10.0


class _Log(NamedTuple):
    member: str
    tail: str


class Insight:
    """None of this is stored, so a new coordinator knows only what agents have sent to it."""

    def __init__(self, key: str) -> None:
        self.activities: dict[str, pb.Activity] = {}
        self._authority = Authority(key)
        # By JOB/INDEX, those of the last two holders.
        self._logs: dict[str, list[_Log]] = {}
        # One request at a time, since each may start a process in every task.
        self._reading = asyncio.Lock()

    def hear(self, membership: Membership, member: str, activity: pb.Activity) -> None:
        """Takes in a member's latest."""
        if task := membership.holders.get(member):
            if activity.tail:
                earlier = [each for each in self._logs.get(str(task), ()) if each.member != member]
                self._logs[str(task)] = [*earlier[-1:], _Log(member, activity.tail)]
                activity.ClearField("tail")
            self.activities[member] = activity

    def forget(self, member: str) -> None:
        """For a member that has left."""
        self.activities.pop(member, None)

    def previous_log(self, membership: Membership, task: str) -> pb.Answer:
        """The end of the output of the slot's last holder, or null."""
        earlier = [each.tail for each in self._logs.get(task, ()) if each.member not in membership.holders]
        return pb.Answer(json=json.dumps(earlier[-1] if earlier else None))

    async def stacks(self, membership: Membership, request: pb.Request.Stacks) -> pb.Answer:
        """By task, its `Stacks`."""
        if len(request.tasks) > MAX_TASKS_AT_ONCE:
            return pb.Answer(
                refusal=f"stacks are read of at most {MAX_TASKS_AT_ONCE} tasks at once; choose with --task"
            )
        slots = {str(task): slot for task, slot in membership.slots.items()}
        seconds = min(request.seconds, MAX_SAMPLING_SECONDS)
        async with self._reading:
            found = await asyncio.gather(*(self._read(slots.get(task), seconds) for task in request.tasks))
        return pb.Answer(json=json.dumps(dict(zip(request.tasks, found, strict=True))))

    async def _read(self, slot: pb.Slot | None, seconds: float) -> dict[str, Any]:
        if not slot or not slot.incarnation:
            return {"trouble": "nothing runs there now"}
        token = self._authority.token(slot.member)
        try:
            async with tls.aio_channel(slot.agent_address, token, slot.member) as channel:
                stacks = await rpc.READ_STACKS.on(channel)(
                    pb.Request.Stacks(seconds=seconds), metadata=tokens.bearer(token), timeout=seconds + READ_SECONDS
                )
        except grpc.aio.AioRpcError as error:
            return {"trouble": f"its agent does not answer: {error.code().name}"}
        return dict(MessageToDict(stacks))
