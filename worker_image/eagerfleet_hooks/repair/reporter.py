"""Tells the agent how far the chief has followed the membership, and what each repair has cost."""

from __future__ import annotations

import time

from eagerfleet_hooks import channel
from eagerfleet_hooks.repair.fleet import Fleet
from eagerfleet_hooks.repair.shards import Mark, Shard
from eagerfleet_hooks.training.link import Link

# A repair is reported at the next step, or after so long without one.
STEP_SECONDS = 5.0


class Reporter:
    """Call its methods with the fleet's lock held, apart from `fall_back`."""

    def __init__(self, fleet: Fleet, link: Link) -> None:
        # Whether the script is known to do the same with any number of workers.
        self.can_resize = True
        self._fleet = fleet
        self._link = link
        self._followed = channel.Followed(-1, 0, can_resize=True)
        self._trouble = ""
        # Each with when it was done, and the last update before it.
        self._repairs: list[tuple[channel.Repaired, float, Mark]] = []

    def report(self) -> None:
        """Sends whatever has changed."""
        fleet, old = self._fleet, self._followed
        self._report_repairs()
        trouble = next((each.trouble for each in fleet.shards.values() if each.trouble), "")
        if trouble != self._trouble:
            self._trouble = trouble
            self._link.send(channel.Unable(trouble))
        self._followed = channel.Followed(
            fleet.epoch if self._is_settled() else max(old.settled_epoch, 0),
            fleet.epoch if self._is_drained() else old.drained_epoch,
            self.can_resize,
        )
        if self._followed != old:
            self._link.send(self._followed)

    def note_repair(self, shard: Shard) -> None:
        """For a shard that has just been refilled."""
        last = self._fleet.last_update
        first = shard.uncopied or last
        repair = channel.Repaired(shard.name, max(last.time - first.time, 0.0), last.steps - first.steps, 0.0)
        self._repairs.append((repair, time.monotonic(), last))
        self._fleet.is_step_awaited = True

    def fall_back(self, why: str) -> None:
        """Keeps the script from all `ps` tasks, and asks for its restart."""
        with self._fleet.changed:
            if not self._fleet.is_halted:
                self._fleet.is_halted = True
                self._link.send(channel.FellBack(why))

    def _report_repairs(self) -> None:
        latest = self._fleet.last_update
        while self._repairs:
            repair, done_at, before = self._repairs[0]
            if latest.time < done_at and time.monotonic() < done_at + STEP_SECONDS:
                return
            repair.seconds = max(latest.time, done_at) - before.time
            self._link.send(repair)
            del self._repairs[0]
        self._fleet.is_step_awaited = False

    def _is_settled(self) -> bool:
        fleet = self._fleet
        running = (name for name, peer in fleet.peers.items() if peer.incarnation and not peer.is_draining)
        is_protected = not fleet.has_stepped or all(each.is_protected or each.trouble for each in fleet.shards.values())
        are_all_up = all(name in fleet.hosts and fleet.hosts[name].is_up for name in running)
        return are_all_up and fleet.are_shards_up and is_protected

    def _is_drained(self) -> bool:
        fleet = self._fleet
        return all(
            fleet.is_idle and fleet.shards[name].is_flushed if host.peer.is_ps else not host.steps_running
            for name, host in fleet.hosts.items()
            if host.peer.is_draining and host.is_alive
        )
