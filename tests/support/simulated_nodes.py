"""Stands in for the kubelets: runs the real coordinator or agent code of each pod, many to one process.

Engines are simulated: each is warm at once and holds nothing.
Run as a module, it hosts the pods of a label selector.
"""

import asyncio
import base64
import contextlib
import functools
import json
import secrets
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from eagerfleet_operator.kube.api import Api, ApiError, load_configuration, path_of
from eagerfleet_operator.kube.objects.owner import CLUSTER, ROLE, UID
from eagerfleet_operator.spec.status import timestamp
from eagerfleet_proto.control import ports
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.tasks import cancel, race
from eagerfleet_worker.agent.network import Access, take_part
from eagerfleet_worker.agent.state import State
from eagerfleet_worker.coordinator.server import serving

Object = dict[str, Any]

# Real agents find their tokens and certificates ready in their Secrets.
_authority = functools.cache(Authority)

# For a job or the coordinator: no scheduler takes its pods, which leaves them to this module.
UNSCHEDULED = {"template": {"spec": {"schedulerName": "none"}}}


def coordinator_host(cluster: str) -> str:
    """Clusters are named c0, c1 and so on."""
    number = int(cluster[1:])
    return f"127.1.{number // 250}.{number % 250 + 1}"


async def events(api: Api, path: str, **query: str) -> AsyncIterator[Object]:
    """A watch, which begins with all that exists."""
    url, query = load_configuration().host + path, query | {"watch": "1", "resourceVersion": "0"}
    # The API server hangs up on a watcher that falls behind.
    while True:
        async with api._session.get(url, params=query, timeout=aiohttp.ClientTimeout()) as response:
            async for line in response.content:
                event = json.loads(line)
                query["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                yield event


class Nodes:
    def __init__(self, api: Api, selector: str) -> None:
        self.agents: dict[str, State] = {}
        self.running: dict[str, asyncio.Task[None]] = {}
        self._api = api
        self._selector = selector
        self._keys: dict[str, asyncio.Task[Object | None]] = {}

    async def run(self) -> None:
        pods = events(self._api, path_of("v1", "pods", None), labelSelector=f"{UID},{self._selector}")
        try:
            async with contextlib.aclosing(pods):
                async for event in pods:
                    name = event["object"]["metadata"]["name"]
                    if event["type"] == "ADDED":
                        self.running[name] = asyncio.create_task(self._run_pod(event["object"]))
                    elif event["type"] == "DELETED":
                        self.running.pop(name).cancel()
        finally:
            await cancel(*self.running.values())

    async def _run_pod(self, pod: Object) -> None:
        metadata = pod["metadata"]
        cluster, uid = metadata["labels"][CLUSTER], metadata["labels"][UID]
        if uid not in self._keys:
            self._keys[uid] = asyncio.create_task(
                self._api.get(path_of("v1", "secrets", metadata["namespace"], f"{cluster}-key"))
            )
        key = base64.b64decode((await asyncio.shield(self._keys[uid]))["data"]["key"]).decode()
        host = coordinator_host(cluster)
        if metadata["labels"][ROLE] == "coordinator":
            async with serving(key, f"{host}:{ports.COORDINATOR}") as coordinator:
                await self.report(pod, host, {"running": {"startedAt": timestamp(time.time())}})
                await coordinator.keep_time()
        state = self.agents[metadata["name"]] = State(metadata["name"])
        state.say(address="127.0.0.1:1", is_warm=True, incarnation=secrets.randbits(62) + 1)
        try:
            await self.report(pod, "127.0.0.1", {"running": {"startedAt": timestamp(time.time())}})
            authority = _authority(key)
            access = Access(
                f"{host}:{ports.COORDINATOR}", authority.token(state.member), authority.identity(state.member)
            )
            await race(take_part(state, access, "127.0.0.1", "127.0.0.1:0"), _settle(state))
        finally:
            del self.agents[state.member]

    async def report(self, pod: Object, host: str, state: Object) -> None:
        container = {
            "name": pod["spec"]["containers"][0]["name"],
            "image": "",
            "imageID": "",
            "ready": True,
            "restartCount": 0,
        }
        status = {"phase": "Running", "podIP": host, "containerStatuses": [container | {"state": state}]}
        with contextlib.suppress(ApiError):
            await self._api.merge(
                f"{path_of('v1', 'pods', pod['metadata']['namespace'], pod['metadata']['name'])}/status",
                {"status": status},
            )


async def _settle(state: State) -> None:
    while True:
        await state.until(lambda: state.task and state.report.settled_epoch < state.report.epoch)
        state.say(settled_epoch=state.report.epoch)


async def host() -> None:
    raise_file_limit()
    await Nodes(Api(load_configuration()), sys.argv[1]).run()


if __name__ == "__main__":
    asyncio.run(host())
