"""TensorFlow's collective ops, between the `numpy` tasks of one job.

A group is the first `group_size` tasks to run an op with its key. They meet at task 0 of their job, and keep their
links until one of them fails; the next op then forms the group anew.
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
from typing import TYPE_CHECKING, Any

import numpy as np

from eagerfleet._errors import CollectiveError, MembershipChanged
from eagerfleet._group.collectives import Array, Collectives
from eagerfleet._group.linking import Credentials, Linker
from eagerfleet._group.mesh import Mesh
from eagerfleet_proto.coordination_rpc import ENROL, MAX_GROUP_SIZE
from eagerfleet_proto.membership import Membership, Task
from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.coordination_pb2 import Enrolment, Lineup, Peer
from eagerfleet_proto.tensors import check_size

if TYPE_CHECKING:
    from eagerfleet_worker.eager.engine import Engine, OpCall
    from eagerfleet_worker.engine_link import Seat

DEFAULT_TIMEOUT = 300.0
# How long one enrolment waits, and so how soon a task that waits for its group notices a cancellation.
ENROLMENT_SECONDS = 0.25
MAX_GROUPS = 64
MERGE_OPS = {"Add": "sum", "Mul": "prod", "Min": "min", "Max": "max"}

# A group's key and size.
GroupName = tuple[int, int]
# Runs an op, given the group, the op's call, and a label that must be the same on all members.
Body = Callable[[Collectives, "OpCall", str], Array]


def install(engine: Engine) -> None:
    groups = Groups(engine)
    engine.on_seat(groups.on_seat)
    engine.serve(ENROL, Registrar(engine).enrol)
    bodies = {"Reduce": _reduce, "Gather": _gather, "BcastSend": _broadcast_send, "BcastRecv": _broadcast_receive}
    for name, body in bodies.items():
        first_key = 0 if name == "BcastRecv" else 1
        engine.provide(f"Collective{name}V2", partial(groups.run, body, first_key), outputs=("data",))


class Registrar:
    """Task 0's part: tells each group's members of one another."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._changed = threading.Condition()
        self._waiting: dict[GroupName, dict[int, tuple[Peer, Lineup]]] = {}

    def enrol(self, request: Enrolment) -> Lineup:
        seat = self._engine.seat
        if seat is None or not hmac.compare_digest(request.proof, _prove(request, seat.peer_key)):
            raise StatusError(Code.UNAUTHENTICATED, "Only a member of the Cluster can enrol in a group")
        name, lineup = (request.group_key, request.group_size), Lineup()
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
    turn: threading.Lock = field(default_factory=threading.Lock)
    lineup: Lineup = field(default_factory=Lineup)
    collectives: Collectives | None = None


class Groups:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        # The one used longest ago comes first.
        self._groups: dict[GroupName, Group] = {}

    def on_seat(self, seat: Seat) -> None:
        with self._lock:
            groups = list(self._groups.values())
        for group in groups:
            if group.collectives and (loss := _find_loss(group.lineup, seat.membership)):
                group.collectives.mesh.sever(loss)

    def run(self, body: Body, first_key: int, call: OpCall) -> list[Any]:
        size, key, instance = _read_keys(call.inputs[first_key : first_key + 3])
        timeout = call.attrs.get("timeout_seconds") or DEFAULT_TIMEOUT
        deadline = time.monotonic() + timeout

        def check() -> None:
            call.scope.check()
            if time.monotonic() > deadline:
                message = f"Not all {size} members of group {key} came within {timeout:g} s"
                raise StatusError(Code.DEADLINE_EXCEEDED, message)

        try:
            with self._turn((key, size), check) as group:
                collectives = self._collectives_of(group, (key, size), check)
                collectives.mesh.patience = timeout
                withdraw = call.scope.on_cancel(lambda error: collectives.mesh.sever(error.message))
                try:
                    return [body(collectives, call, f" as instance {instance}")]
                finally:
                    withdraw()
        except CollectiveError as error:
            raise invalid(f"In group {key}: {error}") from None
        except MembershipChanged as change:
            check()
            raise StatusError(Code.UNAVAILABLE, f"Group {key} failed: {change}") from None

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
        if len(self._groups) < MAX_GROUPS:
            return Group()
        for name, group in self._groups.items():
            if group.turn.acquire(blocking=False):
                del self._groups[name]
                if group.collectives:
                    group.collectives.mesh.close("a member made room for another group")
                group.turn.release()
                return Group()
        raise StatusError(Code.RESOURCE_EXHAUSTED, f"{MAX_GROUPS} groups are at work on this task, which is the limit")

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
        seat, task = self._seat()
        key, size = name
        tasks = seat.membership.tasks(task.job)
        if not 0 < size <= min(len(tasks), MAX_GROUP_SIZE):
            raise invalid(f"A group has 1 to {MAX_GROUP_SIZE} of the {len(tasks)} tasks of job {task.job}, not {size}")
        if size == 1:
            return Lineup(), Mesh(0, [str(task)], {}, DEFAULT_TIMEOUT)
        # Until the group is known, any task of the job may be a member.
        running = [Peer(index=each.number, incarnation=seat.membership.slots[each].incarnation) for each in tasks]
        lineup = Lineup(job=task.job, epoch=seat.membership.epoch, peers=[peer for peer in running if peer.incarnation])
        if len(lineup.peers) < size:
            down = ", ".join(str(Task(task.job, peer.index)) for peer in running if not peer.incarnation)
            raise MembershipChanged(f"nothing runs as {down}")

        def check_members() -> None:
            check()
            if loss := _find_loss(lineup, self._seat()[0].membership):
                raise MembershipChanged(loss)

        with Linker(self._engine.config.host) as linker:
            me = Peer(index=task.number, incarnation=self._engine.config.incarnation, address=linker.address)
            request = Enrolment(group_key=key, group_size=size, peer=me)
            request.proof = _prove(request, seat.peer_key)
            registrar, patience = seat.membership.slots[tasks[0]].address, seat.membership.settings.failure_timeout
            while not (answer := self._engine.call(registrar, ENROL, request, patience + ENROLMENT_SECONDS)).id:
                check_members()
            lineup = Lineup(id=answer.id, job=task.job, epoch=max(answer.epoch, lineup.epoch), peers=answer.peers)
            rank = list(lineup.peers).index(me)
            lower = {peer: lineup.peers[peer].address for peer in range(rank)}
            links = linker.link(Credentials(seat.peer_key, lineup.id), rank, size, lower, check_members)
        return lineup, Mesh(rank, [str(Task(task.job, peer.index)) for peer in lineup.peers], links, DEFAULT_TIMEOUT)

    def _seat(self) -> tuple[Seat, Task]:
        seat = self._engine.seat
        if seat is None or seat.task is None:
            raise StatusError(Code.UNAVAILABLE, "This engine holds no slot")
        return seat, seat.task


