"""Leader election. It keeps two operators from wasting effort; the record's compare-and-swap keeps them safe."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of

log = logging.getLogger(__name__)

API_VERSION = "coordination.k8s.io/v1"
DURATION_SECONDS = 12
# The holder gives up well before anyone may take over.
RENEW_DEADLINE_SECONDS = 9.0
PERIOD_SECONDS = 2.0


class Lease:
    """One operator's handle on the Lease."""

    def __init__(self, api: Api, namespace: str, name: str, identity: str) -> None:
        self._api = api
        self._name = name
        self._collection = path_of(API_VERSION, "leases", namespace)
        self._path = f"{self._collection}/{name}"
        self._identity = identity

    async def acquire(self, on_progress: Callable[[], None]) -> None:
        """Waits until we hold it. Expiry is measured on our own clock, from when we last saw the Lease change."""
        seen, seen_at = None, 0.0
        while True:
            try:
                lease = await self._api.get(self._path)
                on_progress()
                spec = lease["spec"] if lease else {}
                if spec != seen:
                    seen, seen_at = spec, time.monotonic()
                is_expired = time.monotonic() - seen_at >= spec.get("leaseDurationSeconds", 0)
                if is_expired or spec.get("holderIdentity") in (None, "", self._identity):
                    await self._write(lease, self._identity)
                    return
            except ApiError as error:
                log.warning("cannot take the Lease: %s", error)
            await asyncio.sleep(PERIOD_SECONDS / 2)

    async def hold(self) -> None:
        """Renews it. Returns when it is lost, or may be."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RENEW_DEADLINE_SECONDS) as deadline:
                while True:
                    await asyncio.sleep(PERIOD_SECONDS)
                    with contextlib.suppress(ApiError):
                        began, lease = loop.time(), await self._api.get(self._path)
                        if lease and lease["spec"].get("holderIdentity") != self._identity:
                            return
                        await self._write(lease, self._identity)
                        deadline.reschedule(began + RENEW_DEADLINE_SECONDS)

    async def release(self) -> None:
        """Gives it up if we hold it, so that the next operator need not wait."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(PERIOD_SECONDS):
                lease = await self._api.get(self._path)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(lease, "")

    async def _write(self, lease: Object | None, holder: str) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        if lease:
            await self._api.replace(self._path, lease | {"spec": spec})
        else:
            await self._api.create(self._collection, {"metadata": {"name": self._name}, "spec": spec})
