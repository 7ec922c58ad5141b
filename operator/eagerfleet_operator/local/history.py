"""What is kept of local runs, so that `status`, `logs` and `timeline` answer afterwards. This module reads it.

Each run has a folder with `run.json`, whose `format` is FORMAT, and a log for each member. `run` keeps it locked.
"""

import contextlib
import fcntl
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eagerfleet_operator.report.tasks import TaskState
from eagerfleet_operator.state.reasons import Reason

FORMAT = 1
RUN_FILE = "run.json"


class Line(NamedTuple):
    """One line of a member's log. In the file, tabs stand between the fields."""

    # Counts through the whole run.
    number: int
    label: str
    text: str


def root() -> Path:
    """The folder of all runs."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "eagerfleet")


def log_files(folder: Path, member: str) -> tuple[Path, Path]:
    """The older and the newer part of a member's log."""
    return folder / f"{member}.old.log", folder / f"{member}.log"


def is_running(folder: Path) -> bool:
    """Whether the folder's `run` is still alive."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def after_end(status: dict[str, Any]) -> dict[str, Any]:
    """The last status of a run that is over. Whatever it said, nothing runs now."""
    done = (TaskState.SUCCEEDED, TaskState.FAILED)
    tasks = [
        task | {"pid": None, "enginePid": None} | ({} if task["state"] in done else {"state": TaskState.STOPPED})
        for task in status["tasks"]
    ]
    stopped = {"phase": "Stopped", "reason": Reason.INTERRUPTED, "message": "`run` ended before the Cluster did"}
    over = {"tasks": tasks, "spares": [], "coordinator": {"pid": None}, "ready": f"0/{len(tasks)}"}
    jobs = {name: job | {"ready": 0, "sparesReady": 0} for name, job in status["jobs"].items()}
    return status | over | {"jobs": jobs} | ({} if status["phase"] in done else stopped)


@dataclass(frozen=True)
class Run:
    """One run's folder, and its `run.json` as it was when it was found."""

    folder: Path
    facts: dict[str, Any]

    @classmethod
    def at(cls, folder: Path) -> "Run | None":
        """None if the folder holds no run that this release can read."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            facts = json.loads((folder / RUN_FILE).read_text())
            return cls(folder, facts) if facts["format"] == FORMAT else None
        return None

    @property
    def is_running(self) -> bool:
        """Whether it still goes on."""
        with contextlib.suppress(OSError):
            return is_running(self.folder)
        return False

    def holders(self, task: str) -> list[str]:
        """The slot's last holder, if it has had one, and its present or final one, which is empty during a vacancy."""
        return list(self.facts["holders"].get(task, ()))

    def members(self) -> list[str]:
        """All that have a log."""
        return sorted({file.name.partition(".")[0] for file in self.folder.glob("*.log")})

    def lines_of(self, member: str) -> list[Line]:
        """What is left of a member's log."""
        lines = []
        # The newer part first, since it may become the older one meanwhile.
        for file in reversed(log_files(self.folder, member)):
            with contextlib.suppress(FileNotFoundError):
                rows = (row.split("\t", 2) for row in file.read_text(errors="replace").split("\n")[:-1])
                lines += [Line(int(row[0]), *row[1:]) for row in rows if len(row) == 3 and row[0].isdecimal()]
        return sorted(set(lines))


def find_run(*, name: str | None = None, token: str | None = None) -> Run | None:
    """The latest with that name or token. Of several, one that was started in this folder."""
    runs = filter(None, map(Run.at, sorted(root().glob("*"), reverse=True)))
    fit = [run for run in runs if name in (None, run.facts["name"]) and token in (None, run.facts["token"])]
    return min(fit, key=lambda run: run.facts["folder"] != os.getcwd(), default=None)
