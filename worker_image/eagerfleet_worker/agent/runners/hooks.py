"""The agent's side of the hooks, for one start of a command."""

import asyncio
import contextlib
import os
import socket
import struct
import time
from pathlib import Path
from typing import NoReturn

import psutil

from eagerfleet_hooks import channel
from eagerfleet_proto.cgroup import memory_limits
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, HeldState, Progress, Training
from eagerfleet_runtime.tasks import Background, background, forever
from eagerfleet_runtime.timing import Deadline
from eagerfleet_worker.agent.memory_file import MemoryFile
from eagerfleet_worker.agent.runners.roster import send_rosters
from eagerfleet_worker.agent.state import State

STARTUP = str(Path(channel.__file__).with_name("startup"))
HAND_OVER_SECONDS = 120.0
POLL_SECONDS = 0.005
MAX_TEXT = 500
REPAIRS_REPORTED = 32
CREDENTIALS = struct.Struct("iII")


def variables_for(member: str, config: AgentConfig, python_path: str | None) -> dict[str, str]:
    """What makes the command's Python load the hooks."""
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, (STARTUP, python_path))),
        channel.HOOKS: f"eagerfleet-hooks-{member}",
    }
    return own | ({channel.HOLDS_STATE: "1"} if config.holds_state else {})


