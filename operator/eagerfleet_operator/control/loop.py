"""One Cluster's loop: observe, plan, commit, and only then act and report."""

import asyncio
import time
from dataclasses import replace
from typing import NoReturn

from eagerfleet_operator.control import metrics
from eagerfleet_operator.control.action_runner import ActionRunner
from eagerfleet_operator.control.backend import Backend, BackendError
from eagerfleet_operator.control.link import Link
from eagerfleet_operator.control.node_prober import NodeProber, Verdict, suspicions
from eagerfleet_operator.control.prober import Prober, members_to_probe
from eagerfleet_operator.control.reporter import FIRST_CONTACT_SECONDS, Reporter
from eagerfleet_operator.control.requests import Requests
from eagerfleet_operator.planner import plan
from eagerfleet_operator.report.tasks import details
from eagerfleet_operator.spec.model import Spec, seconds
from eagerfleet_operator.state.members import MemberState
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.reasons import Cause, Note
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.table_copy import TableCopy
from eagerfleet_proto.control.version import PROTOCOL
from eagerfleet_proto.stubs.control_pb2 import CONTACT_AWAITED, CONTACT_HEARD, CONTACT_SILENT, Surroundings
from eagerfleet_runtime.probe import Reach
from eagerfleet_runtime.tasks import Background, background, woken

RETRY_SECONDS = 0.5
IDLE_SECONDS = 30.0
# Steps do not wake the loop, so status catches up with them this often.
PROGRESS_SECONDS = 10.0
MAX_GATHER_SECONDS = 0.25
GATHER_SECONDS_PER_STARTER, MAX_STARTERS_COUNTED = 0.002, 500
MIN_CLOCK_STEP_SECONDS = 1.0


async def control(backend: Backend, record: Record, cluster_metrics: metrics.ClusterMetrics) -> NoReturn:
    """Keeps a Cluster running, from `record` on. An error in any of the loop's tasks is raised from here."""
    async with background() as tasks:
        loop = _Loop(backend, record, Reporter(backend, record, cluster_metrics), tasks)
        while True:
            await woken(backend.changed, await loop.make_pass())


