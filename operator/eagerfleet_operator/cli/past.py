"""A local run, as the target of a command that only looks."""

import os
import sys
import time
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.cluster import Endpoint
from eagerfleet_operator.cli.target import Target
from eagerfleet_operator.local.history import Run, after_end, find_run
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_proto.control import variables
from eagerfleet_proto.control.membership import Task

POLL_SECONDS = 0.25
PREVIOUS_LINES = 100


class PastTarget(Target):
    """A local run that is over."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def endpoint(self) -> Endpoint:
        """There is none any more."""
        raise Error(f"the local run of {self._run.facts['name']} is over; `status`, `logs` and `timeline` still answer")

    def status(self) -> dict[str, Any]:
        """As it was at the end."""
        return after_end(self._run.facts["status"])

    def close(self) -> None:
        """There is nothing to close."""


def local_run(name: str | None, namespace: str | None, context: str | None) -> Run | None:
    """The local run that the arguments mean: that of the environment, or the latest, or one that Kubernetes lacks."""
    if namespace or context:
        return None
    if name is None and os.environ.get(variables.ADDRESS):
        return find_run(token=os.environ.get(variables.TOKEN, "").strip())
    run = find_run(name=name)
    if not run or (name is not None and _is_on_kubernetes(name)):
        return None
    print(f"This is the local run of {run.facts['name']} in {run.facts['folder']}.", file=sys.stderr)
    return run


def target_of(run: Run) -> Target:
    """The run itself while it goes on, and afterwards what was kept of it."""
    if run.is_running:
        return Target(Endpoint(run.facts["address"], run.facts["token"]))
    return PastTarget(Run.at(run.folder) or run)


def print_local_logs(run: Run, task: Task | None, *, follow: bool, previous: bool) -> None:
    """Prints what has been kept of the members' output."""
    if task and not run.holders(str(task)) and not run.is_running:
        raise BadInputError(f"no task has run as {task}")
    if previous:
        *earlier, _ = run.holders(str(task)) or [""]
        if not earlier:
            raise Error(f"{task} has had no earlier holder; restarts in place are in its log")
        for line in run.lines_of(earlier[-1])[-PREVIOUS_LINES:]:
            print(f"[{task}] {line.text}")
        return
    # By member, since their files are not written in the same instant.
    printed: dict[str, int] = {}
    while True:
        is_last = not follow or not run.is_running
        run, new = Run.at(run.folder) or run, []
        for member in filter(None, run.holders(str(task))) if task else run.members():
            lines = [line for line in run.lines_of(member) if line.number > printed.get(member, -1)]
            printed |= {member: lines[-1].number} if lines else {}
            new += lines
        print("".join(f"[{line.label}] {line.text}\n" for line in sorted(new)), end="", flush=True)
        if is_last:
            return
        time.sleep(POLL_SECONDS)


def _is_on_kubernetes(name: str) -> bool:
    """True also if the API server does not say, so that an outage is reported and not covered up."""
    from eagerfleet.lowlevel.kube import Kube

    try:
        kube = Kube(name, None, None)
    except Error:
        return False
    try:
        kube.cluster()
    except Error as error:
        return "not found" not in str(error).lower()
    return True
