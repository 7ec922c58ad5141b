"""Keeps a rolling copy of one `ps` on other tasks, round after round."""

from __future__ import annotations

import math
import time
from typing import Any

import tensorflow as tf

from eagerfleet_hooks.repair import transfer
from eagerfleet_hooks.repair.fleet import Fleet, InterruptedCopyError
from eagerfleet_hooks.repair.hosts import Host, holders_for
from eagerfleet_hooks.repair.shards import STATIC_TABLES, Copy, Mark, Resource, Shard

# It rests so many times as long as a round takes, as far as `maxRollback` allows.
REST_FACTOR, MIN_REST_SECONDS = 100, 0.5
MAX_FAILURES, RETRY_SECONDS, TROUBLED_SECONDS = 5, 0.1, 10.0


class Copier:
    """Runs in a thread of its own."""

    def __init__(self, fleet: Fleet, shard: Shard) -> None:
        self._fleet = fleet
        self._shard = shard
        # Of the last two rounds. One alone may have been slow for tracing, or for being the first.
        self._seconds = (0.0, 0.0)
        self._ended_at = self._retry_at = 0.0
        self._failures = 0

    def run(self) -> None:
        """Never returns."""
        fleet, shard = self._fleet, self._shard
        while True:
            with fleet.changed:
                holders = self._await_round()
                host, version, disturbances, began = shard.host, shard.version, fleet.disturbances, time.monotonic()
                shard.after_round = None if fleet.is_idle else Mark(began, fleet.last_update.steps)
            try:
                trouble = self._copy(host, holders)
            except InterruptedCopyError:
                continue
            except tf.errors.OpError as error:
                if not fleet.is_disturbed_since(disturbances, holders):
                    self._fail(f"copying {shard.name} fails: {error.message}")
                continue
            self._ended_at, self._failures = time.monotonic(), 0
            self._seconds = (self._seconds[1], self._ended_at - began)
            with fleet.changed:
                if trouble:
                    self._retry_at = self._ended_at + TROUBLED_SECONDS
                elif host is shard.host:
                    shard.copied_version, shard.holders, shard.uncopied = version, holders, shard.after_round
                shard.trouble = trouble
                fleet.changed.notify_all()

    def _fail(self, why: str) -> None:
        self._failures += 1
        is_lasting = self._failures >= MAX_FAILURES
        self._retry_at = time.monotonic() + (TROUBLED_SECONDS if is_lasting else RETRY_SECONDS * self._failures)
        if is_lasting:
            with self._fleet.changed:
                self._shard.trouble = why
                self._fleet.changed.notify_all()

    def _await_round(self) -> list[Host]:
        while True:
            holders = holders_for(self._shard.host.peer, self._fleet.hosts.values())
            seconds = max(self._due_at(holders), self._retry_at) - time.monotonic()
            if seconds <= 0:
                return holders
            self._fleet.changed.wait(None if math.isinf(seconds) else seconds)

    def _due_at(self, holders: list[Host]) -> float:
        fleet, shard = self._fleet, self._shard
        if not holders or not shard.host.is_up:
            return math.inf
        if shard.host.peer.is_draining:
            return 0.0 if fleet.is_idle and not shard.is_flushed else math.inf
        # While the script builds its model, or another `ps` is being replaced, a copy would soon be made again.
        is_changing = any(each.host.peer.is_draining for each in fleet.shards.values()) or not fleet.are_shards_up
        if is_changing or not fleet.has_stepped:
            return math.inf
        if shard.copied_version != shard.version or shard.holders != holders:
            return 0.0
        if not shard.uncopied:
            return math.inf
        rested_at = self._ended_at + max(REST_FACTOR * min(self._seconds), MIN_REST_SECONDS)
        return min(rested_at, shard.uncopied.time + fleet.max_rollback - 1.5 * max(self._seconds))

    def _copy(self, host: Host, holders: list[Host]) -> str:
        """Makes one round, unless it returns why that would be of no use."""
        # The handles keep the resources alive until the round is over.
        live = {each: handle for each in list(self._shard.resources.values()) if (handle := each.handle) is not None}
        if odd := next((each for each in live if not each.is_variable and not each.is_table), None):
            return f"{self._shard.name} has a resource that cannot be copied, made by {odd.op}"
        filled = [each for each in live if each.version]
        whole = [each for each in filled if each.is_variable and not transfer.goes_by_rows(each, host)]
        for piece in transfer.pieces(whole):
            with self._fleet.own_turn(host, *holders), self._shard.lock:
                self._copy_whole(piece, [live[each] for each in piece], holders)
        for resource in filled:
            if resource.is_table:
                self._copy_table(resource, live[resource], host, holders)
            elif transfer.goes_by_rows(resource, host):
                self._copy_rows(resource, live[resource], host, holders)
        with self._fleet.own_turn():
            for resource in live:
                resource.copies = {each: copy for each, copy in resource.copies.items() if each in holders}
        return ""

    def _copy_whole(self, piece: list[Resource], handles: list[Any], holders: list[Host]) -> None:
        versions = [each.version for each in piece]
        for holder in holders:
            for resource in piece:
                if holder not in resource.copies:
                    resource.copies[holder] = Copy(transfer.new_variable(resource, holder))
            transfer.copy_whole(piece, handles, [each.copies[holder].content for each in piece], holder)
            for resource, version in zip(piece, versions):
                resource.copies[holder].version = version
        for resource in piece:
            resource.remembered = None

    def _copy_table(self, resource: Resource, handle: Any, host: Host, holders: list[Host]) -> None:
        for holder in holders:
            version, old = resource.version, resource.copies.get(holder)
            if resource.op not in STATIC_TABLES or not old or old.version != version:
                with self._fleet.own_turn(host, holder):
                    resource.copies[holder] = Copy(transfer.export_table(resource, handle, holder), version)

    def _copy_rows(self, resource: Resource, handle: Any, host: Host, holders: list[Host]) -> None:
        version, changed = resource.version, None
        in_step = [each for each, copy in resource.copies.items() if copy.is_in_step and copy.version == version]
        # Once the `ps` has been asked, it will not name these rows again.
        for copy in resource.copies.values():
            copy.is_in_step = False
        with self._fleet.own_turn(host, *holders):
            if transfer.tracks_rows(resource, host):
                changed = transfer.take_changed_rows(handle)
            for holder in holders:
                if holder not in resource.copies:
                    target = transfer.new_variable(resource, holder)
                    transfer.make_room(resource, target)
                    resource.copies[holder] = Copy(target)
        for holder in holders:
            copy, rows = resource.copies[holder], changed if holder in in_step else None
            for span in transfer.spans(resource, rows):
                with self._fleet.own_turn(host, holder):
                    transfer.copy_rows(resource, handle, copy.content, span, rows)
            copy.version, copy.is_in_step = version, changed is not None
