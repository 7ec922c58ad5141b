"""Runs the template's startup and liveness probes, but only while the task's engine runs.

The kubelet would run them on a spare too, and would end a task in a way that cannot be told from a preemption.
"""

import asyncio
import contextlib
import http.client
import ssl

from eagerfleet_proto import rpc
from eagerfleet_proto.stubs.control_pb2 import Exit, Probe
from eagerfleet_runtime.tasks import forever
from eagerfleet_worker.agent.runners.base import SIGKILL_CODE, End, Runner

MAX_COMPLAINT = 200


async def probe_failure(runner: Runner) -> End:
    """Returns once a probe has failed too often in a row."""
    state = runner.state
    await state.until(lambda: state.slot and state.report.incarnation)
    started_at = asyncio.get_running_loop().time()
    for probe in runner.config.probes:
        await asyncio.sleep(started_at + probe.delay - asyncio.get_running_loop().time())
        if complaint := await _repeat(runner, probe):
            how = f"failed its {'startup' if probe.is_startup else 'liveness'} probe ({complaint}), and was killed"
            return End(SIGKILL_CODE, Exit.UNHEALTHY, how)
    return await forever()


async def _repeat(runner: Runner, probe: Probe) -> str:
    state, failures = runner.state, 0
    while True:
        complaint = await _complaint(runner, probe)
        if not complaint and probe.is_startup:
            return ""
        is_excused = state.is_paused or state.report.is_leaving or not state.slot or state.slot.is_stopping
        failures = failures + 1 if complaint and not is_excused else 0
        if failures >= probe.failures:
            return complaint[:MAX_COMPLAINT]
        await asyncio.sleep(probe.period)


async def _complaint(runner: Runner, probe: Probe) -> str:
    host = probe.host or runner.host
    try:
        async with asyncio.timeout(probe.timeout):
            if probe.kind == "exec":
                # Its output is left out, since nobody has masked it.
                code, _ = await runner.children.capture(probe.command, probe.timeout, runner.env)
                return f"exit code {code}" if code else ""
            if probe.kind == "tcp":
                (await asyncio.open_connection(host, probe.port))[1].close()
                return ""
            return await (_ask_grpc(host, probe) if probe.kind == "grpc" else asyncio.to_thread(_get, host, probe))
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(error) or f"no answer in {probe.timeout:g} s"


def _get(host: str, probe: Probe) -> str:
    connection = http.client.HTTPConnection(host, probe.port, timeout=probe.timeout)
    if probe.kind == "https":
        # The kubelet does not check certificates either.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, probe.port, timeout=probe.timeout, context=context)
    with contextlib.closing(connection):
        connection.request("GET", f"/{probe.path.removeprefix('/')}", headers=dict(probe.headers))
        status = connection.getresponse().status
    return "" if 200 <= status < 400 else f"HTTP status {status}"


async def _ask_grpc(host: str, probe: Probe) -> str:
    # Not at the top: the engine starts before the agent loads gRPC.
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    async with grpc.aio.insecure_channel(
        rpc.join_address(host, probe.port), [("grpc.enable_http_proxy", 0)]
    ) as channel:
        try:
            answer = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=probe.path))
        except grpc.aio.AioRpcError as error:
            return str(error.code().name)
    return "" if answer.status == answer.SERVING else "not serving"
