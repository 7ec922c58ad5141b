"""The kopf wiring. Event handlers only: any other kind adds finalizers, which block deletion while we are down."""

from typing import Any, cast

import kopf

from eagerfleet_operator.kube.fleet import Fleet
from eagerfleet_operator.kube.objects.owner import UID
from eagerfleet_operator.kube.watch_health import WatchHealth
from eagerfleet_operator.spec.model import GROUP, PLURAL, VERSION

WATCH_SECONDS = 300
# The API server sends a bookmark about once a minute.
SILENCE_SECONDS = 90


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    # Scanning would need rights over the whole Kubernetes cluster.
    settings.scanning.disabled = True
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = (1, 1, 2, 2, 2, 2)
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 10
    settings.watching.inactivity_timeout = SILENCE_SECONDS
    settings.watching.label_selectors["", "v1", "pods"] = UID
    return settings


async def watch(fleet: Fleet, progress: WatchHealth, namespaces: tuple[str, ...]) -> None:
    """Returns on SIGTERM or SIGINT, which kopf takes over while it runs."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_via_client(**arguments)

    @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
    async def on_cluster(event: Any, **_: Any) -> None:
        progress.watched()
        fleet.on_cluster(event["object"], is_gone=event["type"] == "DELETED")

    @kopf.on.event("", "v1", "pods", registry=registry)
    async def on_pod(event: Any, **_: Any) -> None:
        progress.watched()
        fleet.on_pod(event["object"], is_gone=event["type"] == "DELETED")

    await kopf.operator(
        registry=registry,
        # By default kopf looks up the user's name, and the user ID of a pod need not have one.
        identity=cast(Any, "eagerfleet"),
        settings=_settings(),
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
    )
