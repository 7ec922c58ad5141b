"""The copies protocol under the simulation's schedules, and proof that the simulation notices when it is broken."""

import inspect
import textwrap

import pytest

from eagerfleet_proto.status import StatusError
from eagerfleet_worker.numpy_engine.agent_link import Seat
from eagerfleet_worker.numpy_engine.copies import holder, ops
from eagerfleet_worker.numpy_engine.copies.holder import Holder
from eagerfleet_worker.numpy_engine.copies.ops import Ops
from eagerfleet_worker.numpy_engine.copies.peers import Peers
from eagerfleet_worker.numpy_engine.copies.placement import View
from tests.client.copies_simulation import ONE, ZERO, Member, membership_of, simulate

SOAKED = 2000
# A method, a piece of its source, and what a careless edit might make of that piece.
FAULTS = {
    "a successor gets no copy in advance": (View, "wanted", "for each in chosen", "for each in ()"),
    "calls from another epoch are taken": (
        Peers,
        "admit",
        "    if envelope.epoch",
        "    return\n    if envelope.epoch",
    ),
    "an update is answered before it is copied": (Ops, "_commit", "self._holder.confirm(", "("),
    "a repeated update is applied again": (Ops, "update", "applied < sequence", "applied <= sequence"),
    "a read is not confirmed": (Ops, "read", "self._holder.confirm(version, view)", "pass"),
    "a variable is created without a search": (
        Ops,
        "_lead_or_create",
        "self._refer_to_leader(key, version, view)",
        "0",
    ),
    "a late message replaces a newer version": (Holder, "store", "version < copy.version", "version != copy.version"),
    "an old value is kept under a new version": (
        Holder,
        "store",
        " and held.copy.value_version == copy.value_version",
        "",
    ),
    "holders are told in the wrong order": (
        Holder,
        "confirm",
        "in copy.holders:\n        if",
        "in copy.holders[::-1]:\n        if",
    ),
    "a new leader does not finish its predecessor's work": (
        Holder,
        "place",
        "leads and version.confirmed_in != view.epoch",
        "False",
    ),
    "a task settles before its copies have moved": (
        Holder,
        "take_seat",
        "if version.value is not None",
        "if version.is_owed",
    ),
    "holders are dropped without being told": (
        View,
        "next_holders",
        "return [*rest, leader] if leader in wanted else rest",
        "return wanted",
    ),
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(holder, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(Holder, "reach", lambda self, *_: self.view)


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, SOAKED), marks=pytest.mark.soak)])
def test_no_schedule_loses_doubles_or_strands_anything(seeds):
    for seed in seeds:
        simulate(seed)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_catches_a_planted_fault(fault, monkeypatch):
    owner, name, right, wrong = FAULTS[fault]
    method, made = getattr(owner, name), {}
    source = textwrap.dedent(inspect.getsource(method))
    assert source.count(right) == 1, "the method has changed: plant the fault anew"
    exec(source.replace(right, wrong), method.__globals__, made)
    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(owner, name, made[name])
        for seed in range(SOAKED):
            simulate(seed)
    simulate(seed)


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
    attrs["uid"] = int(member.ops.open(attrs | {"client": 0, "uid": 0}, [ZERO])[0])
    for client in range(3):
        member.ops.update(attrs | {"client": client, "is_repeat": False}, [ONE])
    with pytest.raises(StatusError, match="not known"):
        member.ops.update(attrs | {"client": 0, "is_repeat": True}, [ONE])
    assert member.ops.read(attrs) == [3]
