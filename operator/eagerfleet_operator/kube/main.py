"""The operator's process: stands by, leads, and stands by again if the API server goes away."""

import asyncio
import logging
import secrets
import signal
import socket

import kubernetes
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from eagerfleet import Error
from eagerfleet_operator.control.metrics import LEADER
from eagerfleet_operator.kube.api import Api, load_configuration
from eagerfleet_operator.kube.fleet import Fleet
from eagerfleet_operator.kube.lease import Lease
from eagerfleet_operator.kube.settings import Settings
from eagerfleet_operator.kube.watch_health import WatchHealth
from eagerfleet_operator.kube.watching import watch
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import race

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


async def operate(settings: Settings) -> int:
    raise_file_limit()
    logging.getLogger("kopf").setLevel(logging.WARNING)
    try:
        configuration = load_configuration()
    except kubernetes.config.ConfigException as error:
        raise Error(f"cannot reach Kubernetes: {error}") from None
    # The Lease has connections of its own, so that its renewal never queues behind a thousand pods.
    api, lease_api, progress = Api(configuration), Api(configuration), WatchHealth()
    lease = Lease(lease_api, settings.own_namespace, settings.lease, f"{socket.gethostname()}_{secrets.token_hex(4)}")
    server = await _serve_http(progress, settings.port)
    stopped = asyncio.Event()
    try:
        while not stopped.is_set():
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stopped.set)
            log.info("standing by for the Lease %s/%s", settings.own_namespace, settings.lease)
            await race(stopped.wait(), _serve_one_term(api, lease, settings, progress, stopped))
    finally:
        await lease.release()
        await asyncio.gather(server.cleanup(), api.close(), lease_api.close())
    return 0


async def _serve_one_term(
    api: Api, lease: Lease, settings: Settings, progress: WatchHealth, stopped: asyncio.Event
) -> None:
    await lease.acquire(progress.read)
    log.info("leading")
    fleet = Fleet(api, settings, progress)

    async def watch_until_stopped() -> None:
        await watch(fleet, progress, settings.namespaces)
        stopped.set()

    async def hold() -> None:
        await lease.hold()
        log.warning("lost the Lease")
        await fleet.close()

    LEADER.set(1)
    try:
        await race(hold(), watch_until_stopped(), fleet.relist_forever())
    except Exception as error:
        log.warning("the watches have failed: %r", error)
        progress.watches_failed()
        await asyncio.sleep(RETRY_SECONDS)
    finally:
        LEADER.set(0)
        await fleet.close()


async def _serve_http(progress: WatchHealth, port: int) -> web.AppRunner:
    async def health(_: web.Request) -> web.Response:
        complaint = progress.complaint()
        return web.Response(text=complaint or "ok", status=500 if complaint else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, port=port).start()
    return runner
