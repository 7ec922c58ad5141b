"""All Clusters of one operator."""

import asyncio
from collections import OrderedDict, defaultdict
from dataclasses import dataclass

from eagerfleet_operator.kube.api import Api, Object, path_of
from eagerfleet_operator.kube.client_finder import SharedLists
from eagerfleet_operator.kube.notices import Notices
from eagerfleet_operator.kube.objects.owner import UID, owner_uid
from eagerfleet_operator.kube.pod_cache import version_of
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.supervisor import Supervisor
from eagerfleet_operator.spec.model import API_VERSION, PLURAL
from eagerfleet_runtime.tasks import Background

MAX_DELETED = 8192


@dataclass
class _Entry:
    supervisor: Supervisor
    task: asyncio.Task[None]
    version: int


class Fleet:
    """Runs a supervisor for each Cluster, and hands it what watches and lists show, in whatever order they do."""

    def __init__(self, api: Api, settings: Settings, tasks: Background) -> None:
        self._api = api
        self._settings = settings
        self._tasks = tasks
        self._lists = SharedLists(api, is_confined=bool(settings.namespaces))
        self.notices = Notices(api, settings)
        self.has_workloads = asyncio.Event()
        self._clusters: dict[str, _Entry] = {}
        # The UIDs of deleted Clusters, oldest first, so that a list which was under way cannot bring one back.
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def on_cluster(self, found: Object, *, is_gone: bool) -> bool:
        """Takes in a version of a Cluster. True if that was news."""
        uid, version = found["metadata"]["uid"], version_of(found)
        if is_gone or "deletionTimestamp" in found["metadata"]:
            return self._delete(uid)
        entry = self._clusters.get(uid)
        if uid in self._deleted or (entry and version <= entry.version):
            return False
        if entry:
            entry.supervisor.resource.offer(found)
            entry.version = version
        else:
            supervisor = Supervisor(self._api, self._settings, self._lists, self.notices, found)
            self._clusters[uid] = _Entry(supervisor, self._tasks.start(supervisor.run(self.has_workloads.set)), version)
        return True

    def on_pod(self, pod: Object, *, is_gone: bool) -> bool:
        """Takes in a version of a pod. True if that was news."""
        if not (entry := self._clusters.get(owner_uid(pod["metadata"]) or "")):
            return False
        cache = entry.supervisor.keeper.cache
        is_news = cache.see(pod) or is_gone
        if is_gone:
            cache.bury(pod["metadata"]["name"])
        if is_news:
            entry.supervisor.changed.set()
        return is_news

    def on_workload(self, found: Object) -> None:
        """Has the Cluster that owns it read it again."""
        if entry := self._clusters.get(owner_uid(found["metadata"]) or ""):
            entry.supervisor.resource.has_queue_news.set()

    def wake_all(self) -> None:
        """Has every Cluster planned again."""
        for entry in self._clusters.values():
            entry.supervisor.changed.set()

    async def relist(self, namespace: str | None) -> bool:
        """Lists the Clusters and pods of a namespace, or of all. True if the watches had missed something."""
        clusters = await self._api.list(path_of(API_VERSION, PLURAL, namespace))
        listed = {each["metadata"]["uid"] for each in clusters["items"]}
        news = [self.on_cluster(each, is_gone=False) for each in clusters["items"]]
        by_owner, version = defaultdict(set), 0
        async for page in self._api.pages(path_of("v1", "pods", namespace), labelSelector=UID):
            version = version_of(page)
            for pod in page["items"]:
                by_owner[owner_uid(pod["metadata"])].add(pod["metadata"]["name"])
                news.append(self.on_pod(pod, is_gone=False))
        for uid, entry in self._entries(namespace):
            if uid not in listed and entry.version <= version_of(clusters):
                news.append(self._delete(uid))
            elif entry.supervisor.keeper.cache.bury_missing(by_owner[uid], version):
                entry.supervisor.changed.set()
                news.append(True)
        return any(news)

    def let_go(self, namespace: str) -> None:
        """Stops looking after a namespace's Clusters. They are taken up again if they are seen again."""
        for uid, entry in self._entries(namespace):
            entry.task.cancel()
            del self._clusters[uid]

    def _entries(self, namespace: str | None) -> list[tuple[str, _Entry]]:
        entries = self._clusters.items()
        return [(uid, each) for uid, each in entries if namespace in (None, each.supervisor.resource.owner.namespace)]

    def _delete(self, uid: str) -> bool:
        self._deleted[uid] = None
        if len(self._deleted) > MAX_DELETED:
            self._deleted.popitem(last=False)
        entry = self._clusters.pop(uid, None)
        return bool(entry and entry.task.cancel())
