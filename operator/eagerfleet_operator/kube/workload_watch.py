"""Tells Clusters when Kueue has changed their Workload. It starts with the first of them, since Kueue may be absent."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from eagerfleet_operator.kube.fleet import Fleet
from eagerfleet_operator.kube.watching import watch_workloads
from eagerfleet_runtime.timing import Backoff

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 1.0, 30.0


async def follow_workloads(namespace: str | None, fleet: Fleet, take_signals: Callable[[], None]) -> NoReturn:
    """Runs until it is cancelled. A namespace of None stands for all."""
    await fleet.has_workloads.wait()
    backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
    while True:
        try:
            await watch_workloads(namespace, lambda found, _: fleet.on_workload(found), take_signals)
        except Exception as error:
            log.warning("the watch of Workloads has failed: %r", error)
        await asyncio.sleep(backoff.next())
