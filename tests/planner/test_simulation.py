"""Seeded runs of random faults against the real planner, with its invariants checked at every step."""

import pytest

from eagerfleet_operator.planner import losses
from eagerfleet_operator.planner.draft import Draft
from eagerfleet_operator.state.record import Cause
from eagerfleet_operator.state.view import membership_of, template_of
from eagerfleet_proto.stubs.control_pb2 import CONTACT_SILENT
from tests.planner.world import NODES, World

MAX_REPLICAS, MAX_SPARES = 5, 2
SHAPES = [
    ({"ps": {"replicas": 2}, "worker": {"replicas": 3, "spares": 1}}, {}),
    ({"worker": {"replicas": 3, "spares": 1, "command": ["train"]}}, {"restartScope": "Cluster"}),
    ({"chief": {"command": ["train"]}, "ps": {}, "worker": {"replicas": 2, "command": ["train"]}}, {}),
]


class CheckedWorld(World):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.unseated = set()

    def step(self):
        before = self.record
        super().step()
        after = self.record
        holders = [slot.member for slot in after.slots if slot.member]
        assert len(holders) == len(set(holders)), "one holder per slot"
        assert len({slot.task for slot in after.slots}) == len(after.slots), "one holder per slot"
        assert not self.unseated & set(holders), "a fenced member came back"
        assert after.epoch >= before.epoch, "epochs rise"
        assert after.epoch > before.epoch or membership_of(after) == membership_of(before), "epochs rise"
        # For each slot a holder and a successor, and for each job old spares and new, and the coordinator.
        assert len(after.members) <= 2 * len(after.slots) + 2 * (MAX_SPARES + 1) * len(after.spec.jobs) + 1, (
            "pods bounded"
        )
        assert len(self.processes) <= 4 * (len(after.slots) + 2 * MAX_SPARES + MAX_REPLICAS), "pods bounded"
        for slot in before.slots:
            if slot.member and slot.member not in holders:
                self.unseated.add(slot.member)
                assert self._deserved(before, slot), f"a healthy task was replaced: {self.notes[-3:]}"

    def _deserved(self, before, slot):
        member = next(each for each in before.members if each.name == slot.member)
        is_edited_away = slot.index >= self.spec.jobs[slot.job].replicas or member.template != template_of(
            self.spec, slot.job
        )
        return slot.member in self.harmed or is_edited_away or self.spec.suspend

    def _run_kubelets(self):
        super()._run_kubelets()
        self.harmed = {name for name, process in self.processes.items() if process.is_harmed}

    def strike(self):
        chance = self.random
        victim = chance.choice([*self.processes.values()]) if self.processes else None
        faults = [
            lambda: setattr(self, "cut_nodes", set(chance.sample(NODES, chance.choice([0, 0, 1, 1, 2])))),
            lambda: setattr(self, "is_watch_down", chance.random() < 0.5),
            lambda: setattr(self, "do_writes_fail", chance.random() < 0.5),
            self.restart_operator,
            lambda: self.edit("worker", replicas=chance.randint(1, MAX_REPLICAS), spares=chance.randint(0, MAX_SPARES)),
            lambda: self.edit("worker", env={"VERSION": str(chance.random())}),
            lambda: self.edit(suspend=chance.random() < 0.2),
        ]
        if victim:
            faults += 2 * [
                lambda: self.kill(victim),
                lambda: self.evict(victim),
                lambda: setattr(victim, "has_bad_link", not victim.has_bad_link),
                lambda: victim.report.incarnation and self.exit_engine(victim),
            ]
        chance.choice(faults)()

    def heal(self):
        self.cut_nodes, self.is_watch_down, self.do_writes_fail = set(), False, False
        self.edit(suspend=False)
        for process in self.processes.values():
            process.has_bad_link = False


def simulate(seed, faults=40):
    jobs, spec = SHAPES[seed % len(SHAPES)]
    world = CheckedWorld(jobs, seed, backoffLimit=1000, **spec).until_ready()
    for _ in range(faults):
        world.strike()
        world.run(world.random.choice([0, 0.5, 1, 3, 10]))
    world.heal()
    world.run(90).until_ready()
    wanted = sum(job.replicas + job.spares for job in world.spec.jobs.values()) + 1
    assert len(world.processes) == wanted
    settled = world.record
    assert world.run(20).record.slots == settled.slots


@pytest.mark.parametrize("seed", range(30))
def test_invariants_hold_and_the_cluster_ends_ready(seed):
    simulate(seed)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(30, 600))
def test_invariants_hold_for_many_more_seeds(seed):
    simulate(seed)


def test_it_catches_a_planner_that_takes_one_witness_for_enough(monkeypatch):
    def hasty(draft, member, is_braking):
        return Cause("Silent", "") if draft.observed.contact(member.name) == CONTACT_SILENT else None

    monkeypatch.setattr(losses, "_judge_agent", hasty)
    with pytest.raises(AssertionError, match="a healthy task was replaced"):
        for seed in range(30):
            simulate(seed)


def test_it_catches_a_planner_that_forgets_to_raise_the_epoch(monkeypatch):
    monkeypatch.setattr(Draft, "has_changed_membership", lambda _: False)
    with pytest.raises(AssertionError, match="epochs rise"):
        simulate(0)
