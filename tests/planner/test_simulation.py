"""Seeded runs of random faults against the real planner, with its invariants checked at every step."""

from typing import get_args

import pytest

from eagerfleet_operator.planner import coordinator, copies, grace, losses, moves, restarts, retiring, seating, starting
from eagerfleet_operator.planner.actions import Create, Delete
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state import lifecycle
from eagerfleet_operator.state.launch import COORDINATOR, launch_of
from eagerfleet_operator.state.members import MemberState
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import RestartPhase
from eagerfleet_operator.state.view import admitted, membership_of
from eagerfleet_proto.stubs.control_pb2 import CONTACT_SILENT
from tests.planner.world import NODES, World

MAX_REPLICAS, MAX_SPARES = 5, 2
SEEDS = range(40)
COMMAND = {"command": ["train"], "gracePeriod": "5s"}
SHAPES = [
    ({"ps": {"replicas": 2}, "worker": {"replicas": 3, "spares": 1}}, {}),
    ({"worker": COMMAND | {"replicas": 3, "spares": 1}}, {"restartScope": "Cluster"}),
    ({"chief": COMMAND, "ps": {}, "worker": COMMAND | {"replicas": 2}, "evaluator": COMMAND}, {}),
    # Its workers hand variables over when they are scaled away, while the chief saves.
    ({"chief": COMMAND, "ps": {}, "worker": {"replicas": 3}}, {}),
    ({"chief": COMMAND, "ps": COMMAND | {"replicas": 2}, "worker": COMMAND}, {"nodeTimeout": "2s"}),
    ({"chief": COMMAND, "worker": COMMAND | {"replicas": 2}}, {"restartScope": "Cluster", "nodeTimeout": "2s"}),
    ({"worker": {"engine": "command", "gracePeriod": "5s", "replicas": 2}}, {"restartScope": "Cluster"}),
    ({"worker": COMMAND | {"replicas": 3}}, {}),
    ({"worker": COMMAND | {"replicas": 4, "minReplicas": 1}}, {"restartScope": "Cluster", "resizeDelay": "2s"}),
    ({"chief": COMMAND, "ps": {}, "worker": {"replicas": 3, "minReplicas": 1}}, {"resizeDelay": "1s"}),
]
MEMBER_STATES = [*MemberState, "Stopping"]


def state_of(member):
    return "Stopping" if member.is_stopping else member.state


