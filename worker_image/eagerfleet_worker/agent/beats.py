"""Counts the steps that a program reports with `eagerfleet.beat(step)`."""

import time

from eagerfleet_proto.stubs.control_pb2 import Progress, Training
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.state import State


class Beats:
    """Each step is in the report at once, but causes it to be sent only now and then."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._incarnation = 0
        self._sent = Progress()
        self._due = Deadline(0)

    def hear(self, step: int) -> None:
        """Takes in a step, unless the hooks count this program's."""
        state, report, now = self._state, self._state.report, time.time()
        if report.incarnation != self._incarnation:
            if report.incarnation in (0, report.training.first.incarnation):
                return
            source = "Checkpoint" if step > 1 else "Nothing"
            first = Training.FirstStep(
                incarnation=report.incarnation, resumed_from=source, step=max(step - 1, 0), time=now
            )
            state.say_of_training(first=first)
            self._incarnation, self._sent, self._due = report.incarnation, Progress(), Deadline(0)
        last, seconds = self._sent, report.progress.step_seconds
        if not self._due.has_passed:
            report.progress.step, report.progress.time = step, now
            return
        if last.time and step > last.step:
            seconds = (now - last.time) / (step - last.step)
        self._sent, self._due = Progress(step=step, time=now, step_seconds=seconds), Deadline(state.progress_seconds)
        state.say(progress=self._sent)
