"""One replacement among many tasks, and many Clusters created at once. The kubelets are simulated.

NODES=0 tools/on-cluster .venv/bin/python -m benchmarks.scale [tasks] [clusters] [steps]
"""

import asyncio
import contextlib
import re
import secrets
import subprocess
import sys
import time
import urllib.request
from collections.abc import AsyncIterator, Callable

import psutil

from benchmarks.figures import BUILD, Figures
from eagerfleet_operator.kube.api import Api, load_configuration, path_of
from eagerfleet_operator.kube.objects.owner import ROLE
from eagerfleet_operator.spec.model import API_VERSION, PLURAL
from eagerfleet_proto.control.membership import Task
from eagerfleet_runtime.processes import raise_file_limit
from eagerfleet_runtime.reservation import Reservation
from eagerfleet_runtime.tasks import cancel
from eagerfleet_worker.agent.beats import Beats
from tests.support.kube import ROOT, apply, kubectl
from tests.support.local import EAGERFLEET, manifest
from tests.support.simulated_nodes import UNSCHEDULED, Nodes, events

SAMPLES, SLOW_SAMPLES = 7, 3
IDLE_SECONDS, STEPPING_SECONDS = 35, 60
# The timeout keeps a thousand agents' idle traffic from filling their one process.
SPEC = {"failureTimeout": "2m", "coordinator": UNSCHEDULED}


class Scene:
    def __init__(self, api: Api, namespace: str, operator: int, port: int) -> None:
        self.api, self.namespace, self.operator, self._port = api, namespace, psutil.Process(operator), port
        self.nodes = Nodes(api, f"{ROLE}!=coordinator,scene={namespace}")
        self._clusters = path_of(API_VERSION, PLURAL, namespace)

    def metrics(self) -> str:
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{self._port}/metrics", timeout=60).read().decode()
        return ""

    def writes(self) -> float:
        """Apart from the Lease's renewals."""
        counts = re.findall(r'eagerfleet_api_writes_total\{.*resource="(\w+)"\} (\S+)', self.metrics())
        return sum(float(count) for resource, count in counts if resource != "leases")

    async def create(self, count: int, job: dict) -> None:
        clusters = [manifest({"worker": job | UNSCHEDULED}, f"c{number}", **SPEC) for number in range(count)]
        for cluster in clusters:
            cluster["metadata"]["labels"] = {"scene": self.namespace}
        await asyncio.gather(*(self.api.create(self._clusters, cluster) for cluster in clusters))

    async def ready(self, count: int = 1) -> None:
        def is_ready(status: dict) -> bool:
            return status.get("phase") == "Ready" and all(
                job["sparesReady"] == job["spares"] for job in status["jobs"].values()
            )

        readiness = {}
        async with asyncio.timeout(900), contextlib.aclosing(events(self.api, self._clusters)) as changes:
            async for event in changes:
                readiness[event["object"]["metadata"]["name"]] = is_ready(event["object"].get("status", {}))
                if sum(readiness.values()) == count:
                    return

    async def quiet(self) -> float:
        """The number of writes, once it has stopped rising."""
        before = None
        while before != (before := self.writes()):
            await asyncio.sleep(1.5)
        return before


async def until(condition: Callable[[], object], pause: float) -> None:
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(pause)


@contextlib.asynccontextmanager
async def new_scene() -> AsyncIterator[Scene]:
    namespace, port, api = f"scale-{secrets.token_hex(3)}", Reservation("0.0.0.0"), Api(load_configuration())
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    options = ["--image=none", f"--own-namespace={namespace}", f"--watch-namespace={namespace}", f"--port={port.port}"]
    with (BUILD / "scale.log").open("a") as log, port:
        operator = subprocess.Popen([EAGERFLEET, "operator", *options], stderr=log)
        selector = f"{ROLE}=coordinator,scene={namespace}"
        coordinators = subprocess.Popen([sys.executable, "-m", "tests.support.simulated_nodes", selector], stderr=log)
        scene = Scene(api, namespace, operator.pid, port.port)
        running = asyncio.create_task(scene.nodes.run())
        try:
            await until(lambda: "eagerfleet_leader 1.0" in scene.metrics(), 0.5)
            await asyncio.sleep(1)
            yield scene
        finally:
            # The objects stay: collecting them would weigh on the next measurement.
            for process in (operator, coordinators):
                process.kill()
                process.wait()
            await cancel(running)
            await api.close()


