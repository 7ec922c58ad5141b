"""Real agents and a real coordinator, with a relay of the test's own in one agent's way."""

import asyncio
import contextlib
import multiprocessing
import socket
import threading
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from eagerfleet_operator.local.backend import LocalBackend
from eagerfleet_operator.local.session import running
from eagerfleet_operator.planner.actions import Delete, Label, Stop
from eagerfleet_operator.spec.validation import check_cluster
from eagerfleet_proto import rpc
from eagerfleet_worker.agent.relay import Relay
from tests.support.local import Remote, find_task, is_alive, manifest
from tests.support.waiting import eventually


class Wire:
    """Leads to the coordinator until it is broken."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.target, self.is_broken, self.relays = None, False, []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with self.listener, contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                try:
                    far = None if self.is_broken else socket.create_connection(rpc.split_address(self.target))
                except OSError:
                    far = None
                self.relays.append(Relay(near, far, lambda _: None)) if far else near.close()

    def sever(self):
        self.is_broken = True
        for relay in self.relays:
            relay.cut()


def with_cluster(story, **spec):
    async def main():
        async with running(check_cluster(manifest({"worker": {"replicas": 3}}, **spec)), output) as session:
            await asyncio.to_thread(story, Remote(session.endpoint.address, session.endpoint.token), lines)

    lines = []
    output = SimpleNamespace(is_full=False, write=lines.append)
    asyncio.run(main())


def one_bad_link_is_reported_and_replaces_nothing():
    wire, variables = Wire(), LocalBackend._variables

    def rerouted(backend, member, job):
        wire.target = backend.address
        detour = {"EAGERFLEET_ADDRESS": f"127.0.0.1:{wire.listener.getsockname()[1]}"}
        return variables(backend, member, job) | (detour if member.target_index == 1 else {})

    def story(cluster, _):
        first = cluster.ready()
        wire.sever()
        assert "others reach it" in cluster.wait(lambda status: status["reason"] == "BadLink")["message"]
        wire.is_broken = False
        assert cluster.ready()["tasks"] == first["tasks"]

    LocalBackend._variables = rerouted
    with_cluster(story, failureTimeout="2s")


def a_replaced_task_that_comes_back_is_fenced_and_exits():
    perform = LocalBackend.perform

    async def out_of_reach(backend, action, record):
        # As on a lost node, where deleting a pod kills nothing.
        await (asyncio.Future() if isinstance(action, Delete) else perform(backend, action, record))

    def story(cluster, lines):
        old = find_task(cluster.ready(), "worker/1")
        processes = [psutil.Process(old["pid"]), psutil.Process(old["enginePid"])]
        processes[0].suspend()
        replaced = cluster.recovered(old)
        processes[0].resume()
        eventually(lambda: not any(map(is_alive, processes)))
        eventually(lambda: any("no longer a member" in line for line in lines))
        assert cluster.ready()["tasks"] == replaced["tasks"]

    LocalBackend.perform = out_of_reach
    with_cluster(story, failureTimeout="2s")


def actions_that_overlap_with_a_deletion_do_not_fail():
    perform, outcomes = LocalBackend.perform, []

    async def overlapped(backend, action, record):
        if not isinstance(action, Delete):
            await perform(backend, action, record)
            return
        others = [Delete(action.member, is_forced=True), Stop(action.member), Label(action.member, 0)]
        first = asyncio.gather(*(perform(backend, each, record) for each in (action, *others)), return_exceptions=True)
        outcomes.extend([*await first, *[await perform(backend, each, record) for each in others]])

    def story(cluster, _):
        cluster.ready()
        cluster.scale("worker", 2)
        eventually(lambda: outcomes)
        assert outcomes == [None] * 7

    LocalBackend.perform = overlapped
    with_cluster(story)


@pytest.mark.parametrize(
    "scenario",
    [
        one_bad_link_is_reported_and_replaces_nothing,
        a_replaced_task_that_comes_back_is_fenced_and_exits,
        actions_that_overlap_with_a_deletion_do_not_fail,
    ],
)
def test_in_a_process_of_its_own(scenario):
    """A local backend adopts and finally kills all that descends from its process, other tests' helpers too."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(scenario).result(timeout=550)
