"""The backend for local processes. Its record lives in memory, and so do they: neither outlives `run`."""

import asyncio
import contextlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.control.members import agent_config, encode_config, ending_of, label_of
from eagerfleet_operator.local import janitor
from eagerfleet_operator.local.process import Output, Process
from eagerfleet_operator.planner.actions import Action, Create, Delete, Label, Stop, Terminate
from eagerfleet_operator.spec.model import Spec
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.spec.validation import check_scale
from eagerfleet_operator.state.launch import Launch
from eagerfleet_operator.state.members import Member
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.reasons import Cause, Note, Reason
from eagerfleet_operator.state.record import Record
from eagerfleet_operator.state.view import admitted
from eagerfleet_proto.control import tokens, variables
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.processes import Reaper
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import Background, cancel

HOST = "127.0.0.1"
EXIT_SECONDS = 3.0
BASE_FILES = 48
# Its two pipes, a stable port, and a probe.
FILES_PER_MEMBER = 4


class LocalBackend:
    """Runs each member as a child process. All of them share the loopback address."""

    is_local = True
    image = node = ""
    halt: Cause | None = None
    is_queued = False

    def __init__(
        self,
        spec: Spec,
        scratch: Path,
        output: Output,
        on_status: Callable[[Observed, Status], None],
        tasks: Background,
    ) -> None:
        self.spec = spec
        self._key = tokens.new_key()
        self.authority = Authority(self._key)
        self.changed = asyncio.Event()
        self.reaper = Reaper()
        self._scratch = scratch
        self._output = output
        self._tasks = tasks
        self._on_status = on_status
        # Gets each line of output, after the member's name and its label.
        self.on_line: Callable[[str, str, str], None] = lambda *_: None
        # What marks a process as this Cluster's, for the janitor.
        self.mark = {janitor.MARK: str(scratch)}
        command = [sys.executable, "-I", "-S", janitor.__file__, str(scratch)]
        self._janitor = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        self.reaper.watch(self._janitor)
        self._coordinator_port = Reservation(HOST)
        self.address = f"{HOST}:{self._coordinator_port.port}"
        self._stable_ports: list[Reservation] = []
        self._pods: dict[str, Pod] = {}
        self._processes: dict[str, tuple[Member, Process, asyncio.Task[None]]] = {}

    def pods(self) -> Mapping[str, Pod]:
        """The members' processes."""
        return self._pods

    def notices(self) -> Mapping[str, str]:
        """None: locally, a notice is SIGTERM to an agent."""
        return {}

    def client_networks(self) -> Sequence[str]:
        """None: no other machine may reach a local task."""
        return ()

    def ports(self, count: int) -> Sequence[int]:
        """Free ports, which stay reserved until the end."""
        self._stable_ports += [Reservation(HOST) for _ in range(count - len(self._stable_ports))]
        return [reservation.port for reservation in self._stable_ports]

    async def commit(self, record: Record) -> None:
        """Stores nothing: no other operator competes with this one, or comes after it."""
        # A member that is fenced exits at once, so it cannot wait for a reader that pauses.
        names = set(admitted(record))
        for name, (member, process, _) in self._processes.items():
            if name not in names and not member.is_coordinator:
                process.drain()

    async def scale(self, job: str, replicas: int) -> None:
        """Changes the spec in memory."""
        spec = check_scale(self.spec, job, replicas)
        check_file_limit(spec)
        self.spec = spec

    def publish(self, spec: Spec, observed: Observed, status: Status, notes: Sequence[Note]) -> None:
        """Hands the status to the session. The notes are in the log already."""
        self._on_status(observed, status)

    def describe(self, record: Record, status: Status) -> dict[str, Any]:
        """The status, which has no conditions locally."""
        return status.to_json()

    async def perform(self, action: Action, record: Record) -> None:
        """Starts, relabels, signals or kills a process. Actions overlap, so another may have deleted it."""
        match action:
            case Create(member, index):
                await self._create(member, index, record)
            case Label(name, index) if name in self._processes:
                member, process, _ = self._processes[name]
                process.label = label_of(member.job, index)
                self._pods[name] = replace(self._pods[name], index=index)
            case Stop(name):
                await self._end(name)
                if name in self._pods:
                    self._pods[name] = replace(self._pods[name], is_stopped=True)
            case Terminate(name, grace_seconds) if name in self._pods:
                self._pods[name] = replace(self._pods[name], grace_seconds=grace_seconds)
                if any(slot.member == name and slot.is_being_killed for slot in record.slots):
                    await self._end(name)
                else:
                    self._processes[name][1].terminate()
            case Delete(name):
                await self._end(name)
                self._pods.pop(name, None)
                self._processes.pop(name, None)

    async def close(self) -> None:
        """Ends every process. Agents first get a moment to pass on the last of their engines' output."""
        for _, process, _ in self._processes.values():
            process.drain()
            process.dismiss()
        watchers = [watcher for _, _, watcher in self._processes.values()]
        if watchers:
            await asyncio.wait(watchers, timeout=EXIT_SECONDS)
        await self.reaper.end()
        await cancel(*watchers)
        self._janitor.communicate()
        for reservation in (self._coordinator_port, *self._stable_ports):
            reservation.close()

    async def _create(self, member: Member, index: int | None, record: Record) -> None:
        command, env = [sys.executable, "-P", "-m"], os.environ | self.mark
        # Only after the user's own, so that `python` is found even where no environment is active.
        env["PATH"] = f"{env.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).parent}"
        if member.is_coordinator:
            # The last one has to let go of the port.
            for name in [name for name, entry in self._processes.items() if entry[0].is_coordinator]:
                await self._end(name)
            command += ["eagerfleet_worker.coordinator"]
            env |= {variables.KEY: self._key, variables.LISTEN: self.address}
        else:
            launch = record.launches[member.launch]
            command += ["eagerfleet_worker.agent", *_command_of(launch)]
            env |= self._variables(member, launch)
        try:
            process = Process(
                command, env, label_of(member.job, index), self.reaper, self._output, partial(self.on_line, member.name)
            )
        except OSError as error:
            raise BackendError(Reason.CANNOT_START, f"cannot start a process: {error}") from None
        self._pods[member.name] = Pod(address=self.address, running_since=time.time(), index=index, pid=process.pid)
        self._processes[member.name] = (member, process, self._tasks.start(self._watch(member, process)))

    def _variables(self, member: Member, launch: Launch) -> dict[str, str]:
        config = agent_config(launch)
        config.is_local = True
        plain = [each for each in launch.container.get("env") or () if not each.get("valueFrom")]
        templated = {each["name"]: each.get("value") or "" for each in plain}
        return {
            **templated,
            **(launch.env or {}),
            variables.AGENT_CONFIG: encode_config(config),
            variables.ADDRESS: self.address,
            variables.TOKEN: self.authority.token(member.name),
            variables.IDENTITY: self.authority.identity(member.name),
            variables.HOST: HOST,
            variables.SCRATCH: str(self._scratch),
            variables.LAST_WORDS: str(self._scratch / member.name),
        }

    async def _watch(self, member: Member, process: Process) -> None:
        code = await asyncio.shield(process.code)
        last_words, file = "", self._scratch / member.name
        with contextlib.suppress(OSError):
            last_words = file.read_text()
            file.unlink()
        ending = ending_of(code, last_words)
        self._pods[member.name] = replace(self._pods[member.name], ending=ending, pid=None)
        self.changed.set()
        await process.end()

    async def _end(self, name: str) -> None:
        if name in self._processes:
            _, process, watcher = self._processes[name]
            if not process.code.done():
                await process.end()
            await asyncio.shield(watcher)


def check_file_limit(spec: Spec) -> None:
    """Refuses a Cluster for which this process may not open enough files. gRPC would abort it."""
    members = spec.task_count + sum(job.spares for job in spec.jobs.values())
    needed, (limit, _) = BASE_FILES + FILES_PER_MEMBER * members, resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > limit:
        raise BackendError(
            Reason.CANNOT_START,
            f"{members} tasks and spares need {needed} open files, and the limit is {limit}: raise it with `ulimit -n`",
        )


def _command_of(launch: Launch) -> list[str]:
    return launch.command or [*(launch.container.get("command") or ()), *(launch.container.get("args") or ())]