class _Loop:
    def __init__(self, backend: Backend, record: Record, reporter: Reporter, tasks: Background) -> None:
        self._backend = backend
        self._record = record
        self._reporter = reporter
        self._tasks = tasks
        self._actions = ActionRunner(backend, tasks)
        self._token = backend.authority.token(tokens.OPERATOR)
        self._prober = Prober(self._token, backend.changed, tasks)
        self._node_prober = NodeProber(backend.authority, backend.changed, tasks)
        self._requests = Requests(backend)
        self._link: Link | None = None
        self._clock_offset = time.time() - time.monotonic()
        self._table = TableCopy()
        # Whether any agent answered our probes at the last pass.
        self._is_answered = False

    async def make_pass(self) -> float:
        """Returns how long the next pass may wait, if nothing happens."""
        self._follow_coordinator()
        if self._link:
            await self._requests.take(self._link, self._record)
        began, now, spec = time.monotonic(), time.time(), self._backend.spec
        step = now - began - self._clock_offset
        observed = self._observe(step if abs(step) >= MIN_CLOCK_STEP_SECONDS else 0.0)
        decided = plan(now, spec, observed)
        planning_seconds = time.monotonic() - began
        metrics.PLAN.observe(planning_seconds)
        try:
            await self._commit(decided.record)
        except BackendError as error:
            # Nothing runs yet, so the owner loses nothing by starting over, and can give up.
            if not self._record.revision:
                raise
            self._describe(frozenset())
            cause = Cause(error.cause.reason, f"nothing is started or repaired until the record is stored: {error}")
            self._report(now, spec, observed, (), standstill=cause)
            await asyncio.sleep(RETRY_SECONDS)
            return 0
        self._clock_offset += observed.clock_step
        self._describe(decided.departing)
        self._actions.want(decided.actions, decided.record)
        # This lets the new epoch go out first, and reports gather for the next.
        await woken(self._prober.found_dead, _gathering_seconds(decided.record, planning_seconds))
        if decided.record is not observed.record:
            observed = replace(observed, record=decided.record)
        self._report(now, spec, observed, decided.notes)
        longest = (
            FIRST_CONTACT_SECONDS
            if self._reporter.is_waiting
            else PROGRESS_SECONDS
            if self._record.goodput
            else IDLE_SECONDS
        )
        return longest if decided.wake_at is None else min(decided.wake_at - now - (time.monotonic() - began), longest)

    async def _commit(self, record: Record) -> None:
        if record is not self._record:
            await self._backend.commit(record)
            self._record = record
            if self._link:
                self._link.push(record)
            # One decision often leads to another.
            self._backend.changed.set()

    def _follow_coordinator(self) -> None:
        member = self._record.coordinator if self._record.protocol == PROTOCOL else None
        if self._link and (not member or member.name != self._link.member):
            self._link.close()
            self._link = None
        if not member and not self._record.is_active:
            self._table = TableCopy()
        pod = self._backend.pods().get(member.name) if member else None
        if member and pod and pod.address and not self._link:
            self._link = Link(
                member.name, pod.address, self._token, self._record, self._table, self._backend.changed, self._tasks
            )

    def _describe(self, departing: frozenset[str]) -> None:
        backend = self._backend
        if self._link and (pod := backend.pods().get(self._link.member)):
            self._link.describe(
                Surroundings(
                    client_networks=backend.client_networks(),
                    coordinator_node=pod.node,
                    operator_node=backend.node,
                    departing=sorted(departing),
                )
            )

    def _observe(self, clock_step: float) -> Observed:
        link, record, backend = self._link, self._record, self._backend
        self._prober.found_dead.clear()
        answering = self._prober.those(Reach.ANSWERS)
        if link and link.contact == CONTACT_SILENT and answering and not self._is_answered:
            link.try_again()
        self._is_answered = bool(answering)
        contact, pods = link.contact if link else CONTACT_AWAITED, dict(backend.pods())
        sightings = dict(link.sightings) if link and contact == CONTACT_HEARD else {}
        self._prober.watch(members_to_probe(record, pods, contact, sightings), seconds(record.spec.failure_timeout))
        node_timeout = seconds(record.spec.node_timeout or record.spec.failure_timeout)
        late, punctual = link.punctuality() if link else (set(), set())
        self._node_prober.watch(suspicions(record, pods, late, punctual), node_timeout)
        needs_ports = backend.spec.is_stable or any(launch.is_stable for launch in record.launches.values())
        return Observed(
            record,
            pods=pods,
            refusals=self._actions.observe(),
            coordinator=contact,
            sightings=sightings,
            ledger=link.ledger if link else None,
            is_ledger_current=link is not None and link.is_current,
            keepers=link.keepers if link and contact == CONTACT_HEARD else None,
            answering=answering & self._prober.those(Reach.ANSWERS),
            unanswering=self._prober.those(Reach.SILENT),
            refusing=self._prober.those(Reach.REFUSES) | ({link.member} if link and link.is_refusing else set()),
            live_nodes=self._node_prober.those(Verdict.LIVE),
            silent_nodes=self._node_prober.those(Verdict.SILENT),
            dead_nodes=self._node_prober.those(Verdict.DEAD),
            notices=dict(backend.notices()),
            halt=backend.halt,
            is_queued=backend.is_queued,
            unwanted=frozenset(self._requests.unwanted),
            ports=backend.ports(len(record.slots) + backend.spec.task_count) if needs_ports else (),
            image=backend.image,
            is_local=backend.is_local,
            clock_step=clock_step,
        )

    def _report(
        self, now: float, spec: Spec, observed: Observed, notes: tuple[Note, ...], standstill: Cause | None = None
    ) -> None:
        if status := self._reporter.report(now, spec, observed, notes, standstill):
            self._requests.answer(
                lambda activities: self._backend.describe(observed.record, status) | details(observed, activities)
            )


def _gathering_seconds(record: Record, planning_seconds: float) -> float:
    """Each epoch costs every member a message and an answer, so members that start by the hundred share few."""
    starters = min(sum(member.state is MemberState.STARTING for member in record.members), MAX_STARTERS_COUNTED)
    return min(2 * planning_seconds, MAX_GATHER_SECONDS) + GATHER_SECONDS_PER_STARTER * starters
