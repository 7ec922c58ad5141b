"""Starts the hooks' threads in the chief, once its strategy has connected."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
import traceback
from typing import Callable

from eagerfleet_hooks import channel
from eagerfleet_hooks.repair import coordinator_adapter
from eagerfleet_hooks.repair import tensorflow_adapter as adapter
from eagerfleet_hooks.repair.copier import Copier
from eagerfleet_hooks.repair.fleet import Fleet
from eagerfleet_hooks.repair.hosts import Peer
from eagerfleet_hooks.repair.interception import Caller, Interceptor
from eagerfleet_hooks.repair.keeper import Keeper
from eagerfleet_hooks.repair.refill import NoCopyError
from eagerfleet_hooks.repair.reporter import Reporter
from eagerfleet_hooks.repair.shards import Shard
from eagerfleet_hooks.training.link import Link


def connect(link: Link, connect_strategy: Callable[[], None]) -> None:
    """Lets the strategy connect, and from then on follows the membership, or says why not."""
    with adapter.ps_seeing_each_other():
        connect_strategy()
    roster, addresses = next(link.messages), adapter.addresses()
    assert isinstance(roster, channel.Roster)
    known = {peer.name: peer.address for peer in map(Peer._make, roster.peers)}
    if os.getenv("TF_PSS_ENABLE_COORDINATION_SERVICE"):
        link.send(channel.Unable("TF_PSS_ENABLE_COORDINATION_SERVICE is set, and that service fails the chief"))
    elif any(known.get(name) != address for name, address in addresses.items()):
        link.send(channel.Unable("the strategy's cluster is not that of TF_CONFIG"))
    else:
        fleet = Fleet(addresses)
        fleet.hear(roster)
        _follow(fleet, link)


def _follow(fleet: Fleet, link: Link) -> None:
    reporter = Reporter(fleet, link)
    interceptor = Interceptor(fleet, reporter.fall_back)

    def listen() -> None:
        with contextlib.suppress(OSError):
            for message in link.messages:
                if isinstance(message, channel.Roster):
                    fleet.hear(message)

    def forbid_resizing() -> None:
        with fleet.changed:
            reporter.can_resize = False
            fleet.changed.notify_all()

    def stop_copying(shard: Shard, why: str) -> None:
        with fleet.changed:
            shard.trouble = why
            fleet.changed.notify_all()

    def start(name: str, work: Callable[[], None], on_failure: Callable[[str], None]) -> None:
        def run() -> None:
            try:
                with adapter.own_executor(), interceptor.acting_for(Caller.HOOKS):
                    work()
            except NoCopyError as error:
                on_failure(str(error))
            except Exception as error:
                traceback.print_exc()
                on_failure(f"the hooks failed: {error!r}")

        threading.Thread(target=run, name=f"eagerfleet-{name}", daemon=True).start()

    adapter.intercept(interceptor)
    resize = coordinator_adapter.take_over(fleet, interceptor, forbid_resizing)
    start("listener", listen, reporter.fall_back)
    start("keeper", Keeper(fleet, reporter, resize).run, reporter.fall_back)
    for shard in fleet.shards.values():
        start(f"copier-{shard.name}", Copier(fleet, shard).run, functools.partial(stop_copying, shard))
    atexit.register(fleet.close)
