"""The real holders in one thread, with a scheduler that delays, drops and repeats whatever it can."""

import random
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pytest

from eagerfleet_proto.control import copies_rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.control_pb2 import Job, Slot
from eagerfleet_worker.numpy_engine.agent_link import Seat
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.copies import holder, ops
from eagerfleet_worker.numpy_engine.copies.peers import NotYetError, Peers

ZERO, ONE = np.array(0), np.array(1)
MAX_TASKS = 4


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(holder, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(holder.Holder, "reach", lambda self, *_: self.view)


def membership_of(epoch, incarnations, staying):
    slots = {
        Task("ps", index): Slot(incarnation=each, address=str(each), is_leaving=index >= staying)
        for index, each in enumerate(incarnations)
    }
    return Membership("uid", epoch, {"ps": Job(engine="numpy", size=len(slots))}, slots)


class Member:
    def __init__(self, incarnation, call):
        self.settled, self.is_dead, self.news = 0, False, deque()
        self.holder = holder.Holder(Peers(incarnation, call), lambda epoch: setattr(self, "settled", epoch))
        self.ops = ops.Ops(self.holder)


@dataclass
class Client:
    number: int
    acknowledged: int = 0
    is_busy: bool = False
    member: Member | None = None
    attrs: dict = field(default_factory=dict)


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.copies = self.chance.choice([2, 2, 3])
        self.variable = {"home": f"ps/{self.chance.randrange(MAX_TASKS)}", "shared_name": "w", "epoch": 0}
        self.members, self.epoch, self.depth, self.trouble, self.late = {}, 0, 0, 0.1, []
        self.slots, self.staying = [self.start() for _ in range(MAX_TASKS)], MAX_TASKS
        self.clients = [Client(number) for number in range(3)]
        # Each task has a pace of its own, so that one may lag through a whole scale-down.
        self.pace = {}
        self.commit()

    def start(self):
        incarnation = len(self.members) + 1
        self.members[incarnation] = Member(incarnation, self.call)
        return incarnation

    def commit(self):
        self.epoch += 1
        for each, member in self.members.items():
            member.is_dead |= each not in self.slots and self.chance.random() < 0.2
        self.pace = {each: self.chance.choice([0.1, 1]) for each in self.members}
        for each in filter(None, self.slots):
            self.members[each].news.append(membership_of(self.epoch, self.slots, self.staying))

    def call(self, *arguments):
        answer = Promise()
        try:
            answer.succeed(self.deliver(*arguments))
        except StatusError as error:
            answer.fail(error)
        return answer

    def deliver(self, address, method, request):
        receiver, request = self.members[int(address)], type(request).FromString(request.SerializeToString())
        # A search asks from other threads.
        if method is copies_rpc.FIND:
            if receiver.is_dead:
                raise StatusError(Code.UNAVAILABLE, "dead")
            return receiver.holder.find(request)
        self.late.append((receiver, request))
        self.disturb(self.members[request.envelope.sender], receiver)
        response = receiver.holder.store(request)
        self.disturb(self.members[request.envelope.sender], receiver)
        return response

    def disturb(self, *ends):
        if self.depth < 3:
            self.depth += 1
            while self.chance.random() < 0.5:
                self.step()
            self.depth -= 1
        if any(end.is_dead for end in ends) or self.chance.random() < self.trouble:
            raise StatusError(Code.UNAVAILABLE, "lost")

    def step(self):
        member = self.chance.choice([member for member in self.members.values() if not member.is_dead])
        with suppress(NotYetError):
            self.chance.choice([self.hear, self.hear, self.move, self.use, self.use, self.repeat])(member)
        if self.is_settled:
            self.check_copies()
        if self.chance.random() < 0.3:
            self.operate()

    def check_copies(self):
        """What the operator takes settling to mean."""
        if any(client.attrs for client in self.clients):
            held = [self.members[each].holder.versions.get((self.variable["home"], "w")) for each in self.slots]
            values = [version.value for version in held[: self.staying] if version and version.value is not None]
            assert sum(value >= self.total for value in values) >= min(self.copies, self.staying)

    def hear(self, member):
        if member.news and self.chance.random() < self.pace.get(member.holder.me, 1):
            while len(member.news) > 1 and self.chance.random() < 0.3:
                member.news.popleft()
            member.holder.take_seat(Seat(member.news.popleft(), None, b"key"))

    def move(self, member):
        for key in list(member.holder.versions):
            with member.holder.turn(key):
                member.holder.place(key)

    def repeat(self, _):
        if self.late:
            receiver, request = self.late.pop(self.chance.randrange(len(self.late)))
            with suppress(StatusError):
                receiver.holder.store(request)

    def use(self, member):
        client = self.chance.choice(self.clients)
        if client.is_busy:
            return
        if client.member is None or client.member.is_dead or self.chance.random() < 0.1:
            client.member = member
        client.is_busy = True
        try:
            self.ask(client.member, client)
        except StatusError as error:
            task = copies_rpc.referred_task(error.code, error.message)
            assert task, error
            client.member = self.members.get(self.slots[task.number]) if task.number < len(self.slots) else None
        finally:
            client.is_busy = False

    def ask(self, member, client):
        if not client.attrs:
            attrs = self.variable | {"client": client.number, "update": "AssignAddVariableOp", "is_repeat": True}
            client.attrs = attrs | {"uid": int(member.ops.open(attrs | {"copies": self.copies}, [ZERO])[0])}
        elif self.chance.random() < 0.7:
            member.ops.update(client.attrs | {"sequence": client.acknowledged + 1}, [ONE])
            client.acknowledged += 1
        else:
            at_least = self.total
            assert at_least <= member.ops.read(client.attrs)[0] <= self.total + len(self.clients)

    @property
    def total(self):
        return sum(client.acknowledged for client in self.clients)

    @property
    def is_settled(self):
        return all(self.slots) and all(self.members[each].settled == self.epoch for each in self.slots)

    def operate(self):
        """Does what the operator may, and loses one holder fewer than there are copies whenever all have settled."""
        if not all(self.slots):
            self.slots[self.slots.index(0)] = self.start()
        elif self.is_settled and self.staying < len(self.slots):
            for each in self.slots[self.staying :]:
                self.members[each].is_dead = True
            del self.slots[self.staying :]
        elif not self.trouble or not any(client.attrs for client in self.clients):
            return
        elif self.is_settled and self.staying > 1 and self.chance.random() < 0.8:
            for index in self.chance.sample(range(self.staying), min(self.copies, self.staying) - 1):
                # The others run on, cut off from the membership alone.
                self.members[self.slots[index]].is_dead = self.chance.random() < 0.5
                self.slots[index] = 0
        elif self.chance.random() < (1 if self.is_settled else 0.03):
            self.staying = self.chance.choice([1, 1, 2, 4, 4])
            self.slots += [self.start() for _ in range(self.staying - len(self.slots))]
        else:
            return
        self.commit()

    def finish(self):
        self.trouble, self.pace = 0, {}
        goal = [client.acknowledged + 1 for client in self.clients]
        for _ in range(50_000):
            self.step()
            if self.is_settled and all(
                client.acknowledged >= at for client, at in zip(self.clients, goal, strict=True)
            ):
                return
        raise AssertionError("the holders are stuck")


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.soak)])
def test_no_schedule_loses_doubles_or_strands_anything(seeds):
    for seed in seeds:
        print("seed", seed)
        world = World(seed)
        for _ in range(1500):
            world.step()
        world.finish()
        for each in world.slots:
            for version in world.members[each].holder.versions.values():
                assert version.value is None or version.value == sum(version.copy.sequences)


def test_without_copies_a_task_settles_at_once_and_calls_nobody():
    member = Member(1, lambda *_: pytest.fail("a peer was called"))
    for epoch in (1, 2):
        member.holder.take_seat(Seat(membership_of(epoch, range(1, 1001), 500), None, b"key"))
        assert member.settled == epoch


def test_a_repeat_from_a_forgotten_client_is_not_applied(monkeypatch):
    monkeypatch.setattr(ops, "MAX_CLIENTS", 2)
    member = Member(1, None)
    member.holder.take_seat(Seat(membership_of(1, [1], 1), None, b"key"))
    attrs = {
        "home": "ps/0",
        "shared_name": "w",
        "epoch": 1,
        "copies": 1,
        "sequence": 1,
        "update": "AssignAddVariableOp",
    }
    attrs["uid"] = int(member.ops.open(attrs | {"client": 0}, [ZERO])[0])
    for client in range(3):
        member.ops.update(attrs | {"client": client, "is_repeat": False}, [ONE])
    with pytest.raises(StatusError, match="not known"):
        member.ops.update(attrs | {"client": 0, "is_repeat": True}, [ONE])
    assert member.ops.read(attrs) == [3]