class CheckedWorld(World):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.unseated, self.harmed, self.states_seen = set(), set(), set()
        self.coordinators_wronged, self.has_copies = 0, True
        # Also those that have been deleted in this step.
        self.started = {}
        self.obstacles["absent"] = Cause(Reason.IMAGE_PULL, "no such image")

    def step(self):
        before, self.started = self.record, dict(self.processes)
        super().step()
        after = self.record
        self.states_seen |= {("Cluster", after.state.name), ("restart", after.restart.phase)}
        self.states_seen |= {("member", state_of(member)) for member in after.members}
        self._check_slots(before, after)
        self._check_members(before, after)
        self._check_coordinator(before, after)
        self._check_attempts(after)
        self._check_programs()
        assert after.epoch >= before.epoch, "epochs rise"
        assert after.epoch > before.epoch or membership_of(after) == membership_of(before), "epochs rise"
        if self.has_committed and (self.spec.suspend or not self.is_admitted):
            is_saving = any(slot.grace and not slot.grace.is_over for slot in after.slots)
            assert is_saving or all(member.is_stopping for member in after.members), "it runs without leave"
        for name, job in after.spec.jobs.items() if after.is_queued and after.is_active else ():
            own = {each.name for each in after.members if each.job == name and not each.is_stopping}
            has_new = own - {each.name for each in before.members}
            assert not has_new or len(own) <= job.replicas + job.spares, "more pods than were admitted"
        if self.status.phase == "Ready":
            assert all(self.observed.report(slot.member) or slot.is_finished for slot in after.slots), "falsely Ready"

    def _check_slots(self, before, after):
        holders = [slot.member for slot in after.slots if slot.member]
        assert len(holders) == len(set(holders)), "one holder per slot"
        assert len({slot.task for slot in after.slots}) == len(after.slots), "one holder per slot"
        assert not self.unseated & set(holders), "a fenced member came back"
        holding = {each.name for each in after.members if each.state is MemberState.HOLDING and not each.is_coordinator}
        assert holding == set(holders), "those that hold a slot are Holding, and no others"
        if before.restart.phase is after.restart.phase is RestartPhase.SAVING:
            seated = set(holders) - {slot.member for slot in before.slots}
            assert not any(self.started[name].launch.runs_entrypoint for name in seated), "a save is prolonged"
        for slot in before.slots:
            if slot.member and slot.member not in holders:
                self.unseated |= {slot.member} - {each.name for each in after.members if each.is_standby}
                if after.is_active and slot.member not in self.harmed:
                    self._check_planned_departure(before, slot)

    def _check_planned_departure(self, before, slot):
        member = next(each for each in before.members if each.name == slot.member)
        is_scaled_away = slot.index >= self.record.size_of(slot.job)
        is_outdated = member.launch != launch_of(self.spec, slot.job).digest
        launch, process = before.launches[member.launch], self.started[slot.member]
        is_outdated = is_outdated or member.launch != self.record.versions[slot.job]
        is_asked = slot.member in self.unwanted or process.pod.node in self.notices or slot.grace
        assert is_scaled_away or is_outdated or is_asked or launch.runs_entrypoint, (
            f"a healthy task was replaced: {self.notes[-3:]}"
        )
        assert not process.is_writing, "a program had no time to save"
        if slot.incarnation and not before.launches[member.launch].is_command:
            held = [each.member for each in before.slots if each.incarnation and each.member not in self.harmed]
            reports = [self.started[name].report for name in held if not self.started[name].is_command]
            assert all(each.settled_epoch >= before.epoch or not each.incarnation for each in reports), "copies at risk"
            heir = self.holders().get(str(slot.task))
            assert not heir or heir == slot.successor or not self.started[slot.member].report.has_copies, (
                "copies at risk"
            )

    def _check_members(self, before, after):
        earlier = {member.name: member for member in before.members}
        for member in after.members:
            old = earlier.get(member.name, member)
            is_moving = (old.state, member.state) == (MemberState.HOLDING, MemberState.STANDBY) and after.sizes
            is_forward = MEMBER_STATES.index(state_of(old)) <= MEMBER_STATES.index(state_of(member))
            assert is_forward or is_moving, "states go forward"
            assert after.launches[member.launch].digest == old.launch, "a launch never changes"
            assert not (member.is_stopping and self.has_committed) or member.state.deadline > self.now, "stops end"
        # For each slot a holder and a successor, and for each job old spares and new, and the coordinator.
        most = 2 * len(after.slots) + 2 * (MAX_SPARES + 1) * len(after.spec.jobs) + 1
        assert sum(not member.is_stopping for member in after.members) <= most, "pods bounded"
        assert len(self.processes) <= 4 * (len(after.slots) + 2 * MAX_SPARES + MAX_REPLICAS), "pods bounded"

    def _check_coordinator(self, before, after):
        old = before.coordinator
        is_replaced = old and after.is_active and (not after.coordinator or after.coordinator.name != old.name)
        if is_replaced and old.name in self.started and old.name not in self.harmed:
            # A watch that is down can hide that a kubelet has started it, which is another matter.
            self.coordinators_wronged += (
                self.observed.pods[old.name].running_since is not None and not self.is_watch_down
            )
        if not self.is_operator_cut:
            self.coordinators_wronged = 0
        # An operator that is cut off may take that for the loss of the one node that all members share, but only once.
        assert self.coordinators_wronged <= 1, "healthy coordinators are replaced"

    def _check_programs(self):
        writing = [each for each in (*self.processes.values(), *self.ghosts) if each.is_writing]
        assert len({each.task for each in writing}) == len(writing), "two programs write for one slot"
        if self.spec.restart_scope == "Cluster":
            versions = {(each.launch.env or {}).get("VERSION") for each in writing if each not in self.ghosts}
            assert len(versions) <= 1, "two versions run in one group"

    def _check_attempts(self, record):
        members = (self.processes[name] for name in admitted(record) if name in self.processes)
        attempts = {each.report.attempt for each in members if each.is_alive and each.report.incarnation}
        assert len(attempts - {0}) <= 1, "two attempts run at once"

    def _perform(self, action):
        live = {member.name for member in self.record.members if not member.is_stopping}
        if isinstance(action, Create):
            assert action.member.name in live, "a pod was created before its member was recorded"
        if isinstance(action, Delete):
            assert action.member not in live, "a pod was deleted before its member was retired"
        super()._perform(action)

    def _run_kubelets(self):
        super()._run_kubelets()
        self.harmed |= {name for name, process in self.processes.items() if process.is_harmed}
        self.harmed |= {name for name in self.unwanted & self.processes.keys() if self.processes[name].has_bad_link}

    def strike(self):
        chance = self.random
        victim = chance.choice([*self.processes.values()]) if self.processes else None
        max_spares = 0 if self.spec.jobs["worker"].runs_entrypoint else MAX_SPARES
        faults = [
            lambda: setattr(self, "cut_nodes", set(chance.sample(NODES, chance.choice([0, 0, 1, 1, 2])))),
            lambda: setattr(self, "is_watch_down", chance.random() < 0.5),
            lambda: setattr(self, "do_writes_fail", chance.random() < 0.5),
            lambda: setattr(self, "is_operator_cut", chance.random() < 0.3),
            lambda: setattr(self, "is_admitted", chance.random() < 0.8),
            self.restart_operator,
            lambda: self.edit("worker", replicas=chance.randint(1, MAX_REPLICAS), spares=chance.randint(0, max_spares)),
            lambda: self.roll(str(chance.random()), chance.choice([None, None, "absent"])),
            lambda: setattr(
                self, "notices", dict.fromkeys(chance.sample(NODES, chance.choice([0, 1, 1, 2])), "a taint")
            ),
            lambda: setattr(self, "save_seconds", chance.choice([0, 1, 3, 1000])),
            lambda: self.edit(suspend=chance.random() < 0.2),
        ]
        if self.spec.jobs["worker"].min_replicas:
            faults += 2 * [lambda: self.obstacles.update(worker=Cause(Reason.UNSCHEDULABLE, "full")), self.free_nodes]
        if victim:
            faults += 2 * [
                lambda: self.kill(victim),
                lambda: self.evict(victim),
                lambda: setattr(victim, "has_bad_link", not victim.has_bad_link),
                lambda: victim.report.incarnation and self.exit_engine(victim),
                lambda: self.freeze(victim),
                lambda: self.unwanted.update(name for name, each in self.processes.items() if each is victim),
            ]
        chance.choice(faults)()

    def free_nodes(self):
        self.obstacles.pop("worker", None)
        for process in self.processes.values():
            if process.pod.obstacle and process.pod.obstacle.message == "full":
                self.kill(process, Cause(Reason.DELETED, "deleted"))

    def roll(self, version, image):
        for job in self.spec.jobs:
            self.edit(job, env={"VERSION": version})
        self.edit("worker", image=image)

    def freeze(self, process):
        if process.job != COORDINATOR:
            process.is_frozen = process.is_harmed = True

    def heal(self):
        self.notices = {}
        self.free_nodes()
        self.edit("worker", image=None)
        self.cut_nodes, self.is_watch_down, self.do_writes_fail = set(), False, False
        self.is_operator_cut, self.is_admitted = False, True
        self.edit(suspend=False)
        for process in self.processes.values():
            process.has_bad_link = process.is_frozen = False

    def finish(self):
        """Ends each command, one after another, with a restart of the operator in between."""
        for slot in self.record.slots:
            if self.record.is_active and self.processes[slot.member].is_command:
                self.exit_engine(self.processes[slot.member], code=0)
                self.run(1).restart_operator()


