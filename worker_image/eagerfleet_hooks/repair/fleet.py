"""What the chief's threads know of its tasks, and which of them may use those at each moment.

No wait here has a deadline of its own. The keeper bounds every outage, and then has the script killed.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator

from eagerfleet_hooks import channel
from eagerfleet_hooks.repair.hosts import Host, Peer, Standing
from eagerfleet_hooks.repair.shards import Mark, Shard

EXIT_SECONDS = 5.0


class InterruptedCopyError(Exception):
    """One end of a copy has been lost."""


class Fleet:
    """All attributes are guarded by `changed`."""

    def __init__(self, names: Iterable[str]) -> None:
        self.changed = threading.Condition()
        self.epoch, self.max_rollback = 0, 0.0
        self.peers: dict[str, Peer] = {}
        # The tasks in the chief's ServerDef.
        self.hosts = {name: Host(Peer(name)) for name in names}
        self.shards = {name: Shard(host) for name, host in self.hosts.items() if host.peer.is_ps}
        # Rises with each loss and each new ServerDef. Either can make any call fail.
        self.disturbances = 0
        self.has_stepped = False
        self.last_update = Mark(time.monotonic(), 0)
        # The keeper waits for the end of a step.
        self.is_step_awaited = False
        # The script has to start from its checkpoint, or is exiting.
        self.is_halted = self.is_closed = False
        self._is_updating = self._is_any_draining = False
        self._steps = self._script_calls = self._own_calls = 0

    @property
    def are_shards_up(self) -> bool:
        """Whether every `ps` answers, and has its variables."""
        return not self.is_halted and all(shard.host.is_up for shard in self.shards.values())

    @property
    def is_idle(self) -> bool:
        """Whether nothing is under way that could change a variable."""
        return not self._steps and not self._script_calls

    def hear(self, roster: channel.Roster) -> None:
        """Takes in a new epoch."""
        with self.changed:
            self.epoch, self.max_rollback = roster.epoch, roster.max_rollback
            peers = map(Peer._make, roster.peers)
            self.peers = {peer.name: peer for peer in peers if not peer.is_ps or peer.name in self.shards}
            self._is_any_draining = any(peer.is_draining for peer in self.peers.values())
            for name, host in self.hosts.items():
                old, host.peer = host.peer, self.peers.get(name) or Peer(name, is_draining=True)
                if not host.peer.is_serving:
                    self.judge(host, Standing.DOWN)
                elif host.peer.incarnation != old.incarnation:
                    self.suspect([host])
            self.changed.notify_all()

    def judge(self, host: Host, standing: Standing) -> None:
        """Records what has been found out about a host. One that is gone stays so."""
        with self.changed:
            if host.standing not in (standing, Standing.GONE):
                host.standing = standing
                self.disturbances += standing is not Standing.UP
                self.changed.notify_all()

    def suspect(self, hosts: Iterable[Host]) -> None:
        """Has the keeper ask these hosts whether they are still there."""
        with self.changed:
            for host in hosts:
                if host.is_up:
                    host.standing = Standing.SUSPECT
            self.changed.notify_all()

    def is_disturbed_since(self, disturbances: int, others: Iterable[Host] = ()) -> bool:
        """Whether a loss explains the failure of a call that involved the `ps` tasks and those `others`."""
        with self.changed:
            hosts = [*(shard.host for shard in self.shards.values()), *others]
            self.suspect(hosts)
            self.changed.wait_for(
                lambda: self.disturbances != disturbances or all(h.standing is not Standing.SUSPECT for h in hosts)
            )
            return self.disturbances != disturbances or self._is_updating or not all(each.is_up for each in hosts)

    def usable_host(self, name: str, seconds: float) -> Host | None:
        """The slot's host, if it has or gets one within that time."""
        with self.changed:
            is_there = self.changed.wait_for(lambda: name in self.hosts and self.hosts[name].is_usable, seconds)
            return self.hosts[name] if is_there else None

    def begin_step(self, host: Host, *, is_update: bool) -> bool:
        """Waits for the worker's turn. False if it is lost or drained first. Otherwise `end_step` has to follow."""

        def may_begin() -> bool:
            now = time.monotonic()
            is_held = is_update and any(each.holds_up_steps(now, self.max_rollback) for each in self.shards.values())
            return host.is_up and self._is_open() and not is_held

        with self.changed:
            if is_update and not self.has_stepped:
                self.has_stepped = True
                self.changed.notify_all()
            self.changed.wait_for(lambda: not host.is_usable or may_begin())
            if not host.is_usable:
                return False
            self._steps += 1
            host.steps_running += 1
            if is_update:
                self.note_update(self.shards.values())
            return True

    def end_step(self, host: Host, *, has_updated: bool) -> None:
        """For a step that has ended, in whatever way."""
        with self.changed:
            self._steps -= 1
            host.steps_running -= 1
            if has_updated:
                self.last_update = Mark(time.monotonic(), self.last_update.steps + 1)
            if self.is_step_awaited or self._is_any_draining:
                self.changed.notify_all()

    def note_update(self, shards: Iterable[Shard]) -> None:
        """For a write that is about to be made."""
        with self.changed:
            mark = Mark(time.monotonic(), self.last_update.steps)
            for shard in shards:
                shard.after_round = shard.after_round or mark
                if not shard.uncopied:
                    shard.uncopied = mark
                    self.changed.notify_all()

    def note_missing_copy(self, shard: Shard) -> None:
        """For a resource that has been made, or given a new value."""
        with self.changed:
            shard.version += 1
            if self.has_stepped:
                self.changed.notify_all()

    @contextlib.contextmanager
    def script_turn(self) -> Iterator[int]:
        """For a call of the script's own. It gives the number of disturbances so far."""
        with self.changed:
            self.changed.wait_for(lambda: self._is_open() and not self._is_updating)
            self._script_calls += 1
            disturbances = self.disturbances
        try:
            yield disturbances
        finally:
            with self.changed:
                self._script_calls -= 1
                if self._is_updating or self._is_any_draining:
                    self.changed.notify_all()

    @contextlib.contextmanager
    def own_turn(self, *hosts: Host) -> Iterator[None]:
        """For a call of the hooks' own to these hosts."""
        with self.changed:
            self.changed.wait_for(lambda: not self._is_updating and not self.is_closed)
            if not all(each.is_alive for each in hosts):
                raise InterruptedCopyError
            self._own_calls += 1
        try:
            yield
        finally:
            with self.changed:
                self._own_calls -= 1
                if self._is_updating or self.is_closed:
                    self.changed.notify_all()

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """For a change of the ServerDef. Steps go on meanwhile, as they do when TensorFlow takes a worker back."""
        with self.changed:
            self._is_updating = True
            self.changed.wait_for(lambda: not self._script_calls and not self._own_calls and not self.is_closed)
        try:
            yield
        finally:
            with self.changed:
                self._is_updating = False
                self.disturbances += 1
                self.changed.notify_all()

    def close(self) -> None:
        """Ends the hooks' own calls. Python would abort if one returned while it shuts down."""
        with self.changed:
            self.is_closed = True
            self.changed.wait_for(lambda: not self._own_calls, EXIT_SECONDS)

    def _is_open(self) -> bool:
        return self.are_shards_up and not any(shard.host.peer.is_draining for shard in self.shards.values())
