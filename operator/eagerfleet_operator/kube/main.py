"""The operator's process: stands by, leads, and stands by again if the API server goes away."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

import kubernetes
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from eagerfleet import Error
from eagerfleet_operator.control.metrics import LEADER, NAMESPACE_WATCHED
from eagerfleet_operator.kube.api import Api, load_configuration
from eagerfleet_operator.kube.fleet import Fleet
from eagerfleet_operator.kube.lease import Lease
from eagerfleet_operator.kube.namespace import Namespace
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.watch_health import WatchHealth
from eagerfleet_operator.kube.workload_watch import follow_workloads
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import background, race

log = logging.getLogger(__name__)

YOUNG_OBJECTS = 10_000


async def operate(settings: Settings) -> int:
    """Runs the operator until SIGTERM or SIGINT, and returns its exit code."""
    raise_file_limit()
    logging.getLogger("kopf").setLevel(logging.WARNING)
    try:
        configuration = load_configuration()
    except kubernetes.config.ConfigException as error:
        raise Error(f"cannot reach Kubernetes: {error}") from None
    # The Lease has connections of its own, so that its renewal never queues behind a thousand pods.
    api, lease_api, health = Api(configuration), Api(configuration), WatchHealth()
    lease = Lease(lease_api, settings.own_namespace, settings.lease, f"{socket.gethostname()}_{secrets.token_hex(4)}")
    server = await _serve_http(health, settings.port)
    stopped = asyncio.Event()

    def take_signals() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)

    async def serve_terms() -> NoReturn:
        while True:
            log.info("standing by for the Lease %s/%s", settings.own_namespace, settings.lease)
            await lease.acquire(health.standing_by)
            await _lead(api, lease, settings, health, take_signals)

    take_signals()
    # Most of what a pass allocates dies young, and what was imported never does.
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        await race(stopped.wait(), serve_terms())
    finally:
        await lease.release()
        await asyncio.gather(server.cleanup(), api.close(), lease_api.close())
    return 0


async def _lead(
    api: Api, lease: Lease, settings: Settings, health: WatchHealth, take_signals: Callable[[], None]
) -> None:
    log.info("leading")
    LEADER.set(1)
    try:
        async with background() as tasks:
            fleet = Fleet(api, settings, tasks)
            tasks.start(fleet.notices.serve(fleet.wake_all, take_signals))
            for name in dict.fromkeys(settings.namespaces or [None]):
                tasks.start(Namespace(name, api, fleet, health).serve(take_signals))
                tasks.start(follow_workloads(name, fleet, take_signals))
            await lease.hold()
            log.warning("lost the Lease")
    finally:
        LEADER.set(0)
        NAMESPACE_WATCHED.clear()


async def _serve_http(health: WatchHealth, port: int) -> web.AppRunner:
    async def healthz(_: web.Request) -> web.Response:
        complaint = health.complaint()
        return web.Response(text=complaint or "ok", status=500 if complaint else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", healthz), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, port=port).start()
    return runner
