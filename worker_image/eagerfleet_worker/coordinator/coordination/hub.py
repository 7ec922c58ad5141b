"""Barriers, task states and groups, shared by our own gRPC service and TensorFlow's."""

import asyncio
import math
import time
from collections.abc import Iterable

from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.coordination_rpc import MAX_ERROR_BYTES
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.coordination_pb2 import BarrierOutcome, Lineup, TaskState
from eagerfleet_runtime.tasks import Background
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.common.refusal import Refusal, name_tasks, quote
from eagerfleet_worker.coordinator.coordination import receipts
from eagerfleet_worker.coordinator.coordination.barriers import Barriers, Round, find_losses
from eagerfleet_worker.coordinator.coordination.data import Data
from eagerfleet_worker.coordinator.coordination.gate import Caller
from eagerfleet_worker.coordinator.coordination.lineups import Lineups
from eagerfleet_worker.coordinator.coordination.signals import Signals, deadline_of
from eagerfleet_worker.coordinator.coordination.store import Store
from eagerfleet_worker.coordinator.coordination.table import BARRIERS, ERRORS

MAX_ADDRESS_CHARACTERS = 300
# Woken by each epoch and each reported error.
TASKS = "tasks"


class Hub:
    """Carries out coordination calls. A method that changes or reads the table returns only once that is safe."""

    def __init__(self, store: Store, tasks: Background) -> None:
        self.membership = Membership()
        self.store = store
        self.data = Data(store)
        self.signals = Signals()
        self.barriers = Barriers(self._record)
        self._lineups = Lineups()
        self._background = tasks
        # The earliest deadline among each round's arrivals, and the task that ends the round then.
        self._timers: dict[Round, tuple[Deadline, asyncio.Task[None]]] = {}
        # Made once an epoch: a thousand arrivals at a barrier name the same job.
        self._job_tasks: dict[str, frozenset[Task]] = {}
        self._command_jobs: list[str] | None = None

    def on_membership(self, membership: Membership) -> None:
        """Takes a new epoch: fails the barriers of lost tasks, and forms the groups that are now complete."""
        old, self.membership = self.membership, membership
        self._job_tasks.clear()
        self._command_jobs = None
        self.store.on_membership(membership)
        if self.barriers.open:
            self.barriers.lose(find_losses(old, membership), membership)
        for job in self._lineups.waiting_jobs():
            self._form_group(job)
        self.signals.wake(TASKS)

    async def close(self) -> None:
        """Stops the barriers' timers and the copying to keepers."""
        for current in list(self._timers):
            self._stop_timer(current)
        await self.store.close()

    def admit(self, caller: Caller) -> Task | None:
        """The task of a member, or None for the Cluster's own token. Spares and replaced members are refused."""
        if not tokens.is_member(caller.subject):
            return None
        if caller.subject not in self.membership.holders:
            raise Refusal(Code.PERMISSION_DENIED, f"{caller.subject} holds no slot")
        return self.membership.holders[caller.subject]

    async def speaker(self, caller: Caller, claimed: str) -> Task:
        """The task that a call speaks for. The Cluster's own token may name any."""
        own = self.admit(caller)
        if own is None:
            if not claimed:
                raise Refusal(Code.INVALID_ARGUMENT, "outside a task, say which task you speak for")
            return self.find_task(claimed)
        if claimed not in ("", str(own)):
            raise Refusal(Code.PERMISSION_DENIED, f"the token of {own} cannot speak for {quote(claimed)}")

        # A command starts a moment before the operator has committed its incarnation.
        def is_committed() -> bool:
            incarnation = self.membership.slots[self.admit(caller) or own].incarnation
            return incarnation != 0 and caller.incarnation in (0, incarnation)

        await self.signals.until(TASKS, is_committed)
        return own

    def find_task(self, name: str) -> Task:
        """The task named JOB/INDEX, which must be in the Cluster."""
        try:
            if (task := Task.parse(name)) in self.membership.slots:
                return task
        except ValueError:
            pass
        raise Refusal(Code.INVALID_ARGUMENT, f"the Cluster has no task {quote(name)}")

    def find_tasks(self, names: Iterable[str]) -> frozenset[Task]:
        """The tasks meant by a list of task names and job names."""
        parts = [frozenset([self.find_task(name)]) if "/" in name else self._tasks_of(name) for name in set(names)]
        return parts[0] if len(parts) == 1 else frozenset().union(*parts)

    def _tasks_of(self, job: str) -> frozenset[Task]:
        if job not in self.membership.jobs:
            raise Refusal(Code.INVALID_ARGUMENT, f"the Cluster has no job {quote(job)}")
        if job not in self._job_tasks:
            self._job_tasks[job] = frozenset(self.membership.tasks(job))
        return self._job_tasks[job]

    def command_jobs(self) -> list[str]:
        """The listed jobs whose tasks all run a command. During a roll, some may still run another engine."""
        if self._command_jobs is None:
            membership = self.membership
            self._command_jobs = [
                name
                for name, job in membership.jobs.items()
                if not job.is_unlisted and all(membership.engine(task) == "command" for task in self._tasks_of(name))
            ]
        return self._command_jobs

    async def barrier(self, caller: Caller, task: Task, name: str, tasks: frozenset[Task], timeout: float) -> None:
        """Arrives at a barrier for `task`. Returns when all have arrived, or raises why they cannot."""
        outcome = self._recall(name, task, caller.ticket)
        if outcome is None:
            outcome = await self._outcome(self._arrive(name, tasks, task, caller.ticket, deadline_of(timeout)))
        await self.store.sync()
        if outcome.code:
            message = f"{outcome.lost_task} was lost: {outcome.message}" if outcome.lost_task else outcome.message
            raise Refusal(Code(outcome.code), message, outcome.lost_task)

    async def meet(self, caller: Caller, task: Task, name: str, jobs: list[str]) -> None:
        """A barrier that waits for a lost task's successor. If it failed, each restart would cause the next."""
        outcome = self._recall(name, task, caller.ticket)
        while outcome is None or outcome.code:
            await self.speaker(caller, str(task))
            tasks = self.find_tasks(jobs)
            self._refuse_if_finished(tasks)
            outcome = await self._outcome(self.barriers.arrive(name, tasks, task, caller.ticket))

    async def _outcome(self, current: Round) -> BarrierOutcome:
        return await self.signals.until(current, lambda: current.outcome)

    def _recall(self, name: str, task: Task, ticket: int) -> BarrierOutcome | None:
        """The end of the last round, for a call that was in it or a task that missed its failure."""
        if (entry := self.store.table[BARRIERS].get(name)) is None:
            return None
        outcome = BarrierOutcome.FromString(entry)
        if ticket in outcome.tickets:
            return outcome
        incarnation = self.membership.slots[task].incarnation
        if name in self.barriers.open or incarnation not in outcome.untold:
            return None
        outcome.untold.remove(incarnation)
        outcome.tickets.append(ticket)
        self.store.table.put(BARRIERS, name, outcome.SerializeToString(), evicts=True)
        return outcome

    def _arrive(self, name: str, tasks: frozenset[Task], task: Task, ticket: int, deadline: Deadline) -> Round:
        if name not in self.barriers.open:
            self._refuse_if_finished(tasks)
            if error := self.first_error(tasks):
                raise Refusal(Code.ABORTED, describe(error))
        current = self.barriers.arrive(name, tasks, task, ticket)
        earlier = self._timers.get(current)
        if current.outcome is None and deadline.left < (earlier[0].left if earlier else math.inf):
            self._stop_timer(current)
            self._timers[current] = deadline, self._background.start(self._expire(current, deadline))
        return current

    async def _expire(self, current: Round, deadline: Deadline) -> None:
        await asyncio.sleep(deadline.left)
        self.barriers.expire(current)

    def _stop_timer(self, current: Round) -> None:
        if timer := self._timers.pop(current, None):
            timer[1].cancel()

    def _refuse_if_finished(self, tasks: frozenset[Task]) -> None:
        if finished := min((task for task in tasks if self.membership.slots[task].is_finished), default=None):
            raise Refusal(Code.ABORTED, f"{finished} was lost: it has finished", str(finished))

    def _record(self, ended: Round) -> None:
        assert ended.outcome is not None
        self._stop_timer(ended)
        self.store.table.put(BARRIERS, ended.name, ended.outcome.SerializeToString(), evicts=True)
        self.signals.wake(ended)

    def state(self, task: Task) -> TaskState:
        """A task's state in TensorFlow's terms, from the membership and the reported errors."""
        slot = self.membership.slots[task]
        if error := self.error_of(task):
            return error
        if slot.is_finished:
            return TaskState(task=str(task), state=TaskState.DISCONNECTED)
        if slot.incarnation:
            return TaskState(task=str(task), state=TaskState.CONNECTED, incarnation=slot.incarnation)
        if slot.loss:
            return TaskState(task=str(task), state=TaskState.ERROR, code=Code.UNAVAILABLE, message=slot.loss)
        return TaskState(task=str(task), state=TaskState.UNINITIALIZED)

    def error_of(self, task: Task) -> TaskState | None:
        """The error that a task has reported, which stands until the task starts again."""
        entry, slot = self.store.table[ERRORS].get(str(task)), self.membership.slots.get(task)
        if entry is None or slot is None:
            return None
        error = TaskState.FromString(entry)
        return error if slot.incarnation in (0, error.incarnation) else None

    def first_error(self, among: frozenset[Task] | None = None) -> TaskState | None:
        """The oldest standing error, of any task or of those in `among`."""
        reporters = map(Task.parse, self.store.table[ERRORS])
        return next(filter(None, (self.error_of(task) for task in reporters if among is None or task in among)), None)

    async def await_error(self, timeout: float) -> TaskState | None:
        """The oldest standing error, or None if there is none within `timeout` seconds."""
        return await self.signals.within(deadline_of(timeout), TASKS, self.first_error)

    async def report_error(self, caller: Caller, task: Task, code: int, message: str) -> None:
        """Puts a task into the error state, and fails the barriers that include it."""
        if not Code.OK < code <= max(Code):
            raise Refusal(Code.INVALID_ARGUMENT, f"{code} is not the code of an error")
        error = TaskState(
            task=str(task),
            state=TaskState.ERROR,
            code=code,
            message=message.encode()[:MAX_ERROR_BYTES].decode(errors="ignore"),
            incarnation=self.membership.slots[task].incarnation,
        )

        def write() -> None:
            self.store.table.put(ERRORS, str(task), error.SerializeToString(), evicts=True)
            for current in self.barriers.rounds_of([task]):
                self.barriers.end(current, BarrierOutcome(code=Code.ABORTED, message=describe(error)))
            self.signals.wake(TASKS)

        receipts.apply_once(self.store.table, caller.ticket, caller.age, time.time(), write)
        await self.store.sync()

    async def join(self, caller: Caller, task: Task, address: str, timeout: float) -> Lineup:
        """Waits until all tasks of the job have asked to join, and returns their ranks and addresses."""
        if len(address) > MAX_ADDRESS_CHARACTERS:
            raise Refusal(Code.INVALID_ARGUMENT, f"{quote(address)} is too long for an address")
        applicant = self._lineups.apply(task, caller.ticket, address, self.membership)
        applicant.calls += 1
        try:
            self._form_group(task.job)
            if lineup := await self.signals.within(deadline_of(timeout), ("group", task.job), lambda: applicant.lineup):
                return lineup
            missing = name_tasks(self._lineups.to_blame(task.job, self.membership))
            reason = f"{missing} did not join" if missing else f"{task} is being scaled away"
            raise Refusal(Code.DEADLINE_EXCEEDED, f"no group formed in time: {reason}")
        finally:
            applicant.calls -= 1

    def _form_group(self, job: str) -> None:
        if self._lineups.form(job, self.membership):
            self.signals.wake(("group", job))


def describe(error: TaskState) -> str:
    """A reported error as one sentence that names its task."""
    return f"{error.task} reported {Code(error.code).name}: {error.message}"
