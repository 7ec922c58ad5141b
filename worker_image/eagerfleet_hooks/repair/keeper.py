"""Keeps the chief's ServerDef in line with the membership, and refills each `ps` that has been replaced."""

from __future__ import annotations

import functools
import threading
import time
from typing import Callable

import tensorflow as tf

from eagerfleet_hooks.repair import tensorflow_adapter as adapter
from eagerfleet_hooks.repair import transfer
from eagerfleet_hooks.repair.fleet import Fleet, InterruptedCopyError
from eagerfleet_hooks.repair.hosts import Host, Peer, Standing
from eagerfleet_hooks.repair.refill import NoCopyError, refill
from eagerfleet_hooks.repair.reporter import Reporter
from eagerfleet_hooks.repair.shards import Shard

PROBE_SECONDS, IDLE_SECONDS = 0.02, 1.0
MAX_RETRY_SECONDS, MAX_REFILL_FAILURES, MAX_UPDATES = 2.0, 5, 200
UPDATE_SECONDS, OUTAGE_SECONDS = 300.0, 3600.0
# A server answers with these when it does not know the chief, or the sentinel.
UNKNOWN = (tf.errors.AbortedError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError)


class Keeper:
    """Runs in a thread of its own."""

    def __init__(self, fleet: Fleet, reporter: Reporter, resize: Callable[[int], None]) -> None:
        self._fleet = fleet
        self._reporter = reporter
        self._resize = resize
        self._probe_at = 0.0
        self._whole_at = time.monotonic()
        # Since it last had nothing to do.
        self._updates = self._refill_failures = 0

    def run(self) -> None:
        """Raises NoCopyError if the script cannot go on, and otherwise never returns."""
        fleet = self._fleet
        while True:
            with fleet.changed:
                while not (work := self._next_work()):
                    self._updates = self._refill_failures = 0
                    self._reporter.report()
                    fleet.changed.wait(PROBE_SECONDS if self._silent() else IDLE_SECONDS)
            work()

    def _silent(self) -> list[Host]:
        """The hosts that run, as far as the operator knows, but have not answered."""
        hosts = self._fleet.hosts.values()
        return [each for each in hosts if each.peer.is_serving and each.standing is Standing.DOWN]

    def _next_work(self) -> Callable[[], None] | None:
        fleet, now = self._fleet, time.monotonic()
        if fleet.are_shards_up:
            self._whole_at = now
        elif now > self._whole_at + OUTAGE_SECONDS:
            raise NoCopyError(f"a `ps` has been out of reach for {OUTAGE_SECONDS:g} s")
        self._resize(sum(not peer.is_ps and not peer.is_draining for peer in fleet.peers.values()))
        suspects = [each for each in fleet.hosts.values() if each.standing is Standing.SUSPECT]
        if asked := suspects + (self._silent() if now >= self._probe_at else []):
            return functools.partial(self._probe, sorted(asked, key=lambda each: not each.peer.is_ps))
        if change := self._change():
            return functools.partial(self._update, *change)
        empty = (each for name, each in fleet.shards.items() if fleet.hosts[name].is_up and not each.host.is_up)
        if (shard := next(empty, None)) and not self._silent():
            return functools.partial(self._refill, shard, fleet.hosts[shard.name])
        return None

    def _probe(self, hosts: list[Host]) -> None:
        for host in hosts:
            peer, standing = host.peer, Standing.UP
            try:
                with self._fleet.own_turn():
                    host.sentinel = transfer.touch(host)
            except tf.errors.OpError as error:
                standing = Standing.GONE if isinstance(error, UNKNOWN) else Standing.DOWN
            with self._fleet.changed:
                if host.peer.is_serving and host.peer.incarnation == peer.incarnation:
                    self._fleet.judge(host, standing)
        self._probe_at = time.monotonic() + PROBE_SECONDS

    def _change(self) -> tuple[list[Host], list[Peer]] | None:
        """The hosts that stay and the tasks that join, if the ServerDef should change now."""
        fleet = self._fleet
        # A worker that leaves stays until it has ended. A living one can take seconds to close, and all steps wait.
        staying = [host for host in fleet.hosts.values() if host.is_up]
        names = {host.peer.name for host in staying}
        joining = [
            peer
            for peer in fleet.peers.values()
            if peer.is_serving and peer.name not in names and (peer.is_ps or not peer.is_draining)
        ]
        leaving = {name for name, host in fleet.hosts.items() if host.peer.is_draining}
        have_left = bool(leaving) and leaving.isdisjoint(names)
        # An update fails for any task that does not answer. So vacant workers are left out.
        is_complete = not self._silent() and names.union(peer.name for peer in joining).issuperset(fleet.shards)
        return (staying, joining) if is_complete and (joining or have_left) else None

    def _update(self, staying: list[Host], joining: list[Peer]) -> None:
        fleet, peers = self._fleet, [*(host.peer for host in staying), *joining]
        time.sleep(min(max(self._updates - 1, 0) * PROBE_SECONDS, MAX_RETRY_SECONDS))
        self._updates += 1
        why = f"TensorFlow has not taken up the new tasks in {UPDATE_SECONDS:g} s"
        overdue = threading.Timer(UPDATE_SECONDS, self._reporter.fall_back, [why])
        overdue.daemon = True
        with fleet.updating():
            overdue.start()
            # TensorFlow drops these even if the update fails.
            for host in set(fleet.hosts.values()).difference(staying):
                fleet.judge(host, Standing.GONE)
            try:
                adapter.update_cluster({peer.name: peer.address for peer in peers})
            except tf.errors.OpError as error:
                if self._updates >= MAX_UPDATES:
                    raise NoCopyError(f"TensorFlow does not take up the new tasks: {error.message}") from None
                fleet.suspect(staying)
                return
            finally:
                overdue.cancel()
            with fleet.changed:
                fleet.hosts = {host.peer.name: host for host in staying}
                for joined in joining:
                    peer = fleet.peers.get(joined.name) or Peer(joined.name, is_draining=True)
                    fleet.hosts[peer.name] = Host(peer, Standing.SUSPECT if peer.is_serving else Standing.DOWN)

    def _refill(self, shard: Shard, host: Host) -> None:
        fleet = self._fleet
        try:
            with fleet.own_turn(host):
                refill(shard, host)
        except InterruptedCopyError:
            return
        except tf.errors.OpError as error:
            self._refill_failures += 1
            if self._refill_failures >= MAX_REFILL_FAILURES:
                raise NoCopyError(f"refilling {shard.name} fails: {error.message}") from None
            fleet.suspect(fleet.hosts.values())
            time.sleep(self._refill_failures * 2 * PROBE_SECONDS)
            return
        with fleet.changed:
            self._reporter.note_repair(shard)
            shard.host, shard.uncopied = host, None
            fleet.changed.notify_all()
