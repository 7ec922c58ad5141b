"""The `numpy` and `tensorflow` engines: servers that run for as long as the agent does."""

import asyncio
import contextlib
import importlib.util
import shutil
import sys
from abc import abstractmethod

import psutil

from eagerfleet_hooks import channel
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.control_pb2 import AgentConfig
from eagerfleet_runtime.tasks import race, tick
from eagerfleet_worker.agent.runners.base import End, Runner, exit_of, hung, new_incarnation
from eagerfleet_worker.agent.runners.channel import BOOT, Linked, start_linked
from eagerfleet_worker.agent.runners.children import Children
from eagerfleet_worker.agent.state import State

# Threads that only wait for a deadlocked one still use a little.
MIN_BUSY_SHARE = 0.02
METRICS_SECONDS = 2.0


class Server(Runner):
    """Runs a server process, and kills it if it stops answering on its channel."""

    _link: Linked | None = None
    _incarnation = 0
    _silence = 0.0

    @abstractmethod
    async def _start(self) -> Linked: ...

    @abstractmethod
    async def _instruct(self, link: Linked) -> None:
        """Tells the process what it needs of the membership, for as long as it lives."""

    def _hear(self, message: channel.Message) -> None:
        if isinstance(message, channel.Warm):
            self.state.say(is_warm=True)
        elif isinstance(message, channel.Serving):
            self.state.say(is_warm=True, incarnation=self._incarnation)

    async def live(self) -> End | None:
        """Runs the server once. It starts before there is a slot, so that a spare is warm."""
        self._incarnation = new_incarnation()
        link = self._link = await self._start()
        pid = link.child.pid
        self.state.say(engine_pid=pid)
        try:
            watches = (exit_of(link.child), self.frozen(pid), self._unresponsive(pid), self._unseated())
            end: End | None = await race(*watches, self._listen(link), self._ping(link), self._instruct(link))
            return end
        finally:
            self._link = None
            link.writer.close()

    async def stop(self) -> None:
        """Kills the server, after which the member is no longer warm."""
        await super().stop()
        self.state.say(is_warm=False, has_copies=False)

    async def _unseated(self) -> None:
        """A server knows its task for life, so another slot needs another server."""
        task = await self.state.until(lambda: self.state.task)
        await self.state.until(lambda: self.state.task != task)

    async def _listen(self, link: Linked) -> None:
        while True:
            message = await link.receive()
            self._silence = 0.0
            self._hear(message)

    async def _ping(self, link: Linked) -> None:
        while True:
            await self.state.until(lambda: self.state.report.is_warm)
            await asyncio.sleep(self.state.membership.heartbeat)
            await link.send(channel.Ping())

    async def _unresponsive(self, pid: int) -> End:
        """A long op can keep the engine from answering, but it then uses the processor. A deadlock does not."""
        await self.state.until(lambda: self.state.report.is_warm)
        used = _processor_time(pid)
        while True:
            if not self._silence:
                used = _processor_time(pid)
            passed = await tick(self.state.membership.heartbeat)
            self._silence = 0.0 if self.state.is_paused else self._silence + passed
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
    """Runs our own engine, and passes every epoch on to it."""

    _metrics: asyncio.Future[str] | None = None
    # The first epoch that this process was told of with a slot.
    _seated_epoch = 0

    async def _start(self) -> Linked:
        config = self.config
        self._seated_epoch = 0
        command = [*(config.python or [sys.executable]), "-P", "-m", "eagerfleet_worker.numpy_engine"]
        link = await start_linked(self.children, command, self.env)
        await link.send(self._configuration())
        return link

    def _configuration(self) -> channel.Configure:
        everywhere = "::" if ":" in self.host else "0.0.0.0"
        return channel.Configure(
            host=self.host if self.config.is_local else everywhere,
            port=self.port.port,
            incarnation=self._incarnation,
            member=self.state.member,
            file_roots=list(self.config.file_roots),
            kernel_modules=list(self.config.kernel_modules),
        )

    async def _instruct(self, link: Linked) -> None:
        await self._admit_callers()
        state, sent = self.state, Membership()
        while True:
            await state.until(lambda: state.membership.epoch > sent.epoch)  # noqa: B023
            update, sent = state.membership.changes_since(sent), state.membership
            # Until the record names this very process, nobody else knows of it, and it can restore nothing.
            if not self._seated_epoch and state.slot and state.slot.incarnation == self._incarnation:
                self._seated_epoch = sent.epoch
            await link.send(channel.Update(update.SerializeToString(), str(state.task or ""), state.peer_key))

    async def _admit_callers(self) -> None:
        """The engine checks its callers itself, and knows the holders of slots from the membership."""
        if self._link:
            await self._link.send(channel.Admit(list(self.state.neighbourhood.callers)))

    def _hear(self, message: channel.Message) -> None:
        super()._hear(message)
        if isinstance(message, channel.Settled) and 0 < self._seated_epoch <= message.epoch:
            self.state.say(settled_epoch=max(message.epoch, self.state.report.settled_epoch))
        elif isinstance(message, channel.HasCopies):
            self.state.say(has_copies=True)
        elif isinstance(message, channel.Metrics) and self._metrics and not self._metrics.done():
            self._metrics.set_result(message.text)

    async def metrics(self) -> str:
        """Asks the engine. Empty if it does not answer in time."""
        if not self._link:
            return ""
        if not self._metrics or self._metrics.done():
            self._metrics = asyncio.get_running_loop().create_future()
        answer = self._metrics
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(METRICS_SECONDS):
                await self._link.send(channel.AskMetrics())
                return await asyncio.shield(answer)
        return ""


class TensorFlowServer(Server):
    """Runs a stock TensorFlow server in the image's own Python."""

    def __init__(self, state: State, config: AgentConfig, host: str, children: Children) -> None:
        super().__init__(state, config, host, children)
        self.guard_ports()

    async def _start(self) -> Linked:
        is_ours = self.config.is_local and importlib.util.find_spec("tensorflow")
        python = sys.executable if is_ours else shutil.which("python3") or "python"
        # It calls only tasks, whose addresses keep changing.
        options = ",".join(filter(None, (self.env["TF_GRPC_DEFAULT_OPTIONS"], "grpc.enable_http_proxy=0")))
        env = self.env | {"TF_GRPC_DEFAULT_OPTIONS": options}
        return await start_linked(self.children, [python, BOOT, "tensorflow_server"], env)

    async def _instruct(self, link: Linked) -> None:
        # Imported here, since no other engine needs these stubs.
        from eagerfleet_proto.tensorflow.serverdef import direct_addresses, server_def

        state = self.state
        task = await state.until(lambda: state.task)
        definition = server_def(direct_addresses(state.membership) | {task: state.report.address}, task)
        await link.send(channel.Serve(definition.SerializeToString()))
        await self.keep_settled()
