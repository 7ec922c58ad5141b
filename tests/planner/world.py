"""A small world for the real planner and the coordinator's real bookkeeping: nodes, agents and a watch that lags."""

import random
from dataclasses import dataclass, field, replace

from eagerfleet_operator.control.node_prober import suspicions
from eagerfleet_operator.planner import plan
from eagerfleet_operator.planner.actions import Create, Delete, Expire, Label, Stop, Terminate
from eagerfleet_operator.report.summary import summarise
from eagerfleet_operator.spec.validation import check_spec
from eagerfleet_operator.state.launch import COORDINATOR, Launch
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.storage import pack, unpack
from eagerfleet_operator.state.view import admitted, membership_of
from eagerfleet_proto.control import restart_budget
from eagerfleet_proto.control.contact import KNOCK, PAUSE, contact_after, is_suspect
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_worker.coordinator.presence import Presence

STEP = 0.5
TIMEOUT = 4
NODES = ("a", "b", "c")
# Until Kubernetes marks the pods of a lost node.
NODE_GRACE = 50
KILLED = Cause(Reason.KILLED, "killed")
NOT_ADMITTED = Cause(Reason.QUEUED, "the Cluster lost its admission")
# How long a kubelet takes to kill, and an agent stays after its evicted command.
KILL_SECONDS, LINGER_SECONDS = 1, 6


