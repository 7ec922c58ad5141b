"""What the parts of an agent share: what it has been told, and what it says of itself."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Activity, AgentReport, HeldState, Neighbourhood, Notice, Slot, Training
from eagerfleet_runtime.tasks import woken
from eagerfleet_worker.agent.memory_file import MemoryFile

T = TypeVar("T")

ACKNOWLEDGEMENTS = {"epoch", "settled_epoch"}


class State:
    """The membership as last received, and the agent's own report. Each change wakes all that wait on it."""

    def __init__(self, member: str) -> None:
        self.member = member
        self.membership = Membership()
        self.task: Task | None = None
        self.peer_key = b""
        self.neighbourhood = Neighbourhood()
        self.is_connected = False
        # When something on another node was last heard, on the monotonic clock.
        self.in_touch_at = time.monotonic()
        self.report = AgentReport()
        # The latest, until it has been sent.
        self.activity: Activity | None = None
        # The state that `report.training.held` names.
        self.held: MemoryFile | None = None
        # Where the program follows the membership itself: the latest epoch that it has taken up.
        self.followed_epoch: int | None = None
        # Rises with every change of the report.
        self.version = 0
        # Set by each change of the report, and by each that is more than the acknowledgement of an epoch.
        self.has_said, self.has_news = asyncio.Event(), asyncio.Event()
        self._watchers: set[asyncio.Event] = set()

    @property
    def slot(self) -> Slot | None:
        """The slot that this member holds, if any."""
        return self.membership.slots.get(self.task) if self.task else None

    @property
    def is_paused(self) -> bool:
        """Whether it has stopped its engine for being cut off, and has yet to hear that it is still a member."""
        return self.report.pauses > (self.slot.pauses_lifted if self.slot else 0)

    @property
    def failure_timeout(self) -> float:
        """The Cluster's, in seconds."""
        return self.membership.settings.failure_timeout

    @property
    def progress_seconds(self) -> float:
        """How often steps are reported. Locally that is cheap, and in a large Cluster all share one operator."""
        return (2.0 if self.slot and self.slot.node else 0.25) + 0.008 * len(self.membership.slots)

    def receive(self, notice: Notice) -> None:
        """Takes in a notice from the coordinator."""
        self.peer_key = notice.peer_key or self.peer_key
        if notice.HasField("neighbourhood"):
            self.neighbourhood = notice.neighbourhood
            self.announce()
        if notice.HasField("update"):
            self.membership = self.membership.apply(notice.update)
            own = (Task(slot.job, slot.index) for slot in notice.update.slots if slot.member == self.member)
            # It loses its slot, and then gets another, if its job shrinks.
            self.task = self.task if self.slot and self.slot.member == self.member else next(own, None)
            self.say(epoch=self.membership.epoch)
        if not self.slot or self.neighbourhood.coordinator_node not in ("", self.slot.node):
            self.in_touch_at = time.monotonic()

    def say(self, **fields: Any) -> None:
        """Changes the report."""
        changed = {name: value for name, value in fields.items() if getattr(self.report, name) != value}
        if changed:
            for name in changed:
                self.report.ClearField(name)
            self.report.MergeFrom(AgentReport(**changed))
            self.version += 1
            self.has_said.set()
            if not changed.keys() <= ACKNOWLEDGEMENTS:
                self.has_news.set()
            self.announce()

    def tell(self, activity: Activity) -> None:
        """Has the activity sent as the next heartbeat."""
        activity.tail = activity.tail or (self.activity.tail if self.activity else "")
        self.activity = activity
        self.has_said.set()

    def say_of_training(self, **fields: Any) -> None:
        """Changes that part of the report."""
        known = {field.name: value for field, value in self.report.training.ListFields()}
        self.say(training=Training(**known | fields))

    def hold(self, file: MemoryFile | None, name: HeldState | None = None) -> None:
        """Keeps a script's state in place of any other. With None, keeps none."""
        self.held = file
        self.say_of_training(held=name)

    def announce(self) -> None:
        """Wakes all that wait, after a change."""
        for watcher in self._watchers:
            watcher.set()

    @contextmanager
    def watching(self) -> Iterator[asyncio.Event]:
        """An event that is set at every change."""
        watcher = asyncio.Event()
        self._watchers.add(watcher)
        try:
            yield watcher
        finally:
            self._watchers.discard(watcher)

    async def until(self, condition: Callable[[], T | None], *, poll: float | None = None) -> T:
        """Waits for the condition's first true value. It needs no deadline, as the wait ends with the agent."""
        with self.watching() as changed:
            while not (value := condition()):
                await woken(changed, poll)
            return value
