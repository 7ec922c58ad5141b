"""An agent among what real pods have: a mesh's proxy, the image's variables, and the template's probes."""

import asyncio
import os
import subprocess
import sys
from types import SimpleNamespace

import grpc
import pytest
from aiohttp import web

from eagerfleet_operator.kube.objects.probes import take_probes
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import AgentConfig, Slot
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.tasks import race
from eagerfleet_worker.agent.runners.probes import probe_failure
from eagerfleet_worker.agent.state import State
from eagerfleet_worker.agent.uplink import Uplink
from eagerfleet_worker.common.health import health_handler


def test_a_proxys_denial_is_not_taken_for_being_fenced():
    async def main():
        dials = asyncio.Semaphore(0)

        def deny(_, writer):
            writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\nRBAC: access denied")
            writer.close()
            dials.release()

        async def redialled():
            for _ in range(3):
                await dials.acquire()
            return "it goes on"

        async with await asyncio.start_server(deny, "127.0.0.1", 0) as proxy, asyncio.timeout(60):
            address, token = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", Authority(tokens.new_key()).token("m")
            return await race(Uplink(State("m"), address, token).attend(), redialled())

    assert asyncio.run(main()) == "it goes on"


def test_the_images_choice_of_protobuf_reaches_its_program_and_does_not_stop_the_agent():
    name = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
    code = f"import os, eagerfleet_worker.agent.network; print(os.environ['{name}'])"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | {name: "cpp"}) == b"cpp\n"


@pytest.mark.parametrize(("kind", "complaint"), [("httpGet", "HTTP status 500"), ("grpc", "not serving")])
def test_a_liveness_probe_begins_after_the_startup_probe_and_counts_failures_in_a_row(kind, complaint):
    # For the startup probe, and then for the liveness probe.
    answers = [False, False, True, False, True, False, False]

    async def answer(request):
        return web.Response(status=200 if answers.pop(0) and request.path == "/health" else 500)

    async def main():
        site = web.ServerRunner(web.Server(answer))
        await site.setup()
        await web.TCPSite(site, "127.0.0.1", 0).start()
        server = grpc.aio.server(handlers=[health_handler({"own": lambda: answers.pop(0)})])
        port = {"grpc": server.add_insecure_port("127.0.0.1:0"), "httpGet": site.addresses[0][1]}[kind]
        await server.start()
        where = {"service": "own", "port": port} if kind == "grpc" else {"path": "/health", "port": "web"}
        probe = {kind: where, "periodSeconds": 0.01, "timeoutSeconds": 30}
        container = {"startupProbe": probe, "livenessProbe": probe | {"failureThreshold": 2}}
        config = AgentConfig(probes=take_probes(container | {"ports": [{"name": "web", "containerPort": port}]}))
        state = State("m")
        state.task, state.membership = Task("worker", 0), Membership(slots={Task("worker", 0): Slot(member="m")})
        state.say(incarnation=1)
        try:
            return await asyncio.wait_for(
                probe_failure(SimpleNamespace(state=state, config=config, host="127.0.0.1")), 60
            )
        finally:
            await asyncio.gather(server.stop(0), site.cleanup())

    assert (asyncio.run(main()).how, answers) == (f"failed its liveness probe ({complaint}), and was killed", [])
