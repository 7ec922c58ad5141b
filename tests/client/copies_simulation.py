"""The real holders in one thread, with a scheduler that delays, drops and repeats whatever it can.

Clients add 1 to one variable and read it, while an operator resizes the job, rolls it and loses tasks. Other work
runs in the middle of each call between holders, as it would in other threads. The promises are checked after each step.
"""

import random
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from eagerfleet_proto.control import copies_rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.control_pb2 import Job, Slot
from eagerfleet_worker.numpy_engine.agent_link import Seat
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise
from eagerfleet_worker.numpy_engine.copies import holder, ops
from eagerfleet_worker.numpy_engine.copies.names import Names
from eagerfleet_worker.numpy_engine.copies.peers import NotYetError, Peers

ZERO, ONE = np.array(0), np.array(1)
MAX_TASKS = 4
STEPS = 300


def membership_of(epoch, incarnations, staying, successors=()):
    slots = {
        Task("ps", index): Slot(incarnation=each, address=str(each), is_leaving=index >= staying)
        for index, each in enumerate(incarnations)
    }
    for index in successors:
        slots[Task("ps", index)].MergeFrom(
            Slot(successor_incarnation=successors[index], successor_address=str(successors[index]))
        )
    return Membership("uid", epoch, {"ps": Job(engine="numpy", size=len(slots))}, slots)


