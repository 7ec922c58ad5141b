"""`eagerfleet run`."""

import asyncio
import contextlib
import hashlib
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eagerfleet import Error
from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.local.backend import check_file_limit
from eagerfleet_operator.local.history import after_end
from eagerfleet_operator.local.process import Discard
from eagerfleet_operator.local.session import ENDED, Session, check_runs_locally, running
from eagerfleet_operator.local.signals import Signals
from eagerfleet_operator.report.advice import own_error, summary
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.model import Cluster
from eagerfleet_operator.spec.validation import load_one_cluster
from eagerfleet_runtime import logs
from eagerfleet_runtime.tasks import forever, race

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.25
CLIENT_EXIT_SECONDS = 5.0
FLUSH_POLL_SECONDS = 0.01
# Becomes the user's command, having asked the kernel to kill it when `run` dies.
LAUNCHER = """
import os, signal, sys
from eagerfleet_runtime.processes import signal_when_orphaned
signal_when_orphaned(signal.SIGKILL)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    print(f"cannot run {sys.argv[1]}: {error.strerror}", file=sys.stderr)
    sys.exit(127)
"""


def load_cluster(file: Path) -> Cluster:
    """The file's one Cluster, which must be able to run locally."""
    cluster = load_one_cluster(file)
    check_runs_locally(cluster)
    return cluster


async def run(cluster: Cluster, command: Sequence[str], watched: Path | None, *, is_quiet: bool = False) -> int:
    """Runs the Cluster, and `command` as its client if there is one. Returns the exit code of `run`."""
    try:
        return await _run(cluster, command, watched, Signals(), is_quiet)
    except (BackendError, OSError) as error:
        raise Error(f"cannot run the Cluster: {error}") from None


async def _run(cluster: Cluster, command: Sequence[str], watched: Path | None, signals: Signals, is_quiet: bool) -> int:
    output = logs.standard_error()
    async with running(cluster, Discard() if is_quiet else output) as session:
        variables = session.scratch / "cluster.env"
        variables.write_text("".join(f"export {name}={value}\n" for name, value in session.variables.items()))
        log.info("to reach this Cluster from another shell: source %s", variables)
        work = _run_client(session, command, signals) if command else _run_to_end(session)
        code: int = await race(signals.next(), work, _apply_edits(session, watched))
        if any(job.engine == "command" for job in session.backend.spec.jobs.values()):
            await race(signals.next(), session.stop("`run` is ending (Ctrl-C again to end it at once)"))
    # A client that has failed has had the last word.
    if session.status and not (command and code and session.status.phase != "Failed"):
        _sum_up(after_end(session.describe()))
    # Like any program in a pipe, we wait for the reader to take the rest. A signal ends the wait.
    while not signals.exit_code and not output.flush(0):
        await asyncio.sleep(FLUSH_POLL_SECONDS)
    return signals.exit_code or code


def _sum_up(status: dict[str, Any]) -> None:
    log.info("%s. `eagerfleet logs` and `eagerfleet timeline` tell more.", summary(status))
    if status["phase"] == "Failed":
        log.error("%s", own_error(status))


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp() and sys.stdin.isatty()
    return False


async def _run_to_end(session: Session) -> int:
    return int((await session.reach(*ENDED)).phase == "Failed")


async def _run_client(session: Session, command: Sequence[str], signals: Signals) -> int:
    if (await session.reach("Ready", *ENDED)).phase == "Failed":
        return 1
    env = os.environ | session.variables | session.backend.mark
    process = subprocess.Popen([sys.executable, "-P", "-c", LAUNCHER, *command], env=env)
    code = session.backend.reaper.watch(process)
    signals.is_interrupt_shared = _is_in_foreground()
    try:
        return await asyncio.shield(code)
    finally:
        signals.is_interrupt_shared = False
        if not code.done():
            os.kill(process.pid, signal.SIGTERM)
            await asyncio.wait([code], timeout=CLIENT_EXIT_SECONDS)


async def _apply_edits(session: Session, file: Path | None) -> None:
    if not file:
        await forever()
    applied, seen = session.backend.spec, b""
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        # Not its time of change, which is too coarse to tell two quick edits apart.
        if seen == (seen := _digest_of(file)):
            continue
        try:
            spec = load_cluster(file).spec
            check_file_limit(spec)
        except (BadInputError, BackendError) as error:
            log.warning("InvalidSpec: the Cluster stays as it was: %s", "; ".join(str(error).splitlines()))
            continue
        if spec != applied:
            applied = session.backend.spec = spec
            session.backend.changed.set()
            log.info("applied the edit of %s", file)


def _digest_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError as error:
        return str(error).encode()
