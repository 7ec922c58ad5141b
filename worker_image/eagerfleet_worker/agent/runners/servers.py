"""The `numpy` and `tensorflow` engines: servers that run for as long as the agent does."""

import asyncio
import base64
import contextlib
import importlib.util
import json
import shutil
import sys
from abc import abstractmethod
from typing import Any

import psutil

from eagerfleet_proto.control.membership import Membership
from eagerfleet_runtime.tasks import race, tick
from eagerfleet_worker.agent.runners.base import STANDALONE, End, Runner, exit_of, hung, new_incarnation
from eagerfleet_worker.agent.runners.link import Linked, start_linked

# Threads that only wait for a deadlocked one still use a little.
MIN_BUSY_SHARE = 0.02
METRICS_SECONDS = 2.0


class Server(Runner):
    _link: Linked | None = None
    _incarnation = 0
    _silence = 0.0

    @abstractmethod
    async def _start(self) -> Linked: ...

    @abstractmethod
    async def _instruct(self, link: Linked) -> None:
        """Tells the process what it needs of the membership, for as long as it lives."""

    def _hear(self, message: dict[str, Any]) -> None:
        if "warm" in message:
            self.state.say(is_warm=True)
        if "serving" in message:
            self.state.say(is_warm=True, incarnation=self._incarnation)

    async def live(self) -> End:
        self._incarnation = new_incarnation()
        link = self._link = await self._start()
        pid = link.child.pid
        self.state.say(engine_pid=pid)
        try:
            watches = (exit_of(link.child), self.frozen(pid), self._unresponsive(pid))
            end: End = await race(*watches, self._listen(link), self._ping(link), self._instruct(link))
            return end
        finally:
            self._link = None
            link.writer.close()

    async def stop(self) -> None:
        await super().stop()
        self.state.say(is_warm=False)

    async def _listen(self, link: Linked) -> None:
        while True:
            message = await link.receive()
            self._silence = 0.0
            self._hear(message)

    async def _ping(self, link: Linked) -> None:
        while True:
            await self.state.until(lambda: self.state.report.is_warm)
            await asyncio.sleep(self.state.membership.heartbeat)
            await link.send(ping=True)

    async def _unresponsive(self, pid: int) -> End:
        """A long op can keep the engine from answering, but it then uses the processor. A deadlock does not."""
        await self.state.until(lambda: self.state.report.is_warm)
        used = _processor_time(pid)
        while True:
            if not self._silence:
                used = _processor_time(pid)
            passed = await tick(self.state.membership.heartbeat)
            self._silence += passed
            if self._silence >= self.state.failure_timeout:
                if _processor_time(pid) - used < MIN_BUSY_SHARE * self._silence and _is_asleep(pid):
                    return hung(f"neither answered nor worked for {self.state.failure_timeout:g} s")
                self._silence = 0.0


def _processor_time(pid: int) -> float:
    with contextlib.suppress(psutil.Error):
        return sum(psutil.Process(pid).cpu_times()[:2])
    return 0.0


def _is_asleep(pid: int) -> bool:
    """No thread waits for a processor or a disk."""
    with contextlib.suppress(psutil.Error):
        states = {psutil.Process(thread.id).status() for thread in psutil.Process(pid).threads()}
        return not states & {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP}
    return False


class NumpyServer(Server):
    _metrics: asyncio.Future[str] | None = None
    # The first epoch that this process was told of with a slot.
    _seated_epoch = 0

    async def _start(self) -> Linked:
        config = self.config
        settings = {
            "host": self.host if config.is_local else "::" if ":" in self.host else "0.0.0.0",
            "port": self.port.port,
            "incarnation": self._incarnation,
            "member": self.state.member,
            "file_roots": list(config.file_roots),
            "kernel_modules": list(config.kernel_modules),
        }
        self._seated_epoch = 0
        command = [*(config.python or [sys.executable]), "-P", "-m", "eagerfleet_worker.numpy_engine"]
        return await start_linked(self.children, command, self.env | {"EAGERFLEET_ENGINE": json.dumps(settings)})

    async def _instruct(self, link: Linked) -> None:
        state, sent = self.state, Membership()
        while True:
            await state.until(lambda: state.membership.epoch > sent.epoch)  # noqa: B023
            update, sent = state.membership.changes_since(sent), state.membership
            # Until the record names this very process, nobody else knows of it, and it can restore nothing.
            if not self._seated_epoch and state.slot and state.slot.incarnation == self._incarnation:
                self._seated_epoch = sent.epoch
            encoded = base64.b64encode(update.SerializeToString()).decode()
            await link.send(update=encoded, task=state.task, peer_key=state.peer_key.hex())

    def _hear(self, message: dict[str, Any]) -> None:
        super()._hear(message)
        if 0 < self._seated_epoch <= message.get("settled", 0):
            self.state.say(settled_epoch=max(message["settled"], self.state.report.settled_epoch))
        if "metrics" in message and self._metrics and not self._metrics.done():
            self._metrics.set_result(message["metrics"])

    async def metrics(self) -> str:
        if not self._link:
            return ""
        if not self._metrics or self._metrics.done():
            self._metrics = asyncio.get_running_loop().create_future()
        answer = self._metrics
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(METRICS_SECONDS):
                await self._link.send(metrics=True)
                return await asyncio.shield(answer)
        return ""


class TensorFlowServer(Server):
    async def _start(self) -> Linked:
        is_ours = self.config.is_local and importlib.util.find_spec("tensorflow")
        python = sys.executable if is_ours else shutil.which("python3") or "python"
        return await start_linked(self.children, [python, str(STANDALONE / "tensorflow_server.py")], self.env)

    async def _instruct(self, link: Linked) -> None:
        # Late, like TensorFlow itself: no other engine needs these stubs.
        from eagerfleet_proto.tensorflow.serverdef import direct_addresses, server_def

        state = self.state
        task = await state.until(lambda: state.task)
        definition = server_def(direct_addresses(state.membership) | {task: state.report.address}, task)
        await link.send(server_def=base64.b64encode(definition.SerializeToString()).decode())
        await self.keep_settled()
