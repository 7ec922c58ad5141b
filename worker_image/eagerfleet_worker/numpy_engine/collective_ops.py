"""TensorFlow's collective ops, between the `numpy` tasks of one job.

A group is the first `group_size` tasks to run an op with the same keys. Each instance has links of its own, so that
instances can run in any order. Members meet at task 0 of their job, and keep their links for the next run of the
instance, unless one of them fails or needs the room.
"""

from __future__ import annotations

import hmac
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eagerfleet.lowlevel.collectives import (
    Array,
    CollectiveError,
    Collectives,
    Credentials,
    Linker,
    MembershipChanged,
    Mesh,
)
from eagerfleet_proto.control.coordination_rpc import ENROL, MAX_GROUP_SIZE
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.coordination_pb2 import Enrolment, Lineup, Peer
from eagerfleet_proto.tensorflow.tensors import check_size
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.numpy_engine.agent_link import Seat
from eagerfleet_worker.numpy_engine.eager.engine import Engine
from eagerfleet_worker.numpy_engine.eager.host import Host
from eagerfleet_worker.numpy_engine.eager.provided_ops import OpCall

DEFAULT_TIMEOUT = 300.0
# How long one enrolment waits, and so how soon a task that waits for its group notices a cancellation.
ENROLMENT_SECONDS = 0.25
# A client may hear of a new task this much sooner than we do.
LAG_SECONDS = 1.0
MAX_GROUPS = 256
MAX_IDLE_LINKS = 256
MERGE_OPS = {"Add": "sum", "Mul": "prod", "Min": "min", "Max": "max"}

Body = Callable[[Collectives, OpCall], Array]


class GroupName(NamedTuple):
    """What identifies one collective among its members: TensorFlow's group size, group key and instance key."""

    size: int
    key: int
    instance: int

    def __str__(self) -> str:
        return f"instance {self.instance} of group {self.key}"


def install(engine: Engine) -> None:
    """Adds the collective ops, and the service by which their members meet, to an engine."""
    groups = Groups(engine)
    engine.on_seat(groups.on_seat)
    engine.serve(ENROL, Registrar(engine.host).enrol)
    bodies = {"Reduce": _reduce, "Gather": _gather, "BcastSend": _broadcast_send, "BcastRecv": _broadcast_receive}
    for name, body in bodies.items():
        first_key = 0 if name == "BcastRecv" else 1
        engine.provide(f"Collective{name}V2", partial(groups.run, body, first_key), outputs=("data",))


class Registrar:
    """Runs on task 0 of a job, and tells the members of each group one another's addresses."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._changed = threading.Condition()
        self._waiting: dict[GroupName, dict[int, tuple[Peer, Lineup]]] = {}

    def enrol(self, request: Enrolment) -> Lineup:
        """Adds a member. The answer is empty unless the group is complete within a moment; then it asks again."""
        self._host.wait_for_task(LAG_SECONDS)
        seat = self._host.seat
        if seat is None or not hmac.compare_digest(request.proof, _prove(request, seat.peer_key)):
            raise StatusError(Code.UNAUTHENTICATED, "Only a member of the Cluster can enrol in a group")
        name, lineup = GroupName(request.group_size, request.group_key, request.instance_key), Lineup()
        with self._changed:
            waiting = self._waiting.setdefault(name, {})
            waiting[request.peer.index] = entry = (request.peer, lineup)
            if len(waiting) == request.group_size:
                peers = [waiting[index][0] for index in sorted(waiting)]
                whole = Lineup(id=secrets.token_bytes(16), epoch=seat.membership.epoch, peers=peers)
                for _, answer in self._waiting.pop(name).values():
                    answer.CopyFrom(whole)
                self._changed.notify_all()
            elif not self._changed.wait_for(lambda: lineup.id, ENROLMENT_SECONDS):
                if waiting.get(request.peer.index) is entry:
                    del waiting[request.peer.index]
                if not waiting and self._waiting.get(name) is waiting:
                    del self._waiting[name]
        return lineup


@dataclass
class Group:
    """One collective's members and links, kept between runs. `turn` lets one op use them at a time."""

    turn: threading.Lock = field(default_factory=threading.Lock)
    lineup: Lineup = field(default_factory=Lineup)
    collectives: Collectives | None = None