def simulate(seed, faults=50, *, is_queued=False):
    jobs, spec = SHAPES[seed % len(SHAPES)]
    world = CheckedWorld(jobs, seed, backoffLimit=1000, cleanPodPolicy="All", **spec)
    world.is_queued = is_queued
    world.until_ready()
    for _ in range(faults):
        world.strike()
        world.run(world.random.choice([0, 0.5, 1, 3, 10]))
    world.heal()
    world.run(90).until_ready()
    wanted = sum(job.replicas + job.spares for job in world.spec.jobs.values()) + 1
    assert len(world.processes) == wanted
    settled = world.record
    assert world.run(20).record.slots == settled.slots
    if any(job.command for job in world.spec.jobs.values()):
        world.finish()
        assert (world.run(15).status.phase, world.processes) == ("Succeeded", {})
    return world.states_seen


@pytest.mark.parametrize("seed", range(len(SHAPES)))
@pytest.mark.parametrize("is_queued", [False, True])
def test_invariants_hold_for_each_shape(seed, is_queued):
    simulate(seed, faults=25, is_queued=is_queued)


@pytest.mark.slow
def test_invariants_hold_through_every_state():
    seen = {state for seed in SEEDS for state in simulate(seed)}
    assert seen == {
        *(("Cluster", state.__name__) for state in get_args(lifecycle.State)),
        *(("restart", phase) for phase in RestartPhase),
        *(("member", state) for state in MEMBER_STATES),
    }


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(len(SEEDS), 600))
def test_invariants_hold_for_many_more_seeds(seed):
    simulate(seed, is_queued=seed % 3 == 0)


def one_witness_is_enough(draft, member, is_braking):
    return Cause(Reason.SILENT, "") if draft.observed.contact(member.name) == CONTACT_SILENT else None


def roll_only_the_first(draft, move, step=moves._step):
    if move.task.number == 0 or move.cause.reason is not Reason.ROLLED:
        step(draft, move)


PLANTED = {
    "a healthy task was replaced": [(losses, "_judge_agent", one_witness_is_enough)],
    "epochs rise": [(Draft, "has_changed_membership", lambda _: False)],
    "two attempts run at once": [
        (restarts, "_has_stopped", lambda *_: True),
        (restarts, "_may_start", lambda *_: True),
    ],
    "healthy coordinators are replaced": [(coordinator, "_is_silence_confirmed", lambda *_: True)],
    "it runs without leave": [(starting, "retire", lambda *_: None)],
    "a save is prolonged": [(seating, "_may_be_filled", lambda _, slot: not slot.fatal_failure)],
    "stops end": [(retiring, "forget_stopped", lambda _: None)],
    "copies at risk": [(copies, "have_settled", lambda _: True)],
    "two programs write for one slot": [(losses, "_may_still_run", lambda *_: False)],
    "a program had no time to save": [(grace, "_has_ended", lambda *_: True)],
    "two versions run in one group": [(moves, "holds_group", lambda _: False), (moves, "_step", roll_only_the_first)],
}


@pytest.mark.slow
@pytest.mark.parametrize("invariant", PLANTED)
def test_a_fault_planted_in_the_planner_is_caught(monkeypatch, invariant):
    for patch in PLANTED[invariant]:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=invariant):
        for seed in SEEDS:
            simulate(seed)
