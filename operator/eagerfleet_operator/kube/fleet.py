"""All Clusters of one operator: hands each its news, and lists them now and then, in case a watch missed some."""

import asyncio
import logging
from collections import defaultdict

from eagerfleet_operator.kube.api import Api, ApiError, Object, path_of
from eagerfleet_operator.kube.backend import KubeBackend
from eagerfleet_operator.kube.objects.owner import UID, owner_uid
from eagerfleet_operator.kube.pod_cache import version_of
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.watch_health import WatchHealth
from eagerfleet_operator.spec.model import API_VERSION, PLURAL
from eagerfleet_runtime.tasks import cancel

log = logging.getLogger(__name__)

RELIST_SECONDS = 30.0


class Fleet:
    def __init__(self, api: Api, settings: Settings, progress: WatchHealth) -> None:
        self._api = api
        self._settings = settings
        self._progress = progress
        self._clusters: dict[str, tuple[KubeBackend, asyncio.Task[None]]] = {}
        self._versions: dict[str, int] = {}

    def on_cluster(self, resource: Object, *, is_gone: bool) -> bool:
        """True if that was news."""
        uid = resource["metadata"]["uid"]
        if is_gone or "deletionTimestamp" in resource["metadata"]:
            return self._drop(uid)
        if version_of(resource) <= self._versions.get(uid, 0):
            return False
        self._versions[uid] = version_of(resource)
        if uid in self._clusters:
            self._clusters[uid][0].offer(resource)
        else:
            backend = KubeBackend(self._api, self._settings, resource)
            self._clusters[uid] = (backend, asyncio.create_task(backend.run()))
        return True

    def on_pod(self, pod: Object, *, is_gone: bool) -> None:
        if entry := self._clusters.get(owner_uid(pod["metadata"]) or ""):
            backend = entry[0]
            is_news = backend.keeper.cache.see(pod)
            if is_gone:
                backend.keeper.cache.bury(pod["metadata"]["name"])
            if is_news or is_gone:
                backend.changed.set()

    async def relist_forever(self) -> None:
        while True:
            await asyncio.sleep(RELIST_SECONDS)
            try:
                news = [await self._relist(namespace) for namespace in self._settings.namespaces or (None,)]
            except ApiError as error:
                log.warning("cannot list: %s", error)
            else:
                self._progress.listed(found_news=any(news))

    async def close(self) -> None:
        await cancel(*(task for _, task in self._clusters.values()))

    def _drop(self, uid: str) -> bool:
        self._versions.pop(uid, None)
        entry = self._clusters.pop(uid, None)
        return bool(entry and entry[1].cancel())

    async def _relist(self, namespace: str | None) -> bool:
        clusters = await self._api.list(path_of(API_VERSION, PLURAL, namespace))
        listed = {each["metadata"]["uid"] for each in clusters["items"]}
        news = [self.on_cluster(each, is_gone=False) for each in clusters["items"]]
        pods = await self._api.list(path_of("v1", "pods", namespace), labelSelector=UID)
        by_owner = defaultdict(list)
        for pod in pods["items"]:
            by_owner[owner_uid(pod["metadata"])].append(pod)
        for uid, (backend, _) in list(self._clusters.items()):
            if namespace not in (None, backend.keeper.owner.namespace):
                continue
            if uid not in listed and self._versions[uid] <= version_of(clusters):
                news.append(self._drop(uid))
            elif backend.keeper.cache.see_all(by_owner[uid], version_of(pods)):
                backend.changed.set()
                news.append(True)
        return any(news)
