"""Carries out the plan's actions beside the loop, so that a slow API server delays no decision."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from eagerfleet_operator.control.backend import Backend, BackendError
from eagerfleet_operator.planner.actions import Action, Create
from eagerfleet_operator.state.reasons import Cause, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_runtime.tasks import Background
from eagerfleet_runtime.timing import Backoff, Deadline

log = logging.getLogger(__name__)

MAX_AT_ONCE = 8
FIRST_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 8.0


@dataclass(frozen=True)
class _Failure:
    cause: Cause
    backoff: Backoff
    pause: Deadline


class ActionRunner:
    """Runs a few actions at a time. One that fails is tried again after a pause, if the planner still wants it."""

    def __init__(self, backend: Backend, tasks: Background) -> None:
        self._backend = backend
        self._tasks = tasks
        self._waiting: deque[tuple[Action, Record]] = deque()
        self._running: set[Action] = set()
        self._failed: dict[Action, _Failure] = {}
        # Done since the loop last observed. Its next plan can still ask for them.
        self._done: set[Action] = set()

    def observe(self) -> dict[str, Cause]:
        """Why the creation of members is being refused, by member. The loop calls this as it takes its snapshot."""
        self._done.clear()
        return {action.member.name: each.cause for action, each in self._failed.items() if isinstance(action, Create)}

    def want(self, actions: Sequence[Action], record: Record) -> None:
        """Replaces all actions that have not yet begun."""
        if self._failed:
            self._failed = {action: self._failed[action] for action in actions if action in self._failed}
        pausing = {action for action, failure in self._failed.items() if not failure.pause.has_passed}
        excluded = pausing | self._done | self._running
        self._waiting = deque((action, record) for action in actions if action not in excluded)
        self._begin()

    def _begin(self) -> None:
        while self._waiting and len(self._running) < MAX_AT_ONCE:
            action, record = self._waiting.popleft()
            self._running.add(action)
            self._tasks.start(self._perform(action, record))

    async def _perform(self, action: Action, record: Record) -> None:
        try:
            await self._backend.perform(action, record)
            self._failed.pop(action, None)
            self._done.add(action)
        except BackendError as error:
            self._fail(action, error.cause)
        except Exception as error:
            log.exception("%s: could not carry out %s", record.name, action)
            self._fail(action, Cause(Reason.INTERNAL_ERROR, repr(error)))
        self._running.discard(action)
        self._backend.changed.set()
        self._begin()

    def _fail(self, action: Action, cause: Cause) -> None:
        if earlier := self._failed.get(action):
            backoff = earlier.backoff
        else:
            backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
            log.warning("%s failed, and will be retried: %s", type(action).__name__, cause.message)
        pause = backoff.next()
        self._failed[action] = _Failure(cause, backoff, Deadline(pause))
        asyncio.get_running_loop().call_later(pause + 0.001, self._backend.changed.set)