class Groups:
    """This task's collectives, of which the least recently used are closed to make room."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._host = engine.host
        self._lock = threading.Lock()
        # The one used longest ago comes first.
        self._groups: dict[GroupName, Group] = {}

    def on_seat(self, seat: Seat) -> None:
        """Breaks the links of each group that has lost a member, so that its op fails at once."""
        with self._lock:
            groups = list(self._groups.values())
        for group in groups:
            if group.collectives and (loss := _find_loss(group.lineup, seat.membership)):
                group.collectives.mesh.sever(loss)

    def run(self, body: Body, first_key: int, call: OpCall) -> list[Any]:
        """Runs `body` in the group named by the three inputs from `first_key` on, forming the group if need be."""
        name = _read_name(call.inputs[first_key : first_key + 3])
        timeout = call.attrs.get("timeout_seconds") or DEFAULT_TIMEOUT
        deadline = Deadline(timeout)

        def check() -> None:
            call.scope.check()
            if deadline.has_passed:
                message = f"Not all {name.size} members of {name} came within {timeout:g} s"
                raise StatusError(Code.DEADLINE_EXCEEDED, message)

        try:
            with self._turn(name, check) as group:
                collectives = self._collectives_of(group, name, check)
                collectives.mesh.patience = timeout
                withdraw = call.scope.on_cancel(lambda error: collectives.mesh.sever(error.message))
                try:
                    return [body(collectives, call)]
                except StatusError as error:
                    # The body refused its arguments. Unless told, the peers would pair this op with our next one.
                    collectives.refuse("a collective op", error)
                    raise
                finally:
                    withdraw()
        except CollectiveError as error:
            raise invalid(f"In {name}: {error}") from None
        except MembershipChanged as change:
            check()
            raise StatusError(Code.UNAVAILABLE, f"In {name}: {change}") from None

    @contextmanager
    def _turn(self, name: GroupName, check: Callable[[], None]) -> Iterator[Group]:
        while True:
            with self._lock:
                group = self._groups.pop(name) if name in self._groups else self._new_group()
                self._groups[name] = group
            if group.turn.acquire(timeout=ENROLMENT_SECONDS):
                try:
                    if self._groups.get(name) is group:
                        yield group
                        return
                finally:
                    group.turn.release()
            check()

    def _new_group(self) -> Group:
        """Makes room first, at the cost of the idle groups that were used longest ago."""
        links = sum(name.size - 1 for name, group in self._groups.items() if group.collectives)
        for name, group in list(self._groups.items()):
            if len(self._groups) < MAX_GROUPS and links <= MAX_IDLE_LINKS:
                break
            if group.turn.acquire(blocking=False):
                del self._groups[name]
                if group.collectives:
                    group.collectives.mesh.close("a member made room for another instance")
                    links -= name.size - 1
                group.turn.release()
        if len(self._groups) >= MAX_GROUPS:
            raise StatusError(Code.RESOURCE_EXHAUSTED, f"{MAX_GROUPS} collectives are under way, which is the limit")
        return Group()

    def _collectives_of(self, group: Group, name: GroupName, check: Callable[[], None]) -> Collectives:
        if group.collectives and group.collectives.mesh.is_intact():
            return group.collectives
        if group.collectives:
            group.collectives.mesh.close("a member forms the group anew")
        group.lineup, mesh = self._form(name, check)
        group.collectives = Collectives(mesh)
        self.on_seat(self._seat()[0])
        return group.collectives

    def _form(self, name: GroupName, check: Callable[[], None]) -> tuple[Lineup, Mesh]:
        size = name.size
        seat, task = self._await_enough_tasks(size)
        if size == 1:
            return Lineup(), Mesh(0, [str(task)], {}, DEFAULT_TIMEOUT)
        # Until the group is known, any task of the job may be a member.
        slots = [seat.membership.slots[each] for each in seat.membership.tasks(task.job)]
        running = [Peer(index=slot.index, incarnation=slot.incarnation) for slot in slots if slot.incarnation]
        lineup = Lineup(job=task.job, epoch=seat.membership.epoch, peers=running)

        def check_members() -> None:
            check()
            if loss := _find_loss(lineup, self._seat()[0].membership):
                raise MembershipChanged(loss)

        with Linker(self._host.config.host) as linker:
            me = Peer(index=task.number, incarnation=self._host.config.incarnation, address=linker.address)
            request = Enrolment(group_size=size, group_key=name.key, instance_key=name.instance, peer=me)
            request.proof = _prove(request, seat.peer_key)
            registrar, patience = slots[0].address, seat.membership.settings.failure_timeout
            while not (answer := self._engine.call(registrar, ENROL, request, patience + ENROLMENT_SECONDS)).id:
                check_members()
            lineup = Lineup(id=answer.id, job=task.job, epoch=max(answer.epoch, lineup.epoch), peers=answer.peers)
            rank = list(lineup.peers).index(me)
            lower = {peer: lineup.peers[peer].address for peer in range(rank)}
            links = linker.link(Credentials(seat.peer_key, lineup.id), rank, size, lower, check_members)
        return lineup, Mesh(rank, [str(Task(task.job, peer.index)) for peer in lineup.peers], links, DEFAULT_TIMEOUT)

    def _await_enough_tasks(self, size: int) -> tuple[Seat, Task]:
        self._host.wait_for_task(LAG_SECONDS)
        deadline = Deadline(LAG_SECONDS)
        while True:
            seat, task = self._seat()
            tasks = seat.membership.tasks(task.job)
            down = [str(each) for each in tasks if not _runs_numpy(seat.membership, each)]
            if 0 < size <= min(len(tasks) - len(down), MAX_GROUP_SIZE):
                return seat, task
            if deadline.has_passed:
                break
            time.sleep(LAG_SECONDS / 50)
        if 0 < size <= min(len(tasks), MAX_GROUP_SIZE):
            raise MembershipChanged(f"nothing runs as {', '.join(down)}")
        raise invalid(f"A group has 1 to {MAX_GROUP_SIZE} of the {len(tasks)} tasks of job {task.job}, not {size}")

    def _seat(self) -> tuple[Seat, Task]:
        seat = self._host.seat
        if seat is None or seat.task is None:
            raise StatusError(Code.UNAVAILABLE, "This engine holds no slot")
        return seat, seat.task


def _runs_numpy(membership: Membership, task: Task) -> bool:
    """During a roll, a task of this job may run another engine, which would never join."""
    return membership.slots[task].incarnation != 0 and membership.engine(task) == "numpy"


def _prove(request: Enrolment, peer_key: bytes) -> bytes:
    peer = request.peer
    claim = (request.group_size, request.group_key, request.instance_key, peer.index, peer.incarnation, peer.address)
    return hmac.digest(peer_key, " ".join(map(str, ("enrol", *claim))).encode(), "sha256")


def _find_loss(lineup: Lineup, membership: Membership) -> str:
    for peer in lineup.peers if membership.epoch > lineup.epoch else ():
        task = Task(lineup.job, peer.index)
        if (slot := membership.slots.get(task)) is None:
            return f"{task.tf_name} was scaled away"
        if slot.incarnation != peer.incarnation:
            return f"{task.tf_name} was lost: {slot.loss or 'it was restarted'}"
    return ""


def _read_name(inputs: Sequence[Any]) -> GroupName:
    if len(inputs) < 3 or any(each.dtype != np.int32 or each.shape not in ((), (1,)) for each in inputs):
        raise invalid("A collective takes group_size, group_key and instance_key, each one int32")
    return GroupName(*(each.item() for each in inputs))


def _reduce(collectives: Collectives, call: OpCall) -> Array:
    merge, final = call.attrs.get("merge_op"), call.attrs.get("final_op")
    if merge not in MERGE_OPS or final not in ("Id", "Div"):
        raise invalid(f"merge_op is one of {', '.join(MERGE_OPS)} and final_op Id or Div, not {merge} and {final}")
    result = collectives.all_reduce(call.inputs[0], MERGE_OPS[merge], f" with {final}")
    size = collectives.mesh.size
    if final == "Div" and result.dtype.kind in "iu":
        # TensorFlow rounds towards zero.
        np.floor_divide(result - np.fmod(result, size), size, out=result)
    elif final == "Div":
        np.divide(result, result.dtype.type(size), out=result)
    return result


def _gather(collectives: Collectives, call: OpCall) -> Array:
    value = call.inputs[0]
    if not value.shape:
        raise invalid("CollectiveGatherV2 joins along the first axis, which a scalar lacks")
    shape = (collectives.mesh.size * value.shape[0], *value.shape[1:])
    check_size(shape, value.dtype)
    return collectives.all_gather(value).reshape(shape)


def _broadcast_send(collectives: Collectives, call: OpCall) -> Array:
    return _broadcast(collectives, call.inputs[0], is_sender=True)


def _broadcast_receive(collectives: Collectives, call: OpCall) -> Array:
    if len(call.inputs) != 4 or call.inputs[3].dtype.kind != "i" or "T" not in call.attrs:
        raise invalid("CollectiveBcastRecvV2 needs a shape, as integers, and the attribute T")
    shape, dtype = call.inputs[3].reshape(-1).tolist(), call.attrs["T"]
    check_size(shape, dtype)
    # Only its shape and type are read, so its pages are never touched.
    return _broadcast(collectives, np.empty(shape, dtype), is_sender=False)


def _broadcast(collectives: Collectives, value: Any, *, is_sender: bool) -> Array:
    senders = np.flatnonzero(collectives.all_gather(is_sender, " for a broadcast"))
    if len(senders) != 1:
        raise CollectiveError(f"a broadcast has one sender, not {len(senders)}")
    return collectives.broadcast(value, int(senders[0]))
