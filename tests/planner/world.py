"""A small world for the real planner and the coordinator's real bookkeeping: nodes, agents and a watch that lags."""

import random
from dataclasses import dataclass, field, replace

from eagerfleet_operator.planner import plan
from eagerfleet_operator.planner.actions import Create, Delete, Expire, Label, Stop
from eagerfleet_operator.report.summary import summarise
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.record import COORDINATOR, Cause, Record, pack, unpack
from eagerfleet_operator.state.view import admitted, membership_of
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.control.contact import contact_after
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_worker.coordinator.presence import Presence

STEP = 0.5
TIMEOUT = 4
NODES = ("a", "b", "c")
KILLED = Cause("Killed", "killed")


@dataclass
class Process:
    job: str
    pod: Pod
    is_command: bool
    report: pb.AgentReport = field(default_factory=pb.AgentReport)
    membership: Membership = field(default_factory=Membership)
    has_bad_link: bool = False
    # Something was done to it, so replacing it is no mistake.
    is_harmed: bool = False

    @property
    def is_alive(self):
        return self.pod.running_since is not None and not self.pod.ending


class World:
    def __init__(self, jobs, seed=0, **spec):
        self.random = random.Random(seed)
        self.now = 1000.0
        self.document = {"jobs": jobs, "failureTimeout": f"{TIMEOUT}s", **spec}
        self.spec = check_spec(self.document)
        self.record = Record("uid", "sim", "ab12", "image", self.spec)
        self.processes: dict[str, Process] = {}
        self.cut_nodes = set()
        self.notes, self.created = [], []
        self.is_watch_down = self.do_writes_fail = self.is_expired = False
        # An obstacle for the pods of a job, or of all.
        self.obstacles = {}
        self.unwanted = set()
        self._seen: dict[str, Pod] = {}
        self._presence, self._presence_of, self._pushed = Presence(), None, Membership()
        self._silence = 0.0
        self.observed = Observed(self.record)

    def edit(self, job=None, **changes):
        jobs = self.document["jobs"]
        self.document |= {"jobs": jobs | {job: jobs.get(job, {}) | changes}} if job else changes
        self.spec = check_spec(self.document)

    def slot(self, name):
        return next(slot for slot in self.record.slots if str(slot.task) == name)

    def holder(self, name):
        return self.processes[self.slot(name).member]

    def holders(self):
        return {str(slot.task): slot.member for slot in self.record.slots}

    @property
    def status(self):
        return summarise(self.now, replace(self.observed, record=self.record))

    def reasons(self):
        return [note.reason for note in self.notes]

    def kill(self, process, cause=KILLED):
        process.pod, process.is_harmed = replace(process.pod, ending=process.pod.ending or cause), True

    def evict(self, process):
        process.pod, process.is_harmed = replace(process.pod, eviction=Cause("Evicted", "evicted")), True

    def exit_engine(self, process, code=1):
        report = process.report
        number = len(report.exits) + 1
        report.exits.add(
            number=number, attempt=report.attempt, code=code, reason="Exited", message=f"code {code}", time=self.now
        )
        report.incarnation = report.settled_epoch = 0

    def restart_operator(self):
        self.record = unpack(pack(self.record))
        self._seen = {name: process.pod for name, process in self.processes.items()}
        self._seen |= {each.name: Pod(ending=KILLED) for each in self.record.members if each.name not in self._seen}
        self._silence, self.is_watch_down = 0.0, False

    def run(self, seconds):
        for _ in range(int(seconds / STEP)):
            self.step()
        return self

    def until(self, condition, seconds=120):
        deadline = self.now + seconds
        while not condition():
            assert self.now < deadline, self.status
            self.step()
        return self

    def until_ready(self, seconds=120):
        def is_ready():
            status = self.status
            return status.phase == "Ready" and all(job.spares_ready == job.spares for job in status.jobs.values())

        self.step()
        return self.until(is_ready, seconds)

    def step(self):
        self.now += STEP
        self._run_kubelets()
        self.observed = self._observe(self._run_coordinator())
        decided = plan(self.now, self.spec, self.observed)
        if decided.record is not self.record and self._does_write_fail():
            return
        self.record = decided.record
        self.notes += decided.notes
        for action in decided.actions:
            if not self._does_write_fail():
                self._perform(action)

    def _does_write_fail(self):
        return self.do_writes_fail and self.random.random() < 0.5

    def _run_kubelets(self):
        for process in self.processes.values():
            pod = process.pod
            process.is_harmed |= pod.node in self.cut_nodes
            if pod.unclaimed_since and pod.node not in self.cut_nodes:
                process.pod = replace(pod, unclaimed_since=None, running_since=self.now, address="somewhere:1")

    def _run_coordinator(self):
        """How the operator hears it."""
        name = self.record.coordinator.name if self.record.coordinator else None
        if name != self._presence_of:
            self._presence, self._presence_of, self._pushed, self._silence = Presence(), name, Membership(), 0.0
        own = self.processes.get(name)
        if not own or not own.is_alive or own.pod.node in self.cut_nodes:
            self._silence += STEP * bool(own and own.pod.running_since and own.pod.node in self.cut_nodes)
            return contact_after(self._silence, TIMEOUT, has_stream=False)
        self._silence, self._pushed = 0.0, membership_of(self.record)
        self._presence.admit(pb.Roster(members=admitted(self.record), next_serial=self.record.next_serial))
        self._presence.pass_time(STEP, TIMEOUT)
        for member, process in self.processes.items():
            if process.job == COORDINATOR or process.pod.node in self.cut_nodes:
                continue
            if not process.is_alive or process.has_bad_link:
                self._presence.hang_up(member, process)
            elif self._presence.is_fenced(member):
                process.pod = replace(process.pod, ending=Cause("Terminated", "fenced"), is_stopped=True)
            else:
                self._run_agent(member, process)
                self._presence.hear(member, pb.AgentReport.FromString(process.report.SerializeToString()), process)
        return pb.CONTACT_HEARD

    def _run_agent(self, member, process):
        report, membership = process.report, self._pushed
        report.agent_address, report.address, report.is_warm = f"{member}:1", f"{member}:2", True
        report.epoch = membership.epoch
        slot = membership.slots.get(membership.holders.get(member))
        if slot and process.is_command and slot.attempt != report.attempt:
            report.attempt, report.incarnation = slot.attempt, 0
        elif not report.incarnation and self._may_start(process, slot):
            report.incarnation = self.random.getrandbits(60) + 1
        report.settled_epoch = membership.epoch if slot and report.incarnation else 0

    def _may_start(self, process, slot):
        exits = process.report.exits
        if not slot:
            return not process.is_command
        if slot.is_held or (exits and (exits[-1].number > slot.exits_counted or not exits[-1].code)):
            return False
        if process.is_command and self.spec.restart_scope == "Cluster" and exits and exits[-1].attempt == slot.attempt:
            return False
        return len(slot.failed_at) <= self.spec.backoff_limit and self.now >= restart_budget.not_before(slot.failed_at)

    def _observe(self, contact):
        if not self.is_watch_down:
            for name in self._seen:
                process = self.processes.get(name)
                if process and (process.pod.node not in self.cut_nodes or process.pod.eviction):
                    self._seen[name] = process.pod
        is_heard = contact == pb.CONTACT_HEARD
        sightings = {each.member: each for each in self._presence.take_news(everything=True)} if is_heard else {}
        registered = {each.name for each in self.record.members if each.agent_address and each.name in self.processes}
        cut = {name for name in registered if self.processes[name].pod.node in self.cut_nodes}
        dead = {name for name in registered - cut if not self.processes[name].is_alive}
        return Observed(
            self.record,
            pods=dict(self._seen),
            coordinator=contact,
            sightings=sightings,
            unanswering=frozenset(cut),
            refusing=frozenset(dead),
            unwanted=frozenset(self.unwanted),
            ports=range(20000, 20100),
        )

    def _perform(self, action):
        match action:
            case Create(member, index):
                self._create(member, index)
            case Label(name, index):
                self.processes[name].pod = replace(self.processes[name].pod, index=index)
                self._seen[name] = replace(self._seen[name], index=index)
            case Stop(name):
                self._seen[name] = self.processes[name].pod = replace(self.processes[name].pod, is_stopped=True)
            case Delete(name):
                self.processes.pop(name, None)
                del self._seen[name]
            case Expire():
                self.is_expired = True

    def _create(self, member, index):
        assert member.name not in self.created, "a name was used twice"
        self.created.append(member.name)
        nodes = [node for node in NODES if node not in member.avoids]
        obstacle = self.obstacles.get(member.job) or (None if nodes else Cause("Unschedulable", "no node"))
        pod = Pod(obstacle=obstacle, index=index)
        if not obstacle:
            pod = replace(pod, node=nodes[len(self.created) % len(nodes)], unclaimed_since=self.now)
        is_command = member.job != COORDINATOR and self.spec.jobs[member.job].engine == "command"
        self.processes[member.name] = Process(member.job, pod, is_command)
        self._seen[member.name] = pod
