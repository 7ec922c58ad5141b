"""Keeps the fleet informed about one namespace, or about all. Trouble with one namespace never affects another."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from eagerfleet_operator.control.metrics import NAMESPACE_WATCHED
from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.fleet import Fleet
from eagerfleet_operator.kube.watch_health import WatchHealth
from eagerfleet_operator.kube.watching import watch_clusters
from eagerfleet_operator.spec.model import API_VERSION, PLURAL
from eagerfleet_runtime.tasks import race
from eagerfleet_runtime.timing import Backoff

log = logging.getLogger(__name__)

RELIST_SECONDS = 30.0
FIRST_RETRY_SECONDS = 1.0


class Namespace:
    """Watches, and lists now and then in case a watch has missed something. A name of None stands for all."""

    def __init__(self, name: str | None, api: Api, fleet: Fleet, health: WatchHealth) -> None:
        self._name = name
        self._api = api
        self._fleet = fleet
        self._health = health
        self._is_shut_out = False

    async def serve(self, take_signals: Callable[[], None]) -> NoReturn:
        """Runs until it is cancelled. `take_signals` is called each time kopf has installed its own handlers."""
        backoff, has_failed = Backoff(FIRST_RETRY_SECONDS, RELIST_SECONDS), False
        while True:
            try:
                if await self._check_access():
                    if has_failed:
                        # New watches do not tell what was deleted in the meantime.
                        await self._fleet.relist(self._name)
                    watching = watch_clusters(self._name, self._on_cluster, self._on_pod, take_signals)
                    await race(watching, self._relist_regularly(backoff))
            except Exception as error:
                await self._note_failure(error)
            has_failed = True
            await asyncio.sleep(backoff.next())

    def _on_cluster(self, found: Object, is_gone: bool) -> None:
        self._health.watched(self._name)
        self._fleet.on_cluster(found, is_gone=is_gone)

    def _on_pod(self, found: Object, is_gone: bool) -> None:
        self._health.watched(self._name)
        self._fleet.on_pod(found, is_gone=is_gone)

    async def _relist_regularly(self, backoff: Backoff) -> None:
        """Returns once the namespace can no longer be read. An open watch keeps its rights, and cannot tell."""
        while True:
            await asyncio.sleep(RELIST_SECONDS)
            try:
                self._health.listed(self._name, found_news=await self._fleet.relist(self._name))
                backoff.reset()
            except ApiError as error:
                if self._shuts_out(error):
                    return
                log.warning("cannot list: %s", error)

    async def _note_failure(self, error: Exception) -> None:
        try:
            if not await self._check_access():
                return
        except ApiError:
            pass
        log.warning("the watches have failed in %s: %r", self._name or "all namespaces", error)
        self._health.watches_failed(self._name)

    async def _check_access(self) -> bool:
        """False if the namespace is gone, and with it the operator's rights there. That is no fault of ours."""
        try:
            await self._api.get(path_of(API_VERSION, PLURAL, self._name), limit="1")
            is_shut_out = False
        except ApiError as error:
            if not self._name or not self._shuts_out(error):
                raise
            if not self._is_shut_out:
                log.warning("the namespace %s is gone, or the operator has no rights there: %s", self._name, error)
            self._fleet.let_go(self._name)
            self._health.listed(self._name, found_news=False)
            is_shut_out = True
        self._is_shut_out = is_shut_out
        if self._name:
            NAMESPACE_WATCHED.labels(self._name).set(not is_shut_out)
        return not is_shut_out

    def _shuts_out(self, error: ApiError) -> bool:
        return self._name is not None and error.status == 403