async def replace_one(scene: Scene, task: Task) -> float:
    agents = scene.nodes.agents
    victim = next(state for state in agents.values() if state.task == task)
    pod = await scene.api.get(path_of("v1", "pods", scene.namespace, victim.member))
    others = [state for state in agents.values() if state is not victim]

    def has_heard(state: object) -> bool:
        return state.membership.slots[task].member not in ("", victim.member)

    began = time.perf_counter()
    scene.nodes.running[victim.member].cancel()
    for state in others:
        await state.until(lambda state=state: has_heard(state))
    seconds = time.perf_counter() - began
    await scene.nodes.report(pod, "127.0.0.1", {"terminated": {"exitCode": 137}})
    return seconds


async def many_tasks(figures: Figures, side: str, count: int) -> None:
    async with new_scene() as scene:
        began = time.perf_counter()
        await scene.create(1, {"replicas": count, "spares": 1})
        await scene.ready()
        figures.add("Seconds until Ready, 1,000 tasks and 100", side, time.perf_counter() - began)
        for sample in range(SAMPLES):
            before = await scene.quiet()
            figures.add("Seconds for one replacement", side, await replace_one(scene, Task("worker", 7 * sample)))
            await scene.quiet()
            await scene.ready()
            figures.add("API writes for one replacement", side, await scene.quiet() - before)


async def many_clusters(figures: Figures, side: str, count: int, *, with_idling: bool = False) -> None:
    async with new_scene() as scene:
        began, spent = time.perf_counter(), sum(scene.operator.cpu_times()[:2])
        await scene.create(count, {"replicas": 4})
        await scene.ready(count)
        figures.add("Seconds until Ready, 200 Clusters and 20", side, time.perf_counter() - began)
        figures.add("Seconds of the operator's CPU", side, sum(scene.operator.cpu_times()[:2]) - spent)
        before = await scene.quiet()
        figures.add("MiB of operator memory", side, scene.operator.memory_info().rss / 2**20)
        if with_idling:
            await asyncio.sleep(IDLE_SECONDS)
            figures.add("API writes while idle", side, scene.writes() - before)


async def stepping_tasks(figures: Figures, count: int) -> None:
    async with new_scene() as scene:
        await scene.create(1, {"replicas": count})
        await scene.ready()
        beats, writes = [Beats(state) for state in scene.nodes.agents.values()], []
        # The first steps are news, and each later one is not.
        for step in range(1, 15 + STEPPING_SECONDS + 1):
            for each in beats:
                each.hear(step)
            await asyncio.sleep(1)
            writes.append((time.monotonic(), scene.writes()))
        (began, before), (ended, after) = writes[-1 - STEPPING_SECONDS], writes[-1]
        status = (await scene.api.get(path_of(API_VERSION, PLURAL, scene.namespace, "c0")))["status"]
        figures.add("API writes in ten seconds of steps", "ours", (after - before) / (ended - began) * 10)
        figures.add("Steps that status is behind, at one a second", "ours", step - status["progress"]["step"])


async def main(parts: list[str]) -> None:
    raise_file_limit()
    figures = Figures("scale")
    kubectl("apply", "-f", ROOT / "crds")
    kubectl("wait", "--for=condition=Established", "crd/clusters.eagerfleet.dev")
    if "tasks" in parts:
        await many_tasks(figures, "baseline", 100)
        await many_tasks(figures, "ours", 1000)
    if "clusters" in parts:
        for sample in range(SLOW_SAMPLES):
            await many_clusters(figures, "baseline", 20)
            await many_clusters(figures, "ours", 200, with_idling=not sample)
    if "steps" in parts:
        await stepping_tasks(figures, 1000)
    figures.print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["tasks", "clusters"]))
