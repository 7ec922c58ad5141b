"""A small world for the real planner and the coordinator's real bookkeeping: nodes, agents and a watch that lags."""

import random
from dataclasses import dataclass, field, replace

from eagerfleet_operator.planner import plan
from eagerfleet_operator.planner.actions import Create, Delete, Expire, Label, Stop
from eagerfleet_operator.report.summary import summarise
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.storage import pack, unpack
from eagerfleet_operator.state.view import admitted, membership_of
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.control.contact import contact_after
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_worker.coordinator.presence import Presence

STEP = 0.5
TIMEOUT = 4
NODES = ("a", "b", "c")
# Until Kubernetes marks the pods of a lost node.
NODE_GRACE = 50
KILLED = Cause(Reason.KILLED, "killed")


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
        self.image = "the operator's image"
        self.processes: dict[str, Process] = {}
        self.cut_nodes = set()
        self.notes, self.created = [], []
        self.is_watch_down = self.do_writes_fail = self.is_expired = self.has_committed = False
        # The operator reaches the API server, but no pod.
        self.is_operator_cut = False
        self.is_admitted = True
        # Whether the `numpy` tasks hold variables with copies.
        self.has_copies = False
        self._cut_since = {}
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
        process.pod, process.is_harmed = replace(process.pod, eviction=Cause(Reason.EVICTED, "evicted")), True

    def exit_engine(self, process, code=1):
        report = process.report
        number = len(report.exits) + 1
        report.exits.add(number=number, attempt=report.attempt, code=code, message=f"code {code}", time=self.now)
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
        self.has_committed = decided.record is self.record or not self._does_write_fail()
        if not self.has_committed:
            return
        self.record = decided.record
        self.notes += decided.notes
        for action in decided.actions:
            if not self._does_write_fail():
                self._perform(action)

    def _does_write_fail(self):
        return self.do_writes_fail and self.random.random() < 0.5

    def _run_kubelets(self):
        self._cut_since = {node: self._cut_since.get(node, self.now) for node in self.cut_nodes}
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
        if self.is_operator_cut:
            self._silence += STEP
        else:
            self._silence, self._pushed = 0.0, membership_of(self.record)
            self._presence.admit(pb.Roster(members=admitted(self.record), next_serial=self.record.next_serial))
        self._presence.pass_time(STEP, TIMEOUT)
        for member, process in self.processes.items():
            if process.job == COORDINATOR or process.pod.node in self.cut_nodes:
                continue
            if not process.is_alive or process.has_bad_link:
                self._presence.hang_up(member, process)
            elif self._presence.is_fenced(member):
                process.pod = replace(process.pod, ending=Cause(Reason.TERMINATED, "fenced"), is_stopped=True)
            else:
                self._run_agent(member, process)
                self._presence.hear(member, pb.AgentReport.FromString(process.report.SerializeToString()), process)
        return contact_after(self._silence, TIMEOUT, has_stream=not self.is_operator_cut)

    def _run_agent(self, member, process):
        report, membership = process.report, self._pushed
        report.agent_address, report.address, report.is_warm = f"{member}:1", f"{member}:2", True
        report.epoch = membership.epoch
        slot = membership.slots.get(membership.holders.get(member))
        if slot and process.is_command and slot.attempt != report.attempt:
            report.attempt, report.incarnation = slot.attempt, 0 if slot.is_held else report.incarnation
        elif not report.incarnation and self._may_start(process, membership.holders.get(member)):
            report.incarnation = self.random.getrandbits(60) + 1
        report.has_copies = self.has_copies and bool(slot) and not process.is_command
        if not slot or not report.incarnation:
            report.settled_epoch = 0
        elif not slot.successor_incarnation or self._is_serving(slot.successor_incarnation):
            report.settled_epoch = membership.epoch

    def _is_serving(self, incarnation):
        reachable = (each for each in self.processes.values() if each.is_alive and each.pod.node not in self.cut_nodes)
        return any(each.report.incarnation == incarnation for each in reachable)

    def _may_start(self, process, task):
        exits, membership = process.report.exits, self._pushed
        if process.is_command and (not task or membership.slots[task].is_held or membership.slots[task].is_leaving):
            return False
        return not exits or self.now >= exits[-1].time + restart_budget.restart_delay(membership, task, exits, ())

    def _observe(self, contact):
        if not self.is_watch_down:
            for name in self._seen:
                process = self.processes.get(name)
                if process and (process.pod.node not in self.cut_nodes or process.pod.eviction):
                    self._seen[name] = process.pod
                elif process:
                    is_unready = self.now >= self._cut_since[process.pod.node] + NODE_GRACE
                    self._seen[name] = replace(self._seen[name], is_node_unready=is_unready)
        is_heard = contact == pb.CONTACT_HEARD
        sightings = {each.member: each for each in self._presence.take_news(everything=True)} if is_heard else {}
        registered = {each.name for each in self.record.members if each.agent_address and each.name in self.processes}
        cut = {name for name in registered if self.processes[name].pod.node in self.cut_nodes or self.is_operator_cut}
        dead = {name for name in registered - cut if not self.processes[name].is_alive}
        return Observed(
            self.record,
            pods=dict(self._seen),
            coordinator=contact,
            sightings=sightings,
            answering=frozenset(registered - cut - dead),
            unanswering=frozenset(cut),
            refusing=frozenset(dead),
            unwanted=frozenset(self.unwanted),
            ports=range(20000, 20100),
            is_admitted=self.is_admitted,
            image=self.image,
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
        obstacle = self.obstacles.get(member.job) or (None if nodes else Cause(Reason.UNSCHEDULABLE, "no node"))
        pod = Pod(obstacle=obstacle, index=index)
        if not obstacle:
            pod = replace(pod, node=nodes[len(self.created) % len(nodes)], unclaimed_since=self.now)
        is_command = self.record.launches[member.launch].is_command
        self.processes[member.name] = Process(member.job, pod, is_command)
        self._seen[member.name] = pod