@dataclass
class Process:
    job: str
    pod: Pod
    launch: Launch
    report: pb.AgentReport = field(default_factory=pb.AgentReport)
    membership: Membership = field(default_factory=Membership)
    has_bad_link: bool = False
    # Something was done to it, so replacing it is no mistake.
    is_harmed: bool = False
    # Its agent is stopped, and its program is not.
    is_frozen: bool = False
    is_paused: bool = False
    task: str = ""
    signalled_at: float | None = None
    ends_at: float | None = None
    pod_ends_at: float | None = None
    draining_since: float | None = None

    @property
    def is_command(self):
        return self.launch.is_command

    @property
    def is_writing(self):
        return self.is_command and self.is_alive and bool(self.report.incarnation) and not self.is_paused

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
        self.is_admitted, self.is_queued = True, False
        # Whether the `numpy` tasks hold variables with copies.
        self.has_copies = False
        # How long a chief that follows the membership takes to finish with a draining task. None: it does not follow.
        self.drain_seconds = None
        self.notices = {}
        # How long programs take to exit after SIGTERM.
        self.save_seconds = 1
        # The task of each program that saved, or was killed after SIGTERM.
        self.saves, self.cut_saves = [], []
        # Deleted, and not yet dead.
        self.ghosts = []
        self._cut_since, self._suspected_since = {}, {}
        # An obstacle for the pods of a job, or for those with an image.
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
        self._delete_gracefully(process, process.launch.grace_seconds)

    def _delete_gracefully(self, process, seconds):
        process.pod = replace(
            process.pod, eviction=process.pod.eviction or Cause(Reason.DELETED, "deleted"), grace_seconds=seconds
        )
        process.pod_ends_at = min(self.now + seconds, process.pod_ends_at or self.now + seconds)

    @property
    def node_timeout(self):
        return membership_of(self.record).node_timeout

    def exit_engine(self, process, code=1):
        report = process.report
        number = len(report.exits) + 1
        report.exits.add(number=number, attempt=report.attempt, code=code, message=f"code {code}", time=self.now)
        self._end_program(process)
        if process.launch.runs_entrypoint:
            process.pod = replace(process.pod, program_exit=report.exits.pop(), ending=KILLED)

    def _end_program(self, process):
        process.report.incarnation = process.report.settled_epoch = 0
        if process.signalled_at is not None:
            (self.saves if self.now >= process.signalled_at + self.save_seconds else self.cut_saves).append(
                process.task
            )
        process.signalled_at = process.ends_at = None

    def _signal(self, process):
        if process.report.incarnation and process.is_command and process.signalled_at is None:
            process.signalled_at = self.now
            process.ends_at = self.now + min(self.save_seconds, process.launch.grace_seconds)

    def make_room(self, count=None):
        """Schedules so many of the pods that wait, or all, now and later."""
        for process in [each for each in self.processes.values() if each.pod.obstacle][:count]:
            process.pod = replace(process.pod, obstacle=None, node=NODES[0], unclaimed_since=self.now)
        if count is None:
            self.obstacles.pop("worker", None)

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
        for process in (*self.processes.values(), *self.ghosts):
            if process.is_alive:
                self._run_pod(process)
        self.ghosts = [each for each in self.ghosts if each.is_writing]

    def _run_pod(self, process):
        """What happens in a pod without a word from the coordinator."""
        report, is_entrypoint = process.report, process.launch.runs_entrypoint
        if process.ends_at is not None and self.now >= process.ends_at and not process.is_paused:
            self._end_program(process)
            if process.pod.eviction:
                linger = LINGER_SECONDS if report.attempt and not is_entrypoint else 0
                process.pod_ends_at = min(process.pod_ends_at, self.now + linger)
        if process.pod.node in self.cut_nodes:
            limit = PAUSE * self.node_timeout + (KILL_SECONDS + process.launch.grace_seconds) * is_entrypoint
            if process.task and not process.is_paused and self.now >= self._cut_since[process.pod.node] + limit:
                process.is_paused, report.pauses = True, report.pauses + 1
        elif process.pod_ends_at is not None:
            if self.now >= process.pod_ends_at or not (report.incarnation or report.is_leaving):
                process.pod = replace(process.pod, ending=process.pod.eviction)
            elif not process.is_frozen:
                report.is_leaving = not is_entrypoint
                job = process.membership.jobs.get(process.job)
                if is_entrypoint or not (job and job.stops_last):
                    self._signal(process)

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
        self._presence.pass_time(STEP, TIMEOUT, self.node_timeout)
        for member, process in self.processes.items():
            if (
                process.job == COORDINATOR
                or process.pod.node in self.cut_nodes
                or (process.is_frozen and process.is_alive)
            ):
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
        report, membership = process.report, self._pushed if self._pushed.epoch else process.membership
        report.agent_address, report.address, report.is_warm = f"{member}:1", f"{member}:2", True
        report.epoch = membership.epoch
        slot = membership.slots.get(membership.holders.get(member))
        if process.task and not slot and not process.is_command:
            self._end_program(process)
        process.membership, process.task = membership, str(membership.holders.get(member, ""))
        process.is_paused = report.pauses > (slot.pauses_lifted if slot else 0)
        # A sidecar has no hold on its program, once that runs.
        if not (process.launch.runs_entrypoint and report.incarnation):
            self._steer_program(process, slot, membership.holders.get(member))
        if process.task == "chief/0" and report.incarnation and self.drain_seconds is not None:
            self._follow(process)
        report.has_copies = self.has_copies and bool(slot) and not process.is_command
        if not slot or not report.incarnation:
            report.settled_epoch = 0
        elif not slot.successor_incarnation or self._is_serving(slot.successor_incarnation):
            report.settled_epoch = membership.epoch

    def _follow(self, chief):
        following = chief.report.training.following
        following.incarnation, following.can_resize = chief.report.incarnation, True
        is_draining = any(slot.is_draining for slot in chief.membership.slots.values())
        chief.draining_since = (chief.draining_since or self.now) if is_draining else None
        if not is_draining or self.now >= chief.draining_since + self.drain_seconds:
            following.drained_epoch = chief.membership.epoch

    def _steer_program(self, process, slot, task):
        report = process.report
        if slot and process.is_command and slot.attempt != report.attempt:
            report.attempt = slot.attempt
            if slot.is_held:
                self._end_program(process)
        elif slot and slot.is_stopping:
            self._signal(process)
            if not report.incarnation:
                report.stopped_epoch = report.epoch
        elif (
            not report.incarnation
            and not report.is_leaving
            and not process.is_paused
            and self._may_start(process, task)
        ):
            report.incarnation = self.random.getrandbits(60) + 1

    def _is_serving(self, incarnation):
        reachable = (each for each in self.processes.values() if each.is_alive and each.pod.node not in self.cut_nodes)
        return any(each.report.incarnation == incarnation for each in reachable)

    def _may_start(self, process, task):
        exits, membership = process.report.exits, process.membership
        if process.is_command and (not task or membership.slots[task].is_held or membership.slots[task].is_leaving):
            return False
        return not exits or self.now >= exits[-1].time + restart_budget.restart_delay(membership, task, exits, ())

    def _observe(self, contact):
        if not self.is_watch_down:
            for name in self._seen:
                process = self.processes.get(name)
                if process and process.pod.node not in self.cut_nodes:
                    self._seen[name] = process.pod
                elif process:
                    self._seen[name] = replace(self._seen[name], eviction=process.pod.eviction)
                    is_unready = self.now >= self._cut_since[process.pod.node] + NODE_GRACE
                    self._seen[name] = replace(self._seen[name], is_node_unready=is_unready)
        is_heard = contact == pb.CONTACT_HEARD
        sightings = {each.member: each for each in self._presence.take_news(everything=True)} if is_heard else {}
        registered = {each.name for each in self.record.members if each.agent_address and each.name in self.processes}
        cut = {name for name in registered if self.processes[name].pod.node in self.cut_nodes or self.is_operator_cut}
        dead = {name for name in registered - cut if not self.processes[name].is_alive}
        cut |= {name for name in registered - dead if self.processes[name].is_frozen}
        return Observed(
            self.record,
            **self._knock(sightings),
            notices=dict(self.notices),
            pods=dict(self._seen),
            coordinator=contact,
            sightings=sightings,
            answering=frozenset(registered - cut - dead),
            unanswering=frozenset(cut),
            refusing=frozenset(dead),
            unwanted=frozenset(self.unwanted),
            ports=range(20000, 20100),
            halt=None if self.is_admitted else NOT_ADMITTED,
            is_queued=self.is_queued,
            image=self.image,
        )

    def _knock(self, sightings):
        """The verdicts on the nodes that the real prober suspects."""
        late = {name for name, each in sightings.items() if each.is_suspect}
        punctual = {name for name, each in sightings.items() if each.contact == pb.CONTACT_HEARD} - late
        if coordinator := self.record.coordinator:
            (late if is_suspect(self._silence, self.node_timeout) else punctual if sightings else set()).add(
                coordinator.name
            )
        suspects = {} if self.is_operator_cut else suspicions(self.record, self._seen, late, punctual)
        reached = {self.processes[name].pod.node for each in self.processes.values() for name in each.report.reached}
        silent = (suspects.keys() & self.cut_nodes) - reached
        self._suspected_since = {node: self._suspected_since.get(node, self.now) for node in silent}

        def can_knock(member):
            process = self.processes.get(member.name)
            return process and process.is_alive and not process.is_frozen and process.pod.node not in self.cut_nodes

        overdue = {
            node for node, since in self._suspected_since.items() if self.now >= since + KNOCK * self.node_timeout
        }
        dead = {node for node in overdue if any(map(can_knock, suspects[node].witnesses))}
        return {"live_nodes": suspects.keys() - silent, "silent_nodes": overdue - dead, "dead_nodes": dead}

    def _perform(self, action):
        match action:
            case Create(member, index):
                self._create(member, index)
            case Label(name, index):
                self.processes[name].pod = replace(self.processes[name].pod, index=index)
                self._seen[name] = replace(self._seen[name], index=index)
            case Stop(name):
                self._seen[name] = self.processes[name].pod = replace(self.processes[name].pod, is_stopped=True)
                self._delete_gracefully(self.processes[name], self.processes[name].launch.grace_seconds)
            case Terminate(name, seconds):
                self._delete_gracefully(process := self.processes[name], seconds)
                self._seen[name] = replace(self._seen[name], eviction=process.pod.eviction, grace_seconds=seconds)
            case Delete(name):
                process = self.processes.pop(name, None)
                if process and (
                    process.is_frozen or process.launch.runs_entrypoint or process.pod.node in self.cut_nodes
                ):
                    self._delete_gracefully(process, KILL_SECONDS)
                    self.ghosts.append(process)
                del self._seen[name]
            case Expire():
                self.is_expired = True

    def _create(self, member, index):
        assert member.name not in self.created, "a name was used twice"
        self.created.append(member.name)
        nodes = [node for node in NODES if node not in member.avoids]
        launch = self.record.launches[member.launch]
        obstacle = self.obstacles.get(member.job) or self.obstacles.get(launch.image)
        obstacle = obstacle or (None if nodes else Cause(Reason.UNSCHEDULABLE, "no node"))
        pod = Pod(obstacle=obstacle, index=index)
        if not obstacle:
            pod = replace(pod, node=nodes[len(self.created) % len(nodes)], unclaimed_since=self.now)
        self.processes[member.name] = Process(member.job, pod, launch)
        self._seen[member.name] = pod
