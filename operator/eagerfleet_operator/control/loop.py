"""One Cluster's loop: observe, plan, commit, and only then tell anyone."""

import asyncio
import json
import logging
import time
from dataclasses import replace

from eagerfleet_operator.control import metrics
from eagerfleet_operator.control.action_runner import ActionRunner
from eagerfleet_operator.control.backend import Backend, BackendError
from eagerfleet_operator.control.link import Link
from eagerfleet_operator.control.prober import Prober
from eagerfleet_operator.planner import plan
from eagerfleet_operator.planner.actions import Note
from eagerfleet_operator.report.summary import concerns, details, summarise
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import seconds
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.spec.validation import check_scale
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.view import admitted
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs import control_pb2 as pb
from eagerfleet_runtime.probe import Reach
from eagerfleet_runtime.tasks import woken

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
IDLE_SECONDS = 30.0
# After the operator's start, so that a healthy Cluster is not reported as out of touch.
FIRST_CONTACT_SECONDS = 3.0


class Loop:
    def __init__(self, backend: Backend, record: Record, namespace: str = "") -> None:
        self._backend = backend
        self._record = record
        self._metrics = metrics.ClusterMetrics(namespace, record.name)
        self._label = f"{namespace}/{record.name}: " if namespace else ""
        self._actions = ActionRunner(backend)
        self._prober = Prober(backend.changed)
        self._link: Link | None = None
        self._unwanted: set[str] = set()
        # They are answered by the first pass that knows of them.
        self._unanswered: list[pb.Request] = []
        self._status: Status | None = None
        self._concerns: dict[tuple[str, str], str] = {}
        self._was_running = bool(record.coordinator)
        self._quiet_until = time.monotonic() + FIRST_CONTACT_SECONDS * self._was_running

    async def run(self) -> None:
        try:
            while True:
                try:
                    pause = await self._pass()
                except BackendError as error:
                    log.warning("%snothing is replaced until the record can be stored: %s", self._label, error)
                    await asyncio.sleep(RETRY_SECONDS)
                else:
                    await woken(self._backend.changed, pause)
        finally:
            self._metrics.close()
            await self._actions.close()
            await self._prober.close()
            if self._link:
                await self._link.close()

    async def _pass(self) -> float:
        """Returns how long the next may wait, if nothing happens."""
        await self._follow_coordinator()
        await self._take_requests()
        began, now, observed = time.monotonic(), time.time(), self._observe()
        decided = plan(now, self._backend.spec, observed)
        thought = time.monotonic() - began
        metrics.PLAN.observe(thought)
        is_news = decided.record is not self._record
        if is_news:
            await self._backend.commit(decided.record)
            self._record = decided.record
            if self._link:
                self._link.push(decided.record)
            # What was decided may well call for more.
            self._backend.changed.set()
        self._unwanted &= {slot.member for slot in self._record.slots if not slot.is_replacement_asked}
        self._actions.want(decided.actions, decided.record)
        # The push goes out first, and in a large Cluster reports gather for the next pass.
        await asyncio.sleep(min(2 * thought, 0.25))
        self._report(now, replace(observed, record=decided.record), decided.notes)
        pause = IDLE_SECONDS if decided.wake_at is None else min(decided.wake_at - time.time(), IDLE_SECONDS)
        return min(pause, FIRST_CONTACT_SECONDS) if self._status is None else pause

    async def _follow_coordinator(self) -> None:
        member = self._record.coordinator
        if self._link and (not member or member.name != self._link.member):
            await self._link.close()
            self._link, self._unanswered = None, []
        pod = self._backend.pods().get(member.name) if member and not self._link else None
        if member and pod and pod.address:
            token = tokens.mint(self._backend.key, tokens.OPERATOR)
            self._link = Link(member.name, pod.address, token, self._record, self._backend.changed)

    def _observe(self) -> Observed:
        link, record, backend = self._link, self._record, self._backend
        sightings = dict(link.sightings) if link and link.contact == pb.CONTACT_HEARD else {}
        unheard = {name for name, each in sightings.items() if each.contact != pb.CONTACT_HEARD}
        unheard = unheard and unheard.intersection(admitted(record))
        addresses = {
            each.name: each.agent_address for each in record.members if each.name in unheard and each.agent_address
        }
        self._prober.watch(addresses, seconds(record.spec.failure_timeout))
        return Observed(
            record,
            pods=dict(backend.pods()),
            refusals=self._actions.refusals(),
            coordinator=link.contact if link else pb.CONTACT_AWAITED,
            sightings=sightings,
            unanswering=self._prober.those(Reach.SILENT),
            refusing=self._prober.those(Reach.REFUSES) | ({link.member} if link and link.is_refusing else set()),
            unwanted=frozenset(self._unwanted),
            ports=backend.ports(len(record.slots) + backend.spec.task_count) if backend.spec.is_stable else (),
            is_local=backend.is_local,
        )

    def _report(self, now: float, observed: Observed, notes: tuple[Note, ...]) -> None:
        is_early = observed.coordinator != pb.CONTACT_HEARD and time.monotonic() < self._quiet_until
        if self._status is None and is_early and not notes:
            return
        status = summarise(now, observed)
        present = concerns(observed, status)
        # What a restarted operator finds is no news.
        known = present if self._status is None and self._was_running else self._concerns
        notes += tuple(Note(key[1], text, key[1] != "Ready") for key, text in present.items() if key not in known)
        for note in notes:
            log.log(
                logging.WARNING if note.is_warning else logging.INFO, "%s%s: %s", self._label, note.reason, note.message
            )
        if status != self._status or notes:
            self._metrics.observe(status, notes)
        self._status, self._concerns = status, present
        self._backend.publish(observed.record, status, notes)
        while self._link and self._unanswered:
            request = self._unanswered.pop()
            whole = self._backend.describe(status) | details(observed) if request.HasField("status") else {}
            self._link.answer(pb.Answer(id=request.id, json=json.dumps(whole)))

    async def _take_requests(self) -> None:
        while self._link and self._link.requests:
            link, request = self._link, self._link.requests.popleft()
            try:
                await self._carry_out(request)
                self._unanswered.append(request)
            except (BadInputError, BackendError) as error:
                link.answer(pb.Answer(id=request.id, refusal=str(error)))

    async def _carry_out(self, request: pb.Request) -> None:
        if request.HasField("status"):
            return
        if self._record.outcome:
            raise BadInputError(f"the Cluster has {self._record.outcome.phase.lower()} already")
        if request.HasField("scale"):
            check_scale(self._backend.spec, request.scale.job, request.scale.replicas)
            await self._backend.scale(request.scale.job, request.scale.replicas)
        elif request.HasField("replace"):
            task = Task(request.replace.job, request.replace.index)
            slot = next((slot for slot in self._record.slots if slot.task == task), None)
            if not slot or slot.is_finished:
                raise BadInputError(f"{task} has finished" if slot else f"the Cluster has no task {task}")
            self._unwanted.update(filter(None, [slot.member]))
        else:
            raise BadInputError("this operator does not know the request")