class Member:
    def __init__(self, incarnation, call):
        self.settled, self.is_dead, self.news = 0, False, deque()
        self.holder = holder.Holder(
            Peers(incarnation, call), lambda epoch: setattr(self, "settled", epoch), lambda: None
        )
        self.ops = ops.Ops(self.holder, Names("a member of no Cluster"))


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
        self.copies = self.chance.choice([2, 3])
        self.variable = {"home": f"ps/{self.chance.randrange(MAX_TASKS)}", "shared_name": "w", "epoch": 0}
        self.members, self.epoch, self.depth, self.trouble, self.late = {}, 0, 0, 0.1, []
        self.slots, self.staying = [self.start() for _ in range(MAX_TASKS)], MAX_TASKS
        # By the index of the slot that each is to take.
        self.successors = {}
        self.clients = [Client(number) for number in range(3)]
        # Each task has a pace of its own, so that one may lag through a whole scale-down.
        self.pace = {}
        self.is_quiet = self.may_lose = False
        # In a restless world few updates get through, and in a calm one few faults overlap.
        self.unrest = self.chance.choice([0.3, 0.03])
        self.commit()
        for _ in range(MAX_TASKS):
            for member in self.members.values():
                self.hear(member)

    def start(self):
        incarnation = len(self.members) + 1
        self.members[incarnation] = Member(incarnation, self.call)
        return incarnation

    def commit(self):
        self.epoch += 1
        for each, member in self.members.items():
            member.is_dead |= each not in self.listed and self.chance.random() < 0.2
        self.pace = {each: self.chance.choice([0.1, 1]) for each in self.members}
        for each in self.listed:
            self.members[each].news.append(membership_of(self.epoch, self.slots, self.staying, self.successors))

    @property
    def listed(self):
        return [*filter(None, self.slots), *self.successors.values()]

    def call(self, *arguments):
        answer = Promise()
        try:
            answer.succeed(self.deliver(*arguments))
        except StatusError as error:
            answer.fail(error)
        return answer

    def deliver(self, address, method, request):
        receiver, request = self.members[int(address)], type(request).FromString(request.SerializeToString())
        if method is copies_rpc.STORE:
            self.late.append((receiver, request))
        self.disturb(self.members[request.envelope.sender], receiver)
        response = (receiver.holder.store if method is copies_rpc.STORE else receiver.holder.find)(request)
        self.disturb(self.members[request.envelope.sender], receiver)
        return response

    def disturb(self, *ends):
        if self.depth < 3:
            self.depth += 1
            while self.chance.random() < 0.5:
                self.step()
            self.depth -= 1
        if self.chance.random() < self.unrest / 3:
            self.operate()
        if any(end.is_dead for end in ends) or self.chance.random() < self.trouble:
            raise StatusError(Code.UNAVAILABLE, "lost")

    def step(self):
        running = [member for member in self.members.values() if not member.is_dead]
        # Dropped tasks run on, but must not crowd out the others.
        member = self.chance.choices(running, [3 if each.holder.me in self.listed else 1 for each in running])[0]
        with suppress(NotYetError):
            self.chance.choice([self.hear, self.hear, self.move, self.use, self.use, self.repeat])(member)
        self.check_holders()
        if self.is_settled:
            self.check_copies()
        if self.chance.random() < self.unrest:
            self.operate()

    def version_on(self, incarnation):
        return self.members[incarnation].holder.versions.get((self.variable["home"], "w"))

    def check_holders(self):
        """Any holder in the membership must be fit to take over now, whether or not this schedule calls on it."""
        held = {each: version for each in self.listed if (version := self.version_on(each))}
        held = {each: version for each, version in held.items() if each in version.copy.holders}
        for each, version in held.items():
            assert version.value == sum(version.copy.sequences), "an update was doubled or dropped"
            assert version.value >= self.total, "a holder lacks an acknowledged update"
            for earlier in version.copy.holders[: list(version.copy.holders).index(each)]:
                if earlier in held and not version.is_owed:
                    assert held[earlier].copy.version >= version.copy.version, "a holder is ahead of an earlier one"

    def check_copies(self):
        """What the operator takes settling to mean."""
        if any(client.attrs for client in self.clients):
            held = [self.version_on(each) for each in self.slots]
            values = [version.value for version in held[: self.staying] if version and version.value is not None]
            assert sum(value >= self.total for value in values) >= min(self.copies, self.staying), "settled early"

    def hear(self, member):
        if member.news and self.chance.random() < self.pace.get(member.holder.me, 1):
            while len(member.news) > 1 and self.chance.random() < 0.3:
                member.news.popleft()
            member.holder.take_seat(Seat(member.news.popleft(), None, b"key"))

    def move(self, member):
        for key in list(member.holder._unsettled):
            with member.holder.turn(key):
                member.holder.place(key)

    def repeat(self, _):
        if self.late:
            receiver, request = self.late.pop(self.chance.randrange(len(self.late)))
            with suppress(StatusError):
                receiver.holder.store(request)

    def use(self, member):
        client = self.chance.choice(self.clients)
        if client.is_busy or self.is_quiet:
            return
        if client.member is None or client.member.is_dead or self.chance.random() < 0.1:
            client.member = member
        client.is_busy = True
        try:
            self.ask(client.member, client)
        except StatusError as error:
            task = copies_rpc.referred_task(error.code, error.message)
            assert task, f"a client got {error!r}"
            client.member = self.members.get(self.slots[task.number]) if task.number < len(self.slots) else None
        finally:
            client.is_busy = False

    def ask(self, member, client):
        if not client.attrs:
            attrs = self.variable | {"client": client.number, "update": "AssignAddVariableOp", "is_repeat": True}
            client.attrs = attrs | {"uid": int(member.ops.open(attrs | {"copies": self.copies, "uid": 0}, [ZERO])[0])}
            assert len({each.attrs["uid"] for each in self.clients if each.attrs}) == 1, "it was created twice"
        elif self.chance.random() < 0.7:
            member.ops.update(client.attrs | {"sequence": client.acknowledged + 1}, [ONE])
            client.acknowledged += 1
            self.read_from_dropped_tasks(client.attrs)
        else:
            self.read(member, client.attrs)

    def read_from_dropped_tasks(self, attrs):
        """As a client would that has not heard of their replacement."""
        for each, member in list(self.members.items()):
            if each not in self.listed and not member.is_dead:
                with suppress(StatusError):
                    self.read(member, attrs)

    def read(self, member, attrs):
        at_least = self.total
        assert at_least <= member.ops.read(attrs)[0] <= self.total + len(self.clients), "a read is wrong"

    @property
    def total(self):
        return sum(client.acknowledged for client in self.clients)

    @property
    def is_settled(self):
        return all(self.slots) and all(self.members[each].settled == self.epoch for each in self.slots)

    def operate(self):
        """Does what the operator may, and loses one holder fewer than there are copies whenever all have settled."""
        if not all(self.slots):
            index = self.slots.index(0)
            self.slots[index] = self.successors.pop(index, 0) or self.start()
        elif self.successors:
            if not self.continue_roll():
                return
        elif self.is_settled and self.staying < len(self.slots):
            for each in self.slots[self.staying :]:
                self.members[each].is_dead = True
            del self.slots[self.staying :]
        elif not self.trouble:
            return
        elif not any(client.attrs for client in self.clients):
            # Losing the home once makes tasks differ on who should create the variable.
            if self.epoch > 1:
                return
            self.slots[Task.parse(self.variable["home"]).number] = 0
        elif self.is_settled and self.chance.random() < 0.3:
            self.successors[self.chance.randrange(self.staying)] = self.start()
            self.may_lose = True
        elif self.is_settled and self.staying > 1 and self.chance.random() < 0.8:
            self.lose_tasks()
        elif self.chance.random() < (1 if self.is_settled else 0.03):
            self.staying = self.chance.choice([1, 1, 2, 4, 4])
            self.slots += [self.start() for _ in range(self.staying - len(self.slots))]
        else:
            return
        self.commit()

    def lose_tasks(self):
        self.may_lose = False
        for index in self.chance.sample(range(self.staying), min(self.copies, self.staying) - 1):
            # The others run on, cut off from the membership alone.
            self.members[self.slots[index]].is_dead = self.chance.random() < 0.5
            self.slots[index] = 0

    def continue_roll(self):
        """A roll must use up none of the faults that the copies are to survive. False if it has to wait."""
        (index,) = self.successors
        if self.is_settled:
            self.members[self.slots[index]].is_dead = True
            self.slots[index], self.may_lose = self.successors.pop(index), True
            if self.trouble and self.chance.random() < 0.5:
                self.lose_tasks()
        elif not self.trouble or self.chance.random() < 0.95:
            return False
        elif self.may_lose and self.chance.random() < 0.5:
            self.lose_tasks()
        else:
            self.members[self.successors.pop(index)].is_dead = True
        return True

    def finish(self):
        """Once the faults stop, the holders must settle with no client's help, and then serve every client."""
        self.trouble, self.unrest, self.pace, self.is_quiet = 0, 1, {}, True
        self.run_until(lambda: self.is_settled and not self.successors)
        self.is_quiet = False
        goals = [(client, client.acknowledged + 1) for client in self.clients]
        self.run_until(lambda: all(client.acknowledged >= goal for client, goal in goals))
        self.is_quiet = True
        self.run_until(lambda: self.is_settled and self.count_copies() == min(self.copies, self.staying))

    def count_copies(self):
        return sum(bool(version) and version.value is not None for version in map(self.version_on, self.slots))

    def run_until(self, condition):
        for _ in range(5000):
            self.step()
            if condition():
                return
        raise AssertionError("the holders are stuck")


def simulate(seed):
    """Raises AssertionError if the protocol breaks a promise under that seed's schedule."""
    print("seed", seed)
    world = World(seed)
    for _ in range(STEPS):
        world.step()
    world.finish()