def _prove(request: Enrolment, peer_key: bytes) -> bytes:
    peer = request.peer
    claim = f"enrol {request.group_key} {request.group_size} {peer.index} {peer.incarnation} {peer.address}"
    return hmac.digest(peer_key, claim.encode(), "sha256")


def _find_loss(lineup: Lineup, membership: Membership) -> str:
    for peer in lineup.peers if membership.epoch > lineup.epoch else ():
        task = Task(lineup.job, peer.index)
        if (slot := membership.slots.get(task)) is None:
            return f"{task.tf_name} was scaled away"
        if slot.incarnation != peer.incarnation:
            return f"{task.tf_name} was lost: {slot.loss or 'it was restarted'}"
    return ""


def _read_keys(inputs: Sequence[Any]) -> list[int]:
    if len(inputs) < 3 or any(each.dtype != np.int32 or each.shape not in ((), (1,)) for each in inputs):
        raise invalid("A collective takes group_size, group_key and instance_key, each one int32")
    return [each.item() for each in inputs]


def _reduce(collectives: Collectives, call: OpCall, label: str) -> Array:
    merge, final = call.attrs.get("merge_op"), call.attrs.get("final_op")
    if merge not in MERGE_OPS or final not in ("Id", "Div"):
        raise invalid(f"merge_op is one of {', '.join(MERGE_OPS)} and final_op Id or Div, not {merge} and {final}")
    result = collectives.all_reduce(call.inputs[0], MERGE_OPS[merge], f"{label} with {final}")
    size = collectives.mesh.size
    if final == "Div" and result.dtype.kind in "iu":
        # TensorFlow rounds towards zero.
        np.floor_divide(result - np.fmod(result, size), size, out=result)
    elif final == "Div":
        np.divide(result, result.dtype.type(size), out=result)
    return result


def _gather(collectives: Collectives, call: OpCall, label: str) -> Array:
    value = call.inputs[0]
    if not value.shape:
        raise invalid("CollectiveGatherV2 joins along the first axis, which a scalar lacks")
    shape = (collectives.mesh.size * value.shape[0], *value.shape[1:])
    check_size(shape, value.dtype)
    return collectives.all_gather(value, label).reshape(shape)


def _broadcast_send(collectives: Collectives, call: OpCall, label: str) -> Array:
    return _broadcast(collectives, call.inputs[0], label, is_sender=True)


def _broadcast_receive(collectives: Collectives, call: OpCall, label: str) -> Array:
    if len(call.inputs) != 4 or call.inputs[3].dtype.kind != "i" or "T" not in call.attrs:
        raise invalid("CollectiveBcastRecvV2 needs a shape, as integers, and the attribute T")
    shape, dtype = call.inputs[3].reshape(-1).tolist(), call.attrs["T"]
    check_size(shape, dtype)
    # Only its shape and type are read, so its pages are never touched.
    return _broadcast(collectives, np.empty(shape, dtype), label, is_sender=False)


def _broadcast(collectives: Collectives, value: Any, label: str, *, is_sender: bool) -> Array:
    senders = np.flatnonzero(collectives.all_gather(is_sender, f" for a broadcast{label}"))
    if len(senders) != 1:
        raise CollectiveError(f"a broadcast has one sender, not {len(senders)}")
    return collectives.broadcast(value, int(senders[0]), label)
