"""Writes a local run's history, which history.py describes, and keeps all of it small."""

import asyncio
import contextlib
import fcntl
import itertools
import json
import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from eagerfleet.lowlevel.cluster import Endpoint
from eagerfleet_operator.local import history
from eagerfleet_operator.state.record import Record

log = logging.getLogger(__name__)

RUNS_KEPT = 10
# For the logs of one run. Each member has two files, and each slot up to two holders with a log.
RUN_BYTES, MAX_FILE_BYTES = 32 << 20, 2 << 20
FLUSH_SECONDS = 0.2


class Recorder:
    """Gathers lines and statuses, and writes them a few times a second. A disk that fails costs only the history."""

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self._folder: Path | None = None
        self._facts: dict[str, Any] = {"format": history.FORMAT, "name": name, "folder": os.getcwd(), "holders": {}}
        self._facts |= {"address": endpoint.address, "token": endpoint.token}
        self._describe: Callable[[], dict[str, Any]] | None = None
        self._members: set[str] = set()
        self._lines: defaultdict[str, list[str]] = defaultdict(list)
        self._logged: set[str] = set()
        self._numbers = itertools.count()
        self._lock = -1
        with self._tolerating():
            self._folder = _new_folder(name)
            self._lock = os.open(self._folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            _remove_old_runs()

    def write(self, member: str, label: str, text: str) -> None:
        """Adds a line to a member's log."""
        if self._folder:
            self._lines[member].append(f"{next(self._numbers)}\t{label}\t{text}\n")

    def observe(self, record: Record, describe: Callable[[], dict[str, Any]]) -> None:
        """Takes in a pass of the loop."""
        self._describe = describe
        # The pods of a Cluster that has stopped go, but their logs are what is wanted then.
        if record.is_active:
            self._members = {member.name for member in record.members}
            for slot in record.slots:
                known = self._facts["holders"].get(str(slot.task), [""])
                if slot.member != known[-1] and not slot.is_finished:
                    self._facts["holders"][str(slot.task)] = [*[*filter(None, known)][-1:], slot.member]

    async def keep(self) -> NoReturn:
        """Writes until it is cancelled."""
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            self.flush()

    def flush(self) -> None:
        """Writes what has gathered."""
        lines, describe, self._lines, self._describe = self._lines, self._describe, defaultdict(list), None
        if not (folder := self._folder):
            return
        kept = self._members.union(*self._facts["holders"].values())
        limit = min(RUN_BYTES // (2 * max(len(kept), 1)), MAX_FILE_BYTES)
        with self._tolerating():
            for member, new in lines.items():
                _append(*history.log_files(folder, member), "".join(new).encode(errors="replace"), limit)
            self._logged |= lines.keys()
            for member in self._logged - kept:
                self._logged.discard(member)
                for file in history.log_files(folder, member):
                    file.unlink(missing_ok=True)
            if describe:
                (draft := folder / "draft").write_text(json.dumps(self._facts | {"status": describe()}))
                draft.replace(folder / history.RUN_FILE)

    def close(self) -> None:
        """Writes the rest, and marks the run as over."""
        self.flush()
        if self._lock >= 0:
            os.close(self._lock)

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            log.warning("this run's logs and status will not be kept: %s", error)
            self._folder = None


def _new_folder(name: str) -> Path:
    history.root().mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder := history.root() / f"{time.time_ns():020}-{name}").mkdir(mode=0o700)
    return folder


def _remove_old_runs() -> None:
    for folder in sorted(history.root().glob("[0-9]" * 20 + "-*"))[:-RUNS_KEPT]:
        with contextlib.suppress(OSError):
            if not history.is_running(folder):
                shutil.rmtree(folder)


def _append(older: Path, newer: Path, data: bytes, limit: int) -> None:
    if len(data) > limit:
        data = data[-limit:].partition(b"\n")[2]
    if newer.exists() and newer.stat().st_size + len(data) > limit:
        newer.replace(older)
    with newer.open("ab") as file:
        file.write(data)
