"""The backend for local processes. Its record lives in memory, and so do they: neither outlives `run`."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eagerfleet_operator.control.backend import BackendError, agent_config, encode_config, ending_of, label_of
from eagerfleet_operator.local.process import Process
from eagerfleet_operator.planner.actions import Action, Create, Delete, Label, Note, Stop
from eagerfleet_operator.spec.model import Job, Spec
from eagerfleet_operator.spec.status import Status
from eagerfleet_operator.spec.validation import check_scale
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.record import COORDINATOR, Member, Record
from eagerfleet_proto.control import tokens
from eagerfleet_runtime.processes import Reaper
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import cancel

HOST = "127.0.0.1"
EXIT_SECONDS = 3.0


class LocalBackend:
    is_local = True

    def __init__(
        self, spec: Spec, scratch: Path, write: Callable[[str], None], on_status: Callable[[Status], None]
    ) -> None:
        self.spec = spec
        self.key = tokens.new_key()
        self.changed = asyncio.Event()
        self.reaper = Reaper()
        self._scratch = scratch
        self._write = write
        self._on_status = on_status
        self._coordinator_port = Reservation(HOST)
        self.address = f"{HOST}:{self._coordinator_port.port}"
        self._stable_ports: list[Reservation] = []
        self._pods: dict[str, Pod] = {}
        self._processes: dict[str, tuple[Member, Process, asyncio.Task[None]]] = {}

    def pods(self) -> Mapping[str, Pod]:
        return self._pods

    def ports(self, count: int) -> Sequence[int]:
        self._stable_ports += [Reservation(HOST) for _ in range(count - len(self._stable_ports))]
        return [reservation.port for reservation in self._stable_ports]

    async def commit(self, record: Record) -> None:
        """There is no other operator to compete with, and none to come after."""

    async def scale(self, job: str, replicas: int) -> None:
        self.spec = check_scale(self.spec, job, replicas)

    def publish(self, record: Record, status: Status, notes: Sequence[Note]) -> None:
        self._on_status(status)

    def describe(self, status: Status) -> dict[str, Any]:
        return status.to_json()

    async def perform(self, action: Action, record: Record) -> None:
        match action:
            case Create(member, index):
                await self._create(member, index, record)
            case Label(name, index):
                member, process, _ = self._processes[name]
                process.label = label_of(member.job, index)
                self._pods[name] = replace(self._pods[name], index=index)
            case Stop(name):
                await self._end(name)
                self._pods[name] = replace(self._pods[name], is_stopped=True)
            case Delete(name):
                await self._end(name)
                del self._pods[name], self._processes[name]

    async def close(self) -> None:
        """Agents first get a moment to pass on the last of their engines' output."""
        for _, process, _ in self._processes.values():
            process.dismiss()
        watchers = [watcher for _, _, watcher in self._processes.values()]
        if watchers:
            await asyncio.wait(watchers, timeout=EXIT_SECONDS)
        await self.reaper.end()
        await cancel(*watchers)
        for reservation in (self._coordinator_port, *self._stable_ports):
            reservation.close()

    async def _create(self, member: Member, index: int | None, record: Record) -> None:
        command, env = [sys.executable, "-P", "-m"], dict(os.environ)
        # Only after the user's own, so that `python` is found even where no environment is active.
        env["PATH"] = f"{env.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).parent}"
        if member.job == COORDINATOR:
            # The last one has to let go of the port.
            for name in [name for name, entry in self._processes.items() if entry[0].job == COORDINATOR]:
                await self._end(name)
            command += ["eagerfleet_worker.coordinator"]
            env |= {"EAGERFLEET_KEY": self.key, "EAGERFLEET_LISTEN": self.address}
        else:
            job = record.spec.jobs[member.job]
            command += ["eagerfleet_worker.agent", *_command_of(job)]
            env |= self._variables(member, job)
        try:
            process = Process(command, env, label_of(member.job, index), self.reaper, self._write)
        except OSError as error:
            raise BackendError("CannotStart", f"cannot start a process: {error}") from None
        self._pods[member.name] = Pod(address=self.address, running_since=time.time(), index=index, pid=process.pid)
        self._processes[member.name] = (member, process, asyncio.create_task(self._watch(member, process)))

    def _variables(self, member: Member, job: Job) -> dict[str, str]:
        config = agent_config(job)
        config.is_local = True
        templated = {each["name"]: str(each["value"]) for each in job.container.get("env") or () if "value" in each}
        return {
            **templated,
            **(job.env or {}),
            "EAGERFLEET_AGENT": encode_config(config),
            "EAGERFLEET_ADDRESS": self.address,
            "EAGERFLEET_TOKEN": tokens.mint(self.key, member.name),
            "EAGERFLEET_HOST": HOST,
            "EAGERFLEET_SCRATCH": str(self._scratch),
            "EAGERFLEET_LAST_WORDS": str(self._scratch / member.name),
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


def _command_of(job: Job) -> list[str]:
    return job.command or [*(job.container.get("command") or ()), *(job.container.get("args") or ())]
