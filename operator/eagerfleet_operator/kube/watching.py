"""The kopf wiring. Event handlers only: any other kind adds finalizers, which block deletion while we are down."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, cast

import kopf

from eagerfleet_operator.kube.api import Object
from eagerfleet_operator.kube.objects.owner import KUEUE, UID
from eagerfleet_operator.spec.model import GROUP, PLURAL, VERSION
from eagerfleet_runtime.tasks import cancel

WATCH_SECONDS = 300
# The API server sends a bookmark about once a minute.
SILENCE_SECONDS = 90
WORKLOADS = (KUEUE, "v1beta2", "workloads")

# Takes an object, and whether it is gone.
Handler = Callable[[Object, bool], None]


class _NoDiffBase(kopf.DiffBaseStorage):
    """Event handlers use no diffs. By default kopf makes one for every event, from two deep copies of the object."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffBase()
    # A worker holds on to its object's last event for as long as it waits for the next.
    settings.queueing.idle_timeout = 0.1
    settings.process.ultimate_exiting_timeout = None
    # Scanning would need rights over the whole Kubernetes cluster.
    settings.scanning.disabled = True
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = (1, 1, 2, 2, 2, 2)
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 10
    settings.watching.inactivity_timeout = SILENCE_SECONDS
    settings.watching.label_selectors["", "v1", "pods"] = UID
    settings.watching.label_selectors[WORKLOADS] = UID
    return settings


async def watch_clusters(
    namespace: str | None, on_cluster: Handler, on_pod: Handler, take_signals: Callable[[], None]
) -> None:
    """Watches the Clusters and pods of a namespace, or of all, until the watches fail."""
    await _watch({(GROUP, VERSION, PLURAL): on_cluster, ("", "v1", "pods"): on_pod}, namespace, take_signals)


async def watch_nodes(on_node: Handler, take_signals: Callable[[], None]) -> None:
    """Watches all nodes, until the watch fails."""
    await _watch({("", "v1", "nodes"): on_node}, None, take_signals)


async def watch_workloads(namespace: str | None, on_workload: Handler, take_signals: Callable[[], None]) -> None:
    """Watches the Workloads of our Clusters, until the watch fails."""
    await _watch({WORKLOADS: on_workload}, namespace, take_signals)


async def _watch(
    handlers: Mapping[tuple[str, str, str], Handler], namespace: str | None, take_signals: Callable[[], None]
) -> None:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_via_client(**arguments)

    async def on_event(event: Any, param: Any = None, **_: Any) -> None:
        param(event["object"], event["type"] == "DELETED")

    for resource, handler in handlers.items():
        kopf.on.event(*resource, id=resource[-1], param=handler, registry=registry)(on_event)

    # Not `kopf.operator`, which at its end cancels every task of the process, those of other namespaces included.
    tasks = await kopf.spawn_tasks(
        registry=registry,
        # By default kopf looks up the user's name, and the user ID of a pod need not have one.
        identity=cast(Any, "eagerfleet"),
        settings=_settings(),
        standalone=True,
        clusterwide=not namespace,
        namespaces=[namespace] if namespace else [],
    )
    take_signals()
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(*tasks)
    errors = (task.exception() for task in ended if not task.cancelled())
    raise next(filter(None, errors), RuntimeError("kopf has stopped"))
