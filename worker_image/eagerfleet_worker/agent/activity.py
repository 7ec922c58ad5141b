"""Tells the coordinator what the task is doing: its use of processor and memory, and the end of its output."""

import asyncio
import contextlib
import os
import time
from typing import NoReturn

import psutil

from eagerfleet_proto.control import variables
from eagerfleet_proto.stubs.control_pb2 import Activity
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.runners.base import Runner
from eagerfleet_worker.agent.runners.masking import masked
from eagerfleet_worker.agent.state import State

# Both are longer in a large Cluster, so that the coordinator hears of a bounded number a second.
TAIL_SECONDS, MEASURE_SECONDS, SECONDS_PER_SLOT = 0.25, 1.0, 0.003
TAIL_CHARACTERS = 4096


async def report_activity(state: State, runner: Runner) -> NoReturn:
    """Runs for as long as the member holds a slot."""
    await state.until(lambda: state.task)
    meter, output, sent, due = _Meter(state, runner), runner.children.output, b"", Deadline(MEASURE_SECONDS / 2)
    activity = Activity()
    while True:
        crowding = SECONDS_PER_SLOT * len(state.membership.slots)
        await asyncio.sleep(TAIL_SECONDS + crowding)
        # Locally `run` keeps the logs.
        recent, tail = output.recent, ""
        if recent is not sent and not runner.config.is_local:
            sent, text = recent, masked(recent.decode(errors="replace"), runner.config.secrets, runner.env)
            tail = text[-TAIL_CHARACTERS:].partition("\n")[2] if len(text) > TAIL_CHARACTERS else text
        if is_due := due.has_passed:
            activity, due = meter.measure(), Deadline(MEASURE_SECONDS + crowding)
        if is_due or tail:
            state.tell(Activity(tail=tail, **{field.name: value for field, value in activity.ListFields()}))


class _Meter:
    def __init__(self, state: State, runner: Runner) -> None:
        self._state = state
        self._runner = runner
        # Each process's processor time at the last measurement, and when that was.
        self._used: dict[int, float] = {}
        self._at = self._started_at = time.monotonic()
        self._pid = 0

    def measure(self) -> Activity:
        now, pid, used, memory = time.monotonic(), self._state.report.engine_pid, {}, 0
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(pid) if pid else None
            for process in (root, *(root.children(recursive=True) if self._runner.group else ())) if root else ():
                with contextlib.suppress(psutil.Error), process.oneshot():
                    used[process.pid] = sum(process.cpu_times()[:2])
                    memory += process.memory_info().rss
        cpu = sum(seconds - self._used.get(each, seconds) for each, seconds in used.items()) / (now - self._at)
        if pid != self._pid:
            self._pid, self._started_at = pid, now
        self._used, self._at = used, now
        return Activity(cpu=max(cpu, 0.0), memory_bytes=memory, idle_seconds=self._idle_seconds(now))

    def _idle_seconds(self, now: float) -> float:
        signalled_at = self._state.report.progress.time
        with contextlib.suppress(OSError, KeyError):
            signalled_at = max(signalled_at, os.stat(self._runner.env[variables.BEAT_FILE]).st_mtime)
        printed_at = max(self._runner.children.output.last_at, self._started_at)
        return max(min(now - printed_at, time.time() - signalled_at), 0.0)
