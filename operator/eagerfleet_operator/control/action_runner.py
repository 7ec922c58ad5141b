"""Carries out the plan's actions beside the loop, so that a slow API server delays no decision."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence

from eagerfleet_operator.control.backend import Backend, BackendError
from eagerfleet_operator.planner.actions import Action, Create
from eagerfleet_operator.state.record import Cause, Record
from eagerfleet_runtime.tasks import cancel

log = logging.getLogger(__name__)

MAX_AT_ONCE = 8
FIRST_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 8.0


class ActionRunner:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: deque[tuple[Action, Record]] = deque()
        self._running: dict[Action, asyncio.Task[None]] = {}
        # For each action that has failed: why, how long it last paused, and when it may be tried again.
        self._failed: dict[Action, tuple[Cause, float, float]] = {}
        # Done since the loop last observed. Its next plan can still ask for them.
        self._done: set[Action] = set()

    def refusals(self) -> dict[str, Cause]:
        """The loop calls this as it observes."""
        self._done.clear()
        return {action.member.name: entry[0] for action, entry in self._failed.items() if isinstance(action, Create)}

    def want(self, actions: Sequence[Action], record: Record) -> None:
        """Replaces all that has not yet begun."""
        now = asyncio.get_running_loop().time()
        if self._failed:
            self._failed = {action: self._failed[action] for action in actions if action in self._failed}
        cooling = {action for action, entry in self._failed.items() if entry[2] > now}
        excluded = cooling | self._done | self._running.keys()
        self._waiting = deque((action, record) for action in actions if action not in excluded)
        self._begin()

    async def close(self) -> None:
        self._waiting.clear()
        await cancel(*self._running.values())

    def _begin(self) -> None:
        while self._waiting and len(self._running) < MAX_AT_ONCE:
            action, record = self._waiting.popleft()
            self._running[action] = asyncio.create_task(self._perform(action, record))

    async def _perform(self, action: Action, record: Record) -> None:
        try:
            await self._backend.perform(action, record)
            self._failed.pop(action, None)
            self._done.add(action)
        except BackendError as error:
            self._fail(action, error.cause)
        except Exception as error:
            log.exception("%s: could not carry out %s", record.name, action)
            self._fail(action, Cause("InternalError", repr(error)))
        finally:
            del self._running[action]
        self._backend.changed.set()
        self._begin()

    def _fail(self, action: Action, cause: Cause) -> None:
        loop = asyncio.get_running_loop()
        pause = min(2 * self._failed[action][1], MAX_RETRY_SECONDS) if action in self._failed else FIRST_RETRY_SECONDS
        self._failed[action] = (cause, pause, loop.time() + pause)
        loop.call_later(pause + 0.001, self._backend.changed.set)
        if pause == FIRST_RETRY_SECONDS:
            log.warning("%s failed, and will be retried: %s", type(action).__name__, cause.message)