class Hooks:
    """Hears of steps, and takes the script's state before the script is killed."""

    def __init__(self, state: State, config: AgentConfig, incarnation: int) -> None:
        self._state = state
        self._config = config
        self._incarnation = incarnation
        self._resume = state.membership.settings.resume
        self._progress, self._outgoing = MemoryFile(), MemoryFile()
        os.ftruncate(self._progress.fileno(), channel.PROGRESS.size)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        self._listener.bind(f"\0eagerfleet-hooks-{state.member}")
        self._listener.listen()
        self._writer: asyncio.StreamWriter | None = None
        self._pid = 0
        self._has_reported = False
        self._is_holding = self._is_hung_up = self._is_exiting = self._has_handler = self._has_handed_over = False
        if not self._resume.is_for_all or self._resume.state != state.report.training.held:
            state.hold(None)
        state.say_of_training(trouble="", following=None)
        state.followed_epoch = None

    @property
    def variables(self) -> dict[str, str]:
        """Those for this start alone."""
        return {channel.RESUMES: "1"} if self._state.held else {}

    async def serve(self) -> NoReturn:
        """Runs for as long as the command may speak."""
        loop = asyncio.get_running_loop()
        with self._listener:
            async with background() as tasks:
                tasks.start(self._report_progress())
                while True:
                    connection = (await loop.sock_accept(self._listener))[0]
                    tasks.start(self._converse(connection, tasks))

    async def stop(self) -> bool:
        """Has a script without a handler stop at its next step. False if it needs SIGTERM instead."""
        if not self._is_holding:
            return False
        resume = self._state.membership.settings.resume
        self._send(channel.Stop(writes_folder=resume.writes_folder or self._state.report.is_leaving))
        await self._state.until(lambda: self._has_handler or self._has_handed_over or self._is_hung_up)
        if self._is_exiting or not (self._has_handler or self._has_handed_over):
            # Its exit will end this wait.
            await forever()
        return not self._has_handler

    async def collect(self) -> None:
        """Takes the state, from a script that still runs or has just ended."""
        deadline = Deadline(HAND_OVER_SECONDS)
        if self._is_holding:
            self._send(channel.HandOver())
            while not (self._has_handed_over or self._is_hung_up or deadline.has_passed):
                is_running = _is_running(self._pid)
                await asyncio.sleep(POLL_SECONDS)
                if not is_running:
                    break
        self._read_progress()

    async def _converse(self, connection: socket.socket, tasks: Background) -> None:
        pid, uid, _ = CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size))
        reader, writer = await asyncio.open_connection(sock=connection)
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            while uid == os.geteuid() and (line := await reader.readline()):
                message = channel.decode(line)
                if isinstance(message, channel.Hello):
                    if self._writer:
                        return
                    self._writer, self._pid = writer, pid
                    if message.wants_roster:
                        self._begin_following(tasks)
                    else:
                        self._begin(message.state_bytes)
                else:
                    self._hear(message)
                self._state.announce()
        if writer is self._writer:
            self._is_hung_up = True
            self._state.announce()

    def _begin(self, state_bytes: int) -> None:
        state, resume, unable = self._state, self._resume, ""
        if self._config.holds_state and not (resume.lineage and state.report.attempt):
            unable = "it needs `restartScope: Cluster`, and a job that TF_CONFIG lists"
        # A state that is here already has shown that there is room.
        elif self._config.holds_state and not state.held and (lacking := 2 * state_bytes - _free_memory()) > 0:
            unable = f"two more copies of its state need {lacking >> 20} MiB more memory than there is"
        self._is_holding = self._config.holds_state and not unable
        state.say_of_training(unable=unable)
        outgoing, incoming = self._outgoing.path if self._is_holding else "", state.held.path if state.held else ""
        self._send(channel.Begin(self._progress.path, outgoing, incoming, resume.folder, resume.reads_folder))

    def _begin_following(self, tasks: Background) -> None:
        state, unable = self._state, ""
        if state.membership.settings.restarts_together or not self._config.is_stable:
            unable = "a ParameterServerStrategy needs `restartScope: Task` and `addressing: Stable`"
        elif not state.report.attempt or state.task != ("chief", 0):
            unable = "a ParameterServerStrategy has to run in the job `chief`"
        state.say_of_training(unable=unable)
        self._send(channel.Begin(self._progress.path, "", "", "", reads_folder=False, has_roster=not unable))
        if not unable:
            tasks.start(send_rosters(state, self._send, is_local=self._config.is_local))

    def _hear_chief(self, message: channel.Message) -> None:
        following = Training.Following()
        following.CopyFrom(self._state.report.training.following)
        if isinstance(message, channel.Followed):
            following.incarnation, following.can_resize = self._incarnation, message.can_resize
            following.drained_epoch, self._state.followed_epoch = message.drained_epoch, message.settled_epoch
        elif isinstance(message, channel.Repaired):
            number = following.repairs[-1].number + 1 if following.repairs else 1
            following.repairs.add(number=number, **vars(message))
            del following.repairs[:-REPAIRS_REPORTED]
        self._state.say_of_training(following=following)

    def _hear(self, message: channel.Message) -> None:
        state = self._state
        match message:
            case channel.Started(resumed_from, step, digest, remark):
                first = Training.FirstStep(
                    incarnation=self._incarnation,
                    resumed_from=resumed_from,
                    step=step,
                    digest=digest,
                    remark=remark[:MAX_TEXT],
                    time=time.time(),
                )
                # The script now holds a step of its own.
                state.hold(None)
                state.say_of_training(first=first)
                self._read_progress()
            case channel.Unable(why):
                state.say_of_training(unable=why[:MAX_TEXT])
            case channel.FellBack(why):
                self._is_holding = False
                state.say_of_training(fell_back=why[:MAX_TEXT], fell_back_in=state.report.attempt)
            case channel.Held(position, digest, step, trouble):
                self._has_handed_over = True
                if position:
                    state.hold(
                        self._outgoing,
                        HeldState(lineage=self._resume.lineage, position=position, digest=digest, step=step),
                    )
                state.say_of_training(trouble=trouble[:MAX_TEXT])
            case channel.Followed() | channel.Repaired():
                self._hear_chief(message)
            case channel.HasHandler():
                self._has_handler = True
            case channel.Exiting():
                self._is_exiting = True

    def _send(self, message: channel.Message) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(channel.encode(message))

    async def _report_progress(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._state.progress_seconds)
            self._read_progress()

    def _read_progress(self) -> None:
        """Takes the latest step into the report, if this program has made one."""
        step, ended, saved = channel.PROGRESS.unpack(os.pread(self._progress.fileno(), channel.PROGRESS.size, 0))
        last = self._state.report.progress
        if ended and ended != last.time:
            seconds = (
                (ended - last.time) / (step - last.step)
                if self._has_reported and step > last.step
                else last.step_seconds
            )
            self._state.say(progress=Progress(step=step, time=ended, step_seconds=seconds, saved_step=saved))
            self._has_reported = True


def _is_running(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False


def _free_memory() -> int:
    used = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            used += (info := process.memory_info()).rss - info.shared
    return min([psutil.virtual_memory().available, *(limit - used for limit in memory_limits())])
